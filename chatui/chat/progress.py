"""Follows a reply's events, for the figures that are shown while it is written."""

import time

from chatui.chat.events import ChatEvent, ReadingDocument, ToolChanged
from chatui.protocol.messages import Accepted, Delta, Event, Finished, Notice, Progress, Waiting

_UNREMARKABLE = 64  # Tokens that are prefilled too soon for a progress bar to be of use.


class ReplyProgress:
    def __init__(self) -> None:
        self.doing = ""
        self.notice = ""
        """Why the reply is held up."""
        self.amount: Progress | None = None
        self.prefill: Progress | None = None
        """Of a prefill between turns."""
        self.used = 0
        self.tokens_per_second = 0.0
        self.reused: float | None = None
        self.can_borrow = False
        self._first_at = 0.0
        self._unstated = False

    @property
    def can_hurry(self) -> bool:
        return self.doing == "Thinking" or (self.doing == "Reading" and self.can_borrow)

    def rest(self) -> None:
        self.doing = ""
        self.amount = None
        self.notice = ""

    def take_prefill(self, event: Event) -> None:
        self.prefill = (
            event if isinstance(event, Progress) and event.total > _UNREMARKABLE else None
        )
        if isinstance(event, Accepted):
            self.used = event.next_prompt or event.prompt_tokens

    def take(self, event: ChatEvent) -> None:
        match event:
            case Progress():
                self.amount = event
            case ToolChanged(result) if result.run:
                doings = {"asking": "Waiting for you", "running": f"Running {result.run.tool}"}
                self.doing = doings.get(result.run.state, "Reading")
                self.amount = None
            case ReadingDocument(doing):
                self.doing = doing
                self.amount = None
            case Notice():
                self.notice = f"{event.text} {event.hint}".strip()
            case Waiting():
                self.doing = "Waiting its turn"
                self.amount = None
            case Accepted():
                self.doing = "Reading"
                self.amount = None
                self._first_at = 0.0
                self.can_borrow = event.can_borrow
                self._note_prompt(event.prompt_tokens, event.cached_tokens)
            case Delta():
                self.amount = None
                self.used = event.used or self.used
                if event.calling:
                    self.doing = "Writing a tool call"
                elif event.text or event.reasoning:
                    self.doing = "Writing" if event.text else "Thinking"
                now = time.monotonic()
                if not self._first_at:
                    self._first_at = now
                elif now - self._first_at > 0.5:
                    self.tokens_per_second = (event.written - 1) / (now - self._first_at)
            case Finished():
                self.tokens_per_second = event.usage.tokens_per_second or self.tokens_per_second
                usage = event.usage
                if self._unstated:  # A server gives its figures only at the end.
                    self._note_prompt(usage.prompt_tokens, usage.cached_tokens)
                    self.used = usage.prompt_tokens and self.used + usage.completion_tokens
                    self.reused = self.reused if usage.cached_tokens else None

    def _note_prompt(self, tokens: int, cached: int) -> None:
        self._unstated = not tokens
        if tokens:
            self.used = tokens
            self.reused = cached / tokens
