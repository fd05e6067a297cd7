"""Generates one reply, from its prompt to its last token."""

import secrets
import time

from msgspec.structs import replace

from chatui.engine.cache.plan import CacheTarget, plan
from chatui.engine.cache.sequence import CacheOwner
from chatui.engine.cache.shift import Shift, find_shift
from chatui.engine.calls.grammar import CallGrammar
from chatui.engine.calls.parser import CallParser
from chatui.engine.jobs.job import Job, ModelRuntime
from chatui.engine.jobs.recognition import Recognition
from chatui.engine.native.context import BatchSlice
from chatui.engine.native.sampler import Sampler
from chatui.engine.prompt.window import PromptWindow, too_long
from chatui.engine.sampling.constraint import CallConstraint, answer_constraint
from chatui.engine.sampling.detokenizer import Detokenizer
from chatui.engine.sampling.drafters import HeadDrafter, ModelDrafter
from chatui.engine.sampling.logprobs import logprobs_of
from chatui.engine.sampling.lookup import NgramLookup
from chatui.engine.sampling.speculation import Drafter, Speculator
from chatui.engine.sampling.thinking import ThinkingBudget
from chatui.engine.tokens import Span
from chatui.protocol.dialogue import Cut, Sampled, Turn, refuse_untaken_media
from chatui.protocol.messages import (
    Accepted,
    Delta,
    Finished,
    FinishReason,
    Generate,
    TokenLogprobs,
    Usage,
    WindowMoved,
)
from chatui.protocol.tools import decode_tools
from chatui.protocol.window import reply_tokens_to_drop

_WORTH_BORROWING = 64


