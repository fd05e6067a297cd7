"""The settings screens."""

from collections.abc import Callable

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.widgets import Static

from chatui.chat.chat import Chat
from chatui.errors import ChatuiError
from chatui.phrases import short_path
from chatui.settings.layers import Source
from chatui.tui.patches.listing import Listing
from chatui.tui.preferences import Preferences
from chatui.tui.screens.dialog import Dialog
from chatui.tui.screens.picker import Picker
from chatui.tui.screens.setting_rows import GROUPS, KeyRow, Row, SettingRow, rows_of
from chatui.tui.screens.themes import ThemePicker
from chatui.tui.text import cell, failure, hints, plain
from chatui.tui.widgets.choices import Choices
from chatui.tui.widgets.field import Field

_KEYS = (("Enter", "change"), ("r", "reset"), ("s", "scope"), ("←→", "section"), ("Esc", "close"))
_EDITING_KEYS = (("Enter", "sets"), ("Esc", "cancels"))
_SCOPES = (Source.CONVERSATION, Source.MODEL, Source.EVERYTHING)


class _List(Listing):
    BINDINGS = [
        Binding("left,shift+tab", "screen.turn(-1)"),
        Binding("right,tab", "screen.turn(1)"),
        Binding("space", "select"),
        Binding("s", "screen.widen"),
        Binding("r,delete", "screen.reset"),
    ]


class KeyCatcher(Dialog[str]):
    """The result is the key that is pressed, nothing for no key, or None."""

    def __init__(self, action: str) -> None:
        super().__init__()
        self._action = action

    def compose(self) -> ComposeResult:
        dialog = Static(plain(f"Press the key for /{self._action}."), classes="dialog")
        dialog.border_subtitle = "Backspace for none · Esc cancels"
        yield dialog

    def on_key(self, event: events.Key) -> None:
        event.stop()
        self.dismiss({"escape": None, "backspace": ""}.get(event.key, event.key))


