"""Takes a reply's events into a conversation, and keeps the disk close behind."""

import asyncio
import time

from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message, Provenance
from chatui.conversation.parts import from_text
from chatui.errors import ReplyNotStarted
from chatui.protocol.messages import Accepted, Delta, Event, Finished, WasThinking, WindowMoved

_SAVE_EVERY_S = 0.5


class ReplyRecorder:
    """On exit the reply is on disk, or is gone if it was refused."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._window = conversation.window
        self._provenance = Provenance(
            adapters=conversation.adapters, entry=conversation.comparison_entry()
        )
        self.reply = Message(role="assistant", provenance=self._provenance)
        if conversation.messages and conversation.messages[-1].kind == "summary_request":
            self.reply.kind = "summary"
        self.accepted = False
        self._thinking_since = 0.0
        self._saving: asyncio.TimerHandle | None = None

    def __enter__(self) -> "ReplyRecorder":
        self._conversation.begin_reply(self.reply)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if self._saving:
            self._saving.cancel()
        self._provenance.finish_reason = self._provenance.finish_reason or "cancelled"
        if isinstance(error, ReplyNotStarted):
            self._conversation.retract()
            self._conversation.move_window(self._window)
        else:
            self._conversation.update(self.reply)

    def take(self, event: Event) -> None:
        reply = self.reply
        provenance = self._provenance
        match event:
            case Accepted():
                self.accepted = True
            case WindowMoved():
                self._conversation.move_window(event.window)
            case Delta():
                reply.parts = from_text(reply.text + event.text)
                if event.reasoning:
                    reply.reasoning += event.reasoning
                    self._thinking_since = self._thinking_since or time.monotonic()
                    provenance.thinking_s = time.monotonic() - self._thinking_since
            case WasThinking():
                reply.reasoning = reply.text.strip()
                reply.parts = ()
            case Finished():
                reply.sampled = event.sampled
                reply.calls = event.calls
                provenance.seed = event.seed
                provenance.finish_reason = event.reason
                provenance.usage = event.usage
        if isinstance(event, Delta | WindowMoved) and self._saving is None:
            self._saving = asyncio.get_running_loop().call_later(_SAVE_EVERY_S, self._save)

    def _save(self) -> None:
        self._saving = None
        self._conversation.update(self.reply, durable=False)
