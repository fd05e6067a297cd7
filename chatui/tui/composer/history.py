"""Walks back through what was sent, as a shell does."""


class InputHistory:
    """What is written at any place on the way stays there, until something is sent."""

    def __init__(self) -> None:
        self.sent: list[str] = []
        self._back = 0
        self._left: dict[int, str] = {}
        """By the number of steps back, where 0 is the draft."""

    def step(self, step: int, shown: str) -> str | None:
        """The text to show in place of `shown`, or None at either end."""
        if not 0 <= (back := self._back - step) <= len(self.sent):
            return None
        self._left[self._back], self._back = shown, back
        return self._left.get(back, self._original(back))

    def unsent(self, shown: str) -> list[str]:
        """All that has been written and not sent, in view or not. The draft is last."""
        texts = sorted((self._left | {self._back: shown}).items(), reverse=True)
        return [text for back, text in texts if text != self._original(back)]

    def send(self, shown: str) -> str:
        """Returns the draft, if it was set aside for this."""
        draft = self._left[0] if self._back else ""
        if self.sent[-1:] != [shown]:
            self.sent.append(shown)
        self.reset()
        return draft

    def reset(self) -> None:
        self._back, self._left = 0, {}

    def _original(self, back: int) -> str:
        return self.sent[-back] if back else ""
