"""A conversation as entries of lines, laid out on demand."""

from chatui.conversation.context_window import (
    characters_lost,
    dropped_count,
    still_has,
    window_start,
)
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message
from chatui.conversation.parts import Document, basis_of
from chatui.conversation.summaries import end_of_talk, latest_summary
from chatui.render.lines import BLANK, Joined
from chatui.render.palette import Palette
from chatui.render.transcript.calls import finished_run, run_line
from chatui.render.transcript.message import DisplayState, MessageView
from chatui.render.transcript.thumbnail import DrawPicture, thumbnail
from chatui.render.transcript.welcome import Welcome, opening

OPENING = -1
"""The entry above the first message. The others are numbered as the messages are."""
_KEPT_VIEWS = 200
_NEARBY = 20


class Pages:
    def __init__(self, conversation: Conversation, palette: Palette) -> None:
        self.conversation = conversation
        self.palette = palette
        self.width = 76
        self.live: str | None = None
        """The reply that is being written. Any other without an ending was interrupted."""
        self.welcome = Welcome()
        self.answer_keys: tuple[str, ...] = ()
        """Those that allow the waiting call, always allow it, and refuse it."""
        self.thinking_shown = False
        self.can_continue = True
        self.anonymous = False
        self.changed_files: dict[str, frozenset[str]] = {}
        """By message, the attachments that are no longer as they are on disk."""
        self.draw_picture: DrawPicture = thumbnail
        self.takes: tuple[str, ...] = ("image", "audio")
        self._toggled: set[str] = set()
        self._opened_runs: set[str] = set()
        """Each run of calls is known by its first result."""
        self._runs: dict[int, range] = {}
        self._as_source: set[str] = set()
        self._views: dict[str, MessageView] = {}
        self._frame: dict[int, Joined] = {}
        self._window_start = 0

    def reset(self, conversation: Conversation, palette: Palette) -> None:
        self.conversation = conversation
        self.palette = palette
        self._views.clear()
        self._frame.clear()

    def begin_frame(self, width: int) -> None:
        """The conversation may have changed since the last frame."""
        if width != self.width:
            self.width = width
            self._views.clear()
        self._frame.clear()
        self._runs.clear()
        self._window_start = window_start(self.conversation)

    def toggle(self, index: int) -> None:
        """Fold or unfold one message's thinking, a long question, a call, or a run of calls."""
        message = self.conversation.messages[index].id
        if not self._open_run(index):
            if message in self._toggled:
                self._opened_runs.discard(message)
            self._toggled ^= {message}
        self._frame.clear()

    def is_hidden(self, index: int) -> bool:
        """Whether another message's line stands for it: a summary's, or the first of its run's."""
        messages = self.conversation.messages
        if index >= len(messages):
            return False
        is_request = index + 1 < len(messages) and messages[index].kind == "summary_request"
        return is_request or index in self._folded_run(index)[1:]

    def _open_run(self, index: int) -> bool:
        if run := self._folded_run(index):
            self._opened_runs.add(self.conversation.messages[run.start].id)
            self._frame.clear()
        return bool(run)

    def _folded_run(self, index: int) -> range:
        """The finished calls around a message, if there are several with no words between them."""
        if index not in self._runs:
            run = finished_run(self.conversation.messages, index, self.live)
            self._runs |= dict.fromkeys((*run, index), run)
        run = self._runs[index]
        is_open = run and self.conversation.messages[run.start].id in self._opened_runs
        # The mark of where the model's memory starts must stay in view.
        return range(0) if is_open or self._window_start in run or index not in run else run

    def _has_namesake(self, message: Message, siblings: list[str]) -> bool:
        """Whether one of its adapters is in use nearby with other content."""
        own = message.provenance.adapters if message.provenance else ()
        if not own:
            return False
        messages = self.conversation.messages
        near = [*messages[-_NEARBY:], *filter(None, map(messages.find, siblings))]
        others = [a for each in near if each.provenance for a in each.provenance.adapters]
        others += self.conversation.adapters
        return any(a.name == b.name and a.digest != b.digest != "" for a in own for b in others)

    def toggle_source(self, index: int) -> None:
        """Show a message as it was written, or as Markdown again."""
        message = self.conversation.messages[index].id
        self._as_source ^= {message}
        self._views.pop(message, None)
        self._frame.clear()

    def unfold(self, index: int) -> None:
        """Show all of a long question, or of a call."""
        self._open_run(index)
        if (message := self.conversation.messages[index]).role != "assistant":
            self._toggled.add(message.id)
            self._frame.clear()

    def show_thinking(self, shown: bool) -> None:
        if shown != self.thinking_shown:
            self.thinking_shown = shown
            self._toggled.clear()

    @property
    def attaching(self) -> list[Message]:
        """The messages with documents that have been in view of late."""
        messages = (view.message for view in self._views.values())
        return [m for m in messages if any(isinstance(part, Document) for part in m.parts)]

    def entries(self) -> range:
        return range(OPENING, len(self.conversation.messages))

    def lines(self, entry: int) -> Joined:
        if entry not in self._frame:
            self._frame[entry] = self._lay_out(entry)
        return self._frame[entry]

    def line_of(self, index: int, text: str) -> int:
        """About where an unfolded message has this text, and not after it."""
        self._open_run(index)
        self.lines(index)
        view = self._views[self.conversation.messages[index].id]
        return 1 + view.line_of(max(0, view.unfolded_text.find(text)))

    def _remark(self, index: int) -> str:
        messages, window = self.conversation.messages, self.conversation.window
        message = messages[index]
        if message.kind == "summary":
            latest = latest_summary(messages)
            is_in_use = message.is_being_written or (latest and latest.request == index - 1)
            return "" if is_in_use else "no longer used"
        if message.role == "assistant":
            return basis_of(messages[index - 1].parts) if index else ""
        if index < self._window_start and message.id in window.noted:
            return "the model still has these words"
        if index < self._window_start and message.id in window.partly_noted:
            return "the model still has some of these words"
        return ""

    def _lay_out(self, index: int) -> Joined:
        conversation = self.conversation
        if index == OPENING:
            welcome = Welcome() if conversation.messages else self.welcome
            return opening(conversation.system, self.width, self.palette, welcome)
        if index >= len(conversation.messages):  # Reading back has shown the branch to be shorter.
            return Joined([BLANK])
        if run := self._folded_run(index):
            results = [m for m in conversation.messages[run.start : run.stop] if m.role == "tool"]
            line = run_line(results, self.width, self.palette)
            return Joined([line, BLANK] if index == run.start else [])
        message = conversation.messages[index]
        view = self._views.pop(message.id, None) or MessageView(
            message,
            self.width,
            self.palette,
            self.draw_picture,
            as_source=message.id in self._as_source,
        )
        self._views[message.id] = view
        if len(self._views) > _KEPT_VIEWS:
            del self._views[next(iter(self._views))]

        siblings = conversation.messages.children(message.parent)
        is_start = index == self._window_start
        shown = self.thinking_shown and message.role == "assistant"
        if message.kind == "summary":  # One that was asked for is there to be read.
            is_unasked = message.provenance and message.provenance.unasked
            shown = index == len(conversation.messages) - 1 and not is_unasked
        results = conversation.messages[index + 1 : index + 1 + len(message.calls)]
        answered = [result.call_id for result in results if result.role == "tool"]
        if any(result.role == "tool" and result.id == self.live for result in results):
            answered = [call.id for call in message.calls]  # The others show when their turn comes.
        return view.lines(
            DisplayState(
                branch=(siblings.index(message.id) + 1, len(siblings))
                if message.id in siblings
                else (1, 1),
                continuable=self.can_continue and index + 1 == end_of_talk(conversation.messages),
                live=message.id == self.live,
                dropped_before=dropped_count(conversation) if is_start else 0,
                still_has=still_has(conversation) if is_start else "",
                remark=self._remark(index),
                cut=characters_lost(conversation.messages, conversation.window, index),
                takes=self.takes,
                anonymous=self.anonymous,
                answer_keys=self.answer_keys if message.id == self.live else (),
                shows_versions=self._has_namesake(message, siblings),
                changed_files=self.changed_files.get(message.id, frozenset()),
                answered=frozenset(answered),
                unfolded=shown != (message.id in self._toggled),
            )
        )
