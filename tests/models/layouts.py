"""Builds tiny random models with adapters, and records what PEFT computes with them.

It runs in the converter's environment: python layouts.py CONVERTER TOKENIZER FOLDER CASE...
"""

import json
import runpy
import sys
import traceback
from dataclasses import dataclass, field
from pathlib import Path

TOKENS = [1, 17, 230, 99, 300, 41, 5, 188, 76, 251, 12, 140]
VOCABULARY = 320
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "tie_word_embeddings": False,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
HEAD = {"head_dim": 16}
TIED = {"tie_word_embeddings": True}
GEMMA = HEAD | TIED | {"query_pre_attn_scalar": 16}
GEMMA_4 = HEAD | TIED | {
    "global_head_dim": 32,
    "layer_types": ["sliding_attention", "full_attention"],
    "hidden_size_per_layer_input": 16,
    "vocab_size_per_layer_input": VOCABULARY,
}  # fmt: skip
LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
# A gate_up_proj is then square, so that its shape can't give away a wrong orientation.
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
SHARED_EXPERT = EXPERTS | {"shared_expert_intermediate_size": 48}
LINEAR_ATTENTION = HEAD | {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10_000.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [2, 1, 1],
    },
}
GRANITE = {"attention_multiplier": 0.25, "embedding_multiplier": 2.0}
MAMBA = GRANITE | {
    "layer_types": ["mamba", "attention"],
    "mamba_n_heads": 8,
    "mamba_d_head": 16,
    "mamba_d_state": 16,
    "mamba_chunk_size": 16,
    "shared_intermediate_size": 96,
}
LFM2 = TIED | {"layer_types": ["conv", "full_attention"]}
ROUTER = ("gate.weight", "router.weight")
STACKS = ("experts.gate_up_proj", "experts.down_proj")


@dataclass
class Case:
    model_type: str
    config: dict = field(default_factory=dict)
    lora: dict = field(default_factory=dict)
    """By default it adapts every linear module in the layers, the router and the experts."""
    flags: tuple = ()
    also: tuple = ()
    """Modules outside the layers."""


CASES = {
    "llama": Case("llama"),
    "embedding": Case("llama", also=("embed_tokens", "lm_head")),
    "embedding-alone": Case("llama", lora={"target_modules": ["embed_tokens"]}),
    "scaled-embedding": Case("granite", GRANITE, also=("embed_tokens",)),
    "patterns": Case(
        "llama",
        lora={
            "use_rslora": True,
            "lora_alpha": 3,
            "rank_pattern": {"v_proj": 8},
            "alpha_pattern": {
                "proj": 50,
                r"^model\.layers\.0\.mlp\.up_proj": 1,
                "up_proj|o_proj": 6,
                r"1\.self_attn\..*": 1.5,
            },
        },
    ),
    "smollm3": Case("smollm3"),
    "mistral3": Case("ministral3", HEAD | {"max_position_embeddings": 262_144}),
    "qwen2": Case("qwen2"),
    "qwen3": Case("qwen3", HEAD),
    "qwen35": Case("qwen3_5_text", LINEAR_ATTENTION, flags=("--no-mtp",)),
    "gemma": Case("gemma", HEAD | TIED),
    "gemma2": Case("gemma2", GEMMA),
    "gemma3": Case("gemma3_text", GEMMA),
    "gemma4": Case("gemma4_text", GEMMA_4),
    "phi3": Case("phi3"),
    "lfm2": Case("lfm2", LFM2 | {"block_auto_adjust_ff_dim": False}),
    "granite": Case("granite", GRANITE),
    "granitehybrid": Case("granitemoehybrid", MAMBA | dict.fromkeys(LOCAL_EXPERTS, 0)),
    "granitehybrid-experts": Case("granitemoehybrid", MAMBA | LOCAL_EXPERTS),
    "granitemoe": Case("granitemoe", GRANITE | LOCAL_EXPERTS),
    "granitemoe-shared": Case(
        "granitemoeshared", GRANITE | LOCAL_EXPERTS | {"shared_intermediate_size": 48}
    ),
    "mixtral": Case("mixtral", LOCAL_EXPERTS),
    "qwen2moe": Case("qwen2_moe", SHARED_EXPERT),
    "qwen3moe": Case("qwen3_moe", HEAD | EXPERTS | {"norm_topk_prob": True}),
    "qwen3moe-all-linear": Case(
        "qwen3_moe",
        HEAD | EXPERTS | {"norm_topk_prob": True},
        {"target_modules": "all-linear", "target_parameters": None},
    ),
    "qwen3moe-one-parameter": Case(
        "qwen3_moe",
        HEAD | EXPERTS | {"norm_topk_prob": True},
        {
            "target_parameters": ["0.mlp.experts.gate_up_proj", "1.mlp.experts.down_proj"],
            "alpha_pattern": {"experts.down_proj": 16},
        },
    ),
    "qwen35moe": Case("qwen3_5_moe_text", LINEAR_ATTENTION | SHARED_EXPERT, flags=("--no-mtp",)),
    "qwen35moe-fused": Case(
        "qwen3_5_moe_text",
        LINEAR_ATTENTION | SHARED_EXPERT,
        flags=("--no-mtp", "--fuse-gate-up-exps"),
    ),
    "gemma4-experts": Case(
        "gemma4_text", GEMMA_4 | EXPERTS | {"enable_moe_block": True, "top_k_experts": 2}
    ),
    "lfm2moe": Case("lfm2_moe", LFM2 | EXPERTS | {"num_dense_layers": 1}),
}


