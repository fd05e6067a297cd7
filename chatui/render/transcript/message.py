"""A message as the transcript shows it."""

from dataclasses import dataclass

from msgspec.structs import astuple
from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style

from chatui.conversation.message import Message
from chatui.conversation.parts import (
    Document,
    Media,
    is_plain,
    recalled,
    render,
    whole,
    with_passages,
)
from chatui.phrases import plural
from chatui.render.adapters import set_label, shortened
from chatui.render.lines import BLANK, DECORATION, Joined, Line, as_lines, width_of, wrap
from chatui.render.markdown.layout import MarkdownLayout
from chatui.render.markdown.stream import TextStream
from chatui.render.palette import Palette
from chatui.render.sanitise import one_line
from chatui.render.transcript.calls import call_lines, question_lines, result_lines
from chatui.render.transcript.thumbnail import DrawPicture

_THOUGHT_GLIMPSE = 3
_LONG_LINES = 30
_LONG_CHARACTERS = 4000
_ENDINGS = {
    "cancelled": "stopped",
    "length": "reached the token limit",
    "loop": "ended, since it kept repeating itself",
    None: "interrupted",
}
_FOLD = ("fold", 0)


@dataclass(frozen=True)
class DisplayState:
    """What a message's look owes to its place in the conversation."""

    branch: tuple[int, int] = (1, 1)
    dropped_before: int = 0
    """How many earlier messages the model doesn't see, if its memory starts here."""
    still_has: str = ""
    """What it has of those."""
    remark: str = ""
    """What the model has of this message, or what its answer is drawn from."""
    live: bool = False
    continuable: bool = False
    cut: int | None = None
    """If its start has left the window, how many characters of its text have."""
    unfolded: bool = False
    takes: tuple[str, ...] = ()
    """The kinds of media that the model takes."""
    anonymous: bool = False
    """Whether to hide what wrote it."""
    shows_versions: bool = False
    """Whether its adapters need more than their names to tell them from others."""
    answer_keys: tuple[str, ...] = ()
    changed_files: frozenset[str] = frozenset()
    answered: frozenset[str] = frozenset()
    """Its calls that have a result, and are shown with that."""


def paragraph(text: str, style: Style, width: int, palette: Palette) -> list[Line]:
    stream = TextStream(MarkdownLayout(width, palette, plain=style))
    stream.feed(text)
    return list(stream.lines())


def document_label(document: Document) -> str:
    """Its size, and what of its file or folder it lacks."""
    if not document.left_out:
        return plural(document.lines, "line")
    size = f"{plural(document.lines, 'line')} · " if document.lines > 1 else ""
    return f"{size}left out: {shortened(one_line(document.left_out), 60)}"


