"""The model picker."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import Static
from textual.widgets.option_list import Option
from textual.worker import Worker

from chatui.backends.endpoint import Endpoint, parse_endpoint
from chatui.errors import ChatuiError
from chatui.render.models import COLUMNS
from chatui.render.sanitise import one_line, sanitise
from chatui.settings.config import Config
from chatui.tui.patches.listing import Listing
from chatui.tui.screens.dialog import Dialog
from chatui.tui.screens.model_download import fetch
from chatui.tui.screens.model_rows import (
    ModelListing,
    ModelRow,
    completion_rows,
    list_models,
    models_of,
    name_cell,
    ollamas_rows,
    served_rows,
    typed_row,
)
from chatui.tui.text import cell, failure, plain
from chatui.tui.widgets.field import Field

_KEYS = "↑ ↓ move · Enter chooses · Esc closes"


@dataclass
class DraftModelChoice:
    """A choice of draft model for the one that is in use."""

    source: str


class ModelPicker(Dialog[Path | Endpoint | DraftModelChoice]):
    """The result is a model that can chat, or None. `wanted` is taken as if it were typed."""

    DEFAULT_CSS = """
    ModelPicker #reason { max-height: 5; margin-bottom: 1; }
    ModelPicker #columns { height: 1; color: $text-muted; text-wrap: nowrap; }
    ModelPicker OptionList {
        height: 1fr; max-height: 100%; text-wrap: nowrap; text-overflow: ellipsis;
    }
    ModelPicker OptionList > .option-list--option-disabled { color: $primary; }
    ModelPicker #detail { height: 4; margin-top: 1; }
    """
    BINDINGS = [
        Binding("escape,f4,ctrl+c", "back", priority=True),
        Binding("tab", "complete", priority=True),
        Binding("ctrl+d", "draft", priority=True),
        Binding("up", "move(-1)"),
        Binding("down", "move(1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown", "page(1)"),
    ]

    def __init__(
        self,
        config: Config,
        used: Sequence[str],
        current: str,
        *,
        reason: ChatuiError | None = None,
        wanted: str = "",
    ) -> None:
        super().__init__()
        self._config = config
        self._used = used
        self._current = current
        self._wanted = wanted
        self._entered = False
        self._listing: ModelListing | None = None
        self._rows: list[ModelRow | None] = []
        self._listed_for: str | None = None
        self._fetching: Worker[None] | None = None
        self._reason = Static(failure(reason) if reason else "", id="reason")
        self._reason.display = reason is not None
        self._field = Field(
            one_line(wanted),
            placeholder="Filter, or give a path, owner/repo[:quant], a link or a server",
            select_on_focus=False,
        )
        self._columns = Static(id="columns")
        self._detail = Static(id="detail")
        self._list = Listing()
        self._list.can_focus = False
        self._dialog = Vertical(classes="dialog")

    def compose(self) -> ComposeResult:
        with self._dialog:
            yield from (self._reason, self._field, self._columns, self._list, self._detail)

    def on_mount(self) -> None:
        self._dialog.border_title = "Models"
        self._dialog.border_subtitle = _KEYS
        self._detail.update(plain("Looking for models…", "$text-muted"))
        self.run_worker(self._list_models())

    async def _list_models(self) -> None:
        self._listing = await asyncio.to_thread(
            list_models, self._config, self._used, self._current
        )
        self._list_rows()
        self.run_worker(self._add_ollamas(self._listing))
        rows = [row for row in self._rows if row]
        is_plain = len(rows) == 1 and not (rows[0] in self._listing.offered or rows[0].completes)
        exact = bool(rows) and rows[0].name.removeprefix("● ").lower() == self._wanted.lower()
        exact |= os.path.isfile(os.path.expanduser(self._wanted))
        if self._entered or (self._wanted and (is_plain or exact or not rows)):
            self.on_option_list_option_selected()
        self._wanted = ""
        self._entered = False

    async def _add_ollamas(self, listing: ModelListing) -> None:
        """After the rest are shown, since its host may take a while to answer."""
        rows = await asyncio.to_thread(ollamas_rows, self._current)
        listed = {row.target for row in listing.here}
        new = [row for row in rows if row.target not in listed]
        if new and self._listing is listing:
            listing.here.extend(new)
            self._list_rows()

    def on_resize(self) -> None:
        self.call_after_refresh(self._list_rows)

    def on_input_changed(self) -> None:
        if self._field.value != self._listed_for:
            self._list_rows()

    def _list_rows(self) -> None:
        if self._listing is None:
            return
        kept = self._row if self._listed_for == self._field.value else None  # After a resize.
        self._listed_for = typed = self._field.value
        words = typed.lower().split()
        here, offered = (
            [
                row
                for row in rows
                if all(
                    w in f"{row.name} {row.marks} {row.columns} {row.source}".lower() for w in words
                )
            ]
            for rows in self._listing
        )
        here.sort(key=lambda row: row.name.removeprefix("● ").lower() != typed.strip().lower())
        own = typed_row(typed.strip()) if words else None
        width = max(16, self._dialog.size.width - 1 - sum(COLUMNS.values()))
        headings = [name if here or name in ("Size", "Fits") else "" for name in COLUMNS]
        self._columns.update(
            Content().join(map(cell, ("Name", *headings), (width, *COLUMNS.values())))
        )
        by_path = [*([own] if own else []), *completion_rows(typed.strip())]
        self._rows = [*here, *by_path, *([None] if offered else []), *offered]
        heading = "To download" if self._listing.here else "No models were found here. To download:"
        self._list.set_options(
            Option(plain(heading), disabled=True)
            if row is None
            else plain(one_line(row.name))
            if row in by_path
            else name_cell(row, width) + row.columns
            for row in self._rows
        )
        usable = [at for at, row in enumerate(self._rows) if row]
        self._list.highlighted = min(usable, key=lambda at: self._rows[at] != kept, default=None)
        self.on_option_list_option_highlighted()

    @property
    def _row(self) -> ModelRow | None:
        return None if self._list.highlighted is None else self._rows[self._list.highlighted]

    def on_option_list_option_highlighted(self) -> None:
        if not self._fetching:
            self._detail.update(
                self._row.detail if self._row else plain("Nothing matches.", "$text-muted")
            )

    def action_move(self, step: int) -> None:
        (self._list.action_cursor_up if step < 0 else self._list.action_cursor_down)()

    def action_page(self, step: int) -> None:
        (self._list.action_page_up if step < 0 else self._list.action_page_down)()  # type: ignore[no-untyped-call]

    def action_complete(self) -> None:
        self.on_input_changed()
        if row := next((r for r in (self._row, *self._rows) if r and r.completes), None):
            self._field.value = sanitise(row.target)
            self._field.action_end()

    def action_draft(self) -> None:
        self.on_input_changed()
        if (row := self._row) and row.can_draft:
            self.dismiss(DraftModelChoice("none" if row.drafts else row.target))
        else:
            cause = "A draft model must be of the same family, and at most a quarter of the size."
            self._detail.update(plain(cause, "$warning"))

    def on_input_submitted(self) -> None:
        if self._listing is None:
            self._entered = True
            return
        self.on_input_changed()
        self.on_option_list_option_selected()

    def on_option_list_option_selected(self) -> None:
        row = self._row
        if self._fetching:
            return
        if row and row.completes and row.target.endswith("/"):
            self.action_complete()
        elif row and row.is_folder:
            self._add_folder(row.target)
        elif target := row.target if row else self._field.value.strip():
            self._fetching = self.run_worker(self._fetch(target))

    def _add_folder(self, folder: str) -> None:
        try:
            known = self._config.library.model_dirs
            self._config.change((), {"model_dirs": tuple(dict.fromkeys([*known, folder]))})
        except ChatuiError as error:
            self._detail.update(failure(error))
        else:
            self._listing = None
            self._field.value = ""
            self.run_worker(self._list_models())

    async def _fetch(self, target: str) -> None:
        self._detail.update(plain(f"Looking for {target}…", "$primary"))
        self._dialog.border_subtitle = "Esc stops; it resumes when you ask again"
        try:
            if (server := parse_endpoint(target)) is None:
                path = await fetch(target, self._config.library.model_dirs, self._detail.update)
                self.dismiss(path.absolute())
            elif server.model or len(models := await asyncio.to_thread(models_of, server)) == 1:
                self.dismiss(server)
            else:
                self._listing = ModelListing(served_rows(models, self._current), [])
                self._fetching = None
                self._field.value = ""
                self._list_rows()
        except ChatuiError as error:
            self._detail.update(failure(error))
        finally:
            self._fetching = None
            self._dialog.border_subtitle = _KEYS

    def action_back(self) -> None:
        if self._fetching:
            self._fetching.cancel()
            self._detail.update(plain("Stopped. What has arrived is kept.", "$text-muted"))
        else:
            self.dismiss()
