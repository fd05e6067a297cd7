"""What changes how the active pane is answered, and how the app looks."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from chatui.errors import ChatuiError, UsageError
from chatui.library.adapters.spec import parse_spec
from chatui.library.presets import Preset, load_presets
from chatui.render.sanitise import one_line
from chatui.settings import Appearance, Sampling, Setting, find_setting, settings
from chatui.settings.layers import SCOPES, Source
from chatui.tui.adapter_changes import AdapterChanges
from chatui.tui.composer.completions import Values
from chatui.tui.preferences import Preferences
from chatui.tui.screens.adapters import AdapterMenu
from chatui.tui.screens.editor import Editor
from chatui.tui.screens.presets import PresetBrowser
from chatui.tui.screens.settings import SettingsScreen
from chatui.tui.screens.themes import ThemePicker
from chatui.tui.text import short_path
from chatui.tui.widgets.workspace import Workspace


class SetupCommands:
    """`reload` loads the model again if its settings have changed."""

    def __init__(
        self, workspace: Workspace, preferences: Preferences, reload: Callable[[], None]
    ) -> None:
        self._comparison = workspace.comparison
        self._pane = pane = workspace.pane
        self._tuning = pane.chat.tuning
        self._adapters = AdapterChanges(pane)
        self._preferences = preferences
        self._reload = reload
        self._archive = workspace.archive

    def arguments(self, command: str) -> Values | Callable[[], Values]:
        """What can follow a command, with a line about each."""
        match command:
            case "preset":
                presets = load_presets().good.values()
                return {p.name: one_line(p.description or p.system[:200]) for p in presets}
            case "lora":
                names = {}
                with suppress(ChatuiError):  # The command itself says what is wrong.
                    files = self._pane.chat.host.adapters.scan()
                    names = {file.name: short_path(file.path) for file in files if not file.problem}
                return names | {"none": "Use the model alone"}
            case "model":
                from chatui.tui.screens.model_rows import model_names

                host = self._pane.chat.host
                return partial(model_names, host.config, self._archive.models_used, host.source)
            case "theme":
                return {
                    n: one_line(t.description) for n, t in self._preferences.themes.good.items()
                }
            case "thinking":
                return {"on": "Think first", "off": "Answer at once", "auto": "As the model likes"}
            case "set":
                return {name: f"{self._value(s)}\t{s.help}" for name, s in settings().items()}
        return {}

    def do_lora(self, text: str = "") -> None:
        """A name replaces the set, and +name adds to it."""
        if text == "none":
            self._adapters.clear()
        elif text:
            spec = parse_spec(text.removeprefix("+"))
            self._adapters.use(lambda: spec, alone=not text.startswith("+"))
        else:
            menu = AdapterMenu(self._pane.chat.host.adapters, self._adapters)
            self._pane.app.push_screen(menu, self._leave_adapter_menu)

    def _leave_adapter_menu(self, regenerate: bool | None) -> None:
        try:
            if regenerate and self._comparison:
                self._comparison.regenerate()
            elif regenerate:
                self._pane.work.regenerate_at_once()
        except ChatuiError as error:
            self._pane.fail(error)

    def do_system(self, text: str = "") -> None:
        if text:
            self._set_system(text)
            return
        hint = "How should the model behave? Leave this empty for its own default."
        editor = Editor("System prompt", self._pane.chat.conversation.system, placeholder=hint)
        self._pane.app.push_screen(editor, self._set_system)

    def _set_system(self, text: str | None) -> None:
        if text is not None:
            self._pane.chat.conversation.system = text.strip()
            done = "set; it applies from the next reply" if text.strip() else "cleared"
            self._changed(f"System prompt {done}")

    def do_preset(self, name: str = "") -> None:
        if name:
            self._use_preset(Preset("", "") if name == "none" else load_presets().get(name))
        else:
            self._pane.app.push_screen(PresetBrowser(self._pane.chat), self._use_preset)

    def _use_preset(self, preset: Preset | None) -> None:
        if preset is None:
            return

        def adopt() -> None:
            replaced = ", ".join(self._tuning.adopt(preset))
            remark = f"Using {preset.name}" + (f", in place of your {replaced}" if replaced else "")
            self._changed(remark if preset.name else "No preset, no system prompt")

        if preset.adapters is None:
            adopt()
        else:
            self._adapters.replace(preset.adapters, then=adopt)

    def do_settings(self) -> None:
        screen = SettingsScreen(self._pane.chat, self._preferences)
        self._pane.app.push_screen(screen, lambda _: self._changed(""))

    def do_set(self, line: str = "") -> None:
        name, value = [*line.split(maxsplit=1), "", ""][:2]
        if not name:
            self.do_settings()
            return
        setting = find_setting(name)
        if not value:
            source = self._tuning.origins(setting)[0][0].value
            self._pane.flash(f"{setting.name} is {self._value(setting)} ({source})")
            return
        if setting.name == "theme" and value != "default":
            self._preferences.themes.get(value)
        scope = SCOPES[setting.section][0]
        self._tuning.change(setting, None if value == "default" else setting.read(value), scope)
        if setting.section is Appearance:
            self._preferences.refresh()
        when = ", from the next reply" if setting.section is Sampling else ""
        self._changed(f"{setting.name} is {self._value(setting)} for {scope.value}{when}")

    def do_thinking(self, state: str = "") -> None:
        setting, model = settings()["reasoning"], self._pane.chat.host.info
        if state not in ("", *setting.choices):
            raise UsageError(f"/thinking takes on, off or auto, not {state}.")
        if model and not model.switches_thinking and state != "auto":
            raise ChatuiError("This model's chat template has no switch for thinking.")
        state = state or ("on" if self._tuning.value(setting) == "off" else "off")
        self._tuning.change(setting, setting.read(state), Source.CONVERSATION)
        self._changed(f"Thinking is {state}, from the next reply")

    def do_theme(self, name: str = "") -> None:
        if self._preferences.colourless:
            raise ChatuiError("Themes are off, because NO_COLOR is set.")
        self._preferences.reload_themes()
        if name:
            self.do_set(f"theme {name}")
        else:
            self._pane.app.push_screen(ThemePicker(self._preferences), self._use_theme)

    def _use_theme(self, name: str | None) -> None:
        try:
            if name:
                self.do_set(f"theme {name}")
        except ChatuiError as error:
            self._pane.fail(error)
        self._preferences.refresh()

    def _value(self, setting: Setting) -> str:
        return setting.show(self._tuning.value(setting))

    def _changed(self, remark: str) -> None:
        self._pane.flash(remark)
        self._pane.changed()
        self._reload()
        self._pane.work.read_ahead()
