"""The list of slash commands, and of their arguments, that match what has been typed."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from textual.content import Content
from textual.widgets import Static

from chatui.tui.actions import ACTIONS
from chatui.tui.text import plain, remark

_SHOWN = 8

Arguments = Callable[[str], Mapping[str, str]]
"""For a command's name, its possible first arguments with a line about each."""


class Completion(NamedTuple):
    text: str
    label: str
    help: str
    takes_more: bool


class Completions(Static):
    DEFAULT_CSS = """
    Completions {
        display: none;
        margin: 0 1;
        background: $surface;
        text-wrap: nowrap;
        text-overflow: ellipsis;
    }
    """

    def __init__(self, arguments: Arguments) -> None:
        super().__init__()
        self._arguments = arguments
        self._typed = ""
        self._matches: list[Completion] = []
        self._index = 0

    @property
    def choice(self) -> Completion | None:
        return self._matches[self._index] if self._matches else None

    def offer(self, typed: str) -> None:
        if typed == self._typed:
            return
        self._typed = typed
        matches = sorted(self._match(typed), key=lambda match: match.text != typed)
        if matches or self._matches:
            self._matches, self._index = matches, 0
            self._draw()

    def step(self, step: int) -> None:
        self._index = (self._index + step) % len(self._matches)
        self._draw()

    def _match(self, typed: str) -> list[Completion]:
        if not typed.startswith("/"):
            return []
        name, space, _ = typed[1:].partition(" ")
        if space:
            known = [
                Completion(f"/{name} {value}", value, about, name == "set")
                for value, about in self._arguments(name).items()
            ]
        else:
            known = [Completion(f"/{a.name}", a.usage, a.help, bool(a.argument)) for a in ACTIONS]
        return [completion for completion in known if completion.text.startswith(typed)]

    def _draw(self) -> None:
        self.display = bool(self._matches)
        first = max(0, self._index - _SHOWN + 1)
        column = max((len(match.label) for match in self._matches), default=0) + 2
        rows = []
        for index, match in list(enumerate(self._matches))[first : first + _SHOWN]:
            chosen = index == self._index
            label = plain(
                ("▸" if chosen else " ") + match.label.ljust(column),
                "bold $primary" if chosen else "",
            )
            rows.append(label + remark(match.help))
        if hidden := len(self._matches) - first - len(rows):
            rows.append(plain(f" ↓ {hidden} more", "$text-muted"))
        self.update(Content("\n").join(rows))
