"""What a session tells its front, besides the events of the model's backend."""

from msgspec import Struct

from chatui.conversation.message import Message
from chatui.conversation.parts import Parts
from chatui.errors import ChatuiError
from chatui.protocol.messages import Event


class ReplyStarted(Struct):
    """The draft, if there was one, is now a message."""


class ReplyEnded(Struct):
    """It ended by itself or was stopped, and is stored."""


class DraftReturned(Struct):
    """A draft was refused or stopped before it became a message."""

    draft: Parts


class Changed(Struct):
    """The conversation, its set-up or the queue may be different now."""


class Progressed(Struct):
    """The session's `progress` is different now."""


class ToolChanged(Struct):
    """A call is being asked about, has begun or has ended."""

    result: Message


class Warned(Struct):
    text: str


class TaskFailed(Struct):
    error: ChatuiError


class ModelLoaded(Struct):
    pass


class LoadFailed(Struct):
    error: ChatuiError


SessionEvent = (
    Event
    | ReplyStarted | ReplyEnded | ToolChanged | DraftReturned
    | Changed | Progressed | Warned | TaskFailed | ModelLoaded | LoadFailed
)  # fmt: skip
