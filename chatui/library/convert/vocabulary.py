"""Writes a checkpoint's tokenizer into a GGUF, if llama.cpp can tokenize exactly as it does."""

from pathlib import Path
from typing import Any

import gguf
from gguf import TokenType

from chatui.files.text import read_unicode
from chatui.library.convert.sources import Unsupported, read_object

_BYTES_AND_WORDS = ("ByteLevel", False, True)
_LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp has its pre-tokenizers built in, by name. Keyed by their steps and `ignore_merges`.
_PRE_TOKENIZERS = {
    ((_BYTES_AND_WORDS,), False): "gpt-2",
    ((("Digits", True), _BYTES_AND_WORDS), False): "smollm",
    ((("Split", _LLAMA3_WORDS, "Isolated"), ("ByteLevel", False, False)), True): "llama-bpe",
}


def write_vocabulary(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    settings = read_object(folder / "tokenizer_config.json", optional=True)
    tokenizer = read_object(folder / "tokenizer.json", optional=True)
    size = config["vocab_size"]
    tokens = [f"[PAD{token}]" for token in range(size)]
    types = [TokenType.UNUSED] * size

    byte_level = (tokenizer.get("decoder") or {}).get("type") == "ByteLevel"
    if byte_level:
        _write_byte_pairs(writer, tokenizer, tokens, types)
    elif (folder / "tokenizer.model").exists():
        _write_sentencepiece(writer, folder / "tokenizer.model", tokens, types)
        writer.add_add_space_prefix(settings.get("add_prefix_space") is not False)
    else:
        raise Unsupported("its tokenizer is neither byte-level BPE nor a SentencePiece model")

    added = {int(token): entry for token, entry in settings.get("added_tokens_decoder", {}).items()}
    added |= {entry["id"]: entry for entry in tokenizer.get("added_tokens", [])}
    for token, entry in added.items():
        if token < size and types[token] != TokenType.UNKNOWN:
            tokens[token] = entry["content"]
            types[token] = TokenType.CONTROL if entry.get("special") else TokenType.USER_DEFINED
    writer.add_token_list(tokens)
    writer.add_token_types(types)

    generation = read_object(folder / "generation_config.json", optional=True)
    _write_boundaries(writer, tokens, settings, config, generation)
    opens_with_bos = "SpecialToken" in str(tokenizer.get("post_processor"))
    writer.add_add_bos_token(settings.get("add_bos_token", opens_with_bos or not byte_level))
    if template := _chat_template(folder, settings):
        writer.add_chat_template(template)


def _steps(step: dict[str, Any]) -> tuple[tuple[object, ...], ...]:
    match step.get("type"):
        case "Sequence":
            return tuple(part for inner in step["pretokenizers"] for part in _steps(inner))
        case "ByteLevel":
            return (("ByteLevel", step.get("add_prefix_space"), step.get("use_regex", True)),)
        case "Digits":
            return (("Digits", step.get("individual_digits")),)
        case "Split" if not step.get("invert"):
            return (("Split", step["pattern"].get("Regex"), step.get("behavior")),)
    return ((step.get("type"),),)


def _write_byte_pairs(
    writer: gguf.GGUFWriter, tokenizer: dict[str, Any], tokens: list[str], types: list[TokenType]
) -> None:
    model = tokenizer["model"]
    key: Any = (_steps(tokenizer.get("pre_tokenizer") or {}), bool(model.get("ignore_merges")))
    if model.get("type") != "BPE" or tokenizer.get("normalizer") or key not in _PRE_TOKENIZERS:
        raise Unsupported("its tokenizer splits text in a way that this converter doesn't know")
    for text, token in model["vocab"].items():
        tokens[token] = text
        types[token] = TokenType.NORMAL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_PRE_TOKENIZERS[key])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in model["merges"]])


def _write_sentencepiece(
    writer: gguf.GGUFWriter, path: Path, tokens: list[str], types: list[TokenType]
) -> None:
    from sentencepiece import SentencePieceProcessor

    try:
        model = SentencePieceProcessor(model_proto=path.read_bytes())
    except RuntimeError:
        raise Unsupported(f"{path.name} is not a SentencePiece model") from None
    kinds = {
        TokenType.UNKNOWN: model.is_unknown,
        TokenType.CONTROL: model.is_control,
        TokenType.UNUSED: model.is_unused,
        TokenType.BYTE: model.is_byte,
    }
    scores = [0.0] * len(tokens)
    for token in range(model.vocab_size()):
        tokens[token] = model.id_to_piece(token)
        scores[token] = model.get_score(token)
        types[token] = next((k for k, test in kinds.items() if test(token)), TokenType.NORMAL)
    # llama.cpp merges pairs by score, normalises nothing and spells unknown text in bytes.
    odd = "ﬁ  x"
    ranked = all(score.is_integer() for score in scores)
    if not ranked or TokenType.BYTE not in types or model.decode(model.encode(odd)) != odd:
        raise Unsupported("its SentencePiece model is not the byte-fallback BPE that Llama uses")
    writer.add_tokenizer_model("llama")
    writer.add_token_scores(scores)


def _write_boundaries(
    writer: gguf.GGUFWriter,
    tokens: list[str],
    settings: dict[str, Any],
    config: dict[str, Any],
    generation: dict[str, Any],
) -> None:
    def ids(role: str) -> list[int]:
        named = settings.get(f"{role}_token")
        named = named["content"] if isinstance(named, dict) else named
        found = [tokens.index(named)] if named in tokens else []
        for source in (generation, config):
            value = source.get(f"{role}_token_id")
            found += [] if value is None else value if isinstance(value, list) else [value]
        return [token for token in dict.fromkeys(found) if 0 <= token < len(tokens)]

    for token in ids("bos")[:1]:
        writer.add_bos_token_id(token)
    # A GGUF has three places for tokens that end a reply.
    places = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
    for add, token in zip(places, ids("eos"), strict=False):
        add(token)


def _chat_template(folder: Path, settings: dict[str, Any]) -> str | None:
    if (file := folder / "chat_template.jinja").exists():
        return read_unicode(file)
    template = settings.get("chat_template")
    if isinstance(template, list):
        return next((entry["template"] for entry in template if entry["name"] == "default"), None)
    return template
