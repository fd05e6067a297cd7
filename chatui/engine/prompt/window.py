"""One request's prompt, kept inside the context window."""

import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache

from msgspec.structs import replace

from chatui.engine.cache.plan import CacheTarget, PromptOrigin
from chatui.engine.cache.shift import Shift, find_shift
from chatui.engine.prompt.builder import Prompt, PromptBuilder
from chatui.engine.prompt.replies import invocation
from chatui.engine.tokens import common_prefix, last_occurrence
from chatui.errors import ChatuiError, ContextOverflow
from chatui.protocol.dialogue import Cut, Dialogue, Turn, Window, exchanges
from chatui.protocol.media import Embedded
from chatui.protocol.window import WindowFitter, reply_reserve

STAND_IN = Turn("", "user", "\N{REFERENCE MARK}")
"""A message that hasn't been written yet."""

# Both are in characters.
_WORTH_ESTIMATING = 200_000
_PIECE = 20_000


class PromptWindow:
    """A `WindowFitter` that counts real tokens, and says how a cache follows its moves."""

    def __init__(
        self,
        builder: PromptBuilder,
        dialogue: Dialogue,
        size: int,
        *,
        must_fit: bool = False,
        reply: str = "",
    ) -> None:
        """With `must_fit` it is refused rather than shortened. `reply` is the id of its answer."""
        self._builder = builder
        self._dialogue = dialogue
        self._reply = reply
        self._build = lru_cache(maxsize=16)(self._build_anew)
        self._stretches = lru_cache(maxsize=1)(self._find_stretches)
        self.size = size
        self.window: Window
        self.fitter = WindowFitter(
            dialogue, size, lambda turns: len(self._build(turns).tokens), builder.count
        )
        staying = dialogue.turns if must_fit else dialogue.turns[-1:]
        needed = self._far_too_many([dialogue.system, *(turn.text for turn in staying)])
        if not needed:
            self._take_prompt()
        if needed or (must_fit and len(self.prompt.tokens) >= size):
            count = f"about {needed:,}" if needed else f"{len(self.prompt.tokens):,}"
            raise too_long(count, size)

    @property
    def origin(self) -> PromptOrigin:
        messages = tuple(turn.id for turn in self._turns)
        edition = zlib.crc32(self._dialogue.preamble.encode(), self._dialogue.revision)
        cut = self.fitter.cut
        is_cut = bool(cut and cut.message in (*messages, self._reply))
        shortened = None
        if self.window.shortened:
            first = self.window.shortened.exchange
            shortened = next(e[-1].id for e in exchanges(self._turns) if e[0].id == first)
        is_stored = self._dialogue.is_persistent
        return PromptOrigin(edition, self.window.start, messages, is_cut, shortened, is_stored)

    @property
    def stretches(self) -> tuple[int, ...]:
        """Where each part of the prompt begins that may have stood apart from the one before."""
        window = self.window
        return self._stretches(self._turns) if window.start or window.shortened else ()

    def cache_target(self, tokens: list[int], shift: Shift | None, max_skipped: int) -> CacheTarget:
        """For tokens that begin as the prompt does."""
        return CacheTarget(tokens, shift, self.origin, max_skipped, self.stretches)

    def fit(self) -> Shift | None:
        """Leave room for a reply, or refuse."""
        before = self.prompt.tokens
        self.fitter.fit()
        self._take_prompt()
        if (room := self.fitter.room) < 0:
            raise self._too_large(len(self.prompt.tokens) + room)
        return find_shift(before, self.prompt.tokens, self.stretches)

    def make_room(self, written: int) -> bool:
        """For `written` tokens after the prompt. False if there was nothing to take out."""
        has_changed = self.fitter.make_room(written)
        self._take_prompt()
        return has_changed

    def cut_reply(self, cut: Cut) -> None:
        self.fitter.cut = cut
        self.window = replace(self.window, cut=cut)

    def _take_prompt(self) -> None:
        self._turns = self.fitter.turns
        self.prompt = self._build(self._turns)
        self.window = self.fitter.window

    def _find_stretches(self, turns: tuple[Turn, ...]) -> tuple[int, ...]:
        """Notes are joined by line breaks, so each line before the unbroken rest is one."""
        tokens = self._build(turns).tokens
        unbroken = self._build(tuple(self.fitter.unbroken_turns)).tokens
        rest = len(tokens) - common_prefix(tokens[::-1], unbroken[::-1])
        piece = self._builder.vocabulary.piece
        lines = (at for at in range(rest) if tokens[at] >= 0 and b"\n" in piece(tokens[at]))
        return (*lines, rest)

    def branch_points(self) -> list[int]:
        """Where later prompts are likely to part from this one.

        That is after the system prompt, at the last message (an edit), and at the reply (a
        regeneration, or a template that rewrites it). During tool rounds it is also where the last
        question began, since an agent that has gone off from there comes back to it.
        """
        turns = list(self._turns)
        before_question = turns[: -len(exchanges(turns)[-1])]
        while before_question and before_question[-1].role != "assistant":
            before_question.pop()
        other_ending = [*turns[:-1], replace(turns[-1], text=STAND_IN.text, media=())]
        futures = [*_futures(turns), [*before_question, STAND_IN], other_ending, turns]
        return self._before_opening(self._forks(futures))

    def previous_branch_points(self) -> list[int]:
        """Those of the exchange before the last, which may yet be edited or regenerated."""
        turns = list(self._turns[:-1])
        while turns and turns[-1].role == "assistant":
            turns.pop()
        return self._before_opening(self._forks([turns, *_futures(turns)]))

    def _before_opening(self, points: list[int]) -> list[int]:
        """One within a reply's opening moves to its start, where an activated adapter begins."""
        opening = invocation(self._builder)
        moved = set()
        for point in points:
            first = max(0, point - len(opening))
            start = last_occurrence(self.prompt.tokens[first : point + len(opening)], opening)
            moved.add(point if start is None else min(point, first + start))
        return sorted(moved - {0})

    def before_last_message(self) -> int:
        """How many tokens don't depend on what the last message says."""
        return max([0, *self._forks([[*self._turns[:-1], Turn("", "user", "?")]])])

    def if_last_said(self, text: str, media: tuple[Embedded, ...] = ()) -> list[int]:
        """The prompt with another last message, or nothing if the window would have to move."""
        if self._far_too_many([text]):
            return []
        tokens = self._build((*self._turns[:-1], Turn("", "user", text, media=media))).tokens
        return tokens if len(tokens) <= self.size - reply_reserve(self.size) else []

    def _far_too_many(self, texts: Sequence[str]) -> int:
        """An estimate of their tokens, if the start alone is twice the window.

        Counting megabytes exactly would hold up every other reply for seconds.
        """
        if (length := sum(map(len, texts))) < _WORTH_ESTIMATING:
            return 0
        text = "\n".join(texts)
        tokens = 0
        for end in range(_PIECE, length, _PIECE):
            tokens += len(self._builder.vocabulary.tokenize(text[end - _PIECE : end]))
            if tokens > 2 * self.size:
                return round(tokens * length // end, -3)
        return 0

    def _forks(self, futures: Iterable[Sequence[Turn]]) -> list[int]:
        # One short of each fork, since the token there may merge with what comes after it.
        tokens = self.prompt.tokens
        points = {
            common_prefix(tokens, self._build(tuple(future)).tokens) - 1 for future in futures
        }
        return sorted(point for point in points if point > 0)

    def _build_anew(self, turns: tuple[Turn, ...]) -> Prompt:
        dialogue = self._dialogue
        if dialogue.raw:
            return self._builder.verbatim(turns[-1].text)
        return self._builder.build(dialogue.system, turns, dialogue.date, dialogue.options)

    def _too_large(self, room: int) -> ChatuiError:
        needed = len(self.prompt.tokens)
        pins = [turn for exchange in exchanges(self._turns)[:-1] for turn in exchange]
        fixed = len(self._build((*pins, Turn("", "user", ""))).tokens)
        kept = "system prompt and pinned messages" if pins else "system prompt"
        limit = f"the {self.size:,}-token window has room for {room:,}"
        if self._dialogue.options.tools and fixed > room // 2:
            return ContextOverflow(
                f"The tools and the {kept} take {fixed:,} tokens, "
                f"and the prompt {needed:,}, but {limit}.",
                "Switch some tools off, or raise --ctx-size.",
            )
        if fixed > room // 2 and fixed > needed - fixed:
            return ContextOverflow(
                f"The {kept} take{'' if pins else 's'} {fixed:,} tokens and this message "
                f"{needed - fixed:,}, but {limit}.",
                f"Shorten the {kept}, or raise --ctx-size.",
            )
        return ContextOverflow(
            f"This message is too long: it makes a prompt of {needed:,} tokens, but {limit}.",
            "Lower --image-max-tokens, or raise --ctx-size."
            if any(each.kind == "image" for each in self._dialogue.turns[-1].media)
            else "Shorten it, send it in parts, or raise --ctx-size.",
        )


def too_long(count: str, size: int) -> ContextOverflow:
    cause = f"The prompt is too long: it has {count} tokens, and the window {size:,}."
    return ContextOverflow(cause, "Shorten it, or raise --ctx-size.")


def _futures(turns: list[Turn]) -> list[list[Turn]]:
    return [[STAND_IN], [*turns[:-1], STAND_IN], [*turns, Turn("", "assistant", "."), STAND_IN]]
