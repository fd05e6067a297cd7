"""Trains an adapter in the background, while the chat goes on."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace
from itertools import count
from pathlib import Path

from chatui.chat.chat import Chat
from chatui.chat.events import Events, Progressed, TaskFailed
from chatui.chat.switcher import Rival
from chatui.errors import ChatuiError
from chatui.library.adapters.library import user_folder
from chatui.library.adapters.spec import AdapterSpec
from chatui.protocol.capabilities import Capability
from chatui.settings import Reasoning
from chatui.training.examples import Example
from chatui.training.job import TrainingJob
from chatui.training.planning import FEWEST, Recipe, plan
from chatui.training.run import TrainingRun, is_free_for, require_extra
from chatui.training.sources import THIS_CHAT, every_source


async def sources_for(chat: Chat) -> dict[str, list[Example]]:
    """Those with enough examples."""
    chat.model.require(Capability.ADAPTER_FILES, "Training")
    if chat.app.store.incognito:
        raise ChatuiError("An incognito chat leaves nothing behind, so it can't train an adapter.")
    if chat.app.training:
        raise ChatuiError("An adapter is being trained already.", "/train stop ends that.")
    found = await asyncio.to_thread(every_source, chat.conversation.id)
    if enough := {name: examples for name, examples in found.items() if len(examples) >= FEWEST}:
        return enough
    raise ChatuiError(
        f"Training needs at least {FEWEST} replies to learn from, and about 30 are better. "
        f"This chat has {len(found[THIS_CHAT])}.",
        "Chat on, or give several chats the same /tag. Then type /train.",
    )


def start_training(chat: Chat, source: str, examples: Sequence[Example]) -> None:
    """It belongs to the app, and so outlasts the chat."""
    require_extra()
    chat.app.training.start(_Training(chat, source).run(examples))


class _Training:
    def __init__(self, chat: Chat, source: str) -> None:
        self._chat = chat
        self._model = chat.model
        name = "my-voice" if source == THIS_CHAT else source.lstrip("#")
        self._name = "".join(each if each.isalnum() else "-" for each in name)

    @property
    def _events(self) -> Events:
        """The chat's, or once that is closed, the latest's."""
        chats = self._chat.app.chats
        return (self._chat if self._chat in chats or not chats else chats[-1]).events

    @property
    def _is_followed(self) -> bool:
        chat = self._chat
        return chat in chat.app.chats and chat.models.chosen is self._model and not chat.sides

    async def run(self, examples: Sequence[Example]) -> None:
        try:
            self._show(f"Preparing to train on {len(examples):,} examples; /train stop ends it")
            reasoning = self._chat.settings.get(Reasoning)
            job = (await plan(self._model, examples, Recipe(), reasoning, strict=False)).job
            run = TrainingRun(job, self._folder_for(job), background=True)
            await self._follow(run)
        except ChatuiError as error:
            self._events.emit(TaskFailed(error))
        else:
            self._offer_comparison(run)
        finally:
            self._show("")

    def _folder_for(self, job: TrainingJob) -> Path:
        """A run that was stopped has its folder again, and goes on."""
        names = (self._name if number == 1 else f"{self._name}-{number}" for number in count(1))
        user_folder().mkdir(parents=True, exist_ok=True)
        return next(user_folder() / n for n in names if is_free_for(job, user_folder() / n))

    async def _follow(self, run: TrainingRun) -> None:
        """The chat takes the first step that is kept. Each better one then replaces its file."""
        is_taken = False
        async with aclosing(run.remarks()) as remarks:
            async for remark in remarks:
                self._show(f"Training {run.folder.name}: {remark or run.state.progress}")
                if run.state.best_step and not is_taken:
                    is_taken = True
                    self._take(run)
        if not is_taken:
            self._take(run)

    def _take(self, run: TrainingRun) -> None:
        if self._is_followed:
            spec = AdapterSpec(str(run.folder))
            self._chat.start_change(lambda: self._chat.adapters.use(spec, alone=True))

    def _offer_comparison(self, run: TrainingRun) -> None:
        chat = self._chat
        news = f"The adapter {run.folder.name} is trained. {run.state.summary}"

        async def offer() -> None:
            await chat.adapters.refresh()  # Later, its notice of the new file would replace this.
            chat.rivals = [Rival(replace(chat.conversation.setup, adapters=()))]
            chat.events.warn(f"{news} /compare sets it beside the base model.")

        if self._is_followed:
            chat.start_change(offer)
        else:
            self._events.warn(f"{news} It is in the adapter menu.")

    def _show(self, text: str) -> None:
        self._chat.app.training_progress = text
        for chat in self._chat.app.chats:
            chat.events.emit(Progressed())
