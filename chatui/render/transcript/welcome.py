"""What stands above a conversation's first message."""

from typing import NamedTuple

from rich.segment import Segment
from rich.style import Style

from chatui.protocol.messages import ModelInfo
from chatui.render.lines import BLANK, Joined, Line, as_lines, wrap
from chatui.render.palette import Palette
from chatui.render.sanitise import one_line
from chatui.render.transcript.message import paragraph

_SYSTEM_LINES = 4
_KEY_WIDTH = 10


class Welcome(NamedTuple):
    """What an empty chat shows."""

    tips: tuple[tuple[str, str], ...] = ()
    model: ModelInfo | None = None
    recent: tuple[str, ...] = ()
    """The names of the latest chats."""
    chats_key: str = ""


def opening(system: str, width: int, palette: Palette, welcome: Welcome) -> Joined:
    """The start of the system prompt, and the welcome."""
    lines = [BLANK]
    if welcome.model:
        lines += [*_model_lines(welcome.model, width, palette), BLANK]
    if system:
        edit = ("system", 0)
        shown = paragraph(system[: width * (_SYSTEM_LINES + 1)], palette.muted, width, palette)
        if len(shown) > _SYSTEM_LINES:
            more = Segment("… /system shows it all", palette.thought)
            shown[_SYSTEM_LINES - 1 :] = [Line((more,), action=edit)]
        title = Segment("System", palette.accent + Style(bold=True))
        lines += [Line((title,), action=edit), *shown, BLANK]
    for key, tip in welcome.tips:
        rows = wrap([Segment(tip, palette.muted)], max(2, width - _KEY_WIDTH))
        first = [Segment(f"{key} ".ljust(_KEY_WIDTH), palette.text)]
        lines += as_lines(rows, first, [Segment(" " * _KEY_WIDTH)])
    if welcome.recent:
        hint = Segment(f" · {welcome.chats_key} opens one", palette.muted)
        lines += [BLANK, Line((Segment("Recent chats", palette.accent), hint))]
        for number, name in enumerate(welcome.recent):
            lines.append(Line((Segment(one_line(name), palette.text),), action=("recent", number)))
    return Joined(lines)


def _model_lines(model: ModelInfo, width: int, palette: Palette) -> list[Line]:
    where = f"the {model.device}" if model.device in ("CPU", "GPU") else model.device
    window = f", with a window of {model.window:,} tokens" if model.window else ""
    name = Segment(one_line(model.name), palette.title)
    return as_lines(wrap([name, Segment(f" on {where}{window}", palette.muted)], width), [], [])
