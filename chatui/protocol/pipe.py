"""Requests and events as frames on the worker's pipes: a length, and then MessagePack."""

import struct
from collections.abc import Callable, Iterator
from typing import IO, Any

import msgspec

from chatui.protocol.messages import Event, Request

_LENGTH = struct.Struct("<I")

decode_request = msgspec.msgpack.Decoder(Request).decode
decode_event = msgspec.msgpack.Decoder(Event).decode

ABORTED = 3
"""The worker's exit status when its GPU has failed. On Windows, an abort gives the same."""
GPU_FAILED = "The GPU failed"
"""What it logs then."""


def write_frame(pipe: IO[bytes], message: Request | Event) -> None:
    body = msgspec.msgpack.encode(message)
    pipe.write(_LENGTH.pack(len(body)) + body)
    pipe.flush()


def read_requests(pipe: IO[bytes]) -> Iterator[Request]:
    return _read_frames(pipe, decode_request)


def read_events(pipe: IO[bytes]) -> Iterator[Event]:
    return _read_frames(pipe, decode_event)


def _read_frames(pipe: IO[bytes], decode: Callable[[bytes], Any]) -> Iterator[Any]:
    """Frames until the pipe closes. Half a frame means that the writer died."""
    while len(head := pipe.read(_LENGTH.size)) == _LENGTH.size:
        (length,) = _LENGTH.unpack(head)
        body = pipe.read(length)
        if len(body) < length:
            return
        yield decode(body)
