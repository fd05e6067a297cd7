"""Writes safetensors checkpoints, and runs them in numpy as transformers' Llama would."""

import io
import json

import numpy as np
import sentencepiece

from chatui.engine.prompt.template import CHATML

WIDTH, HEADS, KV_HEADS, HEAD, VOCABULARY = 64, 4, 2, 16, 320
CORPUS = [f"the quick brown fox {n} jumps over a lazy dog and sings songs" for n in range(50)]


def write_safetensors(path, tensors, dtype="F32"):
    header, blob = {}, b""
    for name, values in tensors.items():
        data = values.astype("<f2" if dtype == "F16" else "<f4").tobytes()
        offsets = [len(blob), len(blob) + len(data)]
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": offsets}
        blob += data
    encoded = json.dumps(header).encode()
    path.write_bytes(len(encoded).to_bytes(8, "little") + encoded + blob)


def write_llama(folder, **config):
    """One layer with a SentencePiece tokenizer. Returns the weights."""
    folder.mkdir(parents=True, exist_ok=True)
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        model_type="bpe",
        vocab_size=VOCABULARY,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"bos_token": "<s>", "eos_token": {"content": "</s>"}, "chat_template": CHATML})
    )
    defaults = {
        "architectures": ["LlamaForCausalLM"],
        "hidden_size": WIDTH,
        "intermediate_size": 96,
        "max_position_embeddings": 512,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "num_hidden_layers": 1,
        "vocab_size": VOCABULARY,
    }
    (folder / "config.json").write_text(json.dumps(defaults | config))
    layer = {
        "input_layernorm": (WIDTH,),
        "post_attention_layernorm": (WIDTH,),
        "self_attn.q_proj": (WIDTH, WIDTH),
        "self_attn.k_proj": (KV_HEADS * HEAD, WIDTH),
        "self_attn.v_proj": (KV_HEADS * HEAD, WIDTH),
        "self_attn.o_proj": (WIDTH, WIDTH),
        "mlp.gate_proj": (96, WIDTH),
        "mlp.up_proj": (96, WIDTH),
        "mlp.down_proj": (WIDTH, 96),
    }
    shapes = {f"model.layers.0.{name}": shape for name, shape in layer.items()}
    shapes |= dict.fromkeys(("model.embed_tokens", "lm_head"), (VOCABULARY, WIDTH))
    shapes["model.norm"] = (WIDTH,)
    random = np.random.default_rng(0)
    weights = {
        f"{name}.weight": random.normal(len(shape) == 1, 0.16, shape)
        for name, shape in shapes.items()
    }
    write_safetensors(folder / "model.safetensors", weights)
    return weights


def llama_logits(weights, tokens, frequencies):
    def weight(name):
        return weights[f"model.layers.0.{name}.weight"]

    def norm(x, scale):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * scale

    def heads(x, name):
        return (x @ weight(f"self_attn.{name}_proj").T).reshape(len(tokens), -1, HEAD)

    def rotate(x):
        angles = np.arange(len(tokens))[:, None, None] * frequencies
        low, high = np.split(x, 2, axis=-1)
        cos, sin = np.cos(angles), np.sin(angles)
        return np.concatenate([low * cos - high * sin, high * cos + low * sin], axis=-1)

    stream = weights["model.embed_tokens.weight"][tokens]
    x = norm(stream, weight("input_layernorm"))
    keys, values = (
        np.repeat(y, HEADS // KV_HEADS, 1) for y in (rotate(heads(x, "k")), heads(x, "v"))
    )
    scores = np.exp(np.einsum("hd,thd->ht", rotate(heads(x, "q"))[-1], keys) / HEAD**0.5)
    attended = np.einsum("ht,thd->hd", scores / scores.sum(-1, keepdims=True), values)
    stream = stream[-1] + weight("self_attn.o_proj") @ attended.ravel()
    x = norm(stream, weight("post_attention_layernorm"))
    gate = weight("mlp.gate_proj") @ x
    stream += weight("mlp.down_proj") @ (gate / (1 + np.exp(-gate)) * (weight("mlp.up_proj") @ x))
    return weights["lm_head.weight"] @ norm(stream, weights["model.norm.weight"])
