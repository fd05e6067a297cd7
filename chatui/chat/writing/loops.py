"""Notices a reply that has fallen into a cycle, which a moving window would let go on for ever."""

import re
from collections.abc import AsyncIterator
from contextlib import aclosing

from msgspec.structs import replace

from chatui.backends import Backend
from chatui.protocol.messages import Delta, Event, Finished, Generate

_CHECK_EVERY = 128
_REMEMBERED = 200_000
# The least characters and repeats that make a loop.
_IN_PROSE = (600, 4)
_WHERE_EXPECTED = (6000, 12)
"""In code and tables, and where the message asks for repetition."""

_NUMBERING = re.compile(r"(?m)^ *\d+[.)] (?=\S)")
_STRUCTURE = re.compile(r"[|{}\[\];<=]|^[\d\W]*\d[\d\W]*$")
_ASKS_TO_REPEAT = re.compile(
    r"(?i)\b(?:repeat\w*|times|copies|over and over|chorus|refrain|wiederhol\w*|\w*mal|veces|"
    r"repit\w*|fois|r[ée]p[eè]t\w*|vezes|volte|раз|повтор\w*)\b|\d ?[x×]|[x×] ?\d|[次遍回]"
)
_NUMBER = re.compile(r"\d[\d,]{0,6}")
_NUMBER_WORDS = {"hundred": 1000, "thousand": 10_000}  # With room for "nine hundred".


async def ending_loops(backend: Backend, request: Generate, question: str) -> AsyncIterator[Event]:
    """The request's events. A reply with no limit of its own is ended if it is in a cycle."""
    watcher = LoopWatcher(question)
    is_watched = request.sampling.max_tokens < 0
    async with aclosing(backend.request(request)) as events:
        async for event in events:
            match event:
                case Delta(written=written) if (
                    is_watched and written
                ):  # Not a continued reply's start.
                    if watcher.take(event.reasoning + event.text):
                        backend.cancel(request.id)
                case Finished(reason="cancelled") if watcher.has_found:
                    event = replace(event, reason="loop")
            yield event


class LoopWatcher:
    def __init__(self, question: str) -> None:
        self.has_found = False
        self._question = question
        self._text = ""
        self._unchecked = 0

    def take(self, text: str) -> bool:
        """True once, when the reply has clearly fallen into a cycle."""
        self._text += text
        self._unchecked += len(text)
        if self.has_found or self._unchecked < max(_CHECK_EVERY, len(self._text) // 50):
            return False
        self._unchecked = 0
        self.has_found = self._is_looping()
        return self.has_found

    def _is_looping(self) -> bool:
        # A list's numbers go on counting while its items repeat. The last may be incomplete.
        text = _NUMBERING.sub("", self._text[-_REMEMBERED:-8])
        backwards = text[::-1]
        period = backwards.find(backwards[: _IN_PROSE[0] // 2], 1)
        if period < 0:
            return False
        in_code = self._text.count("```") % 2 == 1
        if in_code or _STRUCTURE.search(text[-period:]) or _ASKS_TO_REPEAT.search(self._question):
            least_length, least_repeats = _WHERE_EXPECTED
            least_repeats += self._largest_number() * 5 // 4
        else:
            least_length, least_repeats = _IN_PROSE
        length = min(_REMEMBERED // 2, max(least_length, least_repeats * period))
        return length <= len(text) and backwards.startswith(backwards[period:length])

    def _largest_number(self) -> int:
        question = self._question.lower()
        numbers = [int(found.replace(",", "")) for found in _NUMBER.findall(question)]
        numbers += (number for word, number in _NUMBER_WORDS.items() if word in question)
        return max(numbers, default=0)
