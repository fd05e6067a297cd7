"""Every command. The keys, the palette, the help and the completions all come from here."""

from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from typing import Any

from chatui.commands import conversations, draft, files, messages, setup, training, transfer
from chatui.commands.command import Command, Front
from chatui.protocol.capabilities import Capability

NEEDS_THE_SCREEN = None
_HOW = "End a line with \\ to go on in another. @file attaches. Ctrl+C stops a reply."


def _command(
    usage: str, handler: Callable[[Front, str], object] | None, help: str, *keys: str, **more: Any
) -> Command:
    name, _, argument = usage.partition(" ")
    return Command(name=name, argument=argument, handler=handler, help=help, keys=keys, **more)


def _on_history(*arguments: Any, **more: Any) -> Command:
    """One that a comparison refuses."""
    return _command(*arguments, changes_history=True, **more)


def _help(front: Front, _: str) -> None:
    lines = []
    for section, commands in groupby(COMMANDS.values(), lambda command: command.section):
        if usable := [f"{each.usage}: {each.help}" for each in commands if each.handler]:
            lines += [f"{section}:", *usable, ""]
    front.show("\n".join([*lines, _HOW]))


_SECTIONS = {
    "The app": (
        _command("help", _help, "Show the keys and commands", "ctrl+x h", "f1"),
        _command("settings", setup.show_settings, "Open the settings", "ctrl+x s", "f2"),
        _command("theme [NAME]", NEEDS_THE_SCREEN, "Change the colours", values=setup.theme_names),
        _command("palette", NEEDS_THE_SCREEN, "Search the commands", "ctrl+x k", "ctrl+p"),
        _command("suspend", NEEDS_THE_SCREEN, "Go to the shell; `fg` comes back", "ctrl+z"),
        _command("quit", conversations.quit_, "Leave chatui", "ctrl+x q", "ctrl+q"),
    ),
    "The model": (
        _command("lora [NAME|none]", setup.lora, "Choose, get or make adapters",
                 "ctrl+x a", "f3", values=setup.adapter_names, path_ending=".gguf"),
        _command("train [SOURCE|stop]", training.train, "Make an adapter from your own chats",
                 needs=Capability.ADAPTER_FILES),
        _command("model [MODEL]", setup.model, "Find, download or switch the model",
                 "ctrl+x m", "f4", values=setup.model_names, path_ending=".gguf"),
        _command("reload", setup.reload, "Load the model again"),
        _command("preset [NAME|none]", setup.preset, "Use or write a ready-made prompt",
                 "ctrl+x p", "f5", values=setup.preset_names),
        _command("system [TEXT]", setup.system, "Set or edit the system prompt", "ctrl+s"),
        _command("set [NAME [VALUE]]", setup.set_value, "Show or change one setting",
                 values=setup.setting_names),
        _command("thinking [STATE]", setup.thinking, "Set the model's thinking on, off or auto",
                 values=setup.thinking_states),
    ),
    "Messages": (
        _command("stop", messages.stop, "Stop the reply, keeping what it has written",
                 "escape", "ctrl+c"),
        _command("answer", messages.answer_now,
                 "Answer now, without more thinking or rereading", "ctrl+x w", "f10"),
        _command("regenerate", messages.regenerate, "Write the last reply again", "ctrl+r"),
        _on_history("edit [TEXT]", messages.edit, "Edit your last message, as a new branch"),
        _on_history("continue", messages.go_on, "Go on with a reply that was cut off"),
        _on_history("begin [TEXT]", messages.begin, "Write the last reply again, with your opening",
                    needs=Capability.CONTINUE),
        _command("attach [FILE]", draft.attach, "Attach a file, as @ does"),
        _command("shell [COMMAND]", draft.shell, "Run a command, and attach its output"),
        _on_history("refresh", messages.refresh, "Update attached files that have changed",
                    "ctrl+x r", "alt+r"),
        _command("paste", draft.paste, "Attach the picture that is on the clipboard", "ctrl+v"),
        _command("editor", draft.editor, "Write the message in your editor", "ctrl+x e", "ctrl+g"),
        _command("copy", messages.copy, "Copy the last reply", "ctrl+y"),
        _command("code [N]", messages.code, "Copy a code block of the last reply"),
        _command("save [N] [FILE]", files.save, "Write the last reply, or its code, to a file",
                 path_ending=""),
        _command("thoughts", messages.thoughts, "Show or hide what the model thought"),
        _on_history("inspect", NEEDS_THE_SCREEN, "See how sure the model was of each token",
                    needs=Capability.SCORE),
        _command("context", messages.context, "See exactly what the model reads", "ctrl+l",
                 needs=Capability.TOKENIZE),
        _command("browse", NEEDS_THE_SCREEN, "Pick a message to edit, copy or delete", "shift+tab"),
        _on_history("pin", messages.pin, "Have the model never forget the last exchange"),
    ),
    "Recall": (
        _on_history("compact", messages.compact, "Make room with a summary of the chat"),
        _command("recalled", messages.show_recalled, "See what was looked up for the last message"),
        _command("knowledge [PATH]", setup.knowledge, "Let the model look things up in a folder",
                 values=setup.knowledge_names, path_ending=""),
    ),
    "Tools": (
        _command("tools [NAME|none]", setup.tools, "Choose the tools that the model may call",
                 "ctrl+x t", "alt+t", values=setup.tool_names),
        # Not Alt with a letter: a terminal sends the same for Esc and then that letter.
        _command("allow", setup.allow, "Let the waiting tool call run", "ctrl+x y", "f11"),
        _command("always", setup.always, "Let the waiting tool always run in this chat"),
        _command("refuse [WHY]", setup.refuse, "Refuse the waiting call, and say why",
                 "ctrl+x n", "alt+n"),
    ),
    "Tabs and panes": (
        _command("tab [N]", NEEDS_THE_SCREEN, "Open a new tab, or go to one", "ctrl+t"),
        _command("previous", NEEDS_THE_SCREEN, "Go to the previous tab",
                 "ctrl+x left", "f7", "ctrl+pageup"),
        _command("next", NEEDS_THE_SCREEN, "Go to the next tab",
                 "ctrl+x right", "f8", "ctrl+pagedown"),
        _command("split", NEEDS_THE_SCREEN, "Add a pane to this tab", "ctrl+x v", "ctrl+backslash"),
        _command("pane", NEEDS_THE_SCREEN, "Go to the next pane", "ctrl+x o", "f9"),
        _command("close", NEEDS_THE_SCREEN, "Close this pane; its chat stays saved",
                 "ctrl+x x", "f12"),
        _command("compare [blind]", NEEDS_THE_SCREEN, "Compare adapters, prompts or models",
                 "ctrl+x c", "f6"),
        _command("pick [A|B|C|D|tie]", NEEDS_THE_SCREEN, "Go on from one side of a comparison"),
    ),
    "Conversations": (
        _command("chats [NAME]", conversations.chats, "List the saved conversations, or open one",
                 "ctrl+o"),
        _command("search [TEXT]", conversations.search, "Search all conversations",
                 "ctrl+x f", "ctrl+f"),
        _command("new", conversations.new, "Start a new conversation", "ctrl+n"),
        _on_history("fork", conversations.fork, "Go on in a copy of this conversation"),
        _on_history("rename [NAME]", conversations.rename, "Rename this conversation"),
        _on_history("export [FILE]", transfer.export,
                    "Save this chat as .md, .html, .json, .txt or .jsonl"),
        _command("import [PATH]", transfer.import_,
                 "Bring in another program's export, or a backup", path_ending=""),
        _on_history("tag [NAME|-NAME]", conversations.tag, "Add a tag, or take one off",
                    values=conversations.tag_names),
        _on_history("archive", conversations.toggle_archived,
                    "Hide this chat from the list, or bring it back"),
        _on_history("delete", conversations.delete, "Delete this conversation"),
        _on_history("undo", conversations.undo, "Take back a deletion, an edit or a new prompt"),
        _on_history("recover", transfer.recover,
                    "Bring back what could not be saved when chatui ended"),
    ),
}  # fmt: skip

_EVERYDAY = (
    "help", "new", "chats", "model", "lora", "system", "attach", "regenerate", "copy", "tools",
    "settings", "quit",
)  # fmt: skip
# What other programs, or our own footer, call them.
_ALIASES = {
    "help": ("?",), "new": ("clear", "reset"), "chats": ("resume", "history"),
    "model": ("load", "models"), "lora": ("adapter", "adapters"), "regenerate": ("retry",),
    "settings": ("config",), "quit": ("exit", "bye"), "preset": ("prompt", "prompts"),
    "compact": ("summarise", "summarize"), "tools": ("mcp",),
}  # fmt: skip
_ALL = {
    command.name: replace(command, section=section, aliases=_ALIASES.get(command.name, ()))
    for section, commands in _SECTIONS.items()
    for command in commands
}
COMMANDS = {name: replace(_ALL[name], section="Everyday") for name in _EVERYDAY}
COMMANDS |= {name: command for name, command in _ALL.items() if name not in _EVERYDAY}
