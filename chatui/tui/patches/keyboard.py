"""Mends how Textual reads the terminal, which it offers no public way to change."""

import os
import re
import sys
import time
import unicodedata
from collections.abc import Iterable, Iterator

from textual import events
from textual._xterm_parser import BRACKETED_PASTE_END, BRACKETED_PASTE_START, XTermParser
from textual.message import Message as Signal

from chatui import limits

_REPORT_BASE_KEYS = 4
_KITTY_KEY = re.compile(r"\x1b\[(\d{1,6})(?::\d*)?(?::(\d{1,6}))?(;[\d:;]*)?u")
# The letters that share a key with each Latin one, for terminals that don't name that key.
_LATIN = {
    **dict(zip("йцукенгшщзфывапролдячсмитьіў", "qwertyuiopasdfghjklzxcvbnmso", strict=True)),
    **dict(zip("ςερτυθιοπασδφγηξκλζχψωβνμ", "wertyuiopasdfghjklzxcvbnm", strict=True)),
}


def patch_input() -> None:
    if sys.platform == "win32":
        from textual.drivers import win32

        vars(win32).update(XTermParser=Parser if "WT_SESSION" in os.environ else ConsoleParser)
    else:
        from textual.drivers import linux_driver

        # Asked to report all keys, a terminal sends an input method's whole phrase as one escape
        # sequence, which is too long for Textual. Shift+Enter needs only the first flag.
        vars(linux_driver).update(
            XTermParser=Parser,
            KITTY_REPORT_ALL_KEYS=_REPORT_BASE_KEYS,
            KITTY_REPORT_ASSOCIATED_TEXT=0,
        )


def as_latin(event: events.Key) -> events.Key:
    """For where a letter is a shortcut, and not text."""
    letter = _LATIN.get(event.character or "")
    return events.Key(letter, letter) if letter else event


class Parser(XTermParser):
    """Takes a paste whole. Textual would type what follows an ESC in it, Enter included."""

    def __init__(self, debug: bool = False) -> None:
        super().__init__(debug)
        self._paste: list[str] | None = None
        self._size = 0
        self._tail = ""  # It may be the start of the closing mark.

    def feed(self, data: str) -> Iterable[Signal]:
        if not data:
            yield from super().feed(data)
        while data:
            if self._paste is None:
                keys, opened, data = data.partition(BRACKETED_PASTE_START)
                yield from self._typed(keys) if keys else ()
                self._paste = [] if opened else None
                self._size = 0
                continue
            text, closed, data = (self._tail + data).partition(BRACKETED_PASTE_END)
            kept = len(text) if closed else max(0, len(text) - len(BRACKETED_PASTE_END))
            self._tail = text[kept:]
            if self._size <= limits.TEXT:  # Enough for it to be refused.
                self._paste.append(text[:kept])
                self._size += kept
            if closed:
                yield events.Paste("".join(self._paste).replace("\0", ""))
                self._paste = None

    def _parse_extended_key(self, sequence: str) -> list[events.Key] | None:  # type: ignore[override]
        """A shortcut on a layout without Latin letters is that of the same key on a US layout."""
        if found := _KITTY_KEY.fullmatch(sequence):
            key = chr(int(found[1]))
            base = chr(int(found[2] or 0))
            is_foreign = (key.isalpha() and key > "\u024f") or key + base == ";q"  # Greek's Q.
            if is_foreign and found[3]:
                key = base if found[2] else _LATIN.get(key, key)
            sequence = f"\x1b[{ord(key)}{found[3] or ''}u"
        return super()._parse_extended_key(sequence)

    def _typed(self, keys: str) -> Iterator[Signal]:
        """Textual drops a wide space, a joiner, or an emoji that is newer than this Python."""
        for event in super().feed(keys):
            text = event.character if isinstance(event, events.Key) else None
            is_dropped = text and unicodedata.category(text[0]) in ("Zs", "Cf", "Cn", "Co")
            yield events.Paste(text) if text and is_dropped and text != " " else event


class ConsoleParser(Parser):
    """Windows' old console doesn't mark a paste, but gives many characters at once."""

    _BURST_S = 0.01
    _pasted_at = 0.0

    def _typed(self, keys: str) -> Iterator[Signal]:
        is_plain = all(key in "\r\n\t" or key.isprintable() for key in keys)
        has_lines = len(keys) > 2 and any(key in keys for key in "\r\n\t")
        if is_plain and (has_lines or time.monotonic() - self._pasted_at < self._BURST_S):
            yield events.Paste(keys)
            self._pasted_at = time.monotonic()
        else:
            yield from super()._typed(keys)
