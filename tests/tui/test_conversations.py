"""The sidebar, and what can be done to messages."""

from chatui.conversation.database.connection import StoreError
from chatui.conversation.parts import from_text
from chatui.conversation.store import ConversationStore
from chatui.protocol.messages import Forget
from chatui.tui.widgets import sidebar
from tests.support.conversations import stored, texts
from tests.support.driver import running
from tests.support.scripted import Scripted

WIDE = (130, 30)


def on_disk(name):
    return ConversationStore.on_disk().named(name)


async def test_the_question_is_on_disk_before_the_reply_and_the_reply_as_it_streams():
    backend = Scripted()
    backend.ready.clear()
    async with running(backend) as user:
        await user.enter("Hi")
        await user.enter("Queued")
        await user.until(
            lambda: (
                ConversationStore.on_disk().listings()
                and on_disk("Hi").draft == from_text("Queued")
            )
        )
        assert (texts(on_disk("Hi"))[0], backend.requests) == ("Hi", [])
        backend.ready.set()
        backend.put("Half")
        await user.until(lambda: texts(on_disk("Hi")) == ["Hi", "Half"])
        unfinished = on_disk("Hi")
    async with running(Scripted(), unfinished) as user:
        await user.sees("Half", "interrupted", "Queued")


async def test_each_conversation_keeps_its_draft():
    stored("Older", "Reply")
    async with running(Scripted("Ok")) as user:
        await user.say("Newer")
        await user.press(*"first draft", "ctrl+o")
        await user.sees("Today", "▸ Newer")
        await user.press("down", "enter", *"second")
        await user.sees("Reply")
        assert "Today" not in user.screen, "at 80 columns the sidebar folds away again"
        await user.press("ctrl+o", "up", "enter")
        await user.sees("first draft")
    assert on_disk("Older").draft == from_text("second")


async def test_a_draft_outlasts_recalling_editing_and_sending_an_earlier_message():
    backend = Scripted("1", "2")
    async with running(backend) as user:
        await user.say("First")
        composer = user.pane.composer
        await user.press(*"careful", "up", "!", "down")
        assert composer.text == "careful"
        await user.press("up", "enter")
        await user.until(lambda: len(backend.requests) == 2)
        assert (backend.requests[1].dialogue.turns[-1].text, composer.text) == ("First!", "careful")
        await user.press("up")
    assert on_disk("First").draft == from_text("careful")


async def test_a_draft_that_is_set_aside_stays_with_its_conversation():
    async with running(Scripted("1")) as user:
        await user.say("First")
        await user.press(*"careful", "up", "!", "ctrl+n", "down")
        assert user.pane.composer.text == ""
    assert on_disk("First").draft == from_text("First!\n\ncareful")


async def test_a_jump_to_another_branch_is_not_undone_once_the_chat_has_gone_on_from_it():
    conversation = stored("Q1", "A1", "Hidden", "A2")
    conversation.rewind(2)
    conversation.save()
    async with running(Scripted("A3"), conversation) as user:
        await user.press("ctrl+f", *"hidden", "enter")
        await user.sees("another branch")
        await user.say("Q3")
        await user.enter("/undo")
        await user.sees("can't be undone", "A3")


async def test_another_branch_does_not_show_the_last_ones_token_count():
    async with running(Scripted("One", "Two")) as user:
        await user.say("Q")
        await user.say("/regenerate")
        await user.sees("Two", "512/1k")
        await user.press("shift+tab", "left")
        await user.sees("One", "–/1k")


async def test_export_takes_a_name_in_quotes(tmp_path):
    async with running(Scripted(), stored("Question", "Answer")) as user:
        await user.enter(f'/export "{tmp_path / "my trip.md"}"')
        await user.sees("Wrote")
    assert "Answer" in (tmp_path / "my trip.md").read_text(encoding="utf-8")


async def test_search_jumps_to_the_message_even_on_another_branch():
    conversation = stored(
        *(
            f"Filler {n}"
            if n != 7
            else "A line that is long enough to be wrapped beside the sidebar\n\n" * 50
            + "東京の café"
            + "\n\nLine" * 50
            for n in range(60)
        )
    )
    conversation.rewind(3)
    conversation.save()
    async with running(Scripted()) as user:
        await user.press("ctrl+f", *"cafe")
        await user.sees("東京の café")
        await user.press("enter")
        await user.until(lambda: "Chats ─" not in user.screen and "東京の café" in user.screen)
        assert user.pane.composer.has_focus
        x, y = user.place_of("café")
        marked = user.pane.transcript.pages.palette.selection.bgcolor
        await user.until(lambda: user.app.screen.get_style_at(x + 3, y).bgcolor == marked)
        assert len(user.pane.chat.conversation.messages) == 60
        await user.sees("another branch")
        await user.enter("/undo")
        await user.until(lambda: len(user.pane.chat.conversation.messages) < 60)


async def test_the_list_widens_to_show_what_follows_a_match():
    stored("Question", "The tram to Belém leaves from the square at nine")
    async with running(Scripted(), size=(130, 24)) as user:
        await user.press("ctrl+f", *"tram")
        await user.sees("tram to Belém leaves from the square at nine")
        await user.press("escape")
        await user.until(lambda: user.main.sidebar.outer_size.width == sidebar.WIDTH)


