import asyncio

from chatui.chat import debouncer
from chatui.conversation.parts import from_text


async def test_a_draft_that_enter_has_just_cleared_does_not_replace_the_prefilled_one(monkeypatch):
    monkeypatch.setattr(debouncer, "_TYPING_EVERY_S", 0)
    monkeypatch.setattr(debouncer, "_PAUSE_S", 999)
    typing, typed = debouncer.DraftDebouncer(), from_text("Some words")
    typing.change(typed)
    stages = typing.stages()
    assert await anext(stages) == (typed, False)
    typing.change(())
    following = asyncio.ensure_future(anext(stages))
    await asyncio.sleep(0)
    typing.change(later := from_text("Next."))
    assert await following == (later, True)
