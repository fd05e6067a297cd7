"""What the actions do that concern the open conversation and the app."""

from collections.abc import Callable, Mapping
from functools import partial

from chatui.errors import ChatuiError, UsageError
from chatui.library.adapter_spec import parse_spec
from chatui.library.presets import preset_names, read_preset
from chatui.render.palette import Palette
from chatui.render.sanitise import one_line
from chatui.settings import Sampling, Setting, find_setting, schema
from chatui.tui.adapter_changes import AdapterChanges
from chatui.tui.chat_commands import ChatCommands
from chatui.tui.external_editor import edit_externally
from chatui.tui.message_commands import MessageCommands
from chatui.tui.screens.adapters import AdapterMenu
from chatui.tui.screens.editor import Editor
from chatui.tui.screens.help import Help
from chatui.tui.screens.picker import Picker
from chatui.tui.text import short_path
from chatui.tui.widgets.pane import Pane


class Commands:
    def __init__(self, pane: Pane, chats: ChatCommands, palettes: Mapping[str, Palette]) -> None:
        self._pane = pane
        self._palettes = palettes
        self._adapters = AdapterChanges(pane)
        self.messages = MessageCommands(pane, chats)

    def arguments(self, command: str) -> Mapping[str, str]:
        """What can follow a command, with a line about each."""
        match command:
            case "preset":
                return {name: one_line(read_preset(name)) for name in preset_names()}
            case "lora":
                fitting = [file for file in self._pane.chat.adapters.scan() if not file.problem]
                return {file.name: short_path(file.path) for file in fitting} | {
                    "none": "Use the model alone"
                }
            case "theme":
                themes = self._pane.app.available_themes
                return {name: "Dark" if themes[name].dark else "Light" for name in self._palettes}
            case "set":
                return {name: f"{self._value(s)}\t{s.help}" for name, s in schema(Sampling).items()}
        return {}

    def help(self) -> None:
        self._pane.app.push_screen(Help())

    def stop(self) -> None:
        pane = self._pane
        if pane.transcript.has_focus and not pane.work.busy:
            pane.composer.focus()
        elif not pane.work.stop():
            pane.notice.dismiss()

    def regenerate(self) -> None:
        self._pane.work.begin(self._pane.chat.regenerate)

    def edit(self) -> None:
        self.messages.edit(self.messages.last("user"))

    def continue_(self) -> None:
        self._pane.work.begin(self._pane.chat.carry_on)

    def begin(self, words: str = "") -> None:
        pane = self._pane
        if words:
            pane.work.begin(partial(pane.chat.start_with, words), unsent=f"/begin {words}")
            return
        pane.work.require_idle()
        editor = Editor("Begin the reply with", "", placeholder="Its first words", verb="goes on")
        pane.app.push_screen(editor, lambda words: self.begin(words) if words else None)

    def pin(self) -> None:
        self.messages.pin(self.messages.last("user"))

    def lora(self, text: str = "") -> None:
        """A name replaces the set, and +name adds to it."""
        if text == "none":
            self._adapters.clear()
        elif text:
            spec = parse_spec(text.removeprefix("+"))
            self._adapters.use(lambda: spec, alone=not text.startswith("+"))
        else:
            menu = AdapterMenu(self._pane.chat.adapters, self._adapters)
            self._pane.app.push_screen(menu, self._leave_adapter_menu)

    def _leave_adapter_menu(self, regenerate: bool | None) -> None:
        if regenerate:
            self._pane.work.regenerate_at_once()

    def system(self, text: str = "") -> None:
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
            self._pane.flash(f"System prompt {done}")
            self._pane.changed()
            self._pane.work.read_ahead()

    def preset(self, name: str = "") -> None:
        if name:
            self._set_system(read_preset(name))
        else:
            self._pick("Presets", "preset", self.preset)

    def set(self, line: str = "") -> None:
        name, value = [*line.split(maxsplit=1), "", ""][:2]
        if not name:
            self._pick(
                "Sampling", "set", lambda name: self._pane.composer.put_back(f"/set {name} ")
            )
            return
        setting, chat = find_setting(Sampling, name), self._pane.chat
        if value == "default":
            chat.change_setting(setting.name, None)
        elif value:
            chat.change_setting(setting.name, setting.read(value))
        remark = "from the next reply" if value else f"and takes {setting.allowed}, or default"
        self._pane.flash(f"{setting.name} is {self._value(setting)} {remark}")

    def _value(self, setting: Setting) -> str:
        value = getattr(self._pane.chat.sampling(self._pane.work.model), setting.name)
        return (" ".join(map(repr, value)) or "none") if setting.repeatable else f"{value:.10g}"

    def editor(self) -> None:
        composer = self._pane.composer
        composer.rewrite(edit_externally(self._pane.app, composer.draft))

    def copy(self) -> None:
        self.messages.copy(self.messages.last("assistant"))

    def code(self, number: str = "") -> None:
        if number and not (number.isdecimal() and len(number) < 6):
            raise UsageError(f"/code takes a block's number, not {number}.")
        self.messages.code(self.messages.last("assistant"), int(number or 0))

    def thinking(self) -> None:
        shown = self._pane.transcript.pages.toggle_thinking()
        self._pane.flash("Thinking is shown" if shown else "Thinking is folded")

    def browse(self) -> None:
        pane = self._pane
        if not pane.chat.conversation.path:
            raise ChatuiError("There are no messages yet.")
        (pane.composer if pane.transcript.has_focus else pane.transcript).focus()

    def theme(self, name: str = "") -> None:
        if not name:
            self._pick("Themes", "theme", self.theme)
        elif name not in self._palettes:
            known = ", ".join(self._palettes)
            raise UsageError(f"There is no theme called {name}.", f"Choose from: {known}.")
        else:
            self._pane.app.theme = name
            self._pane.transcript.show(self._pane.chat.conversation, self._palettes[name])

    def quit(self) -> None:
        self._pane.app.exit()

    def _pick(self, title: str, command: str, use: Callable[[str], None]) -> None:
        picker = Picker(title, self.arguments(command))
        self._pane.app.push_screen(picker, lambda name: use(name) if name else None)
