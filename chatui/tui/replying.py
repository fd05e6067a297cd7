"""Follows a reply's events, for the figures that are shown while it is written."""

import time

from chatui.protocol import Accepted, Delta, Event, Finished, Progress, Waiting


class ReplyProgress:
    def __init__(self) -> None:
        self.doing = ""
        self.progress: Progress | None = None
        self.used = 0
        self.tokens_per_second = 0.0
        self.reused: float | None = None
        self._first_at = 0.0

    def rest(self) -> None:
        self.doing, self.progress = "", None

    def take(self, event: Event) -> None:
        match event:
            case Progress():
                self.progress = event
            case Waiting():
                self.doing, self.progress = "Waiting its turn", None
            case Accepted():
                self.doing, self.progress, self._first_at = "Reading", None, 0.0
                self.used = event.prompt_tokens
                self.reused = event.cached_tokens / event.prompt_tokens
            case Delta():
                self.progress, self.used = None, event.used
                if event.text or event.reasoning:
                    self.doing = "Writing" if event.text else "Thinking"
                now = time.monotonic()
                if not self._first_at:
                    self._first_at = now
                elif now - self._first_at > 0.5:
                    self.tokens_per_second = (event.written - 1) / (now - self._first_at)
            case Finished():
                self.tokens_per_second = event.usage.tokens_per_second or self.tokens_per_second
