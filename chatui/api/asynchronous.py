"""The chat for `async` programs. The blocking one is written on it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

from chatui.api import arguments, lifecycle
from chatui.api.arguments import Changes, PathName, PathNames
from chatui.api.fields import UNWRITTEN, Json, Message, ReplyFields, reply_json
from chatui.chat.chat import Chat
from chatui.chat.events import ChatEvent, ReplyEnded, Warned
from chatui.chat.queue import QueuedTurn
from chatui.chat.writing.reply import Reply
from chatui.conversation.parts import Parts, join_drafts
from chatui.errors import CancelledBeforeStart, ChatuiError, UsageError
from chatui.protocol.messages import Notice
from chatui.tools.functions import Function


class AsyncReply(ReplyFields):
    """One answer. `async for` gives its text as that comes, and its fields follow an `await`."""

    def __init__(self, reply: Reply, *, with_logprobs: bool) -> None:
        self._reply = reply
        self._with_logprobs = with_logprobs
        self._was_cancelled = False

    async def __aiter__(self) -> AsyncIterator[str]:
        with self._stopping_if_cancelled():
            async for text in self._reply:
                yield text

    def __await__(self) -> Generator[Any, None, Self]:
        return self._wait().__await__()

    def cancel(self) -> None:
        """Stop it. What it has written stays."""
        self._was_cancelled = True
        self._reply.cancel()

    def as_json(self) -> Json:
        if not self._reply.has_ended:
            raise UsageError("The reply hasn't ended yet.", "Await it first: `await reply`.")
        self._reply.is_awaited = True
        message = UNWRITTEN
        with self._stopping_if_cancelled():
            message = self._reply.result
        return reply_json(self._reply, message, with_logprobs=self._with_logprobs)

    async def _wait(self) -> Self:
        with self._stopping_if_cancelled():
            await self._reply
        return self

    async def _wait_for_piece(self, index: int) -> None:
        with self._stopping_if_cancelled():
            await self._reply.wait_for_piece(index)

    @contextmanager
    def _stopping_if_cancelled(self) -> Iterator[None]:
        try:
            yield
        except asyncio.CancelledError:
            self.cancel()
            raise
        except CancelledBeforeStart:
            if not self._was_cancelled:
                raise


class AsyncChat:
    """A conversation with a model. With a `name`, it is the saved one of that name.

    `adapters` are what `--lora` takes, `tools` are typed functions, and the `settings` have their
    names from the config file. What is asked of it happens in that order.
    """

    def __init__(
        self,
        model: PathName,
        *,
        name: str | None = None,
        system: str | None = None,
        adapters: PathNames | None = None,
        tools: Iterable[Function] | None = None,
        **settings: Any,
    ) -> None:
        own = {"name": name, "system": system, "adapters": adapters, "tools": tools}
        given = {key: value for key, value in own.items() if value is not None}
        self._initial = arguments.read_changes({"model": model, **given, **settings})
        self._name = self._initial.name
        self._initial.name = None  # It says which conversation to open, and renames none.
        self._opened: Chat | None = None
        self._opening: QueuedTurn[None] | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._turns: list[QueuedTurn[Any]] = []
        """Those that may yet fail, or that have failed unnoticed."""
        self._cache_is_behind = False
        self._is_closed = False

    @classmethod
    def _of(cls, chat: Chat) -> Self:
        """For a front of chatui's own, which has opened the chat and closes it."""
        script = cls(chat.model.source)
        script._opened = chat
        script._loop = asyncio.get_running_loop()
        return script

    async def __aenter__(self) -> Self:
        try:
            await self._open()
        except BaseException:
            await self._close(finish=False)
            raise
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self._close(finish=kind is None)

    @property
    def messages(self) -> list[Message]:
        """The branch that is shown."""
        chat = self._opened or self._chat()
        return [Message(m.role, m.text, m.kind) for m in chat.conversation.messages]

    def send(self, text: str, attach: PathNames = (), *, logprobs: int | None = None) -> AsyncReply:
        """`attach` takes what `--attach` does. An @ in the text is only text."""
        files = arguments.attachments(attach)
        return self._send(arguments.message(text, files), files, logprobs=logprobs)

    def regenerate(self, *, logprobs: int | None = None) -> AsyncReply:
        """Write the last reply again. The earlier one stays as a branch."""
        reply = self._chat().regenerate(logprobs=arguments.logprobs(logprobs))
        self._watch(reply)
        return AsyncReply(reply, with_logprobs=logprobs is not None)

    def set(self, **changes: Any) -> Awaitable[None]:
        """It takes the constructor's names, and makes all of the changes or none."""
        checked = arguments.read_changes(changes)
        if checked.name and not self._name:
            raise UsageError("A chat that was opened without a name can't be given one.")
        return self._queue(self._chat(), checked)

    async def close(self) -> None:
        """Finish the replies that nothing has begun to read, save all, and free the model."""
        await self._close(finish=True)

    def _send(
        self, parts: Parts, files: Sequence[str] = (), *, logprobs: int | None = None
    ) -> AsyncReply:
        reply = self._chat().send(parts, files, logprobs=arguments.logprobs(logprobs))
        self._watch(reply)
        return AsyncReply(reply, with_logprobs=logprobs is not None)

    def _chat(self) -> Chat:
        """The first call begins to open it."""
        if self._is_closed:
            raise UsageError("This chat has been closed.")
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            hint = "Elsewhere, use chatui.Chat."
            raise UsageError("An AsyncChat works only inside an event loop.", hint) from None
        if self._opened is None:
            self._opened = lifecycle.new_chat(self._name)
            self._opened.events.subscribe(self._on_event)
            self._loop = loop
            self._opening = self._queue(self._opened, self._initial)
        if loop is not self._loop:
            raise UsageError("An AsyncChat works only in the event loop that first used it.")
        if self._opening and self._opening.error:
            raise self._opening.error
        return self._opened

    async def _open(self) -> None:
        self._chat()
        if self._opening:
            await self._opening

    async def _wait_for_unread(self) -> None:
        for turn in list(self._turns):
            if not turn.is_awaited:
                await turn.ended.wait()

    def _watch(self, turn: QueuedTurn[Any]) -> None:
        self._turns = [t for t in self._turns if not t.has_ended or (t.error and not t.is_awaited)]
        self._turns.append(turn)

    def _queue(self, chat: Chat, changes: Changes) -> QueuedTurn[None]:
        async def change(_: QueuedTurn[None]) -> None:
            before = chat.conversation.setup
            await lifecycle.apply(chat, changes)
            if changes is not self._initial and chat.conversation.setup != before:
                self._cache_is_behind = True

        turn = QueuedTurn(change)
        chat.turns.add(turn)
        self._watch(turn)
        return turn

    def _on_event(self, event: ChatEvent) -> None:
        if isinstance(event, ReplyEnded):
            self._cache_is_behind = False
        elif isinstance(event, Warned | Notice) and event.text:
            lifecycle.log.warning("%s", event.text)

    async def _close(self, *, finish: bool) -> None:
        try:
            await self._settle(finish=finish)
        finally:
            await asyncio.to_thread(self._free_model)

    def _free_model(self) -> None:
        """It waits while the cache is saved."""
        if self._opened:
            self._opened.app.pool.close()

    async def _settle(self, *, finish: bool) -> None:
        """All of closing but the model's part. Unless it is to `finish`, everything is stopped."""
        chat = self._opened
        was_closed = self._is_closed
        self._is_closed = True
        if chat is None or was_closed:
            return
        conversation = chat.conversation
        try:
            if not finish and (unsent := chat.turns.unsent):
                conversation.set_draft(join_drafts(conversation.draft, *unsent))
            if not finish:
                chat.stop()
            for turn in self._turns:
                if isinstance(turn, Reply) and turn.is_awaited:
                    turn.cancel()  # Its reader has left.
            await chat.wait()
            if finish and conversation.is_persistent:
                await chat.summary.wait()
            if finish and self._cache_is_behind and lifecycle.keeps_its_cache(chat):
                with suppress(ChatuiError):  # The next run then reads it.
                    await chat.read_ahead.prefill()
        finally:
            chat.close()
            await chat.wait()
            await chat.app.toolbox.close()
            conversation.messages[:]  # `messages` works on, without the store.
            lifecycle.put_away(chat)
        if finish and conversation.unwritten and (error := conversation.store_error):
            raise ChatuiError(f"The conversation was not saved. {error.cause}", error.hint)
        for turn in self._turns if finish else ():
            if turn.error and not (turn.is_awaited or isinstance(turn.error, CancelledBeforeStart)):
                raise turn.error
