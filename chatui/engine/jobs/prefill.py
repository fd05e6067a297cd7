"""Reads a conversation, and what has been typed of its next message, before that is sent."""

from msgspec.structs import replace

from chatui.engine.cache.plan import Goal, common_prefix
from chatui.engine.jobs.job import Job, Workshop
from chatui.engine.window.prompt_window import STAND_IN, Framing
from chatui.protocol.messages import Accepted, ReadAhead

# A full window plus the opening of one more turn: still the window that the cache was built for.
_OVERHANG = 48


class ReadingAhead(Job):
    """The window stays where it is, so a draft that would move it isn't read."""

    def __init__(self, request: ReadAhead, shop: Workshop) -> None:
        super().__init__(request, shop)
        dialogue = request.dialogue
        framing = Framing(
            shop.builder, replace(dialogue, turns=(*dialogue.turns, STAND_IN)), shop.window
        )
        if len(framing.prompt.tokens) > shop.window + _OVERHANG:
            framing.fit()
        history = min(framing.before_last_message(), shop.window)
        self._certain = history if dialogue.turns else 0
        # A plan leaves a goal's last token to be decoded, so it is given one token too many.
        tokens = self._with_draft(framing, request, history) or framing.prompt.tokens[: history + 1]
        self._goal = tokens[:-1]
        self._planned = Goal(tokens, frame=framing.frame)
        if shop.context.memory.needs_checkpoints:
            self._checkpoints = sorted({*framing.previous_branch_points(), history})

    def _with_draft(self, framing: Framing, request: ReadAhead, history: int) -> list[int]:
        if not (request.draft.strip() and (tokens := framing.if_last_said(request.draft))):
            return []
        if request.paused and not self._shop.context.memory.needs_checkpoints:
            return tokens  # Taking back the template's closing costs nothing if typing goes on.
        finished_words = request.draft[
            : max(0, request.draft.rfind(" "), request.draft.rfind("\n"))
        ]
        settled = common_prefix(tokens, framing.if_last_said(finished_words + STAND_IN.text))
        return tokens[:settled] if settled > history else []

    def resume(self) -> None:
        self._borrow(self._planned)
        self.sequence.contents.certain = self._certain
        self._shop.emit(Accepted(self.request.id, len(self._goal), len(self.sequence)))
        if self.pending:
            self._report_reading()
        else:
            self.finish("stop")
