"""Walks back through what was sent, as a shell does."""

from collections.abc import Callable

from chatui.commands.typed import escaped
from chatui.conversation.parts import content, from_text
from chatui.render.sanitise import with_stand_ins


class InputHistory:
    """What is written at any place on the way stays there, until something is sent."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.earlier: Callable[[], list[str]] = list
        """Gives the messages of other runs, the latest last. It is asked once, when needed."""
        self._back = 0
        self._left: dict[int, str] = {}
        """By the number of steps back, where 0 is the draft."""

    def step(self, step: int, shown: str) -> str | None:
        """The text to show in place of `shown`, or None at either end.

        If any messages have the draft's words, the rest are passed over.
        """
        stored = (content(escaped(from_text(with_stand_ins(text)))) for text in self.earlier())
        self.texts[:0] = [text for text in stored if text not in self.texts]
        self.earlier = list
        typed = self._left[0] if self._back else shown
        every = range(1, len(self.texts) + 1)
        found = [n for n in every if typed.strip().casefold() in self._original(n).casefold()]
        places = [n for n in (0, *(found or every)) if (self._back - n) * step > 0]
        if not places:
            return None
        back = places[0 if step < 0 else -1]
        self._left[self._back] = shown
        self._back = back
        return self._left.get(back, self._original(back))

    def unsent(self, shown: str) -> list[str]:
        """All that has been written and not sent, in view or not. The draft is last."""
        texts = sorted((self._left | {self._back: shown}).items(), reverse=True)
        return [text for back, text in texts if text != self._original(back)]

    def send(self, shown: str) -> str:
        """Returns the draft, if it was set aside for this."""
        draft = self._left[0] if self._back else ""
        if self.texts[-1:] != [shown]:
            self.texts.append(shown)
        self.reset()
        return draft

    def reset(self) -> None:
        self._back = 0
        self._left = {}

    def _original(self, back: int) -> str:
        return self.texts[-back] if back else ""
