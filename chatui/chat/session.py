"""One conversation's work in the background: its turns one at a time, loading, and reading ahead.

The coroutines that it inherits, such as `send`, raise what goes wrong. `submit` and `start` report
it as events.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from msgspec.structs import replace

from chatui.chat import events
from chatui.chat.debouncer import DraftDebouncer
from chatui.chat.progress import ReplyProgress
from chatui.chat.responder import Responder
from chatui.chat.tasks import Tasks
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message
from chatui.conversation.parts import Document, Parts, Recalled, recalled, with_passages
from chatui.errors import (
    CancelledBeforeStart,
    ChatuiError,
    LoadStopped,
    MessageTooLong,
    ReplyNotStarted,
)
from chatui.models.pool import ModelPool
from chatui.tools.toolbox import Toolbox

_SETTLE_S = 0.3  # Lets a held arrow key come to rest before anything is prefilled.
_MOST_KEPT = 8
_OFFER = (
    "Send it again to keep the attachment for recall. The model will then not see all of it, "
    "only the passages that match each message."
)

Work = Callable[[], Awaitable[object]]


class Session(Responder):
    def __init__(
        self, models: ModelPool, conversation: Conversation, toolbox: Toolbox | None = None
    ) -> None:
        super().__init__(models, conversation, toolbox)
        self.loading = False
        self.queued: list[Parts] = []
        self.turns, self.changes = Tasks(), Tasks()
        self._loads, self._prefills, self._indexing = Tasks(), Tasks(), Tasks()
        self._offered: Parts = ()
        """The documents that were too large, which the user may now keep for recall."""
        self._changing = asyncio.Lock()  # Held while the set-up changes. A turn waits for it.
        self._typing = DraftDebouncer()
        self._passages: list[Recalled] = []
        """Found in the last pause in typing."""
        self._when_idle: Callable[[], None] | None = None

    def sibling(self, conversation: Conversation) -> "Session":
        """A session for another conversation, with the flags that still apply to this one."""
        session = Session(self.models.fork(), conversation, self.tools.toolbox)
        session.settings.overridden_flags = set(self.settings.overridden_flags)
        return session

    def open(self, conversation: Conversation) -> None:
        """Go on with another conversation, and the same model."""
        self.require_idle()
        self.changes.cancel()
        self.conversation, self.progress = conversation, ReplyProgress()
        self.settings = self.settings.for_conversation(conversation)
        self.start_prefill()

    def close(self) -> None:
        self.listener = lambda _: None
        for tasks in (self.turns, self.changes, self._loads, self._prefills, self._indexing):
            tasks.cancel()

    def submit(self, draft: Parts) -> None:
        """Send a draft in the background: now, or once the turns before it have ended."""
        if self.busy:
            self.queued.append(draft)
            self.listener(events.Changed())
        else:
            self.start(partial(self.send_draft, draft), unsent=draft)

    async def send_draft(self, draft: Parts) -> None:
        """As `send`, with the files that the draft mentions."""
        if not (parts := await self.attach(draft)):
            return
        try:
            await self.send(self.keeping_offered(parts))
            self._offered = ()
        except MessageTooLong as error:
            documents = tuple(part for part in parts if isinstance(part, Document))
            if not documents or documents == self._offered:
                self._offered = ()
                raise
            if not self.recall.is_on(self.settings):
                hint = f"{error.hint} With recall on, the model could see passages of it."
                raise MessageTooLong(error.cause, hint) from None
            if len(documents) > _MOST_KEPT:
                raise MessageTooLong(
                    error.cause, "/knowledge FOLDER recalls passages from it."
                ) from None
            self._offered = documents
            raise MessageTooLong(error.cause, _OFFER) from None

    def keeping_offered(self, parts: Parts) -> Parts:
        return tuple(
            replace(p, for_recall=True) if isinstance(p, Document) and p in self._offered else p
            for p in parts
        )

    def start(self, turn: Work, *, unsent: Parts = ()) -> None:
        """Run a turn in the background. `unsent` is returned to the front if it is refused."""
        self.require_idle()
        self.busy, self._stopped, self.unsent = True, False, unsent
        self.progress.doing = "Starting"
        self._passages = []
        self.listener(events.Changed() if self._changing.locked() else events.Progressed())
        self.turns.start(self._run(turn, unsent))

    def start_load(self) -> None:
        self.loading, self.progress.doing = True, "Loading the model"
        self._loads.cancel()
        self._loads.start(self._load())

    def start_change(self, change: Work) -> None:
        """Change the set-up in the background, after any change before it."""

        async def in_order() -> None:
            async with self._changing:
                with self._reporting_failures():
                    await change()

        self.changes.start(in_order())

    def start_prefill(self, delay: float = _SETTLE_S) -> None:
        """The cache no longer fits the conversation: update it while the user reads or types."""
        if self.recall.is_on(self.settings) and (folders := self.recall.folders(self.settings)):
            self._indexing.cancel()
            self._indexing.start(self.recall.index(folders))
        if not self.busy:
            self._prefills.cancel()
            self._prefills.start(self._prefill_while_typing(delay))

    def typed(self, draft: Parts) -> None:
        if self._typing.change(draft) and not self._prefills:
            self.start_prefill(delay=0)

    def stop(self) -> bool:
        """Stop the turn and all that waits for it. False if there was nothing to stop."""
        self._return_queue()
        self._stopped, self._when_idle = True, None
        self.changes.cancel()
        self.stop_reply()
        self.tools.stop()
        if self.progress.prefill and not self.busy:
            self._prefills.cancel()
            return True
        if (self.busy or self.loading) and self.models.chosen:
            self.model.backend.cancel_load()
        return self.busy or self.loading

    def when_idle(self, then: Callable[[], None]) -> None:
        """Call this now, or when the turn ends and before any queued draft is sent."""
        if self.busy:
            self._when_idle = then
        else:
            then()

    def require_idle(self) -> None:
        if self.busy:
            raise ChatuiError("A reply is still being written.", "Esc stops it.")

    async def _run(self, turn: Work, unsent: Parts) -> None:
        failure = None
        try:
            async with self._changing:
                pass
            if not self._stopped:
                await turn()
        except CancelledBeforeStart:
            self.unsent = unsent
        except ReplyNotStarted as error:
            failure, self.unsent = ChatuiError(error.cause, error.hint), unsent
        except ChatuiError as error:
            hint = f"What it wrote is kept, and the next message tries again. {error.hint}"
            failure = ChatuiError(error.cause, hint)
        if failure:
            self._stopped = True
            self._return_queue()
            self.listener(events.TaskFailed(failure))
        unsent, then = self.unsent, self._when_idle
        self.busy, self.unsent, self._when_idle = False, (), None
        self.progress.rest()
        if unsent:
            self.listener(events.DraftReturned(unsent))
        if then:
            with self._reporting_failures():
                then()
        elif self.queued:
            self.submit(self.queued.pop(0))
        elif not self._stopped:
            self.start_prefill()
        self.listener(events.Changed())

    async def _load(self) -> None:
        try:
            if notices := (await self.model.load(self._observe)).notices:
                self.listener(events.Warned("\n".join(notices)))
            self.listener(events.ModelLoaded())
            self.start_prefill()
        except LoadStopped:
            self.listener(events.Warned("Loading was stopped. Sending a message starts it again."))
        except ChatuiError as error:
            self.listener(events.LoadFailed(error))
        self.loading = False
        if not self.busy:
            self.progress.rest()
        self.listener(events.Progressed())

    async def _prefill_while_typing(self, delay: float) -> None:
        try:
            await asyncio.sleep(delay)
            async for draft, paused in self._typing.stages():
                if self.busy or not self.models.info:
                    return
                with suppress(ChatuiError):  # The next turn meets the same failure, and reports it.
                    await self.match_adapters()
                    parts = self.keeping_offered(await self.check_media(await self.attach(draft)))
                    question = Message(role="user", parts=parts)
                    if paused and parts and self.reads_ahead:
                        await self.recall_for(question)
                        self._passages = recalled(question.parts)
                    self._passages = self._passages if parts else []
                    await self.prefill(with_passages(parts, self._passages), paused=paused)
        finally:
            self.progress.prefill = None
            self.listener(events.Progressed())

    @contextmanager
    def _reporting_failures(self) -> Iterator[None]:
        try:
            yield
        except ChatuiError as error:
            self.listener(events.TaskFailed(error))

    def _return_queue(self) -> None:
        while self.queued:
            self.listener(events.DraftReturned(self.queued.pop()))
