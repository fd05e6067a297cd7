"""Holds a reply's answer to a grammar, and leaves its thinking free."""

import numpy as np
from numpy.typing import NDArray

from chatui.engine.calls.grammar import CallGrammar
from chatui.engine.calls.parser import CallParser
from chatui.engine.native.grammar import Gbnf, Guidance
from chatui.engine.native.vocabulary import Vocabulary
from chatui.errors import ChatuiError, UsageError
from chatui.protocol.json_schema import compile_schema, read_schema
from chatui.protocol.messages import Generate
from chatui.protocol.reasoning import ReasoningSplitter

_MOST_BLANKS = 3
_MARK_CANDIDATES = 64
_MOST_TRIES = 32  # A call that hasn't taken its usual shape by then is left alone.


def answer_constraint(
    request: Generate,
    vocabulary: Vocabulary,
    calls: CallGrammar | None,
    splitter: ReasoningSplitter,
) -> "AnswerConstraint | None":
    """With both tools and a schema, a reply is calls or an answer in that schema."""
    constraint = request.constraint
    grammar: Gbnf | Guidance
    if calls and request.tool_choice.required:
        grammar = Guidance(vocabulary, calls.whole(), name := "tool_choice")
    elif not constraint:
        return None
    elif constraint.kind == "grammar":
        grammar = Gbnf(vocabulary, constraint)
        name = constraint.name
    else:
        source = compile_schema(constraint)
        name = constraint.name
        source = calls.whole(read_schema(constraint) or {"type": "object"}) if calls else source
        grammar = Guidance(vocabulary, source, name)
    return AnswerConstraint(vocabulary, grammar, name, splitter)


class CallConstraint:
    """Leaves a reply free until a call begins. `parser` gets each token after `take` does."""

    def __init__(self, vocabulary: Vocabulary, calls: CallGrammar, parser: CallParser) -> None:
        self._vocabulary = vocabulary
        self._calls = calls
        self._parser = parser
        self._grammar: Guidance | None = None
        self._tries = _MOST_TRIES

    def restrict(self, logits: NDArray[np.float32]) -> None:
        if self._grammar is None and self._parser.calling and self._tries:
            self._tries -= 1
            if source := self._calls.after(self._parser.section):
                self._grammar = Guidance(self._vocabulary, source, "A tool's schema")
        if self._grammar:
            logits[~self._grammar.allowed()] = -np.inf

    def take(self, token: int) -> None:
        if self._grammar:
            self._grammar.accept(token)


class AnswerConstraint:
    """`splitter` is the reply's own, and must be fed each token only after `take` has had it."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        grammar: Gbnf | Guidance,
        name: str,
        splitter: ReasoningSplitter,
    ) -> None:
        self._grammar = grammar
        self._vocabulary = vocabulary
        self._splitter = splitter
        self._name = name
        self._answering = False
        self._blanks = 0
        self._allowed: NDArray[np.bool_] | None = None

    def restrict(self, logits: NDArray[np.float32]) -> None:
        if self._splitter.thinking:
            logits[self._vocabulary.endings] = -np.inf  # It must get to its answer.
            return
        if (mark := self._mark_wanted(logits)) is not None:
            allowed = np.arange(len(logits)) == mark
        else:
            allowed = self._allowed = self._grammar.allowed()
            if not allowed.any():
                raise ChatuiError(f"{self._name} allows nothing that this model can write here.")
        logits[~allowed] = -np.inf

    def take(self, token: int) -> None:
        allowed = self._allowed
        self._allowed = None
        if allowed is None and (self._splitter.thinking or self._leads_to_answer(token)):
            self._blanks += not (self._splitter.thinking or self._vocabulary.piece(token).strip())
            return
        if not (self._grammar.allowed() if allowed is None else allowed)[token]:
            raise UsageError(f"A reply that begins this way can't follow {self._name}.")
        self._answering = True
        self._grammar.accept(token)

    def _mark_wanted(self, logits: NDArray[np.float32]) -> int | None:
        """The model's own choice, if that is a mark around its thinking or part of one."""
        if self._answering:
            return None
        count = _MARK_CANDIDATES if self._splitter.held.strip() else 1
        best = np.argsort(-logits)[:count] if count > 1 else [logits.argmax()]
        return next((int(token) for token in best if self._leads_to_answer(int(token))), None)

    def _leads_to_answer(self, token: int) -> bool:
        piece = self._vocabulary.piece(token).decode(errors="replace")
        if self._answering or not piece or self._vocabulary.ends_generation(token):
            return False
        if not piece.strip():
            return self._splitter.marked and self._blanks < _MOST_BLANKS
        # A mark starts with a special token. A plain `[` is far likelier to start the answer.
        started = (
            self._splitter.held.strip() or self._vocabulary.name(token) in self._vocabulary.specials
        )
        return bool(started) and self._splitter.continues_mark(piece)
