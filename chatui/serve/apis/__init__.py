"""The APIs. Each translates its request into a chat completion's, and the reply back."""

import json
import time
from abc import ABC, abstractmethod
from typing import Any, ClassVar, TypeVar

import msgspec

from chatui.conversation.message import new_id
from chatui.protocol.messages import Accepted, Delta, Finished
from chatui.serve.failures import ApiError, openai_error

Json = dict[str, Any]
T = TypeVar("T")


class Api(ABC):
    """One request and its reply. What a stream is to send gathers until it is taken."""

    queue_full: ClassVar[int] = 429
    """The status after which its clients try again."""
    error_body = staticmethod(openai_error)
    is_chat = True

    def __init__(self, document: Json) -> None:
        self.id = new_id()
        self.created = int(time.time())
        self.model = ""
        self.streams = document.get("stream") is True
        self._frames: list[str] = []
        self.request = self._translate(document)
        """As the body of a chat completion."""

    @abstractmethod
    def _translate(self, document: Json) -> Json: ...

    @abstractmethod
    def open(self, accepted: Accepted) -> None:
        """After a long wait this comes before the prompt has been counted."""

    @abstractmethod
    def add(self, delta: Delta) -> None: ...

    @abstractmethod
    def close(self, finished: Finished) -> None: ...

    @abstractmethod
    def ping(self) -> None:
        """Say nothing, in a way that its clients take as a sign of life."""

    @abstractmethod
    def fail(self, error: ApiError) -> None:
        """End a stream that is open."""

    @abstractmethod
    def whole(self) -> Json:
        """Once it is closed."""

    def fails_in_stream(self, error: ApiError) -> bool:
        """Whether its clients act on this error only if it comes as an event."""
        return False

    def take(self) -> str:
        text = "".join(self._frames)
        self._frames.clear()
        return text

    def _send(self, data: Json) -> None:
        if self.streams:
            name = f"event: {data['type']}\n" if "type" in data else ""
            self._frames.append(f"{name}data: {json.dumps(data)}\n\n")


def typed(document: Json, kind: type[T]) -> T:
    """Fields that it doesn't know are ignored, since agents add some with every release."""
    try:
        return msgspec.convert(document, kind)
    except (msgspec.ValidationError, UnicodeError, RecursionError) as error:
        raise ApiError(400, f"chatui can't take this request: {error}.") from None


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def image_part(url: str) -> Json:
    return {"type": "image_url", "image_url": {"url": url}}


def schema_format(schema: Json) -> Json:
    return {"type": "json_schema", "json_schema": {"schema": schema}}