def build(case, folder, convert):
    import peft
    import torch
    import transformers

    torch.manual_seed(1)  # With some seeds, rounding decides between two experts.
    config = transformers.AutoConfig.for_model(case.model_type, **SIZES | case.config)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    for weights in model.parameters():
        if weights.ndim > 1:  # Large enough that attention is far from uniform.
            weights.data.normal_(0, weights.shape[-1] ** -0.5)
    model.save_pretrained(folder / "model")
    if case.model_type == "granitemoehybrid":  # The converter knows only the published names.
        file = folder / "model/config.json"
        file.write_text(file.read_text().replace('"full_attention"', '"attention"'))
    convert(folder / "model", folder / "model.gguf", case.flags)

    def logits(model):
        with torch.no_grad():
            return model(torch.tensor([TOKENS]), use_cache=False).logits[0, -1].tolist()

    base = logits(model)
    linear = [
        name
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) and ".layers." in name
    ]
    bare = [
        name
        for name, _ in model.named_parameters()
        if name.endswith(ROUTER + STACKS) and name.removesuffix(".weight") not in linear
    ]
    options = {"target_modules": [*linear, *case.also], "target_parameters": bare or None}
    lora = peft.LoraConfig(**{"r": 4, "lora_alpha": 8, **options} | case.lora)
    adapted = peft.get_peft_model(model, lora).eval()
    for name, weights in adapted.named_parameters():
        if "lora_" in name:
            weights.data.normal_(0, 0.1)
    adapted.save_pretrained(folder / "adapter")
    (folder / "logits.json").write_text(json.dumps({"base": base, "adapted": logits(adapted)}))


def load_converter(script, tokenizer):
    """llama.cpp's converter, made to give every architecture the same small vocabulary."""
    sys.path.insert(0, str(Path(script).parent))
    main = runpy.run_path(script)["main"]
    from conversion import TextModel

    ids = json.loads(Path(tokenizer).read_text(encoding="utf-8"))["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)[:VOCABULARY]
    prepare_metadata = TextModel.prepare_metadata

    def with_vocabulary(model, vocab_only):
        writer = model.gguf_writer
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("smollm")
        writer.add_token_list(tokens)
        writer.add_token_merges(["i n"])
        writer.add_bos_token_id(1)
        writer.add_eos_token_id(2)
        model.set_vocab = lambda: None
        prepare_metadata(model, vocab_only)

    TextModel.prepare_metadata = with_vocabulary

    def convert(source, target, flags):
        # Gemma's class cuts the embedding to the size of this vocabulary.
        vocabulary = {"model": {"vocab": {token: ids[token] for token in tokens}}}
        (source / "tokenizer.json").write_text(json.dumps(vocabulary | {"added_tokens": []}))
        sys.argv = [script, str(source), "--outtype", "f32", "--outfile", str(target), *flags]
        main()

    return convert


if __name__ == "__main__":
    script, tokenizer, folder, *names = sys.argv[1:]
    convert = load_converter(script, tokenizer)
    for name in names:
        try:
            build(CASES[name], Path(folder, name), convert)
        except (Exception, SystemExit):  # Only that case's tests fail.
            print(f"{name} can't be built:\n{traceback.format_exc()}")
