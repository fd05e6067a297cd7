"""What a chat tells its front, besides the events of the model's backend."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec import Struct

from chatui.conversation.message import Message
from chatui.conversation.parts import Parts
from chatui.errors import ChatuiError
from chatui.protocol.messages import Event


class ReplyStarted(Struct):
    """The draft, if there was one, is about to be stored as a message."""


class ReplyEnded(Struct):
    """It ended by itself or was stopped, and is stored."""


class DraftReturned(Struct):
    """A draft was refused or stopped before it became a message."""

    draft: Parts


class Changed(Struct):
    """The conversation, its set-up or the queue may be different now."""


class Progressed(Struct):
    """The chat's `progress` is different now."""


class ToolChanged(Struct):
    """A call is being asked about, has begun or has ended."""

    result: Message


class ReadingDocument(Struct):
    """The next part of a document that is larger than the window is being read."""

    doing: str


class Remarked(Struct):
    """A confirmation or a step of progress, which needn't stay in view. Empty text clears it."""

    text: str
    is_progress: bool = False


class Warned(Struct):
    text: str


class TaskFailed(Struct):
    error: ChatuiError


class ModelChanging(Struct):
    """Another model is being loaded, or this one with other settings."""


class ModelLoaded(Struct):
    was_switched: bool


class LoadFailed(Struct):
    error: ChatuiError


ChatEvent = (
    Event
    | ReplyStarted | ReplyEnded | ReadingDocument | ToolChanged | DraftReturned
    | Changed | Progressed | Remarked | Warned | TaskFailed
    | ModelChanging | ModelLoaded | LoadFailed
)  # fmt: skip
Listener = Callable[[ChatEvent], object]


class Events:
    """Listeners hear of each event after the conversation has taken it in."""

    def __init__(self) -> None:
        self._listeners: list[Listener] = []

    def subscribe(self, listener: Listener) -> None:
        self._listeners.append(listener)

    def unsubscribe(self, listener: Listener) -> None:
        self._listeners = [each for each in self._listeners if each != listener]

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        self.subscribe(listener)
        try:
            yield
        finally:
            self.unsubscribe(listener)

    def emit(self, event: ChatEvent) -> None:
        for listener in tuple(self._listeners):
            listener(event)

    def remark(self, text: str) -> None:
        self.emit(Remarked(text))

    def warn(self, text: str) -> None:
        self.emit(Warned(text))

    @contextmanager
    def reporting_failures(self) -> Iterator[None]:
        try:
            yield
        except ChatuiError as error:
            self.emit(TaskFailed(error))