def divider(label: str, width: int, palette: Palette) -> list[Line]:
    rule = width - cell_len(label) - 2
    if rule < 2:
        return as_lines(wrap([Segment(label, palette.warning)], width), [], [])
    left, right = (Segment("┄" * n, palette.muted) for n in (rule // 2, rule - rule // 2))
    return [Line((left, Segment(f" {label} ", palette.warning), right), DECORATION)]


class MessageView:
    """Keeps what it has laid out, and adds only what the message has gained since."""

    def __init__(
        self,
        message: Message,
        width: int,
        palette: Palette,
        draw_picture: DrawPicture,
        *,
        as_source: bool,
    ) -> None:
        self.message = message
        self._draw_picture = draw_picture
        self._as_source = as_source
        self._width = width
        self._palette = palette
        self._plain = None if message.role == "assistant" and not as_source else palette.text
        self._text = self._new_stream()
        self._lost = self._new_stream()
        self._has_thought = False
        self._parts = message.parts
        self._tools: tuple[object, list[Line]] = (None, [])
        self._thought = TextStream(MarkdownLayout(width, palette, palette.thought, quoted=True))
        self._folded: tuple[object, list[Line]] | None = None

    @property
    def unfolded_text(self) -> str:
        """Its source is what the model reads, with its passages."""
        parts = self.message.parts
        return render(parts if self._as_source or is_plain(parts) else whole(with_passages(parts)))

    def lines(self, state: DisplayState) -> Joined:
        head = []
        if count := state.dropped_before:
            subject = "1 earlier message is" if count == 1 else f"{count:,} earlier messages are"
            head = self._divider(f"{subject} outside the model's context")
            if state.still_has:
                head += self._divider(f"It still has {state.still_has}")
            head.append(BLANK)
        if self.message.kind == "summary_request":
            return Joined(head, [Line((Segment("┄┄┄", self._palette.muted),), DECORATION)])
        if self.message.kind == "summary":
            return Joined(head, self._summary(state), [BLANK])
        if self.message.role == "tool":
            return Joined(head, self._tool_lines(state), [BLANK])
        head.append(self._byline(state))
        thinking = self._thinking(state)
        body = self._body(state)
        if state.cut is not None:
            what = "reply" if self.message.role == "assistant" else "message"
            marker = self._divider(f"the start of this {what} is outside the model's context")
            if state.cut and self.message.role == "assistant":
                lines = list(body)
                at = self.line_of(state.cut)
                body = Joined(lines[:at], marker, lines[at:])
            else:
                head += marker
        middle = (*thinking.parts, *body.parts, self._tool_lines(state), self._recalled())
        return Joined(head, *middle, [*self._ending(state), BLANK])

    def _summary(self, state: DisplayState) -> list[Line]:
        palette = self._palette
        if not (self.message.parts or state.live):
            label = "Summary removed, since an earlier message was edited or deleted"
            return as_lines(wrap([Segment(label, palette.muted)], self._width), [], [])
        title = Segment(
            f"{'▾' if state.unfolded else '▸'} Summary of the chat so far", palette.accent
        )
        position, count = state.branch
        remarks = [state.remark, f"‹ {position}/{count} ›" if count > 1 else ""]
        row = [title, *(Segment(f" · {each}", palette.muted) for each in remarks if each)]
        line = Line(tuple(row), action=_FOLD)
        return [line, *self._body(state), *self._ending(state)] if state.unfolded else [line]

    def _tool_lines(self, state: DisplayState) -> list[Line]:
        message = self.message
        look = (self._width, self._palette)
        key = (state, message.calls, message.run and astuple(message.run))
        if key != self._tools[0]:
            calls = (call for call in message.calls if call.id not in state.answered)
            lines = [line for c in calls for line in call_lines(c, *look, unfolded=state.unfolded)]
            if message.role == "tool":
                lines = result_lines(message, *look, live=state.live, unfolded=state.unfolded)
                lines += question_lines(state.answer_keys, self._palette)
                for part in message.parts:  # An import brings the pictures that a tool made.
                    if isinstance(part, Media) and part.kind == "image":
                        lines += self._draw_picture(part.data, self._width)
            self._tools = (key, lines)
        return self._tools[1]

    def _recalled(self) -> list[Line]:
        if not (passages := recalled(self.message.parts)):
            return []
        count = len(passages)
        palette = self._palette
        title = "▸ Notes" if passages[0].is_notes else f"▸ Recalled {plural(count, 'passage')}"
        sources = " · " + one_line("; ".join(dict.fromkeys(part.source for part in passages)))
        if cell_len(sources) > (room := self._width - len(title)):
            sources = set_cell_size(sources, room - 1) + "…" if room > 8 else ""
        segments = (Segment(title, palette.accent), Segment(sources, palette.muted))
        return [Line(segments, action=("recalled", 0))]

    def line_of(self, character: int) -> int:
        if character < self._lost.length:
            self._lost = self._new_stream()
        self._lost.feed(self.unfolded_text[self._lost.length : character])
        return max(0, len(self._lost.lines()) - 1)

    def _new_stream(self) -> TextStream:
        return TextStream(MarkdownLayout(self._width, self._palette, self._plain))

    def _ending(self, state: DisplayState) -> list[Line]:
        """Why a reply was cut off stands where it ends, since its byline may be out of view."""
        provenance = self.message.provenance
        if state.live or not provenance:
            return []
        why = _ENDINGS.get(provenance.finish_reason)
        offer = " · /continue goes on"
        if self.message.lacks_answer:
            if why:
                offer += ", /answer skips to the answer"
            why = f"{why or 'ended'} while thinking"
        if self.message.calls and state.continuable:
            why = "its calls have not run"
            offer = " · /continue runs them, once you allow it"
        if not why:
            return []
        label = f"… {why}{offer}" if state.continuable else f"… {why}"
        rows = wrap([Segment(label, self._palette.thought)], self._width)
        return [Line(tuple(row), DECORATION) for row in rows]

    def _divider(self, label: str) -> list[Line]:
        return divider(label, self._width, self._palette)

    def _byline(self, state: DisplayState) -> Line:
        palette = self._palette
        provenance = self.message.provenance
        provenance = None if state.anonymous else provenance
        if self.message.role != "assistant":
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
                Segment(
                    set_label(provenance.adapters, versions=state.shows_versions), palette.accent
                ),
            ]
        if provenance and provenance.usage.borrowed_tokens:
            row += [Segment(" · ", palette.muted), Segment("quick swap", palette.warning)]
        if provenance and provenance.entry and provenance.entry.picked:
            row += [Segment(" · ", palette.muted), Segment("picked", palette.bullet)]
        if provenance and provenance.entry and provenance.entry.tied:
            row += [Segment(" · ", palette.muted), Segment("tied", palette.bullet)]
        if self.message.pinned:
            row += [Segment(" · ", palette.muted), Segment("pinned", palette.warning)]
        if state.remark:
            row.append(Segment(f" · {one_line(state.remark)}", palette.muted))
        if self._as_source:
            row.append(Segment(" · source", palette.muted))
        position, count = state.branch
        switch = f" ‹ {position}/{count} ›" if count > 1 else ""
        # In a narrow pane the name gives way to what tells this reply from others.
        if (excess := width_of(row) + len(switch) - self._width) > 0 and len(row[0].text) > 8:
            name = set_cell_size(row[0].text, max(7, cell_len(row[0].text) - excess - 1))
            row[0] = Segment(f"{name}…", row[0].style)
        if width_of(row) + len(switch) > self._width:
            room = max(0, self._width - len(switch) - 1)
            row = [*Segment.adjust_line_length(row, room), Segment("…", palette.muted)]
        if count == 1:
            return Line(tuple(row))
        row = Segment.adjust_line_length(row, max(0, self._width - len(switch)))
        return Line(
            (*row, Segment(switch, palette.accent)),
            action=("branch", width_of(row) + len(switch) // 2),
        )

    def _thinking(self, state: DisplayState) -> Joined:
        message = self.message
        provenance = self.message.provenance
        if not message.reasoning:
            return Joined()
        ongoing = state.live and not message.text
        seconds = round(provenance.thinking_s) if provenance else 0
        label = "Thinking…" if ongoing else f"Thought for {seconds} s" if seconds else "Thought"
        arrow = "▾" if state.unfolded else "▸"
        toggle = [Line((Segment(f"{arrow} {label}", self._palette.muted),), action=_FOLD)]
        if not (state.unfolded or ongoing):
            return Joined(toggle)
        self._thought.feed(message.reasoning[self._thought.length :])
        lines = self._thought.lines()
        if not state.unfolded:
            lines = Joined([lines[index] for index in range(len(lines))[-_THOUGHT_GLIMPSE:]])
        return Joined(toggle, *lines.parts, [BLANK] if message.text else [])

    def _body(self, state: DisplayState) -> Joined:
        if self.message.role == "user" and self._parts is not self.message.parts:
            self._parts = self.message.parts  # Passages come and go.
            self._text = self._new_stream()
        if self.message.role != "assistant" and not (state.unfolded or self._as_source):
            if self._folded is None or self._folded[0] != (state.takes, state.changed_files):
                self._folded = ((state.takes, state.changed_files), self._fold(state))
            return Joined(self._folded[1])
        if self.message.reasoning and not self._has_thought:  # Its text may have become that.
            self._has_thought = True
            self._text = self._new_stream()
        self._text.feed(self.unfolded_text[self._text.length :])
        return self._text.lines()

    def _fold(self, state: DisplayState) -> list[Line]:
        """A question with a line for each attachment, and only the start of long words."""
        palette = self._palette
        parts = with_passages(self.message.parts)
        lines = []
        for part in parts:
            if isinstance(part, Document | Media):
                size = f" · {document_label(part)}" if isinstance(part, Document) else ""
                title = Segment(f"▸ {one_line(part.name) or 'Paste'}", palette.accent)
                if isinstance(part, Document) and part.for_recall:
                    size += " · larger than the window"
                if isinstance(part, Media) and part.kind not in state.takes:
                    size += " · this model gets only its name"
                changed = " · changed on disk; /refresh" if part.name in state.changed_files else ""
                row = (title, Segment(size, palette.muted), Segment(changed, palette.warning))
                lines.append(Line(row if changed else row[:2], action=_FOLD))
                if isinstance(part, Media) and part.kind == "image":
                    lines += self._draw_picture(part.data, self._width)
            elif len(part.text) > _LONG_CHARACTERS or part.text.count("\n") > _LONG_LINES:
                label = Segment(f"▸ Show all {len(part.text):,} characters", palette.muted)
                lines += paragraph(part.text[:1000], palette.text, self._width, palette)[:8]
                lines.append(Line((label,), action=_FOLD))
            elif text := part.text.strip("\n") if len(parts) > 1 else part.text:
                lines += paragraph(text, palette.text, self._width, palette)
        return lines
