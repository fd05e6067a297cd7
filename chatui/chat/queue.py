"""Decides what a chat runs next."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Generator
from enum import Enum, auto
from typing import Any, Generic, TypeVar

from chatui.chat.events import DraftReturned, Events, TaskFailed
from chatui.conversation.parts import Parts
from chatui.errors import CancelledBeforeStart, ChatuiError, ReplyNotStarted

T = TypeVar("T")


class Tasks:
    """Tasks that are cancelled together. A bug in one goes to the loop's exception handler."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def __bool__(self) -> bool:
        return bool(self._running)

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        task.add_done_callback(lambda _: task.cancelled() or task.result())

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    async def wait(self) -> None:
        while self._running:
            await asyncio.wait(self._running)


class QueuedTurn(Generic[T]):
    """Work that has the conversation to itself. Awaiting it gives its result, or its error."""

    needs_the_turns_before = False
    """Whether it is dropped if one of those fails."""

    def __init__(self, work: Callable[["QueuedTurn[T]"], Awaitable[T]], draft: Parts = ()) -> None:
        self.draft = draft
        self.unsent = draft
        """The draft, until that is a message. What is left at the end goes back to the user."""
        self.is_cancelled = False
        self.is_awaited = False
        self.error: BaseException | None = None
        self.interrupt: Callable[[], None] = lambda: None
        """The work sets this, to hear of `cancel`."""
        self._work = work
        self._result: T
        self.ended = asyncio.Event()

    @property
    def has_ended(self) -> bool:
        return self.ended.is_set()

    def cancel(self) -> None:
        """What it has written stays."""
        if not self.has_ended:
            self.is_cancelled = True
            self.interrupt()

    async def run(self) -> None:
        if self.is_cancelled:
            raise CancelledBeforeStart
        self._result = await self._work(self)

    def end(self, error: BaseException | None = None) -> None:
        self.error = error
        self.ended.set()

    async def wait(self) -> T:
        self.is_awaited = True
        await self.ended.wait()
        return self.result

    @property
    def result(self) -> T:
        """Once it has ended."""
        if self.error:
            raise self.error
        return self._result

    def __await__(self) -> Generator[Any, None, T]:
        return self.wait().__await__()


class State(Enum):
    IDLE = auto()
    RUNNING = auto()
    STOPPING = auto()


class TurnQueue:
    """Turns run one at a time, in their order, and each ends by taking the next.

    Changes to the set-up don't wait for a reply. They run in an order of their own, and a turn
    begins only once there is none left.
    """

    def __init__(
        self,
        events: Events,
        on_start: Callable[[], None],
        on_end: Callable[[QueuedTurn[Any]], None],
    ) -> None:
        self._events = events
        self._on_start = on_start
        self._on_end = on_end
        self._current: QueuedTurn[Any] | None = None
        self._waiting: deque[QueuedTurn[Any]] = deque()
        self._abandoned: list[Parts] = []
        self._turns = Tasks()
        self._changes = Tasks()
        self._changing = asyncio.Lock()

    def __bool__(self) -> bool:
        """Whether it has any turn or change."""
        return bool(self._turns or self._changes)

    @property
    def state(self) -> State:
        if self._current is None:
            return State.IDLE
        return State.STOPPING if self._current.is_cancelled else State.RUNNING

    @property
    def queued(self) -> list[Parts]:
        """The drafts that are waiting for their turn."""
        return [turn.draft for turn in self._waiting if turn.draft]

    @property
    def unsent(self) -> list[Parts]:
        """Every draft that has left the front and isn't a message yet."""
        current = self._current.unsent if self._current else ()
        return [draft for draft in (*self._abandoned, current, *self.queued) if draft]

    def add(self, turn: QueuedTurn[Any], *, first: bool = False) -> None:
        self._waiting.insert(0 if first else len(self._waiting), turn)
        if self._current is None:
            self._take_next()

    def add_change(self, change: Callable[[], Awaitable[object]]) -> None:
        async def in_order() -> None:
            async with self._changing:
                with self._events.reporting_failures():
                    await change()

        self._changes.start(in_order())

    def stop(self) -> None:
        """Stop the turn that is running, and drop all that waits."""
        self._drop(list(self._waiting), CancelledBeforeStart())
        self._changes.cancel()
        if self._current:
            self._current.cancel()

    def close(self) -> None:
        """Drafts stay in `unsent`, for the front to save."""
        self._changes.cancel()
        self._turns.cancel()
        self._abandon()

    async def wait(self) -> None:
        while self:
            await self._changes.wait()
            await self._turns.wait()

    def _take_next(self) -> None:
        self._current = self._waiting.popleft() if self._waiting else None
        if self._current:
            self._turns.start(self._run(self._current))
            self._on_start()

    async def _run(self, turn: QueuedTurn[Any]) -> None:
        try:
            await self._changes.wait()
            await turn.run()
        except ChatuiError as error:
            self._fail(turn, error)
        except Exception as bug:
            self._abandon(bug)
            if turn.is_awaited:
                return
            raise
        except BaseException:
            self._abandon()
            raise
        else:
            turn.end()
        self._return_draft(turn)
        self._take_next()
        self._on_end(turn)

    def _fail(self, turn: QueuedTurn[Any], error: ChatuiError) -> None:
        turn.end(error)
        if isinstance(error, ReplyNotStarted):
            turn.unsent = turn.draft
        if isinstance(error, CancelledBeforeStart):
            return
        dropped = CancelledBeforeStart(f"The message before this one failed. {error.cause}")
        self._drop([each for each in self._waiting if each.needs_the_turns_before], dropped)
        if turn.needs_the_turns_before and not isinstance(error, ReplyNotStarted):
            hint = f"The partial reply is saved. Send a message to try again. {error.hint}"
            error = ChatuiError(error.cause, hint.strip())
        self._events.emit(TaskFailed(error))

    def _drop(self, turns: list[QueuedTurn[Any]], error: ChatuiError) -> None:
        """The latest goes back first, since a front puts each above those that it has."""
        for turn in reversed(turns):
            self._waiting.remove(turn)
            turn.end(error)
            self._return_draft(turn)

    def _return_draft(self, turn: QueuedTurn[Any]) -> None:
        if draft := turn.unsent:
            turn.unsent = ()
            self._events.emit(DraftReturned(draft))

    def _abandon(self, error: Exception | None = None) -> None:
        self._abandoned = self.unsent
        for turn in filter(None, (self._current, *self._waiting)):
            turn.end(error or ChatuiError("The chat was closed."))
        self._current = None
        self._waiting.clear()
