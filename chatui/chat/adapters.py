"""Keeps a conversation's adapters in step with the model that it is used with."""

import asyncio
from collections.abc import Callable
from functools import partial

from chatui.chat.events import Changed, SessionEvent, Warned
from chatui.conversation.conversation import Conversation
from chatui.errors import ChatuiError
from chatui.models.pool import Model
from chatui.protocol.dialogue import Adapter


async def match_adapters(
    model: Model, conversation: Conversation, tell: Callable[[SessionEvent], object]
) -> None:
    """Bring back the adapters that it last had with this model, or else keep those that fit."""
    before = conversation.adapters
    is_new = model.source not in (
        conversation.adapters_owner or model.source,
        *conversation.other_adapters,
    )
    misfits = await asyncio.to_thread(model.adapters.misfits, before) if before and is_new else []
    before = conversation.adapters  # Another task may have done this meanwhile.
    conversation.switch_adapters(model.source, misfits)
    if conversation.adapters != before:
        tell(Changed())
        if misfits:
            names = ", ".join(adapter.name for adapter in misfits)
            cause = f"Switched off, because this model can't take them: {names}."
            tell(Warned(f"{cause} They come back with their own model."))


async def loadable_adapters(
    model: Model,
    conversation: Conversation,
    tell: Callable[[SessionEvent], object] = lambda _: None,
) -> tuple[Adapter, ...]:
    """Its adapters as they are on disk now, and as the model's backend takes them."""
    library, before = model.adapters, conversation.adapters
    is_compared = conversation.comparison_entry() is not None
    current = partial(library.current, may_follow=not is_compared)
    try:
        now = tuple([await asyncio.to_thread(current, each) for each in before])
        if now != before and conversation.adapters == before:
            conversation.adapters = now
            for old, new in zip(before, now, strict=True):
                if old.path != new.path:
                    tell(Warned(f"Now using {new.name}, the latest checkpoint."))
                elif old.digest not in ("", new.digest):
                    tell(Warned(f"{new.name} has changed on disk, and is #{new.digest[:6]} now."))
            tell(Changed())
        return tuple([await asyncio.to_thread(library.loadable, each) for each in now])
    except ChatuiError as error:
        hint = f"{error.hint} To go on without it: /lora none, or --lora none."
        raise ChatuiError(error.cause, hint.strip()) from None
