"""The footer's hints, and the keys that aren't commands."""

from typing import NamedTuple

FOOTER = (
    ("help", "Help"),
    ("lora", "Adapters"),
    ("model", "Models"),
    ("chats", "Chats"),
    ("new", "New"),
    ("settings", "Settings"),
    ("preset", "Prompts"),
    ("compare", "Compare"),
    ("tools", "Tools"),
    ("tab", "Tab"),
    ("quit", "Quit"),
)
COMPARING = (
    ("lora", "Adapters"),
    ("preset", "Prompts"),
    ("regenerate", "Answer again"),
    ("settings", "Settings"),
    ("split", "Add a side"),
    ("stop", "Leave"),
)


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
    LocalKey("r", "ask('regenerate')", "r", "Again", "Write this reply again"),
    LocalKey("c", "ask('copy')", "c", "Copy", "Copy it"),
    LocalKey(
        "d,delete",
        "ask('delete')",
        "d",
        "Delete",
        "Delete it, or this version with all that follows",
    ),
    LocalKey("b", "ask('code')", "b", "", "Copy one of its code blocks"),
    LocalKey("w", "ask('save')", "w", "", "Write it, or one of its code blocks, to a file"),
    LocalKey("t,space", "fold", "t", "", "Fold or unfold its thinking, or a long message"),
    LocalKey("s", "source", "s", "", "Show it as it was written, without Markdown, or go back"),
    LocalKey("o", "ask('open')", "o", "", "Open its pictures and sounds"),
    LocalKey("m", "ask('recalled')", "m", "", "See the passages that were recalled for it"),
    LocalKey("i", "ask('inspect')", "i", "Inspect", "See how sure the model was of each token"),
    LocalKey("p", "ask('pin')", "p", "Pin", "Have the model never forget it, or undo that"),
    LocalKey("f", "ask('fork')", "f", "Fork", "Start a new conversation that ends with it"),
    LocalKey("u", "ask('undo')", "u", "", "Undo a deletion or an edit"),
    LocalKey("tab,enter", "ask('leave')", "Esc", "Back", "Go back to writing"),
)
SIDEBAR_KEYS = (
    LocalKey("enter", "", "Enter", "Open", "Open the conversation, or jump to the match"),
    LocalKey("t", "ask('tab')", "t", "Tab", "Open it in a new tab"),
    LocalKey("s", "ask('split')", "s", "Split", "Open it in a new pane"),
    LocalKey("slash", "ask('search')", "/", "Search", "Search"),
    LocalKey("r", "ask('rename')", "r", "Rename", "Rename it"),
    LocalKey("ctrl+a", "ask('archive')", "^A", "Archive", "Archive it, or bring it back"),
    LocalKey("d,delete", "ask('delete')", "d", "Delete", "Delete it; press twice"),
    LocalKey("u", "ask('undo')", "u", "Undo", "Undo a deletion"),
    LocalKey("tab", "ask('stop')", "Esc", "Back", "Go back to writing; Ctrl+O also hides the list"),
)

BROWSING = "Browsing messages"
LISTING = "The list of chats"
OTHER_KEYS = {
    "Writing": (
        ("Enter", "Send; during a reply, send when it ends"),
        ("Ctrl+J, Alt+Enter", "Start a new line; so does Shift+Enter, outside tmux"),
        ("↑ ↓", "Bring back earlier messages that start with what you typed"),
        ("@", "Attach a file, lines (@a.py:10-40) or a glob"),
        ("Tab", "Complete; with nothing typed, go to the next pane"),
        ("Ctrl+A E K U W", "Edit the line as in a shell"),
        ("Ctrl+_", "Undo an edit"),
        ("Ctrl+D", "Quit, when nothing is typed"),
    ),
    "A tool call": (
        ("y", "Run it once"),
        ("a", "Always run that tool in this chat"),
        ("n", "Refuse it"),
    ),
    "Reading": (
        ("PageUp, PageDown", "Scroll; so does the wheel"),
        ("End", "Jump to the latest, and follow the reply"),
        ("Drag", "Select and copy"),
        ("Click", "Copy a code block, unfold thinking, change branch"),
    ),
    BROWSING: tuple((key.label, key.help) for key in MESSAGE_KEYS if key.label),
    LISTING: tuple((key.label, key.help) for key in SIDEBAR_KEYS),
}
"""What the help and the reference page say about keys that aren't commands."""
