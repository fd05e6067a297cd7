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
    """On entry the question is on disk. On exit the reply is too, or is gone if it was refused."""

    def __init__(self, conversation: Conversation, provenance: Provenance) -> None:
        self._conversation = conversation
        self._provenance = provenance
        self.reply = Message(role="assistant", provenance=provenance)
        self.accepted = False
        self._thinking_since = 0.0
        self._saving: asyncio.TimerHandle | None = None

    def __enter__(self) -> "ReplyRecorder":
        self._conversation.save()
        self._conversation.append(self.reply)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if self._saving:
            self._saving.cancel()
        self._provenance.finish_reason = self._provenance.finish_reason or "cancelled"
        if isinstance(error, ReplyNotStarted):
            self._conversation.retract()
        else:
            self._save(durable=True)

    def take(self, event: Event) -> None:
        reply, provenance = self.reply, self._provenance
        match event:
            case Accepted():
                self.accepted = True
            case WindowMoved():
                self._conversation.window = event.window
            case Delta():
                reply.parts = from_text(reply.text + event.text)
                if event.reasoning:
                    reply.reasoning += event.reasoning
                    self._thinking_since = self._thinking_since or time.monotonic()
                    provenance.thinking_s = time.monotonic() - self._thinking_since
            case WasThinking():
                reply.parts, reply.reasoning = (), reply.text.strip()
            case Finished():
                reply.sampled, reply.calls, provenance.seed = event.sampled, event.calls, event.seed
                provenance.finish_reason, provenance.usage = event.reason, event.usage
        if isinstance(event, Delta | WindowMoved) and self._saving is None:
            self._saving = asyncio.get_running_loop().call_later(_SAVE_EVERY_S, self._save)

    def _save(self, *, durable: bool = False) -> None:
        self._saving = None
        self._conversation.messages.touch(self.reply)
        self._conversation.save(durable=durable)
