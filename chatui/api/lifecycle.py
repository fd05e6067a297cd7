"""Opens a script's chat, changes it, and puts it away."""

import asyncio
import logging
from pathlib import Path

from chatui.api.arguments import Changes, check_together
from chatui.backends.endpoint import Endpoint
from chatui.chat import opening
from chatui.chat.app import App
from chatui.chat.chat import Chat
from chatui.conversation.conversation import Conversation
from chatui.conversation.store import ConversationStore
from chatui.library.models.catalogue import facts_for
from chatui.settings.config import Config
from chatui.settings.shared import SharedSettings
from chatui.tools.functions import FUNCTIONS
from chatui.transfer.rescue import rescue

log = logging.getLogger("chatui")
log.addHandler(logging.NullHandler())


def new_chat(name: str | None) -> Chat:
    """It has no model yet."""
    config = Config()
    for mistake in config.mistakes:
        log.warning("%s", mistake)
    store = ConversationStore.on_disk() if name else None
    conversation = store.named(name, create=True) if store and name else Conversation()
    pool = opening.local_pool(SharedSettings(config, {}))
    return Chat(App(pool, store, recalls=True), conversation)


async def apply(chat: Chat, changes: Changes) -> None:
    """Whatever can fail comes before anything is stored. Settings act as a command's flags do."""
    shared = chat.settings.shared
    conversation = chat.conversation
    if changes.name:
        chat.app.store.require_free_name(changes.name, conversation)
    source = await asyncio.to_thread(_find, changes.model, shared.config) if changes.model else None
    model = chat.app.pool.get(source) if source else chat.model
    for spec in changes.adapters or ():
        await asyncio.to_thread(model.adapters.choose, spec)

    flags = shared.flags
    has_started = False
    shared.flags = {n: v for n, v in (flags | changes.settings).items() if v is not None}
    try:
        check_together(chat.settings.values())
        if source and model is not chat.models.chosen:
            has_started = True
            opening.start_model(chat, source)
        elif model.needs_reload:
            has_started = True
            model.start()
        info = await model.load(chat.events.emit)
        if changes.adapters is not None:
            await chat.adapters.replace(changes.adapters)
    except BaseException:
        shared.flags = flags
        if has_started:
            chat.models.fall_back()
        raise

    for notice in info.notices if has_started else ():
        log.warning("%s", notice)
    if changes.adapters == []:
        conversation.forget_other_adapters()
    if changes.system is not None:
        conversation.set_setup(system=changes.system)
    if changes.tools is not None:
        chat.app.toolbox.use_functions(changes.tools)
        chat.tools.flagged = (f"{FUNCTIONS}/*",) if changes.tools.tools else ()
    if changes.name:
        conversation.rename(changes.name)


def _find(model: str, config: Config) -> Path | Endpoint:
    source = opening.find_source(model, config)
    if isinstance(source, Path):
        facts_for(source)  # For its error, if it is no model.
    return source


def keeps_its_cache(chat: Chat) -> bool:
    conversation = chat.conversation
    is_saved = conversation.is_persistent and bool(conversation.messages)
    return is_saved and bool(chat.models.chosen and chat.model.loading().cache_disk)


def put_away(chat: Chat) -> None:
    if chat.conversation.is_persistent:
        store = chat.app.store
        if chat.models.info:
            store.note_model(chat.model.source, latest=False)
        store.leave(chat.conversation)
        rescue(store, log.warning)
        store.close()
