"""What may come next under a GBNF grammar or a JSON schema."""

import ctypes
import os
import re
import tempfile
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from chatui.engine.native import library
from chatui.engine.native.library import lib
from chatui.engine.native.vocabulary import Vocabulary
from chatui.errors import ChatuiError, UsageError
from chatui.protocol.messages import Constraint

_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])


class Gbnf:
    """llama.cpp's own grammar engine, so that a grammar means what it does there."""

    def __init__(self, vocabulary: Vocabulary, constraint: Constraint) -> None:
        self._handle = _parsed(vocabulary.handle, constraint)
        weakref.finalize(self, lib.llama_sampler_free, self._handle).atexit = False
        self._candidates = np.zeros(vocabulary.size, _CANDIDATE)
        self._candidates["id"] = np.arange(vocabulary.size)

    def allowed(self) -> NDArray[np.bool_]:
        candidates = self._candidates
        candidates["logit"] = 0
        data = candidates.ctypes.data_as(lib.llama_token_data_p)
        array = lib.llama_token_data_array(data, len(candidates), -1, False)
        lib.llama_sampler_apply(self._handle, ctypes.byref(array))
        return np.asarray(candidates["logit"] == 0)

    def accept(self, token: int) -> None:
        """It must be allowed: llama.cpp aborts otherwise."""
        lib.llama_sampler_accept(self._handle, token)


class Guidance:
    """llguidance, for JSON schemas and tool calls. `name` is for error messages."""

    def __init__(self, vocabulary: Vocabulary, grammar: str, name: str) -> None:
        from llguidance import LLMatcher

        self._name = name
        self._size = vocabulary.size
        self._matcher = LLMatcher(_tokenizer(vocabulary), grammar, log_level=0)
        self._check()

    def allowed(self) -> NDArray[np.bool_]:
        mask = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        return np.unpackbits(mask, bitorder="little")[: self._size].astype(np.bool_)

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)

    def _check(self) -> None:
        if self._matcher.is_error():
            reason = self._matcher.get_error().partition("\n")[0]
            raise UsageError(f"{self._name} can't be followed: {reason}")


def check_grammar(constraint: Constraint) -> None:
    """As far as that can be done without a vocabulary, which only rules about tokens need."""
    library.initialise()
    try:
        lib.llama_sampler_free(_parsed(None, constraint))
    except UsageError as error:
        if "no vocab to parse token" not in error.cause:
            raise


def _parsed(vocabulary: Any, constraint: Constraint) -> Any:
    library.forget_errors()
    with _captured_stderr() as printed:
        source = constraint.source.encode() or b" "
        handle = lib.llama_sampler_init_grammar(vocabulary, source, b"root")
        printed.seek(0)
        complaint = printed.read().decode(errors="replace")
    if not handle:
        raise _refusal(constraint, complaint)
    return handle


@lru_cache(maxsize=1)
def _tokenizer(vocabulary: Vocabulary) -> Any:
    from llguidance.llamacpp import lltokenizer_from_vocab

    if not vocabulary.endings:
        raise ChatuiError("This model has no token that ends a reply, so a schema can't end one.")
    with warnings.catch_warnings(action="ignore"):  # It calls a deprecated name for each token.
        return lltokenizer_from_vocab(vocabulary.handle, eos_token=vocabulary.endings)


@contextmanager
def _captured_stderr() -> Iterator[IO[bytes]]:
    """The grammar's parser prints its reason, and doesn't log it."""
    with tempfile.TemporaryFile() as file:
        original = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            yield file
        finally:
            os.dup2(original, 2)
            os.close(original)


def _refusal(constraint: Constraint, printed: str) -> UsageError:
    """The parser quotes the rest of the grammar from the mistake on, and then all of it."""
    source = constraint.source
    logged = library.take_error()
    message = printed.partition("error parsing grammar: ")[2].rpartition(f"\n\n{source}\n")[0]
    reason, _, rest = message.partition(" at ")
    at = len(source) - len(rest) if rest and source.endswith(rest) else None
    if undefined := re.fullmatch(r"Undefined rule identifier '(.*)'", reason):
        use = re.search(rf"(?m)^[^#\n]*?(?<![\w\"-])({re.escape(undefined[1])})(?![\w-])", source)
        at = use.start(1) if use else None
    elif message.endswith(" at ") or "end of input" in reason:
        at = len(source.rstrip())
    place = "" if at is None else ", line {}, column {}".format(
        source.count("\n", 0, at) + 1, at - source.rfind("\n", 0, at)
    )  # fmt: skip
    hint = "It should be GBNF, with a rule called root."
    return UsageError(f"{constraint.name}{place}: {reason or logged}.", hint)
