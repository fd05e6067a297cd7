"""A message as the transcript shows it."""

from dataclasses import dataclass

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from chatui.chat.message import Message
from chatui.render.adapters import set_label
from chatui.render.layout import Layout
from chatui.render.lines import BLANK, DECORATION, Joined, Line, as_lines, width_of, wrap
from chatui.render.palette import Palette
from chatui.render.sanitise import one_line
from chatui.render.stream import TextStream

_THOUGHT_GLIMPSE = 3
_LONG_LINES, _LONG_CHARACTERS = 30, 4000
_ENDINGS = {"cancelled": "stopped", "length": "reached the token limit", None: "interrupted"}
_FOLD = ("fold", 0)


@dataclass(frozen=True)
class Placing:
    """What a message's look owes to its place in the conversation."""

    branch: tuple[int, int] = (1, 1)
    dropped_before: int = 0
    """How many earlier messages the model doesn't see, if its memory starts here."""
    live: bool = False
    cut: bool = False
    unfolded: bool = False


def paragraph(text: str, style: Style, width: int, palette: Palette) -> list[Line]:
    stream = TextStream(Layout(width, palette, plain=style))
    stream.feed(text)
    return list(stream.lines())


def divider(label: str, width: int, palette: Palette) -> list[Line]:
    rule = width - cell_len(label) - 2
    if rule < 2:
        return as_lines(wrap([Segment(label, palette.warning)], width), [], [])
    left, right = (Segment("┄" * n, palette.muted) for n in (rule // 2, rule - rule // 2))
    return [Line((left, Segment(f" {label} ", palette.warning), right), DECORATION)]


class MessageView:
    """Keeps what it has laid out, and adds only what the message has gained since."""

    def __init__(self, message: Message, width: int, palette: Palette) -> None:
        self.message = message
        self._width = width
        self._palette = palette
        plain = palette.text if message.role == "user" else None
        self._text = TextStream(Layout(width, palette, plain))
        self._thought = TextStream(Layout(width, palette, palette.thought, quoted=True))
        self._opening: list[Line] | None = None

    def lines(self, placing: Placing) -> Joined:
        head = []
        if count := placing.dropped_before:
            subject = "1 earlier message is" if count == 1 else f"{count:,} earlier messages are"
            head = [*self._divider(f"{subject} outside the model's context"), BLANK]
        head.append(self._byline(placing))
        if placing.cut:
            head += self._divider("the start of this reply is outside the model's context")
        return Joined(head, *self._thinking(placing).parts, *self._body(placing).parts, [BLANK])

    def _divider(self, label: str) -> list[Line]:
        return divider(label, self._width, self._palette)

    def _byline(self, placing: Placing) -> Line:
        palette, provenance = self._palette, self.message.provenance
        if self.message.role == "user":
            row = [Segment("You", palette.user)]
        else:
            row = [
                Segment(
                    one_line(provenance.model if provenance else "") or "Assistant",
                    palette.assistant,
                )
            ]
        if provenance and provenance.adapters:
            row += [
                Segment(" · ", palette.muted),
                Segment(set_label(provenance.adapters), palette.accent),
            ]
        if self.message.pinned:
            row += [Segment(" · ", palette.muted), Segment("pinned", palette.warning)]
        if provenance and not placing.live and (ending := _ENDINGS.get(provenance.finish_reason)):
            row.append(Segment(f" · {ending}", palette.muted))
        position, count = placing.branch
        if count == 1:
            return Line(tuple(row))
        switch = f" ‹ {position}/{count} ›"
        row = Segment.adjust_line_length(row, max(0, self._width - len(switch)))
        return Line(
            (*row, Segment(switch, palette.accent)),
            action=("branch", width_of(row) + len(switch) // 2),
        )

    def _thinking(self, placing: Placing) -> Joined:
        message, provenance = self.message, self.message.provenance
        if not message.reasoning:
            return Joined()
        ongoing = placing.live and not message.text
        seconds = round(provenance.thinking_s) if provenance else 0
        label = "Thinking…" if ongoing else f"Thought for {seconds} s" if seconds else "Thought"
        arrow = "▾" if placing.unfolded else "▸"
        toggle = [Line((Segment(f"{arrow} {label}", self._palette.muted),), action=_FOLD)]
        if not (placing.unfolded or ongoing):
            return Joined(toggle)
        self._thought.feed(message.reasoning[self._thought.length :])
        lines = self._thought.lines()
        if not placing.unfolded:
            lines = Joined([lines[index] for index in range(len(lines))[-_THOUGHT_GLIMPSE:]])
        return Joined(toggle, *lines.parts, [BLANK] if message.text else [])

    def _body(self, placing: Placing) -> Joined:
        text = self.message.text
        is_long = self.message.role == "user" and (
            len(text) > _LONG_CHARACTERS or text.count("\n") > _LONG_LINES
        )
        if is_long and not placing.unfolded:
            if self._opening is None:
                start = paragraph(text[:1000], self._palette.text, self._width, self._palette)
                label = f"▸ Show all {len(text):,} characters"
                self._opening = [
                    *start[:8],
                    Line((Segment(label, self._palette.muted),), action=_FOLD),
                ]
            return Joined(self._opening)
        self._text.feed(text[self._text.length :])
        return self._text.lines()
