"""One conversation: its transcript, its composer, and the replies in between."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from textual.app import ComposeResult
from textual.containers import Center, Vertical
from textual.message import Message as Signal
from textual.timer import Timer

from chatui.chat.chat import Chat, Observer
from chatui.errors import ChatuiError, LoadStopped, Refused
from chatui.protocol import Accepted, Delta, Event, Loaded, ModelInfo, Progress
from chatui.render.palette import Palette
from chatui.tui.pacing import Pacer
from chatui.tui.replying import ReplyProgress
from chatui.tui.widgets.activity import OneLine, activity
from chatui.tui.widgets.completions import Arguments, Completions
from chatui.tui.widgets.composer import Composer
from chatui.tui.widgets.notice import Notice
from chatui.tui.widgets.status_bar import Status
from chatui.tui.widgets.transcript import COLUMN, Transcript

_SETUP = "setup"
"""The group of workers that change a conversation's set-up, which a stop ends."""
_FIGURES_EVERY_S = 0.5
_FLASH_S = 4.0
_DRAFT_EVERY_S = 0.7
_LONGEST_COMMAND = 24  # Half of a command isn't worth keeping, or naming a conversation after.
_SETTLE_S = 0.3  # Lets a held arrow key come to rest before anything is read.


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
        self.chat = chat
        self.model: ModelInfo | None = None
        self.transcript = Transcript(chat.conversation, palette)
        self.notice = Notice()
        self._activity = OneLine()
        self._completions = Completions(arguments)
        self.composer = Composer(self._completions)
        self._report = report
        self._reported_at = 0.0
        self._state = ReplyProgress()
        self._pacer = Pacer(self._frame)
        self._queued: list[str] = []
        self._unsent = ""  # A message on its way from the queue into the conversation.
        self._draft_timer: Timer | None = None
        self._told: ChatuiError | None = None
        self._flash = ("", 0.0)
        self._loading_model = self._has_draft = self._storeless = False
        self._regenerate_next = self._stale = self._stopped = False
        self._reading: Progress | None = None
        self.busy = False
        self._turnstile = asyncio.Lock()  # Held while the set-up changes. A reply waits for it.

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
        self.run_worker(self._load())

    def on_unmount(self) -> None:
        self._pacer.cancel()

    def send(self, text: str) -> None:
        """Send a message now, or once the reply that is being written has ended."""
        if self.busy:
            self._queued.append(text)
            self.changed()
        else:
            self.begin(partial(self.chat.send, text), unsent=text)

    def begin(self, reply: Callable[[Observer], Awaitable[object]], *, unsent: str = "") -> None:
        """Run one of the chat's ways to get a reply. `unsent` goes back if it is refused."""
        self.require_idle()
        self.busy, self._stopped = True, False
        self._state.doing, self._flash = "Waiting", ("", 0.0)
        self.notice.dismiss()
        self._unsent = unsent
        if self._turnstile.locked():
            self.save()
        self.run_worker(self._reply(reply, unsent))

    def prepare(self, change: Callable[[], Awaitable[None]]) -> None:
        """Change the conversation's set-up in the background, after any change before it."""

        async def in_turn() -> None:
            async with self._turnstile:
                await change()

        self.run_worker(in_turn(), group=_SETUP)

    def save(self, *, durable: bool = True) -> None:
        """Messages that are waiting their turn are saved as part of the draft."""
        self._note_draft()
        self.chat.conversation.save(durable=durable)

    def changed(self) -> None:
        self.save()
        self.redraw()
        self.post_message(self.Changed())

    def go_on_without_store(self, trouble: ChatuiError) -> None:
        self._storeless = True
        self._report_unsaved(trouble)

    def _report_unsaved(self, trouble: ChatuiError) -> None:
        hint = f"The chat goes on in memory, and /export saves it elsewhere. {trouble.hint}"
        self.notice.fail(ChatuiError(f"Not saved. {trouble.cause}", hint))

    def _note_draft(self) -> None:
        if not self._has_draft:  # The composer is empty only because it was never shown.
            return
        typed = self.composer.draft
        is_command = typed.startswith("/") and len(typed) < _LONGEST_COMMAND
        parts = (self._unsent, *self._queued, "" if is_command or not typed.strip() else typed)
        self.chat.conversation.draft = "\n\n".join(filter(None, parts))

    def on_text_area_changed(self) -> None:
        if self._draft_timer is None:
            self._draft_timer = self.set_timer(_DRAFT_EVERY_S, self._save_draft)

    def _save_draft(self) -> None:
        self._draft_timer = None
        self.save(durable=False)
        self.redraw()
        if not self.chat.conversation.named:
            self.post_message(self.Changed())

    def regenerate_at_once(self) -> None:
        """Regenerate, cutting short the reply that is being written if there is one."""
        if self.busy:
            self._regenerate_next = True
            self.chat.stop()
        else:
            self.begin(self.chat.regenerate)

    def read_ahead(self) -> None:
        """The cache no longer fits the conversation: mend it while the user types."""
        self._stale = True
        if not self.busy:
            self.run_worker(self._read_ahead(), group="reading", exclusive=True)

    async def _read_ahead(self) -> None:
        def observe(event: Event) -> None:
            self._reading = event if isinstance(event, Progress) else None
            if isinstance(event, Accepted):
                self._state.used, self._reported_at = event.prompt_tokens, 0.0
            self._pacer.request()

        try:
            await asyncio.sleep(_SETTLE_S)
            self._stale = False
            with suppress(ChatuiError):  # The next reply meets the same failure, and reports it.
                await self.chat.read_ahead(observe)
        finally:
            self._reading = None
            if self.is_running:
                self._pacer.request()

    def require_idle(self) -> None:
        if self.busy:
            raise ChatuiError("A reply is still being written.", "Esc stops it.")

    def stop(self) -> bool:
        """False if there was nothing to stop."""
        self._return_queued()
        self._stopped, self._regenerate_next = True, False
        self.workers.cancel_group(self, _SETUP)
        self.chat.stop()
        self.chat.backend.cancel_load()
        return self.working

    @property
    def working(self) -> bool:
        return self.busy or self._loading_model

    def flash(self, text: str) -> None:
        """Confirm something, for a few seconds."""
        self._flash = (text, time.monotonic() + _FLASH_S)
        self.set_timer(_FLASH_S + 0.1, self.redraw)
        self.redraw()

    def fail(self, error: ChatuiError) -> None:
        self.notice.fail(error)
        self.flash("")

    def copy(self, text: str, what: str) -> None:
        self.app.copy_to_clipboard(text)
        self.notice.dismiss()
        self.flash(f"Copied {what}")

    def switch_to(self, chat: Chat) -> None:
        self.require_idle()
        self.chat, self._state = chat, ReplyProgress()
        self.notice.dismiss()
        self.transcript.show(chat.conversation, self.transcript.pages.palette)
        self.composer.rewrite(chat.conversation.draft)
        self.composer.history.clear()
        self.changed()
        self.read_ahead()

    def redraw(self) -> None:
        self._reported_at = 0.0
        self._frame()

    async def _load(self) -> None:
        self._loading_model = True
        self._state.doing = "Loading the model"
        self.redraw()
        try:
            self._observe(Loaded("", await self.chat.backend.load(self._observe)))
            self.read_ahead()
        except LoadStopped:
            self.notice.warn("Loading was stopped. Sending a message starts it again.")
        except ChatuiError as error:
            self.post_message(self.LoadFailed(error))
        self._loading_model = False
        if not self.busy:
            self._state.rest()
        self.redraw()

    async def _reply(self, reply: Callable[[Observer], Awaitable[object]], unsent: str) -> None:
        self.transcript.viewport.follow()
        self._pacer.request()
        try:
            async with self._turnstile:
                self._stale, self._unsent = False, ""
            self._note_draft()  # So that the message leaves the draft as it enters the store.
            self.post_message(self.Changed())
            if not self._stopped:
                await reply(self._observe)
            elif unsent:
                self.composer.put_back(unsent)
        except ChatuiError as error:
            self._return_queued()
            if not isinstance(error, Refused):
                hint = f"Nothing is lost, and the next message restarts it. {error.hint}"
                error = ChatuiError(error.cause, hint)
            elif unsent:
                self.composer.put_back(unsent)
            self.fail(error)
        self.busy = False
        self._state.rest()
        if self._regenerate_next:
            self._regenerate_next = False
            self.begin(self.chat.regenerate)
        elif self._queued:
            self.send(self._queued.pop(0))
        elif self._stale:
            self.read_ahead()
        self.changed()

    def _return_queued(self) -> None:
        while self._queued:
            self.composer.put_back(self._queued.pop())

    def _observe(self, event: Event) -> None:
        if isinstance(event, Loaded):
            if self.model is None and event.model.notices:
                self.notice.warn("\n".join(event.model.notices))
            self.model = event.model
        elif not isinstance(event, Delta):
            self._reported_at = 0.0
        self._state.take(event)
        self._pacer.request()

    def _frame(self) -> None:
        state = self._state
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
                state.progress if state.doing else self._reading,
                self._flash[0] if time.monotonic() < self._flash[1] else "",
                "Esc stops" if state.doing else "",
                "not saved" if trouble or self._storeless else "",
                f"{len(self._queued)} queued" if self._queued else "",
                "" if self.transcript.viewport.following else "End jumps to the latest",
            )
        )
        if time.monotonic() - self._reported_at > _FIGURES_EVERY_S:
            self._reported_at = time.monotonic()
            figures = (state.used, state.tokens_per_second, state.reused)
            self._report(Status(self.model, self.chat.conversation.adapters, *figures))

    def on_transcript_scrolled(self) -> None:
        self.redraw()
