"""Where a message is written."""

import re
from dataclasses import dataclass

from textual import events
from textual.message import Message as Signal
from textual.widgets.text_area import Edit, EditResult

from chatui.attachments import mentions
from chatui.attachments.mentions import Attachment
from chatui.files.text import valid_unicode
from chatui.render.sanitise import sanitise
from chatui.tui.composer.completions import Completion, Completions
from chatui.tui.composer.history import InputHistory
from chatui.tui.patches.text_area import NEW_LINE_KEYS, SafeTextArea
from chatui.tui.typed import is_command

PLACEHOLDER = "Message, / for commands, @ for files"
# TextArea needs seconds for a megabyte, so larger pastes are stood in for by a label.
_LARGE_PASTE = 4000
_LABEL = re.compile(r"\[Paste \d+: [\d,]+ characters\]")
_WHEN_EMPTY = ("ctrl+d", "tab", "enter", "left", "right")


def _is_showable(text: str) -> bool:
    return len(text) <= _LARGE_PASTE and sanitise(text) == text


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
        text: str

    @dataclass
    class PassedOn(Signal):
        """A key that means something to the conversation around the composer."""

        key: str

    def __init__(self, completions: Completions) -> None:
        super().__init__(placeholder=PLACEHOLDER)
        self._completions = completions
        self._pastes: dict[str, str | Attachment] = {}
        self._sent = InputHistory()
        self._browsing_history = False

    @property
    def draft(self) -> str:
        """The text as it would be sent, but for the files that it mentions."""
        return self._as_sent(self.text)

    @property
    def unsent(self) -> list[str]:
        """The draft, and whatever else is in or behind the composer that was never sent."""
        return [self._as_sent(text) for text in self._sent.unsent(self.text) if text.strip()]

    @property
    def spelled_out(self) -> str:
        """The text, with what was pasted in place of the labels."""
        return self._expanded(self.text, tagged=False)

    def _as_sent(self, text: str) -> str:
        return self._expanded(text, tagged=not is_command(text))

    def _expanded(self, text: str, *, tagged: bool) -> str:
        def expand(label: re.Match[str]) -> str:
            paste = self._pastes.get(label[0], label[0])
            if isinstance(paste, str):
                return paste
            if not tagged:
                return paste.text
            before, after = text[: label.start()][-1:], text[label.end() :][:1]
            return "\n" * (before not in "\n") + paste.block + "\n" * (after not in "\n")

        return _LABEL.sub(expand, text)

    def put_back(self, text: str) -> None:
        """Return text that wasn't sent, above whatever has been typed since."""
        text = mentions.detach(text)
        typed = (s for s in self._sent.sent[::-1] if self._as_sent(s).strip() == text.strip())
        shown = next(typed, None) or self._presentable(text)
        self._replace_all("\n\n".join(filter(None, (shown, self.text))))

    def rewrite(self, text: str) -> None:
        self._replace_all(self._presentable(mentions.detach(text)))

    def start_from(self, *drafts: str) -> None:
        """Drop all that is unsent, which has been put somewhere else."""
        self._sent.reset()
        self.rewrite("\n\n".join(drafts))

    def mention(self, path: str) -> None:
        """Without a path, this opens the list of files."""
        space = " " * bool(self._around_cursor[0][-1:].strip())
        text = f"{mentions.mention_of(sanitise(path))} " if path else "@"
        self.type_in(space + text)
        self.focus()

    def edit(self, edit: Edit) -> EditResult:
        """A label is one thing: an edit that would take part of it takes all of it."""
        if not self._pastes:
            return super().edit(edit)
        # Ctrl+K on the last line asks for the start of the line after it.
        start, end = (min(at, self.document.end) for at in (edit.top, edit.bottom))
        for label in _LABEL.finditer(self.document.get_line(start[0])):
            if label.start() < start[1] < label.end():
                inserting = start == end
                start = (start[0], label.end() if inserting else label.start())
                end = start if inserting else end
        for label in _LABEL.finditer(self.document.get_line(end[0])):
            if label.start() < end[1] < label.end():
                end = (end[0], label.end())
        return super().edit(Edit(edit.text, start, end, edit.maintain_selection_offset))

    def _presentable(self, text: str) -> str:
        return "".join(
            part if isinstance(part, str) and _is_showable(part) else self._label(part)
            for part in mentions.split(text)
        )

    def _label(self, paste: str | Attachment) -> str:
        size = len(paste if isinstance(paste, str) else paste.text)
        label = f"[Paste {len(self._pastes) + 1}: {size:,} characters]"
        label = next((known for known, other in self._pastes.items() if other == paste), label)
        self._pastes[label] = paste
        return label

    @property
    def _around_cursor(self) -> tuple[str, str]:
        before = self.get_text_range((0, 0), self.cursor_location)
        return before, self.text[len(before) :]

    def _complete(self, choice: Completion, *, go_on: bool) -> None:
        row, column = self.cursor_location
        text = choice.text + " " * (go_on and choice.takes_more)
        self.move_cursor(
            self.replace(text, (row, column - choice.replaces), (row, column)).end_location
        )

    def _replace_all(self, text: str) -> None:
        self.replace(text, (0, 0), self.document.end)
        self.move_cursor(self.document.end)

    def presentable_paste(self, text: str) -> str:
        text = valid_unicode(text)
        large = len(text) > _LARGE_PASTE
        return self._label(Attachment("", text)) if large else self._presentable(text)

    def on_text_area_changed(self) -> None:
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
            if choice and choice.is_file and not mentions.is_file(completions.completing or ""):
                self._complete(choice, go_on=True)
                return True
            if choice and not choice.is_file:
                self._complete(choice, go_on=False)
            self._submit()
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

    def _submit(self) -> None:
        if (draft := self.draft).strip():
            set_aside = self._sent.send(self.text)
            self.clear()
            if set_aside:
                self._replace_all(set_aside)
            self.post_message(self.Submitted(draft))

    def _walk(self, step: int) -> bool:
        if (text := self._sent.step(step, self.text)) is None:
            return False
        self._browsing_history = True
        self._replace_all(text)
        return True
