"""Holds a reply's answer to a grammar, and leaves its thinking free."""

import numpy as np
from numpy.typing import NDArray

from chatui.engine.native.grammar import Gbnf, JsonSchema
from chatui.engine.native.vocabulary import Vocabulary
from chatui.errors import ChatuiError
from chatui.protocol.messages import Constraint
from chatui.protocol.reasoning import ReasoningSplitter

_MOST_BLANKS = 3
_MARK_CANDIDATES = 64


class AnswerConstraint:
    """`splitter` is the reply's own, and must be fed each token only after `take` has had it."""

    def __init__(
        self, vocabulary: Vocabulary, constraint: Constraint, splitter: ReasoningSplitter
    ) -> None:
        kind = Gbnf if constraint.kind == "grammar" else JsonSchema
        self._grammar = kind(vocabulary, constraint)
        self._vocabulary, self._splitter, self._name = vocabulary, splitter, constraint.name
        self._answering = False
        self._blanks = 0
        self._allowed: NDArray[np.bool_] | None = None

    def restrict(self, logits: NDArray[np.float32]) -> None:
        if self._splitter.thinking:
            return
        if (mark := self._mark_wanted(logits)) is not None:
            allowed = np.arange(len(logits)) == mark
        else:
            allowed = self._allowed = self._grammar.allowed()
            if not allowed.any():
                raise ChatuiError(f"{self._name} allows nothing that this model can write here.")
        logits[~allowed] = -np.inf

    def take(self, token: int) -> None:
        allowed, self._allowed = self._allowed, None
        if allowed is None and (self._splitter.thinking or self._leads_to_answer(token)):
            self._blanks += not (self._splitter.thinking or self._vocabulary.piece(token).strip())
            return
        if not (self._grammar.allowed() if allowed is None else allowed)[token]:
            raise ChatuiError(f"A reply that begins this way can't follow {self._name}.")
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
