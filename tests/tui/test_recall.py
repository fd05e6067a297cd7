"""Recall in the chat: the folded line and what it offers, and /knowledge."""

from chatui.conversation.parts import Document, Text, recalled
from chatui.conversation.store import ConversationStore
from chatui.library.presets import preset_path, save_preset
from chatui.protocol.capabilities import Capability
from chatui.protocol.dialogue import Window
from tests.support.conversations import stored
from tests.support.driver import running
from tests.support.scripted import Scripted


def long_chat(store):
    conversation = stored("My dog is called Biscuit.", "Noted.", *["Filler"] * 40, store=store)
    conversation.move_window(Window(1024, conversation.messages[30].id))
    return conversation


def last_turn(backend):
    return backend.requests[-1].dialogue.turns[-1].text


async def test_the_folded_line_leads_to_the_source_a_pin_and_a_reply_without_it():
    backend, store = Scripted("A biscuit", "No idea", "Edited"), ConversationStore.on_disk()
    backend.capabilities -= {Capability.TOKENIZE}  # So that a pin needs no preview.
    conversation = long_chat(store)
    async with running(backend, conversation, store=store) as user:
        await user.say("What is my dog called?")
        assert "Biscuit" in last_turn(backend)
        await user.click("Recalled 1 passage")
        await user.sees("Recalled for this message", "User: My dog is called Biscuit.")
        await user.press("enter")
        await user.until(lambda: user.pane.transcript.cursor == 0)
        await user.press("escape")
        await user.say("/recalled")
        await user.press("r")
        await user.sees("No idea")
        assert last_turn(backend) == "What is my dog called?"
        conversation.show(conversation.messages.children(conversation.messages[-3].id)[0])
        await user.say("/recalled")
        await user.press("p")
        await user.until(lambda: conversation.messages[0].pinned)


async def test_it_can_be_switched_off_and_an_edit_looks_afresh():
    backend, store = Scripted("One", "Two", "Three"), ConversationStore.on_disk()
    conversation = long_chat(store)
    async with running(backend, conversation, store=store) as user:
        await user.say("What is my dog called?")
        await user.say("/set recall 0")
        await user.say("/edit")
        await user.press("!", "ctrl+s")
        await user.sees("Two")
        assert not recalled(conversation.messages[-2].parts)
        assert "Biscuit" not in last_turn(backend)


async def test_a_command_or_a_preset_names_a_folder_whose_skipped_files_are_listed(tmp_path):
    (notes := tmp_path / "notes").mkdir()
    (notes / "shed.md").write_text("The padlock code is 4711.")
    (notes / "blob.bin").write_bytes(b"\0\1\2")
    save_preset(preset_path("shed"), f"---\nknowledge: '{notes}'\n---\n")
    backend = Scripted("One", "Two", "Three")
    async with running(backend) as user:
        await user.paste(f"/knowledge '{notes}'")
        await user.press("enter")
        await user.sees("Skipped 1 file in notes", "blob.bin is binary")
        await user.say("What is the padlock code?")
        await user.sees("Recalled 1 passage · shed.md, line 1")
        await user.say("/knowledge")
        await user.sees("Files indexed: 1. Skipped: 1.")
        await user.press("delete")
        await user.say("/new")
        await user.say("What is the padlock code?")
        assert "4711" not in last_turn(backend)
        await user.say("/preset shed")
        await user.say("What is the padlock code?")
        assert "4711" in last_turn(backend)


async def test_the_jump_to_a_kept_document_lands_on_the_passage():
    text = "\n\n".join(f"Clause {n} is long and dull, and says little." for n in range(100, 400))
    store, backend = ConversationStore.on_disk(), Scripted("It says little")
    conversation = stored((Document("lease", text, True), Text("Here")), "Thanks", store=store)
    async with running(backend, conversation, store=store, flags={"recall": 150}) as user:
        await user.say("What is in clause 250?")
        first = recalled(conversation.messages[-2].parts)[0].text[:10]
        await user.say("/recalled")
        await user.press("enter")
        await user.until(lambda: user.pane.transcript.cursor == 0)
        await user.sees(first)


async def test_the_sides_of_a_comparison_cannot_differ_in_recall():
    async with running(Scripted()) as user:
        await user.say("/compare")
        await user.say("/set recall 0")
        await user.sees("All sides of a comparison")
