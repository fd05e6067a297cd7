import asyncio

from chatui.chat import read_ahead
from chatui.chat.recall import When
from chatui.conversation.parts import from_text


async def test_a_draft_that_enter_has_just_cleared_does_not_replace_the_prefilled_one(monkeypatch):
    monkeypatch.setattr(read_ahead, "_TYPING_EVERY_S", 0)
    monkeypatch.setattr(read_ahead, "_PAUSE_S", 999)
    typing, typed = read_ahead.DraftDebouncer(), from_text("Some words")
    typing.change(typed)
    stages = typing.stages()
    assert await anext(stages) == (typed, When.TYPING)
    typing.change(())
    following = asyncio.ensure_future(anext(stages))
    await asyncio.sleep(0)
    typing.change(later := from_text("Next."))
    assert await following == (later, When.SENT)
