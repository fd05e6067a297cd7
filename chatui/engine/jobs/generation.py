"""Writes one reply, from its prompt to its last token."""

import secrets
import time

from msgspec.structs import replace

from chatui.engine.cache.plan import Goal, Shift, Span, find_shift
from chatui.engine.jobs.job import Job, Workshop
from chatui.engine.native.context import Run
from chatui.engine.native.sampler import Sampler
from chatui.engine.sampling.constraint import Gate
from chatui.engine.sampling.detokenizer import ReplyStream
from chatui.engine.sampling.logprobs import odds_of
from chatui.engine.sampling.speculation import Lookup
from chatui.engine.window.policy import reply_tokens_to_drop
from chatui.engine.window.prompt_window import Framing
from chatui.protocol.dialogue import Cut, Sampled, Turn
from chatui.protocol.messages import (
    Accepted,
    Delta,
    Finished,
    FinishReason,
    Generate,
    Odds,
    Usage,
    WindowMoved,
)


class Writing(Job):
    """Its goal is the prompt, then as much of the reply as the window still has."""

    def __init__(self, request: Generate, shop: Workshop, received: float) -> None:
        super().__init__(request, shop)
        self._received = received
        self._settings = settings = request.sampling
        self._vocabulary = shop.builder.vocabulary
        self._framing = Framing(shop.builder, request.dialogue, shop.window, whole=request.whole)
        self._logprobs, self._whole = request.logprobs, request.whole
        stages = [] if self._whole else self._framing.fit()
        prompt, raw = self._framing.prompt, request.dialogue.raw

        joined = not (raw or self._vocabulary.piece(prompt.tokens[-1])[-1:].isspace())
        self._stream = ReplyStream(None if raw else prompt.text, settings.stop, skip_space=joined)
        constraint = request.constraint
        self._gate = (
            Gate(self._vocabulary, constraint, self._stream.splitter) if constraint else None
        )
        self._sampled = shop.builder.opening(prompt, request.opening) if request.opening else []
        self._ended = bool(self._sampled) and self._vocabulary.ends_generation(self._sampled[-1])
        del self._sampled[len(self._sampled) - self._ended :]
        self._given = len(self._sampled)
        self._opening = self._stream.replay(map(self._admit, self._sampled))
        reply = self._still_in_window(request.opening)
        self._goal = prompt.tokens + reply
        self._first_token_at = self._last_token_at = 0.0

        self._seed = settings.seed if settings.seed >= 0 else secrets.randbelow(2**31)
        self._sampler = Sampler(
            shop.context, settings, seed=self._seed, window=shop.window, prompt=self._goal
        )
        self._checkpoints = self._plan_checkpoints()
        self._shift = find_shift([stage + reply for stage in stages])
        self._usage: Usage | None = None
        can_guess = settings.speculation and not shop.context.memory.recurrent
        self._lookup = Lookup(self._goal) if can_guess else None
        self._guessed_right = 0

    @property
    def cells_to_resume(self) -> int:
        """Cells that are about to be shifted out must first be in the pool."""
        return min(len(self._shift.before if self._shift else self._goal), self._shop.window)

    def resume(self) -> None:
        self._borrow(Goal(self._goal, self._shift, self._framing.frame))
        self._shift = None
        if self._usage:
            self._report("", "")
            return
        self._keep_within_window()
        self._usage = Usage(prompt_tokens=len(self._goal), cached_tokens=len(self.sequence))
        self._shop.emit(Accepted(self.request.id, len(self._goal), len(self.sequence)))
        self._shop.emit(WindowMoved(self.request.id, self._framing.window))
        if self._given:
            self._report(*self._opening)

    def speculate(self, cost: float, free_cells: int) -> Run | None:
        if not (self._lookup and self.streaming):
            return None
        most = min(free_cells, self._framing.window.size - len(self._goal))
        if self._settings.max_tokens > 0:
            most = min(most, self._settings.max_tokens - self._written - 1)
        tokens = [self._goal[-1], *self._lookup.guesses(cost, most)]
        run = Run(self.sequence.number, len(self.sequence), tokens, len(tokens))
        return run if len(tokens) > 1 else None

    def advance(self, run: Run, last_index: int) -> None:
        if run.outputs <= 1:
            super().advance(run, last_index)
            return
        for at, token in enumerate(run.tokens):
            if self.done or token != self._goal[-1]:
                break
            self._guessed_right += at > 0
            self.sequence.extend([token])
            self._reached_goal(last_index - len(run.tokens) + 1 + at)
        self.sequence.drop_unrecorded()

    def settle(self) -> None:
        if not self.done and len(self._goal) > self._framing.window.size:
            self._keep_within_window()
            self._shop.emit(WindowMoved(self.request.id, self._framing.window))

    def _still_in_window(self, opening: Turn | None) -> list[int]:
        """A reply that is carried on may have outgrown the window before."""
        window, tokens = self._framing.window, self._sampled
        cut, same_ids = (
            window.cut,
            opening and opening.sampled and list(opening.sampled.tokens) == tokens,
        )
        if not (opening and same_ids and cut and cut.message == opening.id):
            return list(tokens)
        self._framing.window = replace(window, cut=replace(cut, message=self.request.id))
        return tokens[: min(self._stream.opening, cut.tokens)] + tokens[cut.tokens :]

    @property
    def _written(self) -> int:
        return len(self._sampled) - self._given

    @property
    def streaming(self) -> bool:
        return bool(self._written) and self.pending == 1

    def _reached_goal(self, last_index: int) -> None:
        if self._ended or self._settings.max_tokens == 0:
            self.finish("stop" if self._ended else "length")
            return
        raw = None if self._logprobs is None else self._shop.context.logits(last_index).copy()
        if self._gate:
            self._gate.restrict(self._shop.context.logits(last_index))
        token = self._sampler.sample(last_index)
        count = self._logprobs or 0
        self._write(token, () if raw is None else (odds_of(token, raw, count, self._vocabulary),))

    def _admit(self, token: int) -> bytes:
        """A token's text, once any grammar has taken it."""
        if self._gate:
            self._gate.take(token)
        return self._vocabulary.piece(token)

    def finish(self, reason: FinishReason) -> None:
        self.done = True
        text, reasoning = self._stream.flush()
        if text or reasoning:
            self._report(text, reasoning)
        count, elapsed = self._written, self._last_token_at - self._first_token_at
        usage = replace(
            self._usage or Usage(),
            completion_tokens=count,
            speculated_tokens=self._guessed_right,
            first_token_ms=max(0.0, self._first_token_at - self._received) * 1000,
            tokens_per_second=(count - 1) / elapsed if count > 1 and elapsed else 0.0,
        )
        sampled = Sampled(self._vocabulary.fingerprint, tuple(self._sampled))
        self._shop.emit(Finished(self.request.id, reason, usage, sampled, self._seed))

    def _write(self, token: int, odds: tuple[Odds, ...]) -> None:
        now = time.perf_counter()
        self._first_token_at = self._first_token_at or now
        if self._vocabulary.ends_generation(token):
            self.finish("stop")
            return
        self._last_token_at = now
        self._sampled.append(token)
        self._goal.append(token)
        if self._lookup:
            self._lookup.add(token)
        text, reasoning = self._stream.feed(self._admit(token))
        self._report(text, reasoning, odds)
        if self._stream.stopped:
            self.finish("stop")
        elif self._written == self._settings.max_tokens or (
            self._whole and len(self._goal) >= self._shop.window
        ):
            self.finish("length")

    def _report(self, text: str, reasoning: str, odds: tuple[Odds, ...] = ()) -> None:
        used = min(len(self._goal), self._framing.window.size)
        self._shop.emit(Delta(self.request.id, text, reasoning, used, self._written, odds))

    def _keep_within_window(self) -> None:
        framing = self._framing
        while len(self._goal) > framing.window.size:
            reply = self._goal[len(framing.prompt.tokens) :]
            if stages := framing.make_room(len(reply)):
                shift = find_shift([stage + reply for stage in stages])
                self._goal = framing.prompt.tokens + reply
                self._checkpoints = self._plan_checkpoints()
            else:
                shift = self._cut_reply(len(reply))
            self._shop.pool.steer(
                self.sequence, self._owner, Goal(self._goal, shift, framing.frame)
            )
        self._read_from = len(self.sequence)

    def _cut_reply(self, held: int) -> Shift:
        """Drop the reply's oldest tokens, but not the mark that tells the model it is thinking."""
        framing = self._framing
        opening = min(self._stream.opening, held // 4)
        oldest = len(self._sampled) - (held - opening)
        joint = self._stream.joint_from(
            oldest + reply_tokens_to_drop(framing.window.size, held - opening)
        )
        start = len(framing.prompt.tokens) + opening
        span = Span(start, start + joint.tokens - oldest)
        before = self._goal
        self._goal = before[: span.start] + before[span.end :]
        framing.window = replace(framing.window, cut=Cut(self.request.id, *joint))
        return Shift(before, (span,))

    def _plan_checkpoints(self) -> list[int]:
        return self._framing.branch_points() if self._shop.context.memory.needs_checkpoints else []
