"""Commands that change how the active pane is answered, or how the app looks."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from chatui.chat.adapter_changes import AdapterChanges
from chatui.conversation.parts import from_text, join_drafts
from chatui.errors import ChatuiError, UsageError
from chatui.library.adapters.spec import parse_spec
from chatui.library.presets import Preset, load_presets
from chatui.protocol.capabilities import Capability
from chatui.render.sanitise import one_line
from chatui.settings import Appearance, Sampling, Setting, find_setting, settings
from chatui.settings.layers import SCOPES, Source
from chatui.tui.commands import conversations
from chatui.tui.commands.context import Context, Undo
from chatui.tui.composer.completions import Values
from chatui.tui.text import short_path
from chatui.tui.typed import escaped
from chatui.tui.widgets.pane import Pane


def model(ui: Context, name: str) -> None:
    ui.loader.pick(wanted=name)


def reload(ui: Context) -> None:
    ui.loader.reload()


def model_names(ui: Context) -> Callable[[], Values]:
    from chatui.tui.screens import model_rows

    models, used = ui.session.models, ui.workspace.store.models_used
    current = models.chosen.source if models.chosen else ""
    return partial(model_rows.model_names, models.settings.config, used, current)


def lora(ui: Context, text: str) -> None:
    """A name replaces the set, and +name adds to it."""
    from chatui.tui.screens.adapters import AdapterMenu

    session, changes = ui.session, AdapterChanges(ui.session, ui.pane.tell)

    def closed(regenerate: bool | None) -> None:
        if regenerate and (tab := ui.workspace.comparison):
            tab.comparison.regenerate()
        elif regenerate:
            session.stop_reply()
            session.when_idle(partial(session.start, session.regenerate))

    if text == "none":
        changes.clear()
    elif text:
        spec = parse_spec(text.removeprefix("+"))
        changes.use(lambda: spec, alone=not text.startswith("+"))
    else:
        ui.app.push_screen(AdapterMenu(session.model, changes), closed)


def adapter_names(ui: Context) -> Values:
    names = {}
    with suppress(ChatuiError):  # The command itself says what is wrong.
        files = ui.session.model.adapters.scan()
        names = {file.name: short_path(file.path) for file in files if not file.problem}
    return names | {"none": "Use the model alone"}


def system(ui: Context, text: str) -> None:
    from chatui.tui.screens.editor import Editor

    def apply(text: str | None) -> None:
        if text is not None:
            ui.conversation.system = text.strip()
            done = "set; it applies from the next reply" if text.strip() else "cleared"
            _changed(ui, f"System prompt {done}")

    if text:
        apply(text)
    else:
        hint = "How should the model behave? Leave this empty for its own default."
        ui.app.push_screen(Editor("System prompt", ui.conversation.system, placeholder=hint), apply)


def _offer_system(ui: Context, pane: Pane, text: str) -> None:
    """A prompt that the user wrote is kept nowhere else."""
    conversation = pane.session.conversation.id

    def bring_back() -> None:
        conversations.switch(ui, target := conversations.get_conversation(ui, conversation))
        target.system = text
        ui.pane.setup_changed("")

    ui.undo.append(Undo(bring_back, "Your system prompt is back"))
    pane.warn("That replaced your own system prompt. /undo brings it back, until you quit.")


def preset(ui: Context, name: str) -> None:
    from chatui.tui.screens.presets import PresetBrowser

    pane = ui.pane

    def adopt(chosen: Preset) -> None:
        system = pane.session.conversation.system
        replaced = ", ".join(pane.session.settings.adopt(chosen))
        if system and system not in (each.system for each in load_presets().good.values()):
            _offer_system(ui, pane, system)
        remark = f"Using {chosen.name}" + (f", in place of your {replaced}" if replaced else "")
        pane.setup_changed(remark if chosen.name else "No preset, no system prompt")

    def use(chosen: Preset | None) -> None:
        if chosen and chosen.message:
            message = escaped(from_text(f"{chosen.message} "))
            pane.composer.rewrite(join_drafts(message, pane.composer.draft))
        if chosen and chosen.is_only_a_message:
            return
        if chosen and chosen.adapters is None:
            adopt(chosen)
        elif chosen:
            changes = AdapterChanges(pane.session, pane.tell)
            changes.replace(chosen.adapters or (), then=partial(adopt, chosen))

    if name:
        use(Preset("", "") if name == "none" else load_presets().get(name))
    else:
        ui.app.push_screen(PresetBrowser(ui.session), use)


def preset_names(_: Context) -> Values:
    return {p.name: one_line(p.description or p.system[:200]) for p in load_presets().good.values()}


def open_settings(ui: Context) -> None:
    from chatui.tui.screens.settings import SettingsScreen

    ui.app.push_screen(SettingsScreen(ui.session, ui.preferences), lambda _: _changed(ui, ""))


def set_value(ui: Context, line: str) -> None:
    name, value = [*line.split(maxsplit=1), "", ""][:2]
    if not name:
        open_settings(ui)
        return
    setting = find_setting(name)
    if not value:
        source = ui.session.settings.origins(setting)[0][0].value
        ui.pane.flash(f"{setting.name} is {_value(ui, setting)} ({source})")
        return
    if setting.name == "theme" and value != "default":
        ui.preferences.themes.get(value)
    scope = SCOPES[setting.section][0]
    ui.session.settings.change(setting, None if value == "default" else setting.read(value), scope)
    if setting.section is Appearance:
        ui.preferences.refresh()
    when = ", from the next reply" if setting.section is Sampling else ""
    _changed(ui, f"{setting.name} is {_value(ui, setting)} for {scope.value}{when}")


def setting_names(ui: Context) -> Values:
    return {name: f"{_value(ui, setting)}\t{setting.help}" for name, setting in settings().items()}


def thinking(ui: Context, state: str) -> None:
    setting = settings()["reasoning"]
    if state not in ("", *setting.choices):
        raise UsageError(f"/thinking takes on, off or auto, not {state}.")
    if ui.session.models.lacks(Capability.THINKING) and state != "auto":
        raise ChatuiError("This model's chat template has no switch for thinking.")
    state = state or ("on" if ui.session.settings.value(setting) == "off" else "off")
    ui.session.settings.change(setting, setting.read(state), Source.CONVERSATION)
    _changed(ui, f"Thinking is {state}, from the next reply")


def thinking_states(_: Context) -> Values:
    return {"on": "Think first", "off": "Answer at once", "auto": "As the model likes"}


def theme(ui: Context, name: str) -> None:
    from chatui.tui.screens.themes import ThemePicker

    def picked(name: str | None) -> None:
        try:
            if name:
                set_value(ui, f"theme {name}")
        except ChatuiError as error:
            ui.pane.fail(error)
        ui.preferences.refresh()

    if ui.preferences.colourless:
        raise ChatuiError("Themes are off, because NO_COLOR is set.")
    ui.preferences.reload_themes()
    if name:
        set_value(ui, f"theme {name}")
    else:
        ui.app.push_screen(ThemePicker(ui.preferences), picked)


def theme_names(ui: Context) -> Values:
    return {name: one_line(each.description) for name, each in ui.preferences.themes.good.items()}


def _value(ui: Context, setting: Setting) -> str:
    return setting.show(ui.session.settings.value(setting))


def _changed(ui: Context, remark: str) -> None:
    ui.pane.setup_changed(remark)
    ui.loader.reload_if_needed()
