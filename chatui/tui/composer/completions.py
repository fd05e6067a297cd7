"""The slash commands, their arguments and the files that match what has been typed."""

import asyncio
import re
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from textual.content import Content
from textual.widget import Widget
from textual.widgets import Static

from chatui.attachments.mentions import MENTION_START, exists, is_file, mention_of
from chatui.attachments.paths import complete_in_folder, complete_path, list_files
from chatui.commands.command import Command, Values
from chatui.render.sanitise import sanitise
from chatui.tui.text import plain, remark

_SHOWN = 12
_FILES = 30
_LISTS_STAY_S = 5.0
_MENTION = MENTION_START + r'(?:"([^"\n]*)|([^\s"]*))\Z'

T = TypeVar("T")
Arguments = Callable[[str], Values | Callable[[], Values]]
"""For a command's name, its values, or a slow way to get them that is run in a thread."""


class TabCompletion(NamedTuple):
    """`text` replaces the last `replaces` characters before the cursor."""

    text: str
    replaces: int
    label: str
    help: str = ""
    takes_more: bool = False
    is_file: bool = False
    section: str = ""


def _command(command: Command, name: str, typed: str) -> TabCompletion:
    label = command.usage if name == command.name else f"/{name} → /{command.name}"
    return TabCompletion(f"/{name}", len(typed), label, command.help, bool(command.argument))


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

    def __init__(self, actions: Iterable[Command], arguments: Arguments) -> None:
        super().__init__()
        self._actions = list(actions)
        self._arguments = arguments
        self._typed = ("", "")
        self._matches: list[TabCompletion] = []
        self._index = 0
        self._lists: dict[str, Any] = {}
        self._listed_at: dict[str, float] = {}

    @property
    def choice(self) -> TabCompletion | None:
        return self._matches[self._index] if self._matches else None

    @property
    def completing(self) -> str | None:
        """The path that is being typed, as far as it has got."""
        tail = self._typed[0][-500:]
        mention = re.search(_MENTION, tail) if "@" in tail else None  # It is slow to compile.
        return mention and (mention[1] or mention[2] or "")

    @property
    def is_complete(self) -> bool:
        """Whether Enter should take the path as it was typed. A command may take a folder."""
        if (path := self.completing) is not None:
            return is_file(path) or (path.endswith("/") and exists(path) and not self._index)
        return exists(self._typed[0].partition(" ")[2])

    def offer(self, before: str, after: str = "") -> None:
        """Takes the text on either side of the cursor."""
        if (before, after) != self._typed:
            self._typed = (before, after)
            self._match()

    def dismiss(self) -> bool:
        """Whether there was anything to put away. It stays away until the text changes."""
        shown = bool(self._matches)
        self._matches = []
        self._draw()
        return shown

    def step(self, step: int) -> None:
        self._index = (self._index + step) % len(self._matches)
        self._draw()

    def _match(self) -> None:
        before, after = self._typed
        if self.completing is not None and not after[:1].strip():
            matches = self._paths(self.completing)
        else:
            matches = self._commands(before) if before.startswith("/") and not after else []
        if matches or self._matches:
            self._matches = matches
            self._index = 0
            self._draw()

    def _commands(self, typed: str) -> list[TabCompletion]:
        name, space, argument = typed[1:].partition(" ")
        meant = next((a for a in self._actions if name in (a.name, *a.aliases)), None)
        if space:
            values = self._arguments(meant.name if meant else name)
            if callable(values):
                values = self._listed(name, values) or {}
            known = [
                TabCompletion(f"/{name} {value}", len(typed), value, about, name == "set")
                for value, about in values.items()
            ]
        else:
            known = [
                _command(a, a.name, typed)._replace(section="" if name else a.section)
                for a in self._actions
            ]
            known += [
                _command(a, alias, typed)
                for a in self._actions
                for alias in a.aliases
                if not a.name.startswith(name)
            ]
        matches = [each for each in known if each.text.startswith(typed)] or [
            each for each in known if space and argument.lower() in each.label.lower()
        ]
        ending = meant.path_ending if meant else None
        if "/" in argument and ending is not None:
            matches += [
                TabCompletion(f"/{name} {path}", len(typed), path, is_file=True)
                for path in complete_in_folder(argument, _FILES, ending)
                if sanitise(path) == path
            ]
        # What another starts with comes first, or Tab could never reach it.
        starts = {m.text for m in matches if sum(o.text.startswith(m.text) for o in matches) > 1}
        return sorted(matches, key=lambda match: typed == "/" or match.text not in starts)

    def _paths(self, typed: str) -> list[TabCompletion]:
        replaces = len(self._typed[0]) - self._typed[0].rindex(
            "@", 0, len(self._typed[0]) - len(typed)
        )
        matches = []
        for path in complete_path(typed, self._listed("@", list_files) or [], _FILES):
            is_folder = path.endswith("/")
            text = mention_of(path).removesuffix('"' if is_folder else "")
            if sanitise(path) == path and '"' not in path:
                matches.append(TabCompletion(text, replaces, path, "", not is_folder, is_file=True))
        return matches

    def _listed(self, name: str, look: Callable[[], T]) -> T | None:
        """What `look` last gave. If that was a while ago, it looks again in the background."""

        async def look_again() -> None:
            if (found := await asyncio.to_thread(look)) != self._lists.get(name):
                self._lists[name] = found
                self._match()

        if time.monotonic() - self._listed_at.get(name, -_LISTS_STAY_S) >= _LISTS_STAY_S:
            self._listed_at[name] = time.monotonic()
            self.run_worker(look_again())
        return self._lists.get(name)

    def _draw(self) -> None:
        self.display = bool(self._matches)
        column = max((len(match.label) for match in self._matches), default=0) + 2
        rows: list[Content] = []
        places = []
        for index, match in enumerate(self._matches):
            if index and match.section != self._matches[index - 1].section:
                rows.append(plain(f" {match.section}", "$accent"))
            chosen = index == self._index
            label = plain(
                ("▸" if chosen else " ") + match.label.ljust(column if match.help else 0),
                "bold $primary" if chosen else "",
            )
            places.append(len(rows))
            rows.append(label + remark(match.help))
        shown = max(2, min(_SHOWN, self._room))
        end = max(shown, places[self._index] + 1) if places else 0
        rows = rows[max(0, end - shown) : end]
        if hidden := sum(place >= end for place in places):
            rows.append(plain(f" ↓ {hidden} more", "$text-muted"))
        self.update(Content("\n").join(rows))

    @property
    def _room(self) -> int:
        """The rows that its pane can spare, with the composer still in view."""
        panes = [
            n for n in self.ancestors if isinstance(n, Widget) and n.has_class("-has-composer")
        ]
        return panes[0].size.height - 6 if panes else _SHOWN
