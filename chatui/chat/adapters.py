"""A chat's adapters: choosing them, and keeping them in step with its model and with the disk."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from chatui.backends import outcome
from chatui.chat.events import Changed, Events, Remarked
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import new_id
from chatui.errors import ChatuiError
from chatui.library.adapters.spec import AdapterSpec
from chatui.library.models import ollama
from chatui.models.pool import ModelChoice
from chatui.protocol.dialogue import Adapter
from chatui.protocol.messages import Finished, LoadAdapters


class ResolvedAdapters(NamedTuple):
    stored: tuple[Adapter, ...]
    current: tuple[Adapter, ...]
    """As they are on disk now."""
    loadable: tuple[Adapter, ...]
    """As the model's backend takes them."""


class _Abandoned(Exception):
    pass


class ChatAdapters:
    """The methods that change the set belong in `Chat.start_change`, which keeps them in order."""

    def __init__(self, models: ModelChoice, conversation: Conversation, events: Events) -> None:
        self._models = models
        self._conversation = conversation
        self._events = events

    @property
    def active(self) -> tuple[Adapter, ...]:
        return self._conversation.adapters

    def find(self, path: Path) -> Adapter | None:
        return next((adapter for adapter in self.active if adapter.path == str(path)), None)

    async def resolve(self) -> ResolvedAdapters:
        """Those that the next reply would have. This changes nothing."""
        model = self._models.current
        stored = self._conversation.adapters_with(model.source, await self._misfits())
        if not stored and self._is_new_model:
            stored = model.own_adapters
        may_follow = self._conversation.comparison_entry() is None

        def read() -> ResolvedAdapters:
            current = tuple(model.adapters.current(each, may_follow=may_follow) for each in stored)
            return ResolvedAdapters(stored, current, tuple(map(model.adapters.loadable, current)))

        try:
            return await asyncio.to_thread(read) if stored else ResolvedAdapters((), (), ())
        except ChatuiError as error:
            hint = f"{error.hint} To go on without it: /lora none, or --lora none."
            raise ChatuiError(error.cause, hint.strip()) from None

    def commit(self, resolved: ResolvedAdapters) -> None:
        """Take up what has changed on disk, unless the user has changed the set meanwhile."""
        if resolved.current == resolved.stored or self.active != resolved.stored:
            return
        self._conversation.set_setup(adapters=resolved.current)
        for old, new in zip(resolved.stored, resolved.current, strict=True):
            if old.path != new.path:
                self._events.warn(f"Now using {new.name}, the latest checkpoint.")
            elif old.digest not in ("", new.digest):
                cause = f"The adapter {new.name} has changed on disk."
                self._events.warn(f"{cause} The new version is in use.")
        self._events.emit(Changed())

    async def refresh(self) -> tuple[Adapter, ...]:
        """Bring them up to date, and give them as the backend takes them."""
        await self.match_model()
        self.commit(resolved := await self.resolve())
        return resolved.loadable

    async def match_model(self) -> None:
        """Bring back the adapters that it last had with this model.

        The first time, it keeps those that fit, or else takes the model's own.
        """
        misfits = await self._misfits()
        model = self._models.current
        before = self.active
        is_new = self._is_new_model
        left_behind = self._own_of_last_model()
        self._conversation.switch_adapters(model.source, misfits)
        if is_new and model.own_adapters and not self.active:
            self._conversation.set_setup(adapters=model.own_adapters)
        if self.active != before:
            self._events.emit(Changed())
            if names := ", ".join(each.name for each in misfits if each not in left_behind):
                cause = f"This model can't take {names}."
                self._events.warn(f"{cause} An adapter comes back on with its own model.")

    async def use(self, spec: AdapterSpec, *, alone: bool = False) -> Adapter:
        """Add an adapter, or change its values."""
        adapter = await self._choose(spec)
        await self.set([adapter] if alone else [*self.active, adapter])
        return adapter

    async def replace(self, specs: Sequence[AdapterSpec]) -> None:
        """All of them, or no change."""
        await self.match_model()
        await self.set([await self._choose(spec) for spec in specs])

    async def toggle(self, path: Path) -> None:
        await self.match_model()
        if self.find(path):
            await self.set(self._without(path))
        else:
            await self.use(AdapterSpec(str(path)))

    async def unload(self, path: Path) -> None:
        await self.match_model()
        await self.set(self._without(path))
        forgotten = self._models.current.adapters.forget(path)
        await self._request(LoadAdapters(new_id(), unload=(forgotten,)))

    @property
    def _is_new_model(self) -> bool:
        conversation = self._conversation
        known = (conversation.adapters_owner, *conversation.other_adapters)
        return self._models.current.source not in known

    def _own_of_last_model(self) -> list[Adapter]:
        """They are part of that model, so they stay with it even where they would fit the next."""
        manifest = ollama.manifest_at(Path(self._conversation.adapters_owner))
        own = manifest.blobs("adapter") if manifest else ()
        return [adapter for adapter in self.active if Path(adapter.path) in own]

    async def _misfits(self) -> Sequence[Adapter]:
        """Only a model that the conversation has never had can have any."""
        if not (self._is_new_model and self._conversation.adapters_owner and self.active):
            return ()
        misfits = await asyncio.to_thread(self._models.current.adapters.misfits, self.active)
        return [*misfits, *self._own_of_last_model()]

    async def set(self, adapters: Sequence[Adapter]) -> None:
        """Change the set for the next reply, unless the backend can't load what is new in it."""
        wanted = tuple({adapter.path: adapter for adapter in adapters}.values())
        library = self._models.current.adapters
        known = {adapter.path for adapter in self.active}
        if new := [adapter for adapter in wanted if adapter.path not in known]:
            ready = [await asyncio.to_thread(library.loadable, each) for each in new]
            await self._request(LoadAdapters(new_id(), tuple(ready)))
        self._conversation.set_setup(adapters=wanted)

    async def _request(self, request: LoadAdapters) -> None:
        model = self._models.current
        with model.in_use():
            if not model.is_in_memory:
                await model.load()
            await outcome(model.backend, request, Finished)

    def _without(self, path: Path) -> list[Adapter]:
        return [adapter for adapter in self.active if adapter.path != str(path)]

    async def _choose(self, spec: AdapterSpec) -> Adapter:
        await self.match_model()
        library = self._models.current.adapters
        loop = asyncio.get_running_loop()
        waiting = asyncio.current_task()
        shown = ""

        def report(task: str, done: int, total: int) -> None:
            nonlocal shown
            if waiting and waiting.done():
                raise _Abandoned  # A thread can't be cancelled from outside.
            if (text := f"{task}… {done / max(total, done, 1):.0%}") != shown:
                shown = text
                loop.call_soon_threadsafe(self._events.emit, Remarked(text, is_progress=True))

        adapter = await asyncio.to_thread(library.choose, spec, report)
        await asyncio.to_thread(library.loadable, adapter, report)
        if shown:
            self._events.emit(Remarked("", is_progress=True))
        if remark := library.remark(adapter):
            self._events.warn(f"{adapter.name}: {remark}")
        return adapter