async def test_a_conversation_can_be_renamed_deleted_and_brought_back():
    stored("[/INST] \x1b", "Reply")
    backend = Scripted()
    async with running(backend, size=WIDE) as user:
        await user.sees("[/INST]")
        await user.press("ctrl+o", "r", *"Better", "enter")
        await user.sees("  Better")
        await user.press("d", "up", "d")  # As in a word that was meant for the search field.
        await user.sees("Press d again")
        assert ConversationStore.on_disk().listings()
        await user.press("d")
        await user.sees("None yet", "/undo")
        assert not ConversationStore.on_disk().listings()
        assert [chore for chore in backend.chores if isinstance(chore, Forget)]
        await user.press("u")
        await user.sees("  Better")
        await user.press("f1")
        await user.sees("Open it in a new tab")
    assert texts(on_disk("Better"))[1] == "Reply"


async def test_deleting_the_open_conversation_can_be_undone():
    async with running(Scripted("Answer")) as user:
        await user.say("Question")
        await user.enter("/delete")
        await user.until(lambda: "Answer" not in user.screen)
        assert not ConversationStore.on_disk().listings()
        await user.enter("/undo")
        await user.sees("Answer")


async def test_editing_any_message_makes_a_branch():
    conversation = stored("Q1", "A1", "Q2", "A2")
    async with running(Scripted("Fresh"), conversation) as user:
        await user.press("shift+tab", "up", "up", "e", *" mine", "ctrl+o")
        await user.sees("A1 mine", "‹ 2/2 ›")
        await user.enter("/edit")
        await user.press(*" again", "enter")
        await user.sees("Q1 again", "Fresh")
        await user.press("shift+tab", "up", "left", "down", "left")
        await user.sees("A2")
    assert len(on_disk("Q1").messages.everything()) == 7


async def test_quitting_in_the_middle_of_an_edit_keeps_it_as_the_draft():
    async with running(Scripted(), stored("Q", "A")) as user:
        await user.enter("/edit")
        await user.press(*" more", "ctrl+q")
    assert on_disk("Q").draft == from_text("Q more")


async def test_a_message_can_be_deleted_and_brought_back_or_forked_from():
    store = ConversationStore.on_disk()
    conversation = stored("Q1", "A1", "Q2", "A2", store=store)
    async with running(Scripted(), conversation, store=store) as user:
        await user.press("shift+tab", "up", "d")
        await user.until(lambda: texts(on_disk("Q1")) == ["Q1", "A1", "A2"])
        await user.press("u")
        await user.until(lambda: len(on_disk("Q1").messages) == 4)
        await user.press("home", "down", "f")
        await user.sees("Q1 (fork)")
    assert texts(on_disk("Q1 (fork)")) == ["Q1", "A1"]


async def test_undo_never_hides_later_turns_nor_passes_to_an_older_change_unasked():
    async with running(Scripted("A2", "A3"), stored("Q1", "A1")) as user:
        await user.press("shift+tab", "d", "escape")
        await user.say("Q2")
        await user.press("shift+tab", "e", "!", "enter")
        await user.sees("A2!")
        await user.say("Q3")
        await user.enter("/undo")
        await user.sees("can't be undone")
        assert "A1" not in [m.text for m in user.pane.chat.conversation.messages.everything()]
        await user.enter("/undo")
        await user.sees("on another branch")
        conversation = user.pane.chat.conversation
    assert texts(conversation) == ["Q1", "Q2", "A2!", "Q3", "A3"]
    assert "A1" in [message.text for message in conversation.messages.everything()]


async def test_a_match_that_edits_have_copied_is_listed_once_and_opens_on_the_shown_branch():
    store = ConversationStore.on_disk()
    conversation = stored("Q1", "A1", "Q2", "A lighthouse", store=store)
    first = conversation.messages[-1].id
    conversation.revise(1, from_text("Mended"))
    conversation.show(first)
    conversation.save()
    assert len(store.search("lighthouse")) == 1
    async with running(Scripted(), conversation, store=store) as user:
        await user.press("ctrl+f", *"lighthouse")
        await user.until(lambda: user.screen.count("lighthouse") > 1)
        await user.press("enter")
        await user.until(lambda: user.pane.composer.has_focus)
    assert texts(conversation)[1] == "A1"


async def test_continue_and_begin_hand_the_engine_the_opening():
    backend = Scripted("Half and more", "Well, yes")
    async with running(backend, stored("Q", "Half")) as user:
        await user.say("/continue")
        await user.say("/begin Well,")
        await user.sees("‹ 3/3 ›")
    assert [request.opening.text for request in backend.requests] == ["Half", "Well,"]


async def test_export_writes_a_file_and_asks_before_it_replaces_one(tmp_path):
    async with running(Scripted(), stored("Q", "A")) as user:
        (tmp_path / "mine.md").write_text("Mine")
        for name, seen in (("chat.html", "Wrote"), ("mine.md", "y replaces it")):
            await user.enter(f"/export {tmp_path / name}")
            await user.sees(seen)
    assert (tmp_path / "mine.md").read_text() == "Mine"
    assert "<h1>Q</h1>" in (tmp_path / "chat.html").read_text()


async def test_without_a_store_the_chat_goes_on_and_says_so():
    store = ConversationStore.in_memory(StoreError("It is damaged."))
    async with running(Scripted("Answer"), store=store) as user:
        await user.sees("Not saved. It is damaged.")
        await user.say("Question")
        await user.sees("Answer", "not saved")
    assert [texts(conversation) for conversation in store.at_risk()] == [["Question", "Answer"]]
