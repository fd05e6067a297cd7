"""Loads, reloads and switches the models under the open chats."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from chatui.backends.endpoint import Endpoint
from chatui.chat.events import Events, LoadFailed, ModelChanging, ModelLoaded, TaskFailed
from chatui.conversation.record import Setup
from chatui.errors import ChatuiError
from chatui.models.pool import Model, ModelChoice, ModelPool
from chatui.settings import Loading, schema
from chatui.settings.layers import Source


class Rival(NamedTuple):
    """What a conversation is compared with."""

    setup: Setup
    model: Model | None = None
    """None for the conversation's own."""


class ModelUser(Protocol):
    """What the switcher uses of a chat."""

    models: ModelChoice
    events: Events
    rivals: list[Rival]
    loading: bool

    @property
    def busy(self) -> bool: ...

    def start_load(self) -> None: ...

    def forget_figures(self) -> None: ...

    def match_adapters(self) -> None: ...


class _Reload(NamedTuple):
    chat: ModelUser
    source: Path | Endpoint | None = None
    """None for the same model with other settings."""
    alone: bool = False


class ModelSwitcher:
    """A change waits until no reply is being written, in any chat."""

    def __init__(self, pool: ModelPool, chats: Callable[[], Sequence[ModelUser]]) -> None:
        self._pool = pool
        self._chats = chats
        self._due: _Reload | None = None
        self._is_switching = False

    def switch(self, chat: ModelUser, source: Path | Endpoint, *, alone: bool) -> None:
        """Unless it switches `alone`, the chats that share its model go with it."""
        model = chat.models.chosen
        is_in_use = model and model.source == str(source) and (model.info or chat.loading)
        self._due = None if is_in_use else _Reload(chat, source, alone)
        self.reload_if_needed(chat)

    def reload_if_needed(self, chat: ModelUser) -> None:
        """For after a change to the settings."""
        model = chat.models.chosen
        if not (self._due and self._due.source):
            with chat.events.reporting_failures():
                self._due = _Reload(chat) if model and model.needs_reload else None
        if self._due and self._is_busy:
            chat.events.remark("The model reloads after the current reply")
        self.reload_if_idle()

    def reload(self, chat: ModelUser) -> None:
        """At once, whatever that interrupts."""
        self._apply(self._due or _Reload(chat))

    def reload_if_idle(self) -> None:
        """It also unloads the models that no chat uses any longer."""
        if self._due and not self._is_busy:
            self._apply(self._due)
        elif len(self._pool.loaded) > 1:
            self._pool.keep_only(self._in_use())

    def fall_back(self, chat: ModelUser) -> bool:
        """After a load has failed, load what last worked. False if nothing else has."""
        alike = self._alike(chat)
        has_worked = chat.models.fall_back(self._in_use(without=alike))
        for other in alike:
            other.models.chosen = chat.models.chosen
        if has_worked:
            chat.start_load()
        return has_worked

    def loaded(self, chat: ModelUser) -> None:
        chat.events.emit(ModelLoaded(self._is_switching))
        self._is_switching = False
        for each in self._chats():
            each.match_adapters()

    def failed(self, chat: ModelUser, error: ChatuiError) -> None:
        if not self._is_switching and self.fall_back(chat):
            hint = f"The earlier settings are back. {error.hint}"
            chat.events.emit(TaskFailed(ChatuiError(error.cause, hint)))
            return
        layers = chat.models.chosen.layers() if chat.models.chosen else {}
        configured = {*layers.get(Source.MODEL, ()), *layers.get(Source.EVERYTHING, ())}
        if configured & set(schema(Loading)):
            hint = f"{error.hint} Some of its settings come from {self._pool.settings.config.path}."
            error = ChatuiError(error.cause, hint.strip())
        chat.events.emit(LoadFailed(error))

    @property
    def _is_busy(self) -> bool:
        return any(chat.busy for chat in self._chats())

    def _alike(self, chat: ModelUser) -> list[ModelUser]:
        return [other for other in self._chats() if other.models.chosen is chat.models.chosen]

    def _in_use(self, without: Collection[ModelUser] = ()) -> set[Model]:
        """Those that a chat uses, or would use in its next comparison."""
        chosen = {chat.models.chosen for chat in self._chats() if chat not in without}
        rivals = {rival.model for chat in self._chats() for rival in chat.rivals}
        return set(filter(None, chosen | rivals))

    def _apply(self, reload: _Reload) -> None:
        self._due = None
        chat = reload.chat
        if chat not in self._chats():  # It has been closed, so one with its model stands in.
            if reload.alone or not (alike := self._alike(chat)):
                return
            chat = alike[-1]
        try:
            if reload.source:
                self._is_switching = True
                self._switch(chat, reload.source, alone=reload.alone)
            else:
                chat.models.current.start()
        except ChatuiError as error:
            self.failed(chat, error)
            return
        for each in self._chats():
            each.forget_figures()
            each.events.emit(ModelChanging())
        chat.start_load()

    def _switch(self, chat: ModelUser, source: Path | Endpoint, *, alone: bool) -> None:
        followers = [chat] if alone else self._alike(chat)
        if not alone:
            old = chat.models.chosen
            chat.rivals = [r._replace(model=None) if r.model is old else r for r in chat.rivals]
        try:
            chat.models.use(source, self._in_use(without=followers))
        finally:
            for follower in followers:
                follower.models.chosen = chat.models.chosen