class SettingsScreen(Dialog[None]):
    """Each change is saved at once. Whoever opens this reloads the model afterwards if need be."""

    AUTO_FOCUS = "_List"
    DEFAULT_CSS = """
    SettingsScreen _List {
        height: 1fr; max-height: 100%; margin: 1 0; text-wrap: nowrap; text-overflow: ellipsis;
    }
    SettingsScreen #about { height: 4; }
    SettingsScreen Horizontal { height: 1; }
    SettingsScreen Horizontal > .label { width: auto; padding-right: 1; color: $text-muted; }
    SettingsScreen Horizontal > Field { width: 1fr; }
    """
    BINDINGS = [Binding("escape,f2,ctrl+c", "back", priority=True)]

    def __init__(self, chat: Chat, preferences: Preferences) -> None:
        super().__init__()
        self._chat = chat
        self._preferences = preferences
        self._rows: list[Row] = []
        self._wanted_scope = Source.CONVERSATION
        self._groups = Choices(GROUPS, self._open_group)
        self._scopes = Choices([s.value for s in _SCOPES], self._choose_scope, radio=True)
        self._list = _List()
        self._about = Static(id="about")
        self._keys = Static(hints(*_KEYS))
        self._field = Field()
        self._label = Static(classes="label")
        self._editing = Horizontal(self._label, self._field)
        self._editing.display = False
        self._dialog = Vertical(classes="dialog")

    def compose(self) -> ComposeResult:
        with self._dialog:
            yield from (self._groups, self._list, self._editing, self._about)
            yield Horizontal(Static("Changes apply to", classes="label"), self._scopes)
            yield self._keys

    def on_mount(self) -> None:
        self._dialog.border_title = "Settings"
        self._chat.settings.shared.config.read()
        self._preferences.refresh()
        self._open_group(0)
        if mistakes := self._preferences.mistakes:
            self.call_after_refresh(self._about.update, failure(mistakes[0]))

    @property
    def _row(self) -> Row:
        return self._rows[self._list.highlighted or 0]

    @property
    def _scope(self) -> Source:
        """The one that was asked for, or the narrowest that this row has."""
        return self._wanted_scope if self._wanted_scope in self._row.scopes else self._row.scopes[0]

    def _open_group(self, index: int) -> None:
        self._stop_editing()
        self._groups.mark(index)
        self._rows = rows_of(GROUPS[index], self._chat, self._preferences)
        self._list.set_options(Content() for _ in self._rows)
        self._list.highlighted = 0
        self._draw()

    def _choose_scope(self, index: int) -> None:
        self._wanted_scope = _SCOPES[index]
        self._describe()

    def _draw(self) -> None:
        for index, row in enumerate(self._rows):
            changed = row.source is not Source.DEFAULT
            value = cell(row.value, 28).stylize("bold $accent" if changed else "")
            source = plain(row.source.value, "$secondary" if changed else "$text-muted")
            self._list.replace_option_prompt_at_index(index, cell(row.name, 22) + value + source)
        self._describe()

    def _describe(self) -> None:
        self._about.update(self._row.about)
        usable = [index for index, scope in enumerate(_SCOPES) if scope in self._row.scopes]
        self._scopes.mark(_SCOPES.index(self._scope), usable)
        try:
            reloads = self._chat.model.needs_reload
        except ChatuiError:
            reloads = False
        path = short_path(self._chat.settings.shared.config.path)
        note = (
            plain("The model reloads when you close this", "$warning") if reloads else plain(path)
        )
        self._dialog.border_subtitle = note

    def _apply(self, change: Callable[[], None]) -> None:
        problem = None
        try:
            change()
        except ChatuiError as error:
            problem = error
        self._preferences.refresh()
        self._draw()
        if problem:
            self._about.update(failure(problem))

    def _take(self, typed: str | None) -> None:
        self._apply(lambda: None if typed is None else self._row.change(typed, self._scope))

    def on_option_list_option_highlighted(self) -> None:
        self._stop_editing()
        self._describe()

    def on_option_list_option_selected(self) -> None:
        row = self._row
        if isinstance(row, KeyRow):
            self.app.push_screen(KeyCatcher(row.name), self._take)
        elif row.name == "theme":
            self._preferences.reload_themes()
            self.app.push_screen(ThemePicker(self._preferences), self._take)
        elif row.setting.type is bool:
            self._take(str(row.value != "true"))
        elif choices := row.setting.choices:
            remarks = {
                choice: "default" if choice == row.setting.default else "" for choice in choices
            }
            self.app.push_screen(Picker(row.name, remarks, start=row.value), self._take)
        else:
            self._label.update(plain(f"{row.name} ="))
            self._field.value = row.value
            self._editing.display = True
            self._keys.update(hints(*_EDITING_KEYS))
            self.set_focus(self._field)
            self._field.select_all()

    def on_input_changed(self) -> bool:
        row = self._row
        if not (self._editing.display and isinstance(row, SettingRow)):
            return False
        try:
            row.check(self._field.value, self._scope)
        except ChatuiError as error:
            self._about.update(plain(f"{row.setting.help}\n") + failure(error))
            return False
        self._about.update(row.about)
        return True

    def on_input_submitted(self) -> None:
        if self.on_input_changed():
            self._stop_editing()
            self._take(self._field.value)

    def _stop_editing(self) -> None:
        self.set_focus(self._list)
        self._editing.display = False
        self._keys.update(hints(*_KEYS))

    def action_turn(self, step: int) -> None:
        self._open_group((self._groups.index + step) % len(GROUPS))

    def action_widen(self) -> None:
        scopes = self._row.scopes
        self._choose_scope(_SCOPES.index(scopes[(scopes.index(self._scope) + 1) % len(scopes)]))

    def action_reset(self) -> None:
        self._apply(self._row.reset)

    def action_back(self) -> None:
        if self._editing.display:
            self._stop_editing()
            self._describe()
        else:
            self.dismiss()
