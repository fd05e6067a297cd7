"""Prefills a conversation and the draft of its next message, before that is sent."""

from msgspec.structs import replace

from chatui.engine.jobs.job import Job, ModelRuntime
from chatui.engine.prompt.window import STAND_IN, PromptWindow
from chatui.engine.tokens import common_prefix, whole_tiles
from chatui.protocol.messages import Accepted, Prefill, WindowMoved

# A full window plus the opening of one more turn: still the window that the cache was built for.
_OVERHANG = 48


class PrefillJob(Job):
    """The window makes only a move that is due, so a draft that needs another isn't prefilled."""

    def __init__(self, request: Prefill, runtime: ModelRuntime) -> None:
        super().__init__(request, runtime)
        dialogue = request.dialogue
        prompt_window = PromptWindow(
            runtime.builder, replace(dialogue, turns=(*dialogue.turns, STAND_IN)), runtime.window
        )
        is_overfull = len(prompt_window.prompt.tokens) > runtime.window + _OVERHANG
        shift = prompt_window.fit() if is_overfull or dialogue.window.due else None
        self._moved = prompt_window.window if dialogue.window.due else None
        if media := runtime.builder.media:
            drafted = (media.layout(each) for each in request.media if each.kind in media.takes)
            self._layouts = [*prompt_window.prompt.media, *drafted]
        history = min(prompt_window.before_last_message(), runtime.window)
        self._certain = history if dialogue.turns else 0
        # A plan leaves a target's last token to be decoded, so it is given one token too many.
        tokens = (
            self._with_draft(prompt_window, request, history)
            or prompt_window.prompt.tokens[: history + 1]
        )
        tokens = tokens[: whole_tiles(tokens, len(tokens) - 1) + 1]
        self._target = tokens[:-1]
        self._next_prompt = 0 if request.draft else len(prompt_window.if_last_said(""))
        # A cache whose next gap might pass the trained length is renewed now, in idle time.
        max_skipped = max(0, runtime.max_skipped - runtime.window // 2)
        self._planned = prompt_window.cache_target(tokens, shift, max_skipped)
        drafted_prompt = request.draft and prompt_window.if_last_said(request.draft, request.media)
        self._activate(
            drafted_prompt or prompt_window.prompt.tokens,
            lambda: (*prompt_window.previous_branch_points(), history),
        )

    def _with_draft(self, prompt_window: PromptWindow, request: Prefill, history: int) -> list[int]:
        if not (
            request.draft.strip()
            and (tokens := prompt_window.if_last_said(request.draft, request.media))
        ):
            return []
        if request.paused and not self._runtime.context.memory.needs_checkpoints:
            return tokens  # Taking back the template's closing costs nothing if typing goes on.
        finished_words = request.draft[
            : max(
                0,
                request.draft.rfind(" "),
                request.draft.rfind("\n"),
                *(m.end for m in request.media),
            )
        ]
        settled = common_prefix(
            tokens, prompt_window.if_last_said(finished_words + STAND_IN.text, request.media)
        )
        ends_in_tile = settled > 0 and tokens[settled - 1] < 0  # Then that must not be the last.
        return tokens[: settled + ends_in_tile] if settled > history else []

    @property
    def cells_to_resume(self) -> int:
        shift = self._planned.shift
        return max(self.cells, min(len(shift.before), self._runtime.window) if shift else 0)

    def resume(self) -> None:
        self._acquire(self._planned)
        if self._runtime.draft:
            self._runtime.draft.follow(self.owner, self._planned)
        if self._moved:
            self._runtime.emit(WindowMoved(self.request.id, self._moved))
        self.sequence.contents.certain = self._certain
        self._runtime.emit(
            Accepted(self.request.id, len(self._target), len(self.sequence), self._next_prompt)
        )
        if len(self.sequence) < len(self._target):
            self._report_prefill()
        else:
            self.finish("stop")

    def read_tile(self) -> None:
        super().read_tile()
        if len(self.sequence) >= len(self._target):
            self.finish("stop")
