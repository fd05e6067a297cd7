"""Decides when `y`, `a` and `n` answer a tool call, and when they are only letters."""

import time

from chatui.chat.tool_use import Verdict

VERDICTS = {"y": Verdict(True), "a": Verdict(True, always=True), "n": Verdict(False)}
PAUSE_S = 0.8
"""A key that comes sooner was meant for the draft, or for the call before."""


class Approval:
    """The letters answer once the question has been in view, and the keyboard still, for a moment.

    Whoever then types something else has chosen to write, until the draft is empty again.
    """

    def __init__(self) -> None:
        self.call: str | None = None
        """The id of the result that waits."""
        self._quiet_since = 0.0
        self._asked_at = 0.0
        self._is_writing = False

    def ask(self, call: str | None) -> None:
        if call != self.call:
            self.call = call
            self._quiet_since = self._asked_at = time.monotonic()
            self._is_writing = False

    @property
    def takes_clicks(self) -> bool:
        return self.call is not None and time.monotonic() - self._asked_at > PAUSE_S

    def takes_letters(self, draft: str) -> bool:
        is_writing = bool(draft) and (self._is_writing or draft.startswith("/"))
        is_still = time.monotonic() - self._quiet_since > PAUSE_S
        return self.call is not None and is_still and not is_writing

    def verdict_for(self, key: str, draft: str) -> Verdict | None:
        """It is told of every key that types."""
        if self.takes_letters(draft):
            if key in VERDICTS:
                return VERDICTS[key]
            self._is_writing = True
        self._quiet_since = time.monotonic()
        return None
