"""Decodes a stored reply again, to get the logprobs of its tokens."""

from chatui.engine.cache.plan import CacheTarget
from chatui.engine.jobs.job import Job, ModelRuntime
from chatui.engine.native.context import BatchSlice
from chatui.engine.prompt.window import PromptWindow, too_long
from chatui.engine.sampling.logprobs import logprobs_of
from chatui.errors import ChatuiError
from chatui.hardware.footprint import MAX_DRAFT_TOKENS
from chatui.protocol.messages import NO_LOSS, Score, Scored


class ScoringJob(Job):
    """Of a reply that is longer than the window, it scores as much as fits."""

    def __init__(self, request: Score, runtime: ModelRuntime) -> None:
        super().__init__(request, runtime)
        self._alternatives = request.alternatives
        prompt_window = PromptWindow(
            runtime.builder, request.dialogue, runtime.window, must_fit=request.is_exact
        )
        if not request.is_exact:
            prompt_window.fit()
        elif not runtime.builder.is_bare_answer(prompt_window.prompt, request.reply.text):
            raise ChatuiError(NO_LOSS, "It has a control token, or this model can't skip thinking.")
        reply = runtime.builder.opening(prompt_window.prompt, request.reply)
        if (needed := len(prompt_window.prompt.tokens) + len(reply)) > runtime.window:
            if request.is_exact:
                raise too_long(f"{needed:,}", runtime.window)
            prompt_window.make_room(len(reply))
        prompt = prompt_window.prompt.tokens
        self._reply = reply[: runtime.window - len(prompt) + 1]
        self._first = len(prompt) - 1
        self._target = prompt + self._reply[:-1]
        self._origin = prompt_window.origin
        self._layouts = list(prompt_window.prompt.media)
        self._activate(prompt, prompt_window.branch_points)
        self._scored = 0

    @property
    def pending(self) -> int:
        """A batch has room for the logits of only so many tokens."""
        return min(super().pending, max(0, self._first - len(self.sequence)) + MAX_DRAFT_TOKENS)

    def resume(self) -> None:
        scored = self._target[: self._first + self._scored + 1]
        self._acquire(CacheTarget(scored, None, self._origin, self._runtime.max_skipped))
        if not self._reply:
            self.finish("stop")

    def next_slice(self, count: int) -> BatchSlice:
        run = super().next_slice(count)
        return run._replace(
            outputs=max(0, min(count, len(self.sequence) + count - self._first - self._scored))
        )

    def advance(self, run: BatchSlice, last_index: int) -> None:
        self._record(run.tokens)
        if not run.outputs:
            self._report_prefill()
            return
        context = self._runtime.context
        vocabulary = self._runtime.builder.vocabulary
        tokens = self._reply[self._scored : self._scored + run.outputs]
        logprobs = (
            logprobs_of(token, context.logits(index), self._alternatives, vocabulary)
            for index, token in enumerate(tokens, last_index - run.outputs + 1)
        )
        self._scored += run.outputs
        self._runtime.emit(
            Scored(self.request.id, tuple(logprobs), len(self._reply), vocabulary.fingerprint)
        )
        if self._scored == len(self._reply):
            self._reached_target(last_index)
