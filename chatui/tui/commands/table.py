"""Every action with its handler. Keys, slash commands, the palette and the help come from here.

The handlers are imported before the first frame, so each imports its dialog only when it runs.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from chatui.errors import ChatuiError
from chatui.protocol.capabilities import Capability
from chatui.tui.actions import Action
from chatui.tui.commands import (
    app,
    conversations,
    files,
    layout,
    media,
    messages,
    recall,
    replies,
    revising,
    setup,
    tools,
    transfer,
)
from chatui.tui.commands.context import Context
from chatui.tui.composer.completions import Values

_SHOWING_THE_SETUP = (
    "lora", "model", "preset", "system", "set", "settings", "thinking", "context", "inspect",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Command(Action):
    handler: Callable[[Context, str], None]
    values: Callable[[Context], Values | Callable[[], Values]] = lambda _: {}
    """What its argument completes to."""

    def run(self, ui: Context, argument: str = "") -> None:
        if self.changes_history:
            ui.require_no_comparison()
        if self.name in _SHOWING_THE_SETUP and ui.pane.transcript.pages.anonymous:
            raise ChatuiError("That would show which side is which.", "Pick one first.")
        if self.needs and ui.session.models.lacks(self.needs):
            ui.session.model.require(self.needs, f"/{self.name}")
        self.handler(ui, argument)


def _bare(
    name: str, handler: Callable[[Context], None], help: str, *keys: str, **more: Any
) -> Command:
    return _taking(name, lambda ui, _: handler(ui), help, *keys, **more)


def _taking(
    usage: str, handler: Callable[[Context, str], None], help: str, *keys: str, **more: Any
) -> Command:
    name, _, argument = usage.partition(" ")
    return Command(name=name, argument=argument, handler=handler, help=help, keys=keys, **more)


def _on_history(command: Command, needs: Capability | None = None) -> Command:
    return replace(command, changes_history=True, needs=needs)


_SECTIONS = {
    "The app": (
        _bare("help", app.show_help, "Show the keys and commands", "f1"),
        _bare("settings", setup.open_settings, "Open the settings", "f2"),
        _taking("theme [NAME]", setup.theme, "Change the colours", values=setup.theme_names),
        _bare("palette", app.show_palette, "Search the commands", "ctrl+p"),
        _bare("suspend", app.suspend, "Go to the shell, until `fg`", "ctrl+z"),
        _bare("quit", app.quit_app, "Leave chatui", "ctrl+q"),
    ),
    "Steering": (
        _taking("lora [NAME|none]", setup.lora, "Choose adapters and control vectors", "f3",
                values=setup.adapter_names, path_ending=".gguf"),
        _taking("model [MODEL]", setup.model, "Find, download or switch the model", "f4",
                values=setup.model_names, path_ending=".gguf"),
        _bare("reload", setup.reload, "Start the engine and load the model again"),
        _taking("preset [NAME|none]", setup.preset, "Browse, use and write prompts", "f5",
                values=setup.preset_names),
        _taking("system [TEXT]", setup.system, "Set or edit the system prompt", "ctrl+s"),
        _taking("set [NAME [VALUE]]", setup.set_value, "Show or change one setting",
                values=setup.setting_names),
        _taking("thinking [STATE]", setup.thinking, "Set the model's thinking on, off or auto",
                values=setup.thinking_states),
    ),
    "Messages": (
        _bare("stop", replies.stop, "Stop the reply, keeping what it has written",
              "escape", "ctrl+c"),
        _bare("answer", replies.answer_now, "Skip the thinking, or take a quick swap", "f10"),
        _bare("regenerate", replies.regenerate, "Write the last reply again", "ctrl+r"),
        _on_history(_bare("edit", revising.edit_last, "Edit your last message, as a new branch")),
        _on_history(_bare("continue", replies.go_on, "Go on with a reply that was cut off")),
        _on_history(_taking("begin [TEXT]", replies.begin,
                            "Write the last reply again, from your words"),
                    needs=Capability.CONTINUE),
        _taking("attach [FILE]", replies.attach, "Attach a file, as @ does"),
        _taking("shell [COMMAND]", files.shell, "Run a command, and attach its output"),
        _on_history(_bare("refresh", revising.refresh, "Take a changed attachment's new text",
                          "alt+r")),
        _bare("paste", media.paste, "Attach the picture that is on the clipboard", "ctrl+v"),
        _bare("editor", replies.open_editor, "Write the draft in $EDITOR", "ctrl+g"),
        _bare("copy", replies.copy_last, "Copy the last reply", "ctrl+y"),
        _taking("code [N]", replies.copy_code, "Copy a code block of the last reply"),
        _taking("save [N] [FILE]", files.save_last, "Write the last reply, or its code, to a file",
                path_ending=""),
        _bare("thoughts", replies.toggle_thoughts, "Show or hide what the model thought"),
        _on_history(_bare("inspect", replies.inspect_last,
                          "See how sure the model was, and steer it"), needs=Capability.SCORE),
        _bare("context", replies.show_context, "See exactly what the model reads", "ctrl+l",
              needs=Capability.TOKENIZE),
        _bare("browse", replies.browse, "Pick a message to act on", "shift+tab"),
        _on_history(_bare("pin", replies.pin_last,
                          "Keep the last exchange in the model's context")),
    ),
    "Recall": (
        _on_history(_bare("compact", revising.compact, "Make room with a summary of the chat")),
        _bare("recalled", recall.show_last, "See the passages that were last recalled"),
        _taking("knowledge [PATH]", recall.knowledge, "Recall from a folder or file too, or none",
                values=recall.knowledge_names, path_ending=""),
    ),
    "Tools": (
        _taking("tools [NAME|none]", tools.tools, "Choose the tools that the model may call",
                "alt+t", values=tools.tool_names),
        # Not Alt with a letter: a terminal sends the same for Esc and then that letter.
        _bare("allow", tools.allow, "Let the waiting tool call run", "f11"),
        _bare("always", tools.always, "Let its tool run without asking, in this chat"),
        _taking("refuse [WHY]", tools.refuse, "Refuse it, and tell the model why", "alt+n"),
    ),
    "Tabs and panes": (
        _taking("tab [N]", layout.tab, "Open a new tab, or go to one", "ctrl+t"),
        _bare("previous", layout.previous_tab, "Go to the previous tab", "f7", "ctrl+pageup"),
        _bare("next", layout.next_tab, "Go to the next tab", "f8", "ctrl+pagedown"),
        _bare("split", layout.split, "Add a pane to this tab", "ctrl+backslash"),
        _bare("pane", layout.next_pane, "Go to the next pane", "f9"),
        _bare("close", layout.close, "Close this pane; its chat stays saved", "f12"),
        _taking("compare [blind]", layout.compare, "Try set-ups side by side, or stop", "f6"),
        _taking("pick [A|B|C|D|tie]", layout.pick, "Go on from one side of a comparison"),
    ),
    "Conversations": (
        _bare("chats", app.show_chats, "List the saved conversations", "ctrl+o"),
        _taking("search [TEXT]", app.search, "Search all conversations", "ctrl+f"),
        _bare("new", layout.new, "Start a new conversation", "ctrl+n"),
        _on_history(_bare("fork", conversations.fork, "Go on in a copy of this conversation")),
        _on_history(_taking("rename [NAME]", conversations.rename, "Rename this conversation")),
        _on_history(_taking("export [FILE]", transfer.export,
                            "Write .md, .json or .html; replies to .txt, picks to .jsonl")),
        _taking("import [PATH]", transfer.import_, "Bring in another program's export, or a backup",
                path_ending=""),
        _on_history(_taking("tag [NAME|-NAME]", conversations.tag, "Add a tag, or take one off",
                            values=conversations.tag_names)),
        _on_history(_bare("archive", conversations.toggle_archived, "Hide it from the list, or undo that")),
        _on_history(_bare("delete", conversations.delete, "Delete this conversation")),
        _on_history(_bare("undo", conversations.undo, "Take back a deletion, an edit or a pick")),
        _on_history(_bare("recover", conversations.recover,
                          "Bring back what could not be saved when chatui ended")),
    ),
}  # fmt: skip

COMMANDS = {
    command.name: replace(command, section=section)
    for section, commands in _SECTIONS.items()
    for command in commands
}

ON_A_MESSAGE: dict[str, Callable[[Context, int], None]] = {
    "edit": revising.edit,
    "regenerate": messages.regenerate,
    "inspect": messages.inspect,
    "pin": messages.pin,
    "fork": conversations.fork,
    "delete": messages.delete,
}
"""What the transcript's keys can change, given the index of the message under its cursor."""
