"""The chat for ordinary programs and notebooks: an `AsyncChat`, on a loop in its own thread."""

import asyncio
import atexit
import itertools
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeVar

from chatui.api import arguments
from chatui.api.arguments import PathName, PathNames
from chatui.api.asynchronous import AsyncChat, AsyncReply
from chatui.api.fields import Json, Message, ReplyFields
from chatui.attachments.files import read_files
from chatui.errors import UsageError
from chatui.tools.functions import Function

T = TypeVar("T")


class _LoopThread:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="chatui", daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def wait(self, work: Callable[[], Awaitable[T]]) -> T:
        """Ctrl+C cancels the work, and is then raised here."""

        async def run() -> T:
            return await work()

        if not self.is_running:
            raise UsageError("This chat has been closed.")
        future = asyncio.run_coroutine_threadsafe(run(), self._loop)
        try:
            while True:
                with suppress(TimeoutError):  # On Windows, Ctrl+C ends no wait without a limit.
                    future.exception(timeout=0.2)
                    break
        finally:
            future.cancel()
        return future.result()

    def call(self, function: Callable[[], T]) -> T:
        async def run() -> T:
            return function()

        return self.wait(run)

    def close(self) -> None:
        async def end_tasks() -> None:
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
            await self._loop.shutdown_asyncgens()

        self.wait(end_tasks)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class _Closer:
    """Closes a chat once, at the latest when the program ends."""

    def __init__(self, chat: AsyncChat, thread: _LoopThread) -> None:
        self._chat = chat
        self._thread = thread
        self._closing = threading.Lock()
        atexit.register(self.close)

    def abandon_in_thread(self) -> None:
        threading.Thread(target=self.close).start()

    def close(self, *, finish: bool = False) -> None:
        with self._closing:
            if not self._thread.is_running:
                return
            atexit.unregister(self.close)
            try:
                self._thread.wait(lambda: self._chat._settle(finish=finish))
            finally:
                self._chat._free_model()
                self._thread.close()


class Reply(ReplyFields):
    """One answer. Iterating it gives its text as that comes. Reading a field waits for its end."""

    def __init__(self, reply: AsyncReply, chat: "Chat") -> None:
        self._reply = reply
        self._chat = chat  # So that it stays open.
        self._thread = chat._thread

    def __iter__(self) -> Iterator[str]:
        pieces = self._reply._reply.pieces
        self._reply._reply.is_awaited = True
        for index in itertools.count():
            if index == len(pieces) and self._thread.is_running:
                self._thread.wait(partial(self._reply._wait_for_piece, index))
            if index == len(pieces):
                break
            yield pieces[index]
        self.as_json()  # For its error, if it has failed.

    def __str__(self) -> str:
        return self.text

    def cancel(self) -> None:
        """Stop it. What it has written stays."""
        if self._thread.is_running:
            self._thread.call(self._reply.cancel)

    def as_json(self) -> Json:
        if self._thread.is_running:
            self._thread.wait(lambda: self._reply)
        return self._reply.as_json()


class Chat:
    """A conversation with a model. With a `name`, it is the saved one of that name.

    `adapters` are what `--lora` takes, `tools` are typed functions, and the `settings` have their
    names from the config file.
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
        self._chat = AsyncChat(
            model, name=name, system=system, adapters=adapters, tools=tools, **settings
        )
        self._thread = _LoopThread()
        self._closer = _Closer(self._chat, self._thread)
        # Nothing can wait inside the garbage collector, so a thread frees a forgotten chat's model.
        self._when_forgotten = weakref.finalize(self, self._closer.abandon_in_thread)
        self._when_forgotten.atexit = False
        try:
            self._thread.wait(self._chat._open)
        except BaseException:
            self._close(finish=False)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._close(finish=kind is None)

    @property
    def messages(self) -> list[Message]:
        """The branch that is shown. It waits for the replies that nothing has begun to read."""
        if self._thread.is_running:
            self._thread.wait(self._chat._wait_for_unread)
            return self._thread.call(lambda: self._chat.messages)
        return self._chat.messages

    def send(self, text: str, attach: PathNames = (), *, logprobs: int | None = None) -> Reply:
        """`attach` takes what `--attach` does. An @ in the text is only text."""
        parts = arguments.message(text, files := arguments.attachments(attach))
        parts = (*read_files(files), *parts)  # Here, so that this call raises what is wrong.
        reply = self._thread.call(lambda: self._chat._send(parts, logprobs=logprobs))
        return Reply(reply, self)

    def regenerate(self, *, logprobs: int | None = None) -> Reply:
        """Write the last reply again. The earlier one stays as a branch."""
        reply = self._thread.call(lambda: self._chat.regenerate(logprobs=logprobs))
        return Reply(reply, self)

    def set(self, **changes: Any) -> None:
        """It takes the constructor's names, and makes all of the changes or none."""
        self._thread.wait(lambda: self._chat.set(**changes))

    def close(self) -> None:
        """Finish the replies that nothing has begun to read, save all, and free the model."""
        self._close(finish=True)

    def _close(self, *, finish: bool) -> None:
        self._when_forgotten.detach()
        self._closer.close(finish=finish)
