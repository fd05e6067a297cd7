"""Requests and events as frames on the worker's pipes: a length, and then MessagePack."""

import struct
from collections.abc import Iterator
from typing import IO, Any

import msgspec

from chatui.protocol.messages import Event, Request

_LENGTH = struct.Struct("<I")

ABORTED = 3
"""The worker's exit status when its GPU has failed. On Windows, an abort gives the same."""


def write_frame(pipe: IO[bytes], message: Request | Event) -> None:
    body = msgspec.msgpack.encode(message)
    pipe.write(_LENGTH.pack(len(body)) + body)
    pipe.flush()


def read_requests(pipe: IO[bytes]) -> Iterator[Request]:
    return _read_frames(pipe, msgspec.msgpack.Decoder(Request))


def read_events(pipe: IO[bytes]) -> Iterator[Event]:
    return _read_frames(pipe, msgspec.msgpack.Decoder(Event))


def _read_frames(pipe: IO[bytes], decoder: "msgspec.msgpack.Decoder[Any]") -> Iterator[Any]:
    """Frames until the pipe closes. Half a frame means that the writer died."""
    while len(head := pipe.read(_LENGTH.size)) == _LENGTH.size:
        (length,) = _LENGTH.unpack(head)
        body = pipe.read(length)
        if len(body) < length:
            return
        yield decoder.decode(body)
