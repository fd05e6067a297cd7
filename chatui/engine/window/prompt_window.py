"""Keeps one request's prompt inside the context window, by dropping its oldest exchanges."""

import zlib
from collections.abc import Collection, Iterable, Sequence
from functools import cache

from msgspec.structs import replace

from chatui.engine.cache.plan import PromptOrigin
from chatui.engine.prompt.builder import Prompt, PromptBuilder
from chatui.engine.tokens import common_prefix
from chatui.engine.window.policy import exchanges_to_drop, reply_reserve
from chatui.errors import ChatuiError, ContextOverflow
from chatui.protocol.dialogue import (
    Cut,
    Dialogue,
    Turn,
    count_before,
    exchanges,
    is_pinned,
    without_oldest_result,
)
from chatui.protocol.media import Embedded

STAND_IN = Turn("", "user", "\N{REFERENCE MARK}")
"""A message that hasn't been written yet."""

# Both are in characters.
_WORTH_ESTIMATING = 200_000
_PIECE = 20_000


class PromptWindow:
    """The exchanges in the window, and their prompt. The last exchange and pinned ones stay."""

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
        self._exchanges = exchanges([_after(dialogue.window.cut, t) for t in dialogue.turns])
        self.window = replace(dialogue.window, size=size, due=None)
        staying = dialogue.turns if must_fit else dialogue.turns[-1:]
        needed = self._far_too_many([dialogue.system, *(turn.text for turn in staying)])
        if not needed:
            self.prompt = self._build(self.turns())
        if needed or (must_fit and len(self.prompt.tokens) >= size):
            count = f"about {needed:,}" if needed else f"{len(self.prompt.tokens):,}"
            raise too_long(count, size)

    @property
    def origin(self) -> PromptOrigin:
        messages = tuple(turn.id for turn in self.turns())
        edition = zlib.crc32(self._dialogue.preamble.encode(), self._dialogue.revision)
        cut = self.window.cut
        return PromptOrigin(
            edition,
            self.window.start,
            messages,
            bool(cut and cut.message in (*messages, self._reply)),
        )

    @property
    def room(self) -> int:
        """The tokens that the prompt could gain, and still leave room for a reply."""
        return self.window.size - reply_reserve(self.window.size) - len(self.prompt.tokens)

    def turns(self, without: Collection[int] = ()) -> list[Turn]:
        """`without` has the indices of exchanges to leave out."""
        return [t for i, turns in enumerate(self._exchanges) if i not in without for t in turns]

    def fit(self) -> list[list[int]]:
        """Leave room for a reply, or refuse. Returns what `drop_oldest` does."""
        due = count_before(self._exchanges, self._dialogue.window.due)
        stages = self.drop_oldest(0, due=due) if due or self.room < 0 else []
        while self.room < 0:
            if not (shorter := without_oldest_result(self._exchanges[-1])):
                raise self._too_large(len(self.prompt.tokens) + self.room)
            self._exchanges[-1] = shorter
            self.prompt = self._build(self.turns())
            stages = []
        return stages

    def drop_oldest(self, written: int, *, due: int = 0, staying: int = 1) -> list[list[int]]:
        """Drop old exchanges, given that `written` more tokens follow the prompt.

        The first `due` leave in any case, and the last `staying` never do.
        Returns the prompt before, and after each run of neighbouring exchanges has left;
        nothing if none could leave.
        """
        droppable = [
            index for index, turns in enumerate(self._exchanges[:-staying]) if not is_pinned(turns)
        ]

        @cache
        def without(count: int) -> Prompt:
            return self._build(self.turns(set(droppable[:count]))) if count else self.prompt

        count = sum(index < due for index in droppable)
        size = self.window.size
        if not count or len(without(count).tokens) > size - reply_reserve(size):
            count = exchanges_to_drop(
                size, len(droppable), lambda n: len(without(n).tokens) + written
            )
        if not count:
            return []
        dropped = set(droppable[:count])
        runs_end = [n for n in range(1, count + 1) if droppable[n - 1] + 1 not in dropped]
        stages = [without(n).tokens for n in (0, *runs_end)]

        self.prompt = without(count)
        start = self._exchanges[max(dropped) + 1][0].id
        self._exchanges = [e for i, e in enumerate(self._exchanges) if i not in dropped]
        cut = self.window.cut
        if cut and all(turn.id != cut.message for turn in self.turns()):
            cut = None
        self.window = replace(self.window, start=start, cut=cut)
        return stages

    def branch_points(self) -> list[int]:
        """Where later prompts are likely to part from this one.

        That is after the system prompt, at the last message (an edit), and at the reply (a
        regeneration, or a template that rewrites it).
        """
        return self._forks(_futures(self.turns()))

    def previous_branch_points(self) -> list[int]:
        """Those of the exchange before the last, which may yet be edited or regenerated."""
        turns = self.turns()[:-1]
        while turns and turns[-1].role == "assistant":
            turns.pop()
        return self._forks([turns, *_futures(turns)])

    def before_last_message(self) -> int:
        """How many tokens don't depend on what the last message says."""
        return max([0, *self._forks([[*self.turns()[:-1], Turn("", "user", "?")]])])

    def if_last_said(self, text: str, media: tuple[Embedded, ...] = ()) -> list[int]:
        """The prompt with another last message, or nothing if the window would have to move."""
        if self._far_too_many([text]):
            return []
        tokens = self._build([*self.turns()[:-1], Turn("", "user", text, media=media)]).tokens
        return tokens if len(tokens) <= self.window.size - reply_reserve(self.window.size) else []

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
            if tokens > 2 * self.window.size:
                return round(tokens * length // end, -3)
        return 0

    def _forks(self, futures: Iterable[Sequence[Turn]]) -> list[int]:
        # One short of each fork, since the token there may merge with what comes after it.
        tokens = self.prompt.tokens
        points = {common_prefix(tokens, self._build(future).tokens) - 1 for future in futures}
        return sorted(point for point in points if point > 0)

    def _build(self, turns: Sequence[Turn]) -> Prompt:
        dialogue = self._dialogue
        if dialogue.raw:
            return self._builder.verbatim(turns[-1].text)
        return self._builder.build(dialogue.system, turns, dialogue.date, dialogue.options)

    def _too_large(self, room: int) -> ChatuiError:
        needed = len(self.prompt.tokens)
        pins = self.turns({len(self._exchanges) - 1})
        fixed = len(self._build([*pins, Turn("", "user", "")]).tokens)
        kept = "system prompt and pinned messages" if pins else "system prompt"
        limit = f"the {self.window.size:,}-token window has room for {room:,}"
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


def _after(cut: Cut | None, turn: Turn) -> Turn:
    if cut is None or cut.message != turn.id:
        return turn
    return replace(
        turn,
        text=turn.text[cut.text :],
        reasoning=turn.reasoning[cut.reasoning :],
        sampled=turn.sampled and replace(turn.sampled, tokens=turn.sampled.tokens[cut.tokens :]),
    )
