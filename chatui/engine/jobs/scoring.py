"""Reads a reply again, for the odds that the model gave each of its tokens."""

from chatui.engine.cache.plan import Goal
from chatui.engine.jobs.job import Job, Workshop
from chatui.engine.native.context import Run
from chatui.engine.sampling.logprobs import odds_of
from chatui.engine.window.prompt_window import Framing
from chatui.hardware.footprint import MOST_GUESSES
from chatui.protocol.messages import Score, Scored


class Scoring(Job):
    """Of a reply that is longer than the window, it scores as much as fits."""

    def __init__(self, request: Score, shop: Workshop) -> None:
        super().__init__(request, shop)
        self._alternatives = request.alternatives
        framing = Framing(shop.builder, request.dialogue, shop.window)
        framing.fit()
        reply = shop.builder.opening(framing.prompt, request.reply)
        if len(framing.prompt.tokens) + len(reply) > shop.window:
            framing.make_room(len(reply))
        prompt = framing.prompt.tokens
        self._reply, self._first = reply[: shop.window - len(prompt) + 1], len(prompt) - 1
        self._goal = prompt + self._reply[:-1]
        self._frame = framing.frame
        if shop.context.memory.needs_checkpoints:
            self._checkpoints = framing.branch_points()
        self._scored = 0

    @property
    def pending(self) -> int:
        """A batch has room for the logits of only so many tokens."""
        return min(super().pending, max(0, self._first - len(self.sequence)) + MOST_GUESSES)

    def resume(self) -> None:
        scored = self._goal[: self._first + self._scored + 1]
        self._borrow(Goal(scored, frame=self._frame))
        if not self._reply:
            self.finish("stop")

    def next_run(self, count: int) -> Run:
        run = super().next_run(count)
        return run._replace(
            outputs=max(0, min(count, run.position + count - self._first - self._scored))
        )

    def advance(self, run: Run, last_index: int) -> None:
        self.sequence.extend(run.tokens)
        if not run.outputs:
            self._report_reading()
            return
        context, vocabulary = self._shop.context, self._shop.builder.vocabulary
        tokens = self._reply[self._scored : self._scored + run.outputs]
        odds = (
            odds_of(token, context.logits(index), self._alternatives, vocabulary)
            for index, token in enumerate(tokens, last_index - run.outputs + 1)
        )
        self._scored += run.outputs
        self._shop.emit(
            Scored(self.request.id, tuple(odds), len(self._reply), vocabulary.fingerprint)
        )
        if self._scored == len(self._reply):
            self._reached_goal(last_index)
