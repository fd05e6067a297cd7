"""What stands above a conversation's first message."""

from rich.segment import Segment
from rich.style import Style

from chatui.render.lines import BLANK, Joined, Line, as_lines, wrap
from chatui.render.palette import Palette
from chatui.render.transcript.message import paragraph

_SYSTEM_LINES = 4
Tips = tuple[tuple[str, str], ...]

COMPARING_TIPS = (
    ("/lora", "sets this side's adapters"),
    ("/preset", "or /system, its prompt"),
    ("/set", "its sampling"),
    ("Tab", "marks another side"),
)
TIPS = (
    ("Enter", "sends; Ctrl+J starts a new line"),
    ("@", "attaches a file"),
    ("/chats", "lists and searches your saved chats"),
    ("/browse", "picks a message to edit, copy or pin"),
    ("/preset", "tells the model how to behave"),
    ("/lora", "swaps LoRA adapters, at any point"),
    ("/compare", "tries two set-ups side by side"),
    ("/", "lists every command"),
)


def opening(system: str, width: int, palette: Palette, tips: Tips) -> Joined:
    """The start of the system prompt, and any tips."""
    lines = [BLANK]
    if system:
        edit = ("system", 0)
        shown = paragraph(system[: width * (_SYSTEM_LINES + 1)], palette.muted, width, palette)
        if len(shown) > _SYSTEM_LINES:
            more = Segment("… /system shows it all", palette.thought)
            shown[_SYSTEM_LINES - 1 :] = [Line((more,), action=edit)]
        title = Segment("System", palette.accent + Style(bold=True))
        lines += [Line((title,), action=edit), *shown, BLANK]
    if tips:
        lines += [Line((Segment("chatui", palette.title),)), BLANK] if tips is TIPS else []
        for key, tip in tips:
            rows = wrap([Segment(tip, palette.muted)], max(2, width - 10))
            lines += as_lines(rows, [Segment(key.ljust(10), palette.text)], [Segment(" " * 10)])
    return Joined(lines)
