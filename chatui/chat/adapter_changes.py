"""Changes a conversation's adapters in the background, one change after another."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from chatui.backends import outcome
from chatui.chat.adapters import loadable_adapters
from chatui.chat.events import Changed, Warned
from chatui.chat.session import Session
from chatui.conversation.message import new_id
from chatui.errors import ChatuiError
from chatui.library.adapters.library import AdapterLibrary
from chatui.library.adapters.server import ServerAdapters
from chatui.library.adapters.spec import AdapterSpec
from chatui.protocol.dialogue import Adapter
from chatui.protocol.messages import Finished, LoadAdapters


class _Abandoned(Exception):
    pass


class AdapterChanges:
    """Each change starts from the set that the one before it left, however fast keys come."""

    def __init__(self, session: Session, watcher: Callable[[str | ChatuiError], None]) -> None:
        self._session = session
        self.watcher = watcher
        """Told of progress and of failures, and given empty text after a change that worked."""

    @property
    def active(self) -> tuple[Adapter, ...]:
        return self._session.conversation.adapters

    def find(self, path: Path) -> Adapter | None:
        return next((adapter for adapter in self.active if adapter.path == str(path)), None)

    def use(self, spec: Callable[[], AdapterSpec], *, alone: bool = False) -> None:
        """Add an adapter or change its values. `spec` is asked when this change's turn comes."""
        self._queue(lambda: self._use(spec(), alone=alone))

    def add(self, source: str, then: Callable[[Path], None]) -> None:
        """`then` is told where it was found, once it is in use."""

        async def change() -> None:
            then(Path((await self._use(AdapterSpec(source))).path))

        self._queue(change)

    def toggle(self, path: Path) -> None:
        async def change() -> None:
            if self.find(path):
                await self.set(self._without(str(path)))
            else:
                await self._use(AdapterSpec(str(path)))

        self._queue(change)

    def replace(self, specs: Sequence[AdapterSpec], then: Callable[[], None]) -> None:
        """All of them, or no change. `then` follows a change that worked."""

        async def change() -> None:
            chosen = [await self._choose(spec) for spec in specs]
            await self.set(list({adapter.path: adapter for adapter in chosen}.values()))

        self._queue(change, then)

    async def follow(self) -> bool:
        """Take up any new checkpoints of the runs that are followed. Whether there were some."""
        before, session = self.active, self._session
        if any(adapter.follows for adapter in before):
            await loadable_adapters(session.model, session.conversation, session.listener)
        return self.active != before

    def clear(self) -> None:
        self._queue(lambda: self.set(()))

    def unload(self, path: Path) -> None:
        async def change() -> None:
            await self.set(self._without(str(path)))
            await self._request(LoadAdapters(new_id(), unload=(self._library.forget(path),)))

        self._queue(change)

    async def set(self, adapters: Sequence[Adapter]) -> None:
        """Change the set for the next reply, unless the backend can't load what is new in it."""
        if tuple(adapters) == self.active:
            return
        known = {adapter.path for adapter in self.active}
        if new := [adapter for adapter in adapters if adapter.path not in known]:
            ready = [await asyncio.to_thread(self._library.loadable, each) for each in new]
            await self._request(LoadAdapters(new_id(), tuple(ready)))
        self._session.conversation.adapters = tuple(adapters)
        self._session.conversation.save()
        self._session.listener(Changed())

    @property
    def _library(self) -> AdapterLibrary | ServerAdapters:
        return self._session.model.adapters

    async def _request(self, request: LoadAdapters) -> None:
        with (model := self._session.model).in_use():
            if not model.is_in_memory:
                await model.load()
            await outcome(model.backend, request, Finished)

    def _without(self, path: str) -> list[Adapter]:
        return [adapter for adapter in self.active if adapter.path != path]

    async def _use(self, spec: AdapterSpec, *, alone: bool = False) -> Adapter:
        adapter = await self._choose(spec)
        kept = {} if alone else {other.path: other for other in self.active}
        await self.set(list((kept | {adapter.path: adapter}).values()))
        return adapter

    async def _choose(self, spec: AdapterSpec) -> Adapter:
        library, loop, waiting = self._library, asyncio.get_running_loop(), asyncio.current_task()
        shown = ""

        def report(task: str, done: int, total: int) -> None:
            nonlocal shown
            if waiting and waiting.done():
                raise _Abandoned  # A thread can't be cancelled from outside.
            if (text := f"{task}… {done / max(total, done, 1):.0%}") != shown:
                loop.call_soon_threadsafe(self.watcher, shown := text)

        adapter = await asyncio.to_thread(library.choose, spec, report)
        await asyncio.to_thread(library.loadable, adapter, report)
        if remark := library.remark(adapter):
            self._session.listener(Warned(f"{adapter.name}: {remark}"))
        return adapter

    def _queue(
        self, change: Callable[[], Awaitable[object]], then: Callable[[], None] = lambda: None
    ) -> None:
        async def run() -> None:
            try:
                await self._session.match_adapters()
                await change()
            except ChatuiError as error:
                self.watcher(error)
            else:
                self.watcher("")
                self._session.start_prefill()
                then()

        self._session.start_change(run)
