"""The models and adapters that the server offers, by name. A name is never taken for a path."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from chatui.chat.chat import Chat
from chatui.chat.settings import ChatSettings
from chatui.conversation.store import models_used
from chatui.errors import ChatuiError, did_you_mean
from chatui.library.adapters.library import AdapterLibrary
from chatui.library.models.catalogue import catalogue
from chatui.models.pool import Model, ModelChoice
from chatui.protocol.dialogue import Adapter
from chatui.serve.failures import ApiError
from chatui.serve.parameters import Defaults


@dataclass(frozen=True)
class Offer:
    name: str
    model: Model
    adapters: Mapping[str, Adapter]
    """All that fit its model."""
    adapter: str = ""
    """The one that its name asks for."""
    parent: str | None = None
    """Then, the name of its model alone."""


class ServedModels:
    """The chat's model or, if that has none, every model on this machine. `folders` are flags'."""

    def __init__(self, chat: Chat, folders: Sequence[Path], tell: Callable[[str], None]) -> None:
        self._chat = chat
        self._pool = chat.app.pool
        self._only = chat.models.chosen
        self._folders = [folder.absolute() for folder in folders]
        self._tell = tell
        self._started = {self._only: _version(self._only)} if self._only else {}
        """With the version of its file."""
        self._asked_as: dict[str, Model] = {}
        self._damaged: dict[str, ChatuiError] = {}
        self._latest: Model | None = None
        self._looking = asyncio.Lock()

    @property
    def loaded(self) -> list[Model]:
        return self._pool.loaded

    async def offers(self) -> list[Offer]:
        """As the folders are now."""
        async with self._looking:
            return await asyncio.to_thread(lambda: list(self._offers()))

    async def find(self, name: str) -> Offer:
        offers = await self.offers()
        for is_meant in (
            lambda offer: offer.name == name,
            lambda offer: offer.name.lower() in (name.lower(), f"{name.lower()}:latest"),
            lambda offer: offer.adapter == name != "",
        ):
            if len(found := list(filter(is_meant, offers))) == 1:
                return found[0]
        bases = [offer for offer in offers if not offer.adapter]
        # Claude Code asks for its own names in the background, whatever it was told to use.
        is_unnamed = not name or name.startswith("claude-")
        if self._only and (is_unnamed or not self._has_flagged_adapters(bases[0])):
            return bases[0]
        if is_unnamed:
            latest = [offer for offer in bases if offer.model is self._latest]
            if latest or len(bases) == 1:
                return (latest or bases)[0]
        if problem := self._damaged.get(name):
            raise problem
        what = (
            "The request names none of the models." if is_unnamed else f"There is no model {name}."
        )
        hint = did_you_mean(name, [offer.name for offer in offers]) or "/v1/models lists them."
        raise ApiError(404, f"{what} {hint}", param="model", code="model_not_found")

    @asynccontextmanager
    async def using(self, offer: Offer) -> AsyncIterator[Defaults]:
        """Its model is loaded, and stays so. One that is in its way leaves once it is idle."""
        model = offer.model
        version = _version(model)
        if model not in self._started or version not in (None, self._started[model]):
            model.unload()
            model.start()
            self._started[model] = version
        with model.in_use():
            was_loaded = bool(model.info)
            try:
                info = await model.load()
            except ChatuiError:
                self._started.pop(model, None)
                model.unload()
                raise
            self._latest = self._asked_as[offer.parent or offer.name] = model
            if not was_loaded:
                remarks = dict.fromkeys([info.fitting, *info.notices])
                self._tell(" ".join([f"Loaded {model.name}.", *remarks]))
            conversation = self._chat.conversation
            settings = ChatSettings(ModelChoice(self._pool, model), conversation).values()
            yield Defaults(
                settings, conversation.system, offer.adapters, offer.adapter, model.own_adapters
            )

    def _offers(self) -> Iterator[Offer]:
        for name, model in self._models().items():
            base = Offer(name, model, self._adapters(model))
            yield base
            for adapter in base.adapters:
                full_name = adapter if self._only else f"{name}+{adapter}"
                yield replace(base, name=full_name, adapter=adapter, parent=name)

    def _models(self) -> dict[str, Model]:
        if self._only:
            return {self._only.name: self._only}
        files = catalogue(self._pool.settings.config.library.model_dirs, models_used())
        self._damaged = {file.name: file.problem for file in files if file.problem}
        listed = {file.name: self._pool.get(file.target) for file in files if file.facts}
        # A namesake's arrival renames a model in the list, but its clients go on as they were.
        earlier = {n: m for n, m in self._asked_as.copy().items() if m in listed.values()}
        return listed | {name: model for name, model in earlier.items() if name not in listed}

    def _adapters(self, model: Model) -> dict[str, Adapter]:
        assert isinstance(model.adapters, AdapterLibrary)
        found = [Adapter(str(f.path), f.name, f.kind) for f in model.adapters.in_folders()]
        given = self._chat.conversation.adapters
        others = [a for a in found if all(a.path != each.path for each in given)]
        return {adapter.name: adapter for adapter in (*others, *given)}

    def _has_flagged_adapters(self, offer: Offer) -> bool:
        """Without any, there is only one thing that an unknown name can mean."""
        paths = (Path(adapter.path) for adapter in offer.adapters.values())
        in_folders = any(path.is_relative_to(folder) for path in paths for folder in self._folders)
        return in_folders or bool(self._chat.conversation.adapters)


def _version(model: Model) -> object:
    """One that is loaded goes on working when its file is deleted."""
    with suppress(OSError):
        status = os.stat(model.source)
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None
