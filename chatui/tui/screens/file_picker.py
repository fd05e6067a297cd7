"""A dialog that picks a file, by browsing or by typing."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.widgets import Static

from chatui.render.sanitise import one_line, sanitise
from chatui.tui.patches.listing import Listing
from chatui.tui.screens.dialog import Dialog, framed
from chatui.tui.text import plain
from chatui.tui.widgets.field import Field

_MOST_SHOWN = 500


class FilePicker(Dialog[str]):
    """Lists the folders and `wanted` things that the typed path could go on with.

    The result is a listed path, or typed text that is a path or that `is_name` accepts.
    """

    DEFAULT_CSS = """
    FilePicker OptionList { height: 12; max-height: 60vh; text-wrap: nowrap; }
    """
    BINDINGS = [
        Binding("escape,ctrl+c", "dismiss", priority=True),
        Binding("up", "step(-1)"),
        Binding("down", "step(1)"),
        Binding("tab", "complete", priority=True),
    ]

    def __init__(
        self,
        title: str,
        placeholder: str,
        wanted: Callable[[Path], bool],
        is_name: Callable[[str], bool],
    ) -> None:
        super().__init__()
        self._heading = title
        self._wanted = wanted
        self._is_name = is_name
        self._remark = Static()
        self._field = Field(placeholder=placeholder, select_on_focus=False)
        self._list = Listing()
        self._list.can_focus = False
        self._listed_for: str | None = None
        self._entries: list[str] = []
        """Each as it would be typed. Those that can be entered end in a slash."""

    def compose(self) -> ComposeResult:
        with framed(Vertical(), self._heading, "↑ ↓ move · Enter opens · Esc cancels"):
            yield self._field
            yield self._remark
            yield self._list

    def on_mount(self) -> None:
        self.on_input_changed()

    def on_input_changed(self) -> None:
        typed = self._field.value
        if typed == self._listed_for:
            return
        folder, start = os.path.split(typed)
        names = self._names(Path(os.path.expanduser(folder)), start)
        self._listed_for = typed
        self._entries = [os.path.join(folder, name) for name in names]
        self._list.set_options(
            plain(one_line(n), "" if n.endswith("/") else "$secondary") for n in names
        )
        self._list.highlighted = 0 if start and names else None
        self._remark.update("")

    def _names(self, folder: Path, start: str) -> list[str]:
        try:
            paths = sorted(folder.iterdir(), key=lambda path: path.name.lower())
        except (OSError, ValueError):
            return []
        names = ["../"] if "..".startswith(start) else []
        for path in paths:
            hidden = path.name.startswith(".") and not start.startswith(".")
            if hidden or not path.name.lower().startswith(start.lower()):
                continue
            with contextlib.suppress(OSError):
                if self._wanted(path):
                    names.append(path.name)
                elif path.is_dir() and sanitise(path.name) == path.name:
                    names.append(path.name + "/")
        return names[:_MOST_SHOWN]

    def action_step(self, step: int) -> None:
        (self._list.action_cursor_up if step < 0 else self._list.action_cursor_down)()

    def action_complete(self) -> None:
        self.on_input_changed()
        index = self._list.highlighted
        if index is None:
            self.action_step(1)
        elif self._entries[index].endswith("/"):
            self.action_take()
        elif sanitise(entry := self._entries[index]) == entry:
            self._field.value = entry
            self._field.cursor_position = len(entry)

    def action_take(self) -> None:
        self.on_input_changed()
        index = self._list.highlighted
        entry = self._field.value.strip() if index is None else self._entries[index]
        path = Path(os.path.expanduser(entry))
        if index is None and os.path.isdir(path) and not self._wanted(path):
            self.action_step(1)
            return
        if index is None and not (os.path.exists(path) or self._is_name(entry)):
            self._remark.update(plain(" There is nothing at that path.", "$error"))
            return
        if index is None or not entry.endswith("/"):
            self.dismiss(entry)
            return
        if entry.endswith("../"):
            entry = os.path.normpath(entry).rstrip(os.sep) + os.sep
        self._field.value = entry
        self._field.cursor_position = len(entry)

    def on_input_submitted(self) -> None:
        self.action_take()

    def on_option_list_option_selected(self) -> None:
        self.action_take()
