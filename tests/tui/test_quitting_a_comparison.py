"""Every side's replies outlast a quit in the middle of a comparison."""

import pytest

from chatui.conversation.parts import content
from chatui.conversation.store import ConversationStore
from tests.support.driver import running
from tests.support.scripted import Scripted


def branches(name):
    """Each stored branch, as its texts."""
    messages = ConversationStore.on_disk().named(name).messages
    found = []
    for message in messages.everything():
        if not messages.children(message.id):
            found.append([message.text])
            while message.parent:
                message = messages.find(message.parent)
                found[-1].insert(0, message.text)
    return sorted(found)


async def test_finished_turns_are_kept():
    async with running(Scripted("A1", "B1", "A2", "B2")) as user:
        await user.enter("/compare")
        await user.say("One")
        await user.say("Two")
    assert branches("One") == [["One", "A1", "Two", "A2"], ["One", "B1", "Two", "B2"]]


@pytest.mark.parametrize("turns", [0, 1])
async def test_half_written_replies_are_kept(turns, monkeypatch):
    monkeypatch.setattr("chatui.chat.writing.recorder._SAVE_EVERY_S", 600)
    backend = Scripted(*["A1", "B1"] * turns)
    async with running(backend) as user:
        user.pane.chat.conversation.rename("Kept")
        await user.enter("/compare")
        if turns:
            await user.say("One")
        await user.enter("Go")
        backend.put("Half of A", to=2 * turns)
        backend.put("Half of B", to=2 * turns + 1)
        await user.sees("Half of A", "Half of B")
    assert branches("Kept") == [
        [*["One", f"{side}1"] * turns, "Go", f"Half of {side}"] for side in "AB"
    ]


async def test_a_later_question_that_no_side_has_answered_becomes_the_draft():
    backend = Scripted("A1", "B1")
    async with running(backend) as user:
        await user.enter("/compare")
        await user.say("One")
        await user.enter("Two")
        await user.until(lambda: len(backend.requests) == 4)
    assert content(ConversationStore.on_disk().named("One").draft) == "Two"


async def test_closing_the_terminal_keeps_half_written_replies(monkeypatch):
    """The app is then saved while the replies are still running."""
    monkeypatch.setattr("chatui.chat.writing.recorder._SAVE_EVERY_S", 600)
    backend = Scripted()
    async with running(backend) as user:
        await user.enter("/compare")
        await user.enter("Go")
        backend.put("Half of A", to=0)
        backend.put("Half of B", to=1)
        await user.sees("Half of A", "Half of B")
        user.app.save()
        assert branches("Go") == [["Go", "Half of A"], ["Go", "Half of B"]]
