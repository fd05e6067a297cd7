"""One conversation on screen: its transcript, what is going on, and its composer."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from textual.app import ComposeResult
from textual.containers import Center, Vertical
from textual.message import Message as Signal
from textual.timer import Timer

from chatui.chat.chat import Chat
from chatui.errors import ChatuiError
from chatui.render.palette import Palette
from chatui.tui.conductor import Conductor
from chatui.tui.pacing import Pacer
from chatui.tui.widgets.activity import OneLine, activity
from chatui.tui.widgets.completions import Arguments, Completions
from chatui.tui.widgets.composer import Composer
from chatui.tui.widgets.notice import Notice
from chatui.tui.widgets.status_bar import Status
from chatui.tui.widgets.transcript import COLUMN, Transcript

_FIGURES_EVERY_S = 1.0
_FLASH_S = 4.0
_DRAFT_EVERY_S = 0.7
_LONGEST_COMMAND = 24  # Half of a command isn't worth keeping, or naming a conversation after.


class Pane(Vertical):
    DEFAULT_CSS = f"""
    Pane > Center > Vertical {{ height: auto; max-width: {COLUMN}; }}
    Pane OneLine {{ padding: 0 2; }}
    """

    @dataclass
    class LoadFailed(Signal):
        error: ChatuiError

    class Changed(Signal):
        """The list of conversations may look different now."""

    def __init__(
        self, chat: Chat, palette: Palette, arguments: Arguments, report: Callable[[Status], None]
    ) -> None:
        super().__init__()
        self.work = Conductor(chat, self, self)
        self.transcript = Transcript(chat.conversation, palette)
        self.notice = Notice()
        self._activity = OneLine()
        self._completions = Completions(arguments)
        self.composer = Composer(self._completions)
        self._report = report
        self._reported_at = 0.0
        self._pacer = Pacer(self._frame)
        self._flash = ("", 0.0)
        self._draft_timer: Timer | None = None
        self._has_draft = False
        self._told: ChatuiError | None = None
        self._storeless = False

    @property
    def chat(self) -> Chat:
        return self.work.chat

    def compose(self) -> ComposeResult:
        yield self.transcript
        with Center(), Vertical():
            yield self.notice
            yield self._activity
            yield self._completions
            yield self.composer

    def on_mount(self) -> None:
        self.composer.rewrite(self.chat.conversation.draft)
        self._has_draft = True
        self.work.load()
        self.redraw()

    def on_unmount(self) -> None:
        self._pacer.cancel()

    def switch_to(self, chat: Chat) -> None:
        self.work.switch_to(chat)
        self.notice.dismiss()
        self.transcript.show(chat.conversation, self.transcript.pages.palette)
        self.composer.rewrite(chat.conversation.draft)
        self.composer.history.clear()
        self.changed()

    def save(self, *, durable: bool = True) -> None:
        self._note_draft()
        self.chat.conversation.save(durable=durable)

    def changed(self) -> None:
        self.save()
        if (conversation := self.chat.conversation).revived:
            conversation.revived = False
            self.warn(
                "Another chatui deleted this conversation. What was open here is saved again."
            )
        self.redraw()
        self.post_message(self.Changed())

    def reply_begins(self) -> None:
        self._note_draft()  # So that the message leaves the draft as it enters the store.
        self._flash = ("", 0.0)
        self.notice.dismiss()
        self.transcript.follow()
        self.post_message(self.Changed())

    def progressed(self, *, figures: bool) -> None:
        if figures:
            self._reported_at = 0.0
            self._pacer.scarce = bool(self.work.model and self.work.model.takes_every_core)
        if self.is_running:
            self._pacer.request()

    def hand_back(self, text: str) -> None:
        self.composer.put_back(text)

    def flash(self, text: str) -> None:
        """Confirm something, for a few seconds."""
        self._flash = (text, time.monotonic() + _FLASH_S)
        self.set_timer(_FLASH_S + 0.1, self.redraw)
        self.redraw()

    def warn(self, text: str) -> None:
        self.notice.warn(text)
        self.flash("")

    def fail(self, error: ChatuiError) -> None:
        self.notice.fail(error)
        self.flash("")

    def load_failed(self, error: ChatuiError) -> None:
        self.post_message(self.LoadFailed(error))

    def go_on_without_store(self, trouble: ChatuiError) -> None:
        self._storeless = True
        self._report_unsaved(trouble)

    def copy(self, text: str, what: str) -> None:
        self.app.copy_to_clipboard(text)
        self.notice.dismiss()
        self.flash(f"Copied {what}")

    def redraw(self) -> None:
        self._reported_at = 0.0
        self._frame()

    def on_transcript_scrolled(self) -> None:
        self.redraw()

    def on_text_area_changed(self) -> None:
        if self._draft_timer is None:
            self._draft_timer = self.set_timer(_DRAFT_EVERY_S, self._save_draft)

    def _save_draft(self) -> None:
        self._draft_timer = None
        self.save(durable=False)
        self.redraw()
        if not self.chat.conversation.named:
            self.post_message(self.Changed())

    def _note_draft(self) -> None:
        """Messages that are waiting their turn count as part of it."""
        if not self._has_draft:  # The composer is empty only because it was never shown.
            return
        typed = self.composer.draft
        if not typed.strip() or (typed.startswith("/") and len(typed) < _LONGEST_COMMAND):
            typed = ""
        parts = (self.work.unsent, *self.work.queued, typed)
        self.chat.conversation.draft = "\n\n".join(filter(None, parts))

    def _report_unsaved(self, trouble: ChatuiError) -> None:
        hint = f"The chat goes on in memory, and /export saves it elsewhere. {trouble.hint}"
        self.notice.fail(ChatuiError(f"Not saved. {trouble.cause}", hint))

    def _frame(self) -> None:
        work, state = self.work, self.work.state
        self.transcript.pages.live = self.chat.reply.id if self.chat.reply else None
        self.transcript.redraw()
        if str(trouble := self.chat.conversation.trouble) != str(self._told):
            self._told = trouble
            if trouble:
                self._report_unsaved(trouble)
            else:
                self.notice.dismiss()
        self._activity.show(
            activity(
                state.doing,
                state.progress if state.doing else work.reading,
                self._flash[0] if time.monotonic() < self._flash[1] else "",
                "Esc stops" if state.doing else "",
                "not saved" if trouble or self._storeless else "",
                f"{len(work.queued)} queued" if work.queued else "",
                "" if self.transcript.viewport.following else "End jumps to the latest",
            )
        )
        if time.monotonic() - self._reported_at > _FIGURES_EVERY_S:
            self._reported_at = time.monotonic()
            figures = (state.used, state.tokens_per_second, state.reused)
            self._report(Status(work.model, self.chat.conversation.adapters, *figures))
