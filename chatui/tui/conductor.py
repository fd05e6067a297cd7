"""Orders a pane's work with the model: loading, changes of set-up, replies, reading ahead."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

from textual.widget import Widget
from textual.worker import Worker

from chatui.attachments.files import attach
from chatui.conversation.parts import Parts, render
from chatui.errors import ChatuiError, LoadStopped, Refused
from chatui.protocol.messages import Accepted, Delta, Event, Progress
from chatui.session.chat import Chat, Observer
from chatui.tui.replying import ReplyProgress
from chatui.tui.typing_ahead import DraftDebouncer

_LOADING, _SETUP, _READING = "loading", "setup", "reading"
_SETTLE_S = 0.3  # Lets a held arrow key come to rest before anything is read.
_UNREMARKABLE = 64  # Tokens that are read too soon for a progress bar to be of use.

Reply = Callable[[Observer], Awaitable[object]]


class Audience(Protocol):
    def progressed(self, *, figures: bool) -> None:
        """There is more to draw; with `figures`, in the status bar too."""

    def reply_begins(self) -> None: ...
    def reply_ends(self) -> None: ...
    def changed(self) -> None: ...
    def hand_back(self, text: Parts) -> None: ...
    def warn(self, text: str) -> None: ...
    def fail(self, error: ChatuiError) -> None: ...
    def loaded(self) -> None: ...
    def load_failed(self, error: ChatuiError) -> None: ...


class Conductor:
    """Its tasks run as `owner`'s workers, and so end with it."""

    def __init__(self, chat: Chat, owner: Widget, audience: Audience) -> None:
        self.chat = chat
        self.state = ReplyProgress()
        self.reading: Progress | None = None
        self.busy = False
        self.queued: list[Parts] = []
        self.unsent: Parts = ()
        """A message that has left the composer or the queue, and isn't in the conversation yet."""
        self._owner = owner
        self._audience = audience
        self._turnstile = asyncio.Lock()  # Held while the set-up changes. A reply waits for it.
        self._loading = self._regenerate_next = self._stopped = False
        self._typing = DraftDebouncer()
        self._reader: Worker[None] | None = None

    @property
    def working(self) -> bool:
        return self.busy or self._loading

    def require_idle(self) -> None:
        if self.busy:
            raise ChatuiError("A reply is still being written.", "Esc stops it.")

    def load(self) -> None:
        self._loading, self.state.doing = True, "Loading the model"
        self._owner.run_worker(self._load, group=_LOADING, exclusive=True)  # type: ignore[arg-type]

    def forget_figures(self) -> None:
        self.state = ReplyProgress()

    def switch_to(self, chat: Chat) -> None:
        self.require_idle()
        self._owner.workers.cancel_group(self._owner, _SETUP)
        self.chat, self.state = chat, ReplyProgress()
        self.read_ahead()

    def send(self, text: Parts) -> None:
        """Send a message now, or once the reply that is being written has ended."""
        if self.busy:
            self.queued.append(text)
            self._audience.changed()
        else:
            self.begin(partial(self.chat.send, text), unsent=text)

    def begin(self, reply: Reply, *, unsent: Parts = ()) -> None:
        """Run one of the chat's ways to get a reply. `unsent` goes back if it is refused."""
        self.require_idle()
        self.busy, self._stopped, self.unsent = True, False, unsent
        self.state.doing = "Starting"
        if self._turnstile.locked():
            self._audience.changed()
        self._owner.run_worker(self._reply(reply, unsent))

    def regenerate_at_once(self) -> None:
        """Regenerate, cutting short the reply that is being written if there is one."""
        if self.busy:
            self._regenerate_next = True
            self.chat.stop()
        else:
            self.begin(self.chat.regenerate)

    def prepare(self, change: Callable[[], Awaitable[None]]) -> None:
        """Change the conversation's set-up in the background, after any change before it."""

        async def in_turn() -> None:
            async with self._turnstile:
                await change()

        self._owner.run_worker(in_turn(), group=_SETUP)

    def read_ahead(self, delay: float = _SETTLE_S) -> None:
        """The cache no longer fits the conversation: mend it while the user reads or types."""
        if not self.busy and self._owner.is_attached:
            self._reader = self._owner.run_worker(
                partial(self._read_ahead, delay), group=_READING, exclusive=True
            )

    def typed(self, draft: Parts) -> None:
        if self._typing.change(draft) and (self._reader is None or self._reader.is_finished):
            self.read_ahead(delay=0)

    def stop(self) -> bool:
        """False if there was nothing to stop."""
        self._hand_back_queue()
        self._stopped, self._regenerate_next = True, False
        self._owner.workers.cancel_group(self._owner, _SETUP)
        self.chat.stop()
        if self.working:
            self.chat.host.backend.cancel_load()
        return self.working

    async def _load(self) -> None:
        try:
            if notices := (await self.chat.host.load(self._observe)).notices:
                self._audience.warn("\n".join(notices))
            self._audience.loaded()
            self.read_ahead()
        except LoadStopped:
            self._audience.warn("Loading was stopped. Sending a message starts it again.")
        except ChatuiError as error:
            self._audience.load_failed(error)
        self._loading = False
        if not self.busy:
            self.state.rest()
        self._audience.progressed(figures=True)

    async def _reply(self, reply: Reply, unsent: Parts) -> None:
        self._audience.progressed(figures=False)
        try:
            async with self._turnstile:
                self.unsent = ()
            if not self._stopped:
                self._audience.reply_begins()
                await reply(self._observe)
                self._audience.reply_ends()
            elif unsent:
                self._audience.hand_back(unsent)
        except ChatuiError as error:
            self._stopped = True
            self._hand_back_queue()
            if not isinstance(error, Refused):
                hint = f"What it wrote is kept, and the next message tries again. {error.hint}"
                error = ChatuiError(error.cause, hint)
            elif unsent:
                self._audience.hand_back(unsent)
            self._audience.fail(error)
        self.busy = False
        self.state.rest()
        if self._regenerate_next:
            self._regenerate_next = False
            self.begin(self.chat.regenerate)
        elif self.queued:
            self.send(self.queued.pop(0))
        elif not self._stopped:
            self.read_ahead()
        self._audience.changed()

    async def _read_ahead(self, delay: float) -> None:
        def observe(event: Event) -> None:
            is_long = isinstance(event, Progress) and event.total > _UNREMARKABLE
            self.reading = event if isinstance(event, Progress) and is_long else None
            if isinstance(event, Accepted):
                self.state.used = event.prompt_tokens
            self._audience.progressed(figures=True)

        chat = self.chat
        try:
            await asyncio.sleep(delay)
            async for draft, paused in self._typing.stages():
                if self.busy or not chat.host.info:
                    return
                # The next reply meets the same failure, and reports it.
                with suppress(ChatuiError):
                    text = render(await asyncio.to_thread(attach, draft))
                    await chat.read_ahead(observe, text, paused=paused)
        finally:
            self.reading = None
            self._audience.progressed(figures=False)

    def _hand_back_queue(self) -> None:
        while self.queued:
            self._audience.hand_back(self.queued.pop())

    def _observe(self, event: Event) -> None:
        self.state.take(event)
        self._audience.progressed(figures=not isinstance(event, Delta))
