"""Server-sent events, from the bytes of a response."""

import re

from chatui.errors import ChatuiError

_LINE_END = re.compile(rb"\r\n|\n|\r(?!\Z)")  # A last CR may be half of a CRLF.
_LONGEST_EVENT = 2**24


class EventStream:
    """Lines are split as bytes: as text, a reply's own U+2028 would end one."""

    def __init__(self) -> None:
        self._rest = bytearray()
        self._data: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[str]:
        """The data of each event that is now complete."""
        searched = max(0, len(self._rest) - 1)
        self._rest += chunk
        lines: list[bytes] = []
        if _LINE_END.search(self._rest, searched):
            *lines, rest = _LINE_END.split(bytes(self._rest))
            self._rest = bytearray(rest)
        events = []
        for line in lines:
            name, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
            if name in (b"data", b"error"):  # Older llama-servers use the second.
                self._data.append(value.removeprefix(b" "))
                self._size += len(line)
            elif not line and self._data:
                events.append(b"\n".join(self._data).decode(errors="replace"))
                self._data, self._size = [], 0
        if self._size + len(self._rest) > _LONGEST_EVENT:
            raise ChatuiError("The server sent an event of over 16 MiB.")
        return events
