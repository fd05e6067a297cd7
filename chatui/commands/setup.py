"""Commands that change how a chat is answered. Without an argument, each shows how it is now."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from chatui.chat.chat import Chat
from chatui.chat.opening import find_source
from chatui.chat.settings import knowledge_path
from chatui.chat.tool_use import Verdict
from chatui.commands.command import Front, Values, listing
from chatui.commands.typed import escaped, unquoted
from chatui.conversation.changes import SetupChange
from chatui.conversation.parts import from_text, join_drafts
from chatui.errors import ChatuiError, UsageError
from chatui.hardware.footprint import gigabytes
from chatui.library.adapters.spec import parse_spec
from chatui.library.models.catalogue import catalogue
from chatui.library.presets import Preset, load_presets
from chatui.library.themes import load_themes
from chatui.phrases import short_path
from chatui.protocol.capabilities import Capability
from chatui.render.sanitise import one_line
from chatui.settings import PER_CONVERSATION, Setting, find_setting, settings
from chatui.settings.layers import SCOPES


def model(front: Front, name: str) -> None:
    chat = front.chat
    if name:
        source = find_source(unquoted(name), chat.settings.shared.config, download=False)
        if chat.models.info and chat.model.source == str(source):
            chat.events.remark("That model is in use already")
        chat.use_model(source)
    else:
        front.show(listing(model_names(chat)()) or "`chatui models` says where to get a model.")


def model_names(chat: Chat) -> Callable[[], Values]:
    folders = chat.settings.shared.config.library.model_dirs
    used = chat.app.store.models_used
    current = os.path.realpath(chat.model.source) if chat.models.chosen else ""

    def names() -> Values:
        recency = {os.path.realpath(path): rank for rank, path in enumerate(used)}
        files = {os.path.realpath(file.target): file for file in catalogue(folders, used)}
        found = {}
        for path in sorted(files, key=lambda path: recency.get(path, len(used))):
            if facts := files[path].facts:
                about = f"{gigabytes(facts.footprint.weights)} · {files[path].source}"
                found[one_line(files[path].name)] = "In use" if path == current else about
        return found

    return names


def reload(front: Front, _: str) -> None:
    front.chat.app.switcher.reload(front.chat)


def lora(front: Front, text: str) -> None:
    """A name replaces the set, and +name adds to it."""
    chat = front.chat

    def in_use() -> str:
        return f"Adapters: {', '.join(each.name for each in chat.adapters.active) or 'none'}"

    if not text:
        front.show(f"{in_use()}\n{listing(adapter_names(chat))}")
        return
    specs = [] if text == "none" else [parse_spec(text.removeprefix("+"))]

    async def change() -> None:
        if text.startswith("+"):
            await chat.adapters.use(specs[0])
        else:
            await chat.adapters.replace(specs)
        chat.events.remark(in_use())

    chat.start_change(change)


def adapter_names(chat: Chat) -> Values:
    names = {}
    with suppress(ChatuiError):  # The command itself says what is wrong.
        files = chat.model.adapters.scan()
        names = {file.name: short_path(file.path) for file in files if not file.problem}
    return names | {"none": "Use the model alone"}


def system(front: Front, text: str) -> None:
    if text:
        set_system(front.chat, text)
    else:
        info = front.chat.models.info
        in_force = front.chat.conversation.system or (info and info.system)
        front.show(f"The system prompt is: {in_force or 'none'}")


def set_system(chat: Chat, text: str) -> None:
    chat.set_system(text)
    done = "set; it applies from the next reply" if text.strip() else "cleared"
    chat.events.remark(f"System prompt {done}")


def preset(front: Front, name: str) -> None:
    if name:
        use_preset(front, Preset("", "") if name == "none" else load_presets().get(name))
    else:
        front.show(listing(preset_names(front.chat)))


def use_preset(front: Front, chosen: Preset) -> None:
    if chosen.message:
        message = escaped(from_text(f"{chosen.message} "))
        front.composer.rewrite(join_drafts(message, front.composer.draft))
    if not chosen.is_only_a_message:
        front.chat.use_preset(chosen, partial(_tell_of_preset, front.chat, chosen))


def _tell_of_preset(chat: Chat, chosen: Preset, change: SetupChange) -> None:
    presets_prompts = [chat.settings.personalised(p).system for p in load_presets().good.values()]
    if change.before.system not in ("", *presets_prompts):
        cause = "That replaced your own system prompt."
        chat.events.warn(f"{cause} /undo brings it back, until you quit.")
    remark = f"Using {chosen.name}" if chosen.name else "No preset, no system prompt"
    if replaced := [name for name in change.before.settings if name in chosen.settings]:
        remark += f", in place of your {', '.join(replaced)}"
    chat.events.remark(remark)


def preset_names(_: Chat) -> Values:
    return {p.name: one_line(p.description or p.system[:200]) for p in load_presets().good.values()}


def show_settings(front: Front, _: str) -> None:
    front.show("\n".join(_described(front.chat, setting) for setting in settings().values()))


def set_value(front: Front, line: str) -> None:
    if not line:
        return show_settings(front, line)
    name, *typed = line.split(maxsplit=1)
    chat = front.chat
    setting = find_setting(name)
    if not typed:
        return chat.events.remark(_described(chat, setting))
    value = None if typed == ["default"] else setting.read(typed[0])
    if setting.name == "theme" and value is not None:
        load_themes().get(value)
    chat.settings.change(setting, value, scope := SCOPES[setting.section][0])
    when = ", from the next reply" if setting.section in PER_CONVERSATION else ""
    chat.events.remark(f"{setting.name} is {_value(chat, setting)} for {scope.value}{when}")
    return chat.setup_changed()


def setting_names(chat: Chat) -> Values:
    return {name: f"{_value(chat, each)}\t{each.help}" for name, each in settings().items()}


def _described(chat: Chat, setting: Setting) -> str:
    source, value = chat.settings.origins(setting)[0]
    return f"{setting.name} is {setting.show(value)} ({source.value})"


def _value(chat: Chat, setting: Setting) -> str:
    return setting.show(chat.settings.value(setting))


def thinking(front: Front, state: str) -> None:
    chat = front.chat
    setting = settings()["reasoning"]
    if state not in ("", *setting.choices):
        raise UsageError(f"/thinking takes on, off or auto, not {state}.")
    if chat.models.lacks(Capability.THINKING) and state != "auto":
        raise ChatuiError("This model's chat template has no switch for thinking.")
    state = state or ("on" if chat.settings.value(setting) == "off" else "off")
    chat.set(setting, state)
    chat.events.remark(f"Thinking is {state}, from the next reply")


def thinking_states(_: Chat) -> Values:
    return {"on": "Think first", "off": "Answer at once", "auto": "Leave it to the model"}


def theme_names(_: Chat) -> Values:
    return {name: one_line(each.description) for name, each in load_themes().good.items()}


def knowledge(front: Front, path: str) -> None:
    chat = front.chat
    known = front.chat.settings.options.knowledge
    if path == "none":
        set_knowledge(chat, ())
        chat.events.remark("The model now looks things up only in this chat")
    elif path:
        added = knowledge_path(unquoted(path))
        set_knowledge(chat, tuple(dict.fromkeys([*known, added])))
        chat.events.remark(f"Recalling from {os.path.basename(added)}")
        if not chat.settings.options.recall:
            chat.events.warn("Recall is off. /set recall -1 switches it on.")
    elif known:
        skipped = [why for folder in chat.recall.folders for why in folder.skipped]
        front.show("\n".join(["This chat recalls from:", *known, *skipped]))
    else:
        raise ChatuiError(
            "This chat has no folder to look things up in.", "/knowledge PATH adds one."
        )


def set_knowledge(chat: Chat, paths: tuple[str, ...]) -> None:
    if paths != chat.settings.options.knowledge:
        chat.set(find_setting("knowledge"), paths)


def knowledge_names(_: Chat) -> Values:
    return {"none": "Recall only from this chat"}


def tools(front: Front, pattern: str) -> None:
    chat = front.chat

    async def switch_on() -> None:
        found, problems = await chat.app.toolbox.find([pattern])
        if not found:
            raise problems[0] if problems else UsageError(f"There is no tool {pattern}.")
        for tool in found.values():
            chat.tools.switch(tool, on=True)
        chat.events.remark(f"Switched on: {', '.join(found)}")

    if pattern == "none":
        chat.tools.switch_all_off()
        chat.events.remark("All tools are off")
        chat.changed()
    elif pattern:
        chat.start_change(switch_on)
    else:
        front.show(f"On: {', '.join(chat.tools.patterns) or 'none'}\n{listing(tool_names(chat))}")


def tool_names(chat: Chat) -> Values:
    toolbox = chat.app.toolbox
    servers = {f"{name}/*": "All of its tools" for name in toolbox.servers}
    known = {t.path: one_line(t.definition["description"][:80]) for t in toolbox.known(["*"])}
    return servers | known | {"none": "Switch all off"}


def allow(front: Front, _: str) -> None:
    front.chat.tools.decide(Verdict(allowed=True))


def always(front: Front, _: str) -> None:
    front.chat.tools.decide(Verdict(allowed=True, always=True))


def refuse(front: Front, reason: str) -> None:
    front.chat.tools.decide(Verdict(allowed=False, reason=reason))
