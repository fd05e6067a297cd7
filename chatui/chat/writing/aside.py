"""Has the model write something that is no reply of the conversation's."""

from collections.abc import Callable
from contextlib import aclosing

from chatui.conversation.message import Message, Provenance
from chatui.conversation.parts import from_text
from chatui.models.pool import Model
from chatui.protocol.messages import Delta, Event, Finished, Generate, WasThinking


async def write_aside(model: Model, request: Generate, watch: Callable[[Event], None]) -> Message:
    text = ""
    with model.in_use():
        info = await model.load()
        async with aclosing(model.backend.request(request)) as events:
            async for event in events:
                watch(event)
                if isinstance(event, Delta):
                    text += event.text
                elif isinstance(event, WasThinking):
                    text = ""
    assert isinstance(event, Finished)
    provenance = Provenance(model=info.name, finish_reason=event.reason, usage=event.usage)
    return Message(
        id=request.id,
        role="assistant",
        parts=from_text(text.strip()),
        sampled=event.sampled,
        provenance=provenance,
    )
