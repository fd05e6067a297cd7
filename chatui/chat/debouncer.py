"""Decides when the engine is told of a draft."""

import asyncio
import time
from collections.abc import AsyncIterator

from chatui.conversation.parts import Parts, words

_LOOK_EVERY_S = 0.02
_SENTENCE_ENDS = tuple(".?!。？！")  # Enter often comes next.
_TYPING_EVERY_S, _PAUSE_S = 0.4, 0.35


class DraftDebouncer:
    def __init__(self) -> None:
        self.draft: Parts = ()
        self._changed_at = 0.0

    def change(self, draft: Parts) -> bool:
        """Whether it is different now."""
        if changed := draft != self.draft:
            self.draft, self._changed_at = draft, time.monotonic()
        return changed

    async def stages(self) -> AsyncIterator[tuple[Parts, bool]]:
        """The draft every so often while it is typed, and last with True, once it may be complete.

        The next is given only when the last has been dealt with, so none interrupts another.
        """
        given, given_at = 0, time.monotonic()
        while True:
            draft, now = self.draft, time.monotonic()
            text = words(draft)
            if now - self._changed_at >= _PAUSE_S or text.endswith(_SENTENCE_ENDS):
                yield draft, True
                if draft == self.draft:
                    return
            elif text and now - given_at >= _TYPING_EVERY_S and text.count(" ") != given:
                given, given_at = text.count(" "), now
                yield draft, False
            else:
                await asyncio.sleep(_LOOK_EVERY_S)
