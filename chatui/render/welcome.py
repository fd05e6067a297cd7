"""What stands above a conversation's first message."""

from rich.segment import Segment
from rich.style import Style

from chatui.render.lines import BLANK, Joined, Line, as_lines, wrap
from chatui.render.message import paragraph
from chatui.render.palette import Palette

_SYSTEM_LINES = 4
_TIPS = (
    ("Enter", "sends; Ctrl+J starts a new line"),
    ("/system", "tells the model how to behave"),
    ("F3", "swaps LoRA adapters, at any point in the chat"),
    ("Ctrl+O", "lists your saved conversations"),
    ("/", "lists every command"),
    ("F1", "shows the keys"),
)


def opening(system: str, width: int, palette: Palette, *, empty: bool) -> Joined:
    """The start of the system prompt and, until something is said, a few tips."""
    lines = [BLANK]
    if system:
        edit = ("system", 0)
        shown = paragraph(system[: width * (_SYSTEM_LINES + 1)], palette.muted, width, palette)
        if len(shown) > _SYSTEM_LINES:
            more = Segment("… /system shows it all", palette.thought)
            shown[_SYSTEM_LINES - 1 :] = [Line((more,), action=edit)]
        title = Segment("System", palette.accent + Style(bold=True))
        lines += [Line((title,), action=edit), *shown, BLANK]
    if empty:
        lines += [Line((Segment("chatui", palette.title),)), BLANK]
        for key, tip in _TIPS:
            rows = wrap([Segment(tip, palette.muted)], max(2, width - 10))
            lines += as_lines(rows, [Segment(key.ljust(10), palette.text)], [Segment(" " * 10)])
    return Joined(lines)
