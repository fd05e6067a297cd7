"""A model's tokenizer."""

import ctypes
import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from chatui.engine.native.library import lib
from chatui.hardware.footprint import SPARE_TOKENS


@dataclass(frozen=True)
class Special:
    """A token that is matched as a whole before the rest of a text is tokenized."""

    token: int
    control: bool
    strips_before: bool
    strips_after: bool


class Vocabulary:
    """Borrowed from a model, which it keeps alive."""

    def __init__(self, handle: Any, owner: object) -> None:
        self.handle = handle
        self._owner = owner
        self.size: int = lib.llama_vocab_n_tokens(handle)
        self.bos: int = lib.llama_vocab_bos(handle)
        self.eos: int = lib.llama_vocab_eos(handle)
        self.adds_bos: bool = lib.llama_vocab_get_add_bos(handle) and self.bos >= 0
        self._buffer = ctypes.create_string_buffer(256)

    def tokenize(self, text: str, *, control: bool = False) -> list[int]:
        """Ids for `text`, with no BOS. Control tokens are plain text unless `control` is set."""
        data = text.encode()
        capacity = len(data) + 8
        while True:
            ids = (lib.llama_token * capacity)()
            count = lib.llama_tokenize(self.handle, data, len(data), ids, capacity, False, control)
            if count >= 0:
                return list(ids[:count])
            capacity = -count

    def tokenize_continuation(self, text: str) -> list[int]:
        """With control tokens, and without the space that SentencePiece puts before a text."""
        tokens = self.tokenize(text, control=True)
        return tokens[1:] if tokens and self.piece(tokens[0]) == b" " and text[0] != " " else tokens

    def piece(self, token: int) -> bytes:
        """A token's bytes, which need not be whole characters. Control tokens are spelled out."""
        while True:
            size = len(self._buffer)
            length = lib.llama_token_to_piece(self.handle, token, self._buffer, size, 0, True)
            if length >= 0:
                return ctypes.string_at(self._buffer, length)
            self._buffer = ctypes.create_string_buffer(-length)

    def name(self, token: int) -> str:
        """A token as the vocabulary lists it; empty for one that the model doesn't have."""
        if token < 0:
            return ""
        return str(lib.llama_vocab_get_text(self.handle, token).decode(errors="replace"))

    def ends_generation(self, token: int) -> bool:
        return bool(lib.llama_vocab_is_eog(self.handle, token))

    @cached_property
    def endings(self) -> list[int]:
        return list(filter(self.ends_generation, range(self.size)))

    def resembles(self, other: "Vocabulary") -> bool:
        """Whether an id means the same in both. Sizes of one model differ in a few spare tokens."""
        sample = range(0, min(self.size, other.size), 7)
        alike = sum(self.name(token) == other.name(token) for token in sample)
        return abs(self.size - other.size) <= SPARE_TOKENS and alike >= 0.98 * len(sample)

    @cached_property
    def suppressed(self) -> list[int]:
        """Tokens that the model's metadata says must never be sampled."""
        count = ctypes.c_int32()
        tokens = lib.llama_vocab_get_suppress_tokens(self.handle, ctypes.byref(count))
        return list(tokens[: count.value]) if count.value else []

    @cached_property
    def specials(self) -> dict[str, Special]:
        control = lib.LLAMA_TOKEN_ATTR_CONTROL | lib.LLAMA_TOKEN_ATTR_UNKNOWN
        special = control | lib.LLAMA_TOKEN_ATTR_USER_DEFINED
        attributes_of = lib.llama_vocab_get_attr
        found = {}
        for token in range(self.size):
            attributes = attributes_of(self.handle, token)
            if attributes & special and (name := self.name(token)):
                found[name] = Special(
                    token,
                    control=bool(attributes & control),
                    strips_before=bool(attributes & lib.LLAMA_TOKEN_ATTR_LSTRIP),
                    strips_after=bool(attributes & lib.LLAMA_TOKEN_ATTR_RSTRIP),
                )
        return found

    @cached_property
    def fingerprint(self) -> str:
        """Tells ids sampled with this vocabulary from another model's.

        A sample is enough, since stored ids are only ever used where they spell the same text.
        """
        sample = [self.name(token) for token in range(0, self.size, 97)]
        return hashlib.sha256(repr((self.size, sample)).encode()).hexdigest()[:16]