class GenerationJob(Job):
    """Its target is the prompt, then as much of the reply as the window still has."""

    def __init__(self, request: Generate, runtime: ModelRuntime, received: float) -> None:
        super().__init__(request, runtime)
        self._received = received
        self._settings = settings = request.sampling
        self._vocabulary = runtime.builder.vocabulary
        takes = runtime.builder.media.takes if runtime.builder.media else ()
        if request.must_fit:
            refuse_untaken_media(request.dialogue.turns, takes, "This model")
        self._recognition = Recognition(request, runtime.pool, self.owner.adapters)
        self._prompt_window = PromptWindow(
            runtime.builder,
            self._recognition.dialogue,
            runtime.window,
            must_fit=request.must_fit,
            reply=request.id,
        )
        self._top_logprobs = request.top_logprobs
        self._must_fit = request.must_fit
        shift = None if self._must_fit else self._prompt_window.fit()
        prompt = self._prompt_window.prompt
        raw = request.dialogue.raw

        joined = not (raw or self._vocabulary.piece(prompt.tokens[-1])[-1:].isspace())
        parser = calls = None
        if tools := decode_tools(request.dialogue.options.tools):
            syntax = runtime.builder.template.calls.syntax
            parser = CallParser(syntax, tools)
            calls = CallGrammar(self._vocabulary, syntax, tools, request.tool_choice)
        self._detokenizer = Detokenizer(
            None if raw else prompt.text, settings.stop, skip_space=joined, parser=parser
        )
        self.thinking = ThinkingBudget(
            self._vocabulary, self._detokenizer, request.reasoning.reasoning_budget
        )
        self._constraint = answer_constraint(
            request, self._vocabulary, calls, self._detokenizer.splitter
        ) or (
            CallConstraint(self._vocabulary, calls, parser)
            if calls and parser and request.decoding.tool_grammar
            else None
        )
        self._sampled = runtime.builder.opening(prompt, request.opening) if request.opening else []
        self._ended = bool(self._sampled) and self._vocabulary.ends_generation(self._sampled[-1])
        del self._sampled[len(self._sampled) - self._ended :]
        self._given = len(self._sampled)
        self._opening = self._detokenizer.replay(map(self._admit, self._sampled))
        reply = self._still_in_window(request.opening)
        self._target = prompt.tokens + reply
        self._layouts = list(prompt.media)
        if self._must_fit and len(self._target) >= runtime.window:
            raise too_long(f"{len(self._target):,}", runtime.window)
        self._echo = request.echo
        self._use_cache = request.use_cache
        self._may_borrow = request.may_borrow and request.use_cache
        self._quick_swap = request.quick_swap
        self._first_token_at = self._last_token_at = 0.0

        words = [token for token in self._target if token >= 0]
        self._seed = settings.seed if settings.seed >= 0 else secrets.randbelow(2**31)
        self._sampler = Sampler(
            runtime.context, settings, seed=self._seed, window=runtime.window, prompt=words
        )
        self._activate(self._target, self._prompt_window.branch_points)
        self._shift = shift and Shift([*shift.before, *reply], shift.removals)
        self._usage: Usage | None = None
        can_guess = request.decoding.speculation and runtime.context.most_guesses
        drafters = self._drafters(words) if can_guess else []
        self.speculator = Speculator(drafters, runtime.speculation_cost)
        self._accepted_drafts = 0

    def _drafters(self, words: list[int]) -> list[Drafter]:
        runtime = self._runtime
        cost = runtime.speculation_cost
        drafters: list[Drafter] = [NgramLookup(words)]
        if runtime.draft and cost.backoff.admits():
            drafters.append(ModelDrafter(runtime.draft, self.owner, self._cache_target))
        elif runtime.head and cost.backoff.admits():
            drafters.append(
                HeadDrafter(runtime.head, cost, lambda: (self.sequence.contents, self._target[-1]))
            )
        return drafters

    @property
    def cells_to_resume(self) -> int:
        """Cells that are about to be shifted out must first be in the pool."""
        return min(len(self._shift.before if self._shift else self._target), self._runtime.window)

    def resume(self) -> None:
        if not self._usage:
            self.owner = self._recognition.take_over(self.owner, self._target)
        self._acquire(self._cache_target(self._shift))
        self._shift = None
        if self._usage:
            self._report("", "")
            return
        if not self._use_cache:
            self.sequence.clear()
            self._align(self._cache_target())
        self._keep_within_window()
        self._accept(borrow=self._quick_swap)
        self._runtime.emit(WindowMoved(self.request.id, self._prompt_window.window))
        if self._given and self._echo:
            self._report(*self._opening)

    def answer_now(self, *, is_running: bool) -> None:
        """Cut short what it is waiting for: a prefill under new adapters, or else its thinking."""
        if self._written or not (is_running and self._lender()):
            self.thinking.left = 0
        else:
            self._accept(borrow=True)

    def _accept(self, *, borrow: bool) -> None:
        borrowed = self._borrow() if borrow else 0
        counts = (len(self._target), len(self.sequence))
        self._usage = Usage(
            prompt_tokens=counts[0], cached_tokens=counts[1], borrowed_tokens=borrowed
        )
        if self._checkpoints:
            self._checkpoints = sorted({*self._checkpoints, *self._recognition.forks(counts[1])})
        reread = self._recognition.why_reread(*counts)
        accepted = Accepted(
            self.request.id,
            *counts,
            can_borrow=bool(self._lender()),
            reread=reread,
            dormant=self._activation.dormant,
        )
        self._runtime.emit(accepted)

    def _lender(self) -> tuple[CacheOwner, CacheTarget] | None:
        """Cells from other adapters that would spare it a long prefill, up to its last message.

        With two small style adapters, at least 95% of the likeliest tokens were a fresh read's.
        """
        runtime = self._runtime
        if not (self._may_borrow and (lenders := runtime.pool.lenders(self.owner))):
            return None
        history = self._target[: self._prompt_window.before_last_message() + 1]
        target = self._prompt_window.cache_target(history, None, runtime.max_skipped)
        reused, owner = max(
            (plan(contents.held(owner, 0), target, runtime.context.memory).reused, owner)
            for owner, contents in lenders.items()
        )
        return (owner, target) if reused > len(self.sequence) + _WORTH_BORROWING else None

    def _borrow(self) -> int:
        if not (lender := self._lender()):
            return 0
        self._runtime.pool.release(self.sequence)
        (self.owner, target) = lender
        self._may_borrow = False
        self._acquire(target)
        return len(self.sequence)

    def prepare_draft(self) -> None:
        """Have the draft model follow this reply, if the reply uses it."""
        for drafter in self.speculator.drafters:
            if isinstance(drafter, ModelDrafter):
                drafter.follow()

    def speculate(self, free_cells: int) -> BatchSlice:
        """The pending token, and the guesses after it that are worth their cost."""
        room = self._prompt_window.size - len(self._target)
        most = min(free_cells, room, self._runtime.context.most_guesses)
        if self._settings.max_tokens > 0:
            most = min(most, self._settings.max_tokens - self._written - 1)
        run = self.next_slice(1)
        tokens = [*run.tokens, *self.speculator.draft(most)]
        return run._replace(tokens=tokens, outputs=len(tokens))

    def advance(self, run: BatchSlice, last_index: int) -> None:
        if run.outputs <= 1:
            super().advance(run, last_index)
            return
        for at, token in enumerate(run.tokens):
            if self.done or token != self._target[-1]:
                break
            self._accepted_drafts += at > 0
            self._record([token])
            self._reached_target(last_index - len(run.tokens) + 1 + at)
        self.sequence.drop_unrecorded()

    def settle(self) -> None:
        if not self.done and len(self._target) > self._prompt_window.size:
            self._keep_within_window()
            self._runtime.emit(WindowMoved(self.request.id, self._prompt_window.window))

    def _cache_target(self, shift: Shift | None = None) -> CacheTarget:
        target = self._prompt_window.cache_target(self._target, shift, self._runtime.max_skipped)
        return self._recognition.outlined(target)

    def _still_in_window(self, opening: Turn | None) -> list[int]:
        """A reply that is carried on may have outgrown the window before."""
        window = self._prompt_window.window
        tokens = self._sampled
        cut = window.cut
        same_ids = opening and opening.sampled and list(opening.sampled.tokens) == tokens
        if not (opening and same_ids and cut and cut.message == opening.id):
            return list(tokens)
        self._prompt_window.cut_reply(replace(cut, message=self.request.id))
        return tokens[: min(self._detokenizer.opening, cut.tokens)] + tokens[cut.tokens :]

    @property
    def _written(self) -> int:
        return len(self._sampled) - self._given

    @property
    def streaming(self) -> bool:
        return bool(self._written) and self.pending == 1

    def _reached_target(self, last_index: int) -> None:
        if self._ended or self._settings.max_tokens == 0:
            self.finish("stop" if self._ended else "length")
            return
        logits = self._runtime.context.logits(last_index)
        raw = None if self._top_logprobs is None else logits.copy()
        if (token := self.thinking.next_token(logits)) is None:
            if self._constraint:
                self._constraint.restrict(logits)
            token = self._sampler.sample(last_index)
        count = self._top_logprobs or 0
        self._write(
            token, () if raw is None else (logprobs_of(token, raw, count, self._vocabulary),)
        )

    def _admit(self, token: int) -> bytes:
        """A token's text, once any grammar has taken it."""
        if self._constraint:
            self._constraint.take(token)
        return self._vocabulary.piece(token)

    def finish(self, reason: FinishReason) -> None:
        self.done = True
        text, reasoning = self._detokenizer.flush(cut_off=reason != "stop")
        if text or reasoning:
            self._report(text, reasoning)
        count = self._written
        elapsed = self._last_token_at - self._first_token_at
        usage = replace(
            self._usage or Usage(),
            completion_tokens=count,
            speculated_tokens=self._accepted_drafts,
            first_token_ms=max(0.0, self._first_token_at - self._received) * 1000,
            tokens_per_second=(count - 1) / elapsed if count > 1 and elapsed else 0.0,
        )
        sampled = Sampled(self._vocabulary.fingerprint, tuple(self._sampled))
        reason = "tool_calls" if (calls := self._detokenizer.calls) else reason
        if count:
            self._recognition.remember(sampled, calls)
        stop = self._detokenizer.stopped
        self._runtime.emit(
            Finished(self.request.id, reason, usage, sampled, self._seed, calls, stop)
        )

    def _write(self, token: int, logprobs: tuple[TokenLogprobs, ...]) -> None:
        now = time.perf_counter()
        self._first_token_at = self._first_token_at or now
        if self._vocabulary.ends_generation(token):
            self.finish("stop")
            return
        self._last_token_at = now
        self._sampled.append(token)
        self._target.append(token)
        self.speculator.add(token)
        text, reasoning = self._detokenizer.feed(self._admit(token))
        self._report(text, reasoning, logprobs)
        if self._detokenizer.stopped:
            self.finish("stop")
        elif self._written == self._settings.max_tokens or (
            self._must_fit and len(self._target) >= self._runtime.window
        ):
            self.finish("length")

    def _report(self, text: str, reasoning: str, logprobs: tuple[TokenLogprobs, ...] = ()) -> None:
        self._recognition.add_to_reply(text, reasoning)
        used = min(len(self._target), self._prompt_window.size)
        figures = (used, self._written, logprobs, self._detokenizer.calling)
        self._runtime.emit(Delta(self.request.id, text, reasoning, *figures))

    def _keep_within_window(self) -> None:
        prompt_window = self._prompt_window
        while len(self._target) > prompt_window.size:
            reply = self._target[len(prompt_window.prompt.tokens) :]
            if prompt_window.make_room(len(reply)):
                before = self._target
                self._target = prompt_window.prompt.tokens + reply
                shift = find_shift(before, self._target, prompt_window.stretches)
                given = prompt_window.prompt.tokens + reply[: self._given]
                self._activate(given, prompt_window.branch_points)
            else:
                shift = self._cut_reply(len(reply))
            self._align(self._cache_target(shift))
        self._prefill_from = len(self.sequence)

    def _cut_reply(self, held: int) -> Shift:
        """Drop the reply's oldest tokens, but not the mark that tells the model it is thinking."""
        prompt_window = self._prompt_window
        opening = min(self._detokenizer.opening, held // 4)
        oldest = len(self._sampled) - (held - opening)
        point = self._detokenizer.cut_point_from(
            oldest + reply_tokens_to_drop(prompt_window.size, held - opening)
        )
        start = len(prompt_window.prompt.tokens) + opening
        span = Span(start, start + point.tokens - oldest)
        before = self._target
        self._target = before[: span.start] + before[span.end :]
        prompt_window.cut_reply(Cut(self.request.id, *point))
        return Shift(before, (span,))
