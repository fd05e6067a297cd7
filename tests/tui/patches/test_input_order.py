"""Keys that arrive together, as they do over a slow link or from an input method."""

import asyncio

from tests.support.conversations import stored
from tests.support.driver import running
from tests.support.scripted import Scripted


async def test_corrections_land_where_they_were_typed():
    backend = Scripted("Ok")
    async with running(backend) as user:
        user.key(*"hellp", "backspace", *"o!", "left", *"oo", "enter", *"next")
        await user.until(lambda: backend.requests and user.pane.composer.text)
        assert backend.requests[0].dialogue.turns[0].text == "hellooo!"
        await user.until(lambda: user.pane.composer.text == "next")


async def test_a_dialog_gets_all_that_was_typed_between_opening_it_and_enter():
    async with running(Scripted()) as user:
        user.key("ctrl+s", *"Be", "ctrl+j", *"brieg", "backspace", "f", "enter", *"Hi")
        await user.until(lambda: user.pane.composer.text == "Hi")
        assert user.pane.chat.conversation.system == "Be\nbrief"


async def test_a_key_acts_on_the_message_that_the_arrows_before_it_reached():
    conversation = stored("Q1", "A1", "Q2", "A2")
    async with running(Scripted(), conversation) as user:
        user.key("shift+tab", "up", "up", "e", *" mine", "enter")
        await user.until(lambda: conversation.messages[1].text == "A1 mine")


async def test_a_key_that_is_waiting_its_turn_when_the_app_ends_is_dropped(monkeypatch):
    waiting = asyncio.Event()

    async def until_the_screens_are_gone():
        waiting.set()
        await user.until(lambda: not user.app.screen_stack)

    async with running(Scripted()) as user:
        monkeypatch.setattr(user.app, "_catch_up", until_the_screens_are_gone)
        user.key("left")
        await waiting.wait()
        user.app.exit()
    assert user.app.crash is None
