"""Changes a pane's adapters in the background, one change after another."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from textual.worker import get_current_worker

from chatui.errors import ChatuiError
from chatui.library.adapters.spec import AdapterSpec
from chatui.protocol.dialogue import Adapter
from chatui.tui.widgets.pane import Pane


class _Abandoned(Exception):
    pass


class AdapterChanges:
    """Each change starts from the set that the one before it left, however fast keys come."""

    def __init__(self, pane: Pane) -> None:
        self._pane = pane
        self.watcher: Callable[[str | ChatuiError], None] | None = None
        """The open menu, which is told of progress and failures in the pane's place."""

    @property
    def active(self) -> tuple[Adapter, ...]:
        return self._pane.chat.conversation.adapters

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
                await self._set(self._without(str(path)))
            else:
                await self._use(AdapterSpec(str(path)))

        self._queue(change)

    def replace(self, specs: Sequence[AdapterSpec], then: Callable[[], None]) -> None:
        """All of them, or no change. `then` follows a change that worked."""

        async def change() -> None:
            chosen = [await self._choose(spec) for spec in specs]
            await self._set(list({adapter.path: adapter for adapter in chosen}.values()))

        self._queue(change, then)

    def clear(self) -> None:
        self._queue(lambda: self._set(()))

    def unload(self, path: Path) -> None:
        async def change() -> None:
            await self._set(self._without(str(path)))
            await self._pane.chat.unload_adapter(path)

        self._queue(change)

    def _without(self, path: str) -> list[Adapter]:
        return [adapter for adapter in self.active if adapter.path != path]

    async def _use(self, spec: AdapterSpec, *, alone: bool = False) -> Adapter:
        adapter = await self._choose(spec)
        kept = {} if alone else {other.path: other for other in self.active}
        await self._set(list((kept | {adapter.path: adapter}).values()))
        return adapter

    async def _choose(self, spec: AdapterSpec) -> Adapter:
        library = self._pane.chat.host.adapters
        loop = asyncio.get_running_loop()
        worker = get_current_worker()
        shown = ""

        def report(task: str, done: int, total: int) -> None:
            nonlocal shown
            if worker.is_cancelled:
                raise _Abandoned  # A thread can't be cancelled from outside.
            if (text := f"{task}… {done / max(total, done, 1):.0%}") != shown:
                loop.call_soon_threadsafe(self._tell, shown := text)

        adapter = await asyncio.to_thread(library.choose, spec, report)
        await asyncio.to_thread(library.loadable, adapter, report)
        return adapter

    async def _set(self, adapters: Sequence[Adapter]) -> None:
        if tuple(adapters) != self.active:
            await self._pane.chat.use_adapters(adapters)
            self._pane.changed()
            self._pane.work.read_ahead()

    def _queue(
        self, change: Callable[[], Awaitable[object]], then: Callable[[], None] = lambda: None
    ) -> None:
        async def run() -> None:
            try:
                await change()
            except ChatuiError as error:
                self._tell(error)
            else:
                self._tell("")
                then()

        self._pane.work.prepare(run)

    def _tell(self, news: str | ChatuiError) -> None:
        if self.watcher:
            self.watcher(news)
        elif isinstance(news, ChatuiError):
            self._pane.fail(news)
        else:
            self._pane.flash(news)
        self._pane.redraw()
