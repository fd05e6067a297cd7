"""The presets, with a preview, and the means to write them."""

import os
from collections.abc import Callable
from pathlib import Path

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.widgets import Static

from chatui.chat.chat import Chat
from chatui.errors import ChatuiError, UsageError
from chatui.files.text import read_text
from chatui.library.presets import Preset, load_presets, preset_path, preset_text, save_preset
from chatui.phrases import plural, short_path
from chatui.render.adapters import scale_label
from chatui.settings import settings
from chatui.tui.patches.listing import Listing
from chatui.tui.screens.dialog import Dialog, framed
from chatui.tui.screens.editor import Editor
from chatui.tui.screens.question import Question
from chatui.tui.text import failure, hints, name_cell, plain

_BLANK = (
    "---\n# description: What it is for\n# temp: 0.7\n# adapters: [name:0.5]\n"
    "# message: A message of yours, to use again\n---\n"
)
_KEYS = (
    ("Enter", "use"),
    ("n", "new"),
    ("e", "edit"),
    ("s", "save the set-up"),
    ("d", "delete"),
    ("Esc", "close"),
)


class PresetBrowser(Dialog[Preset]):
    """The result is the preset to use, or None."""

    DEFAULT_CSS = """
    PresetBrowser Horizontal { height: 16; max-height: 65vh; }
    PresetBrowser OptionList { width: 20; height: 100%; max-height: 100%; margin-right: 2; }
    PresetBrowser VerticalScroll { scrollbar-size-vertical: 1; }
    PresetBrowser #remark { margin-top: 1; min-height: 1; max-height: 3; }
    """
    BINDINGS = [
        Binding("escape,f5,ctrl+c", "dismiss"),
        Binding("n", "create(False)"),
        Binding("s", "create(True)"),
        Binding("e", "edit"),
        Binding("d,delete", "delete"),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
    ]

    def __init__(self, chat: Chat) -> None:
        super().__init__()
        self._chat = chat
        self._registry = load_presets()
        self._list = Listing()
        self._preview = Static()
        self._remark = Static(id="remark")
        self._scroll = VerticalScroll(self._preview, can_focus=False)
        self._doomed = ""

    def compose(self) -> ComposeResult:
        with framed(Vertical(), "Prompts"):
            yield Horizontal(self._list, self._scroll)
            yield self._remark
            yield Static(hints(*_KEYS))

    def on_mount(self) -> None:
        self._list_presets(self._chat.conversation.preset.name)

    def _list_presets(self, wanted: str) -> None:
        self._registry = registry = load_presets()
        names = list(registry.paths)
        in_use = self._chat.conversation.preset.name
        self._list.set_options(
            name_cell(name, is_bad=name in registry.bad, in_use=name == in_use) for name in names
        )
        self._list.highlighted = names.index(wanted) if wanted in names else 0
        self.on_option_list_option_highlighted()

    @property
    def _chosen(self) -> str:
        return list(self._registry.paths)[self._list.highlighted or 0]

    def on_option_list_option_highlighted(self) -> None:
        registry = self._registry
        name = self._chosen
        error = registry.bad.get(name)
        self._preview.update(failure(error) if error else _preview(registry.good[name]))
        self._scroll.scroll_home(animate=False)
        place = short_path(registry.paths[name]) if registry.is_users(name) else "Comes with chatui"
        self._remark.update(plain(place, "$text-muted"))
        self._doomed = ""

    def on_option_list_option_selected(self) -> None:
        if self._chosen not in self._registry.bad:
            self.dismiss(self._registry.good[self._chosen])

    def action_page(self, direction: int) -> None:
        self._scroll.scroll_relative(y=direction * (self._scroll.size.height - 1), animate=False)

    def action_create(self, from_chat: bool) -> None:
        conversation = self._chat.conversation
        text = preset_text(
            conversation.system,
            self._chat.settings.chosen(),
            conversation.adapters,
            conversation.tools,
        )

        warned: set[Path] = set()

        def free_path(name: str) -> Path:
            path = preset_path(name.strip())
            if (path.stem in self._registry.paths or os.path.lexists(path)) and path not in warned:
                warned.add(path)
                raise UsageError(f"There is a preset called {path.stem}.", "Enter replaces it.")
            if from_chat:
                save_preset(path, text)
            return path

        def named(answer: tuple[Path] | None) -> None:
            if answer and from_chat:
                self._list_presets(answer[0].stem)
            elif answer:
                self._write(answer[0], _BLANK)

        hint = "Also its name for /preset and --preset."
        self.app.push_screen(Question("Name of the preset", "", free_path, hint=hint), named)

    def action_edit(self) -> None:
        """A bundled one stays as it is, under the user's version."""
        source = self._registry.paths[self._chosen]
        own = self._registry.is_users(self._chosen)
        self._attempt(
            lambda: self._write(source if own else preset_path(self._chosen), read_text(source))
        )

    def action_delete(self) -> None:
        name = self._chosen
        if not self._registry.is_users(name):
            self._remark.update(plain("Only your own presets can be deleted.", "$warning"))
        elif self._doomed != name:
            self._doomed = name
            self._remark.update(plain(f"Press d again to delete {name} for good.", "$warning"))
        else:
            self._attempt(self._registry.paths[name].unlink, then=lambda: self._list_presets(name))

    def _write(self, path: Path, text: str) -> None:
        editor = Editor(path.name, text, accept=lambda edited: save_preset(path, edited))
        self.app.push_screen(editor, lambda _: self._list_presets(path.stem))

    def _attempt(self, step: Callable[[], None], then: Callable[[], None] = lambda: None) -> None:
        try:
            step()
        except ChatuiError as error:
            self._remark.update(failure(error))
        except OSError as error:
            self._remark.update(plain(f"{error.strerror}.", "$error"))
        else:
            then()


def _preview(preset: Preset) -> Content:
    values = [f"{name} {settings()[name].show(value)}" for name, value in preset.settings.items()]
    values += [f"{Path(a.source).name} {scale_label(a.scale)}" for a in preset.adapters or ()]
    values += ["no adapter"] if preset.adapters == () else []
    head = [plain(preset.description, "bold"), plain(" · ".join(values), "$accent")]
    if preset.message:
        head.append(plain(f"Message: {preset.message[:2000]}"))
    if (character := preset.character) and character.lore:
        head.append(plain(f"Lore: {plural(len(character.lore), 'passage')}", "$accent"))
    if character and character.greeting:
        head.append(plain(f"Greeting: {character.greeting[:2000]}"))
    head = [line for line in head if line.plain]
    body = (
        plain(preset.system[:20_000]) if preset.system else plain("No system prompt", "$text-muted")
    )
    return Content("\n").join([*head, *([Content()] if head else []), body])
