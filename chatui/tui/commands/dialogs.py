"""The dialogs that commands open. Each is imported when it opens, so that the app starts sooner."""

from collections.abc import Callable
from functools import partial

from chatui.commands import conversations, messages, setup, training
from chatui.commands.command import Values
from chatui.conversation.conversation import Conversation
from chatui.errors import ChatuiError
from chatui.library.presets import Preset
from chatui.tui.actions import BROWSING, LISTING
from chatui.tui.commands.front import ScreenFront


def show_help(ui: ScreenFront) -> None:
    from chatui.tui.screens.help import Help

    first = BROWSING if ui.app.focused is ui.pane.transcript else LISTING
    first = "" if ui.app.focused is ui.composer else first
    ui.app.push_screen(Help(ui.preferences.keymap, ui.chat.models, first=first))


def palette(ui: ScreenFront) -> None:
    from chatui.tui.screens.palette import ActionPalette

    ui.app.push_screen(ActionPalette(ui.preferences.keymap, ui.chat.models, ui.perform))


def settings(ui: ScreenFront) -> None:
    from chatui.tui.screens.settings import SettingsScreen

    chat = ui.chat
    ui.app.push_screen(SettingsScreen(chat, ui.preferences), lambda _: chat.setup_changed())


def set_value(ui: ScreenFront, line: str) -> None:
    setup.set_value(ui, line)
    if ui.preferences.appearance != ui.chat.settings.shared.config.appearance:
        ui.preferences.reload_themes()
        ui.preferences.refresh()


def theme(ui: ScreenFront, name: str) -> None:
    from chatui.tui.screens.themes import ThemePicker

    def picked(name: str | None) -> None:
        with ui.chat.events.reporting_failures():
            if name:
                set_value(ui, f"theme {name}")
        ui.preferences.refresh()

    if ui.preferences.colourless:
        raise ChatuiError("Themes are off, because NO_COLOR is set.")
    ui.preferences.reload_themes()
    if name:
        set_value(ui, f"theme {name}")
        ui.preferences.refresh()  # Its file may have changed, though its name hasn't.
    else:
        ui.app.push_screen(ThemePicker(ui.preferences), picked)


def adapters(ui: ScreenFront) -> None:
    from chatui.tui.screens.adapters import AdapterMenu

    chat = ui.chat

    def closed(regenerate: bool | None) -> None:
        if regenerate and (tab := ui.workspace.comparison):
            tab.comparison.regenerate()
        elif regenerate:
            chat.restart_reply()

    ui.app.push_screen(AdapterMenu(chat, partial(train, ui)), closed)


def train(ui: ScreenFront) -> None:
    from chatui.tui.screens.picker import Picker

    def ask(choices: Values, chosen: Callable[[str], None]) -> None:
        picker = Picker("Train an adapter on", choices)
        ui.app.push_screen(picker, lambda name: chosen(name) if name else None)

    training.train(ui, "", ask)


def system(ui: ScreenFront) -> None:
    from chatui.tui.screens.editor import Editor

    hint = "How should the model behave? Leave this empty for its own default."
    apply = partial(setup.set_system, ui.chat)
    editor = Editor("System prompt", ui.conversation.system, placeholder=hint)
    ui.app.push_screen(editor, lambda text: None if text is None else apply(text))


def presets(ui: ScreenFront) -> None:
    from chatui.tui.screens.presets import PresetBrowser

    def closed(chosen: Preset | None) -> None:
        if chosen:
            setup.use_preset(ui, chosen)

    ui.app.push_screen(PresetBrowser(ui.chat), closed)


def tools(ui: ScreenFront) -> None:
    from chatui.tui.screens.tools import ToolMenu

    chat = ui.chat
    ui.app.push_screen(ToolMenu(chat), lambda _: chat.changed())


def knowledge(ui: ScreenFront) -> None:
    from chatui.tui.screens.recall import KnowledgeView

    def closed(paths: tuple[str, ...] | None) -> None:
        with chat.events.reporting_failures():
            if paths is not None:
                setup.set_knowledge(chat, paths)

    chat = ui.chat
    if folders := chat.recall.folders:
        ui.app.push_screen(KnowledgeView(folders), closed)
    else:
        setup.knowledge(ui, "")


def context(ui: ScreenFront) -> None:
    from chatui.tui.screens.context import ContextView

    ui.app.push_screen(ContextView(ui.chat, ui.composer.draft))


def begin(ui: ScreenFront) -> None:
    from chatui.tui.screens.editor import Editor

    def closed(words: str | None) -> None:
        with ui.chat.events.reporting_failures():
            if words:
                messages.begin(ui, words)

    ui.chat.require_idle()
    editor = Editor("Begin the reply with", "", placeholder="Its first words", verb="goes on")
    ui.app.push_screen(editor, closed)


def rename(ui: ScreenFront, conversation: Conversation | None = None) -> None:
    from chatui.tui.screens.question import Question

    conversation = conversation or ui.conversation
    apply = partial(conversations.rename, ui, conversation=conversation)
    hint = "Also its name for --chat and export."
    ui.app.push_screen(Question("Rename", conversation.name, apply, hint=hint, select=True))
