"""Where a message is written."""

from collections.abc import Awaitable
from dataclasses import dataclass

from textual import events
from textual.message import Message as Signal
from textual.widgets.text_area import Edit, EditResult

from chatui.attachments import mentions
from chatui.attachments.files import detach
from chatui.attachments.paths import dropped_paths
from chatui.commands.typed import as_message, escaped, is_command, spelled_out
from chatui.conversation.parts import Document, Part, Parts, from_text, join_drafts, render
from chatui.files.text import valid_unicode
from chatui.render.sanitise import sanitise
from chatui.tui.composer.completions import Completions, TabCompletion
from chatui.tui.composer.history import InputHistory
from chatui.tui.composer.labels import LABEL, LARGE_PASTE, Labels
from chatui.tui.patches.text_area import NEW_LINE_KEYS, SafeTextArea

PLACEHOLDER = "Message, / for commands, @ for files"
_WHEN_EMPTY = ("ctrl+d", "tab", "enter", "left", "right")


class Composer(SafeTextArea):
    DEFAULT_CSS = """
    Composer, Composer:focus {
        height: auto;
        max-height: 40vh;
        min-height: 3;
        padding: 0 1;
        background: $background;
        border: round $border-blurred;
        scrollbar-size-vertical: 1;
        & .text-area--placeholder { color: $text-muted; }
    }
    Composer:focus { border: round $primary; }
    """

    @dataclass
    class Submitted(Signal):
        draft: Parts

    @dataclass
    class PassedOn(Signal):
        """A key that means something to the conversation around the composer."""

        key: str

    def __init__(self, completions: Completions) -> None:
        super().__init__(placeholder=PLACEHOLDER)
        self._completions = completions
        self._labels = Labels()
        self.sent = InputHistory()
        self._browsing_history = False
        self._outputs = ""
        """The labels of the commands that the user has just run. Only typing can follow them."""
        self.awaits_output = False
        self._held: str | None = None
        """The text at an Enter that waits for a command's output."""

    @property
    def draft(self) -> Parts:
        """As it would be sent, but for the files that it mentions."""
        return self._as_sent(self.text)

    @property
    def unsent(self) -> list[Parts]:
        """The draft, and whatever else is in or behind the composer that was never sent."""
        return [self._as_sent(text) for text in self.sent.unsent(self.text) if text.strip()]

    def _as_sent(self, text: str) -> Parts:
        parts = self._labels.parts(text)
        return from_text(spelled_out(parts)) if is_command(from_text(text)) else parts

    def put_back(self, draft: Parts) -> None:
        """Return a draft that wasn't sent, above whatever has been typed since."""
        draft = detach(draft)
        sent = (s for s in self.sent.texts[::-1] if draft in (d := self._as_sent(s), as_message(d)))
        shown = (typed := next(sent, None)) or self._labels.shown(escaped(draft, "shell"))
        if not (typed and self.text and is_command(from_text(shown))):  # Up still brings it back.
            self._replace_all("\n\n".join(filter(None, (shown, self.text))))

    def rewrite(self, draft: Parts) -> None:
        self._replace_all(self._labels.shown(detach(draft)))

    def start_from(self, *drafts: Parts) -> None:
        """Drop all that is unsent, which has been put somewhere else."""
        self.sent.reset()
        self.rewrite(escaped(join_drafts(*drafts), "shell"))

    def mention(self, path: str) -> None:
        """Without a path, this opens the list of files."""
        text = f"{mentions.mention_of(sanitise(path))} " if path else "@"
        self.type_in(self._space + text)
        self.focus()

    def add(self, part: Part) -> None:
        self.type_in(self._labels.shown((part,)))

    async def add_output(self, running: Awaitable[Part]) -> bool:
        """It goes before the words, which may be half typed. Whether an Enter has waited for it."""
        self.awaits_output = True
        try:
            label = self._labels.shown((await running,))
            was_sent = self._held == self.text
        finally:
            self.awaits_output = False
            self._held = None
            self.border_subtitle = None
        earlier = self._leading_outputs
        self.insert(label, (0, len(earlier)))
        self._outputs = earlier + label
        return was_sent

    @property
    def _leading_outputs(self) -> str:
        """A command can be typed after these, and leaves them for the next message."""
        return self._outputs if self.text.startswith(self._outputs) else ""

    def edit(self, edit: Edit) -> EditResult:
        """A label is one thing: an edit that would take part of it takes all of it."""
        if not self._labels:
            return super().edit(edit)
        # Ctrl+K on the last line asks for the start of the line after it.
        start, end = (min(at, self.document.end) for at in (edit.top, edit.bottom))
        for label in LABEL.finditer(self.document.get_line(start[0])):
            if label.start() < start[1] < label.end():
                inserting = start == end
                start = (start[0], label.end() if inserting else label.start())
                end = start if inserting else end
        for label in LABEL.finditer(self.document.get_line(end[0])):
            if label.start() < end[1] < label.end():
                end = (end[0], label.end())
        return super().edit(Edit(edit.text, start, end, edit.maintain_selection_offset))

    @property
    def _around_cursor(self) -> tuple[str, str]:
        before = self.get_text_range((0, 0), self.cursor_location)
        return before.removeprefix(self._leading_outputs), self.text[len(before) :]

    @property
    def _space(self) -> str:
        """What must precede a mention at the cursor."""
        return " " if self.get_text_range((0, 0), self.cursor_location)[-1:].strip() else ""

    def _complete(self, choice: TabCompletion, *, go_on: bool) -> None:
        row, column = self.cursor_location
        text = choice.text + (" " if go_on and choice.takes_more else "")
        self.move_cursor(
            self.replace(text, (row, column - choice.replaces), (row, column)).end_location
        )

    def _replace_all(self, text: str) -> None:
        self._outputs = ""
        self.replace(text, (0, 0), self.document.end)
        self.move_cursor(self.document.end)

    def presentable_paste(self, text: str) -> str:
        text = valid_unicode(text)
        is_argument = is_command(from_text(self.text.removeprefix(self._leading_outputs)))
        paths = [] if is_argument else dropped_paths(text)
        if paths and all(map(_can_be_mentioned, paths)):
            return self._space + "".join(f"{mentions.mention_of(path)} " for path in paths)
        large = len(text) > LARGE_PASTE
        return self._labels.shown((Document("", text),) if large else from_text(text))

    def on_text_area_changed(self) -> None:
        if self._held not in (None, self.text):
            self._held = self.border_subtitle = None
        self._completions.offer(*("",) if self._browsing_history else self._around_cursor)

    def on_key(self, event: events.Key) -> None:
        if event.key not in ("up", "down"):
            self._browsing_history = False
        if self._handle(event.key):
            event.prevent_default()
            event.stop()

    def _handle(self, key: str) -> bool:
        completions = self._completions
        if not self._browsing_history:
            completions.offer(*self._around_cursor)  # Keys can arrive faster than change messages.
        if key in NEW_LINE_KEYS:
            self.type_in("\n")
        elif completions.display and key in ("up", "down"):
            completions.step(-1 if key == "up" else 1)
        elif key == "tab" and (choice := completions.choice):
            self._complete(choice, go_on=True)
        elif key == "enter" and self.text:
            choice = completions.choice
            if choice and choice.is_file and not completions.is_complete:
                self._complete(choice, go_on=True)
                return True
            if choice and not choice.is_file:
                self._complete(choice, go_on=False)
            self.submit()
        elif key == "up" and self.navigator.is_first_wrapped_line(self.cursor_location):
            return self._walk(-1)
        elif key == "down" and self.navigator.is_last_wrapped_line(self.cursor_location):
            return self._walk(1)
        elif key in ("end", "pageup", "pagedown") or (key in _WHEN_EMPTY and not self.text):
            self.post_message(self.PassedOn(key))
            return key != "end"
        else:
            return key == "tab"
        return True

    def submit(self) -> None:
        outputs = self._leading_outputs
        if not (is_a_command := is_command(from_text(typed := self.text.removeprefix(outputs)))):
            outputs = ""
            typed = self.text
        if self.awaits_output and (not is_a_command or typed.lower().startswith("/shell")):
            self._held = self.text
            self.border_subtitle = "Waits for the command"
        elif render(draft := self._as_sent(typed)).strip():
            set_aside = self.sent.send(typed) or ""
            self.clear()
            if outputs or set_aside:
                self._replace_all(outputs + set_aside)
            self._outputs = "" if set_aside else outputs
            self.post_message(self.Submitted(draft))

    def _walk(self, step: int) -> bool:
        if (text := self.sent.step(step, self.text)) is None:
            return False
        self._browsing_history = True
        self._replace_all(text)
        return True


def _can_be_mentioned(path: str) -> bool:
    return mentions.is_file(path) and sanitise(path) == path and not {'"', "`"} & set(path)
