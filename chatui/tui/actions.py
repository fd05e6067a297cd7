"""Everything a user can ask for. Keys, slash commands, the palette and the help come from here."""

import difflib
import re
from dataclasses import dataclass
from typing import NamedTuple

from chatui.errors import UsageError


@dataclass(frozen=True)
class Action:
    """`/name` runs the method of that name, with the rest of the line if it takes an `argument`."""

    name: str
    help: str
    keys: tuple[str, ...] = ()
    argument: str = ""
    footer: str = ""

    @property
    def usage(self) -> str:
        return f"/{self.name} {self.argument}".rstrip()


ACTIONS = (
    Action("help", "Show the keys and commands", ("f1",), footer="Help"),
    Action(
        "lora", "Choose adapters and control vectors", ("f3",), "[NAME|none]", footer="Adapters"
    ),
    Action("stop", "Stop the reply, keeping what it has written", ("escape", "ctrl+c")),
    Action("regenerate", "Write the last reply again", ("ctrl+r",), footer="Regenerate"),
    Action("edit", "Edit your last message, as a new branch"),
    Action("continue", "Go on with a reply that was cut off"),
    Action("begin", "Write the last reply again, from your words", argument="[TEXT]"),
    Action("system", "Set or edit the system prompt", ("ctrl+s",), "[TEXT]", footer="System"),
    Action("preset", "Use a ready-made system prompt", argument="[NAME]"),
    Action("set", "Show or change a sampling setting", argument="[NAME [VALUE]]"),
    Action("editor", "Write the draft in $EDITOR", ("ctrl+g",)),
    Action("copy", "Copy the last reply", ("ctrl+y",)),
    Action("code", "Copy a code block of the last reply", argument="[N]"),
    Action("thinking", "Show or hide the model's thinking", ("ctrl+t",)),
    Action("browse", "Pick a message to act on", ("shift+tab",)),
    Action("pin", "Keep the last exchange in the model's context"),
    Action("chats", "List the saved conversations", ("ctrl+o",), footer="Chats"),
    Action("search", "Search all conversations", ("ctrl+f",), "[TEXT]"),
    Action("new", "Start a new conversation", ("ctrl+n",), footer="New"),
    Action("fork", "Go on in a copy of this conversation"),
    Action("rename", "Rename this conversation", argument="[NAME]"),
    Action("export", "Write it to a .md, .json or .html file", argument="[FILE]"),
    Action("delete", "Delete this conversation"),
    Action("undo", "Bring back what was last deleted"),
    Action("theme", "Change the colours", argument="[NAME]"),
    Action("quit", "Leave chatui", ("ctrl+q",), footer="Quit"),
)
BY_NAME = {action.name: action for action in ACTIONS}


class LocalKey(NamedTuple):
    """A key of the transcript or the sidebar, which acts on what is under its cursor."""

    keys: str
    action: str
    label: str = ""
    footer: str = ""
    help: str = ""


MESSAGE_KEYS = (
    LocalKey("up,k", "step(-1)", "↑↓", "Move", "Move to the message above or below"),
    LocalKey("down,j", "step(1)"),
    LocalKey("left,h", "ask('branch', -1)", "←→", "Branch", "Show another version of it"),
    LocalKey("right,l", "ask('branch', 1)"),
    LocalKey("e", "ask('edit')", "e", "Edit", "Edit it, as a new branch"),
    LocalKey("r", "ask('regenerate')", "r", "Redo", "Write this reply again"),
    LocalKey("c", "ask('copy')", "c", "Copy", "Copy it"),
    LocalKey("b", "ask('code')", "b", "", "Copy one of its code blocks"),
    LocalKey("t,space", "fold", "t", "", "Fold or unfold its thinking, or a long message"),
    LocalKey("p", "ask('pin')", "p", "Pin", "Keep its exchange in the model's context, or stop"),
    LocalKey("f", "ask('fork')", "f", "Fork", "Start a new conversation that ends with it"),
    LocalKey(
        "d,delete",
        "ask('delete')",
        "d",
        "Delete",
        "Delete it; if it has other versions, its branch",
    ),
    LocalKey("u", "ask('undo')", "u", "", "Undo a deletion"),
    LocalKey("tab,enter,i", "ask('leave')", "Esc", "Back", "Go back to writing"),
)
SIDEBAR_KEYS = (
    LocalKey("enter", "", "Enter", "Open", "Open the conversation, or jump to the match"),
    LocalKey("slash", "ask('search')", "/", "Search", "Search"),
    LocalKey("r", "ask('rename')", "r", "Rename", "Rename it"),
    LocalKey("d,delete", "ask('delete')", "d", "Delete", "Delete it"),
    LocalKey("u", "ask('undo')", "u", "Undo", "Undo a deletion"),
    LocalKey("tab", "ask('stop')", "Esc", "Back", "Go back to writing; Ctrl+O also hides the list"),
)

OTHER_KEYS = {
    "Writing": (
        ("Enter", "Send; during a reply, send when it ends"),
        ("Ctrl+J, Shift+Enter", "Start a new line"),
        ("↑ ↓", "Recall what you sent"),
        ("Tab", "Complete a command"),
        ("Ctrl+A E K U W", "Edit the line as in a shell"),
        ("Ctrl+P", "Search the commands"),
        ("Ctrl+D", "Quit, when nothing is typed"),
    ),
    "Reading": (
        ("PageUp, PageDown", "Scroll; so does the wheel"),
        ("End", "Jump to the latest, and follow the reply"),
        ("Drag", "Select and copy"),
        ("Click", "Copy a code block, unfold thinking, change branch"),
    ),
    "Browsing messages": tuple((key.label, key.help) for key in MESSAGE_KEYS if key.label),
    "The list of chats": tuple((key.label, key.help) for key in SIDEBAR_KEYS),
}
"""What the help and the reference page say about keys that aren't actions."""

_COMMAND = re.compile(r"/([a-zA-Z]+)(?:\s+(.*))?", re.DOTALL)
_KEY_NAMES = {"escape": "Esc"}


def parse_command(text: str) -> tuple[Action, str] | None:
    """None for an ordinary message, which includes one that starts with a path."""
    if not (command := _COMMAND.fullmatch(text.rstrip())):
        return None
    name, argument = command[1].lower(), command[2] or ""
    if name not in BY_NAME:
        nearest = difflib.get_close_matches(name, BY_NAME, n=1)
        guess = f"Did you mean /{nearest[0]}? " if nearest else ""
        raise UsageError(
            f"There is no /{name} command.", f"{guess}To send it as text, start with //."
        )
    if argument and not BY_NAME[name].argument:
        raise UsageError(f"/{name} takes nothing after it.", "To send it as text, start with //.")
    return BY_NAME[name], argument


def key_label(key: str) -> str:
    return "+".join(_KEY_NAMES.get(part, part.capitalize()) for part in key.split("+"))
