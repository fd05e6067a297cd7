"""Reads a conversation before its next message is sent."""

from msgspec.structs import replace

from chatui.engine.cache_plan import Goal
from chatui.engine.framing import STAND_IN, Framing
from chatui.engine.job import Job, Workshop
from chatui.protocol import Accepted, Finished, FinishReason, ReadAhead

# A full window plus the opening of one more turn: still the window that the cache was built for.
_OVERHANG = 48


class ReadingAhead(Job):
    """Reads the part of the next prompt that is certain. The window stays where it is."""

    def __init__(self, request: ReadAhead, shop: Workshop) -> None:
        super().__init__(request, shop)
        dialogue = request.dialogue
        framing = Framing(
            shop.builder, replace(dialogue, turns=(*dialogue.turns, STAND_IN)), shop.window
        )
        if len(framing.prompt.tokens) > shop.window + _OVERHANG:
            framing.fit()
        tokens = framing.prompt.tokens[: min(framing.before_last_message(), shop.window) + 1]
        self._goal = tokens[:-1]
        if shop.context.memory.needs_checkpoints:
            self._checkpoints = framing.previous_branch_points()
        # A plan leaves a goal's last token to be decoded, so it is given one token too many.
        self._planned = Goal(tokens, frame=framing.frame)

    def resume(self) -> None:
        self._borrow(self._planned)
        self._shop.emit(Accepted(self.request.id, len(self._goal), len(self.sequence)))
        if self.pending:
            self._report_reading()
        else:
            self.finish("stop")

    def finish(self, reason: FinishReason) -> None:
        self.done = True
        self._shop.emit(Finished(self.request.id, reason))

    def _reached_goal(self, last_index: int) -> None:
        self.finish("stop")
