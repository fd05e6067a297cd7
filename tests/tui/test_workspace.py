"""Tabs, panes and comparisons."""

import json

from chatui.conversation.layout import PaneState, TabLayout, WorkspaceLayout
from chatui.conversation.message import Message
from chatui.conversation.parts import from_text
from chatui.conversation.store import ConversationStore
from chatui.errors import ChatuiError
from chatui.transfer.picks import to_picks
from tests.support.conversations import stored, texts
from tests.support.driver import running
from tests.support.program import chatui
from tests.support.scripted import Scripted
from tests.support.weights.adapters import write_lora

SPLIT = "ctrl+backslash"


async def test_panes_have_their_own_setups_and_stop_alone():
    backend = Scripted()
    async with running(backend) as user:
        await user.enter("Left")
        await user.press(SPLIT)
        for line in ("/system Be odd.", "/set temp 0.1", "Right"):
            await user.enter(line)
        backend.put("From the left", to=0)
        backend.keep_waiting(to=1)
        await user.sees("From the left", "Waiting its turn")
        backend.put("From the right", to=1)
        await user.press("escape")
        await user.sees("stopped")
        assert [pane.chat.busy for pane in user.workspace.panes] == [True, False]
        await user.click("From the left")
        await user.press("escape")
        await user.until(lambda: not user.workspace.busy)
    setups = [(r.dialogue.system, r.sampling.temp) for r in backend.requests]
    assert setups == [("", 0.8), ("Be odd.", 0.1)]


async def test_a_reply_goes_on_in_a_hidden_tab_which_says_how_it_ended():
    backend = Scripted()
    async with running(backend) as user:
        await user.enter("First")
        await user.press("ctrl+n")
        await user.sees("1 First ●", "2 New chat")
        backend.put("Done now")
        backend.end()
        await user.sees("1 First ✓")
        await user.click("1 First")
        await user.sees("Done now")
        await user.enter("Again")
        await user.press("f12")
        await user.sees("still being written")
        await user.press("f8")
        backend.end(ChatuiError("It broke."))
        await user.sees("1 First !")
        await user.press("f12")
        await user.sees("It broke.")
        assert len(user.workspace.tabs) == 1


async def test_the_layout_comes_back_with_drafts_and_setups():
    async with running(Scripted("A1", "A2")) as user:
        await user.say("Q1")
        await user.press(SPLIT)
        await user.enter("/system Unsent.")
        await user.press("ctrl+t")
        await user.say("Q2")
        await user.press("f7", "f9")
        await user.paste("half a thought")
    async with running(Scripted()) as user:
        await user.sees("A1", "Unsent.", "half a thought", "2 Q2")
        assert user.pane.composer.text == "half a thought"
    store = ConversationStore.on_disk()
    store.delete(store.named("Q2"))
    async with running(Scripted(), stored("Q3", store=store), store=store) as user:
        await user.sees("1 Q1", "2 Q3")
        assert (len(user.workspace.tabs), user.pane.title) == (2, "Q3")


async def test_one_pane_alone_does_not_come_back():
    async with running(Scripted("A1")) as user:
        await user.say("Q1")
    async with running(Scripted()) as user:
        assert not user.pane.chat.conversation.messages


async def test_thirty_tabs_fit_the_bar_and_only_the_shown_one_is_built():
    store = ConversationStore.on_disk()
    conversations = [stored(f"Q{n}", "A", store=store) for n in range(30)]
    store.layout = WorkspaceLayout(tuple(TabLayout((PaneState(c.id),)) for c in conversations), 20)
    async with running(Scripted(), store=store) as user:
        await user.sees("‹ ", "21 Q20", " ›")
        assert sum(tab.is_mounted for tab in user.workspace.tabs) == 1
        await user.enter("/tab 30")
        await user.sees("30 Q29")


async def test_a_chat_opens_in_a_pane_or_a_tab_and_never_twice():
    store = ConversationStore.on_disk()
    for name in "123":
        last = stored(f"Q{name}", f"A{name}", store=store)
    async with running(Scripted(), last, store=store) as user:
        await user.press("ctrl+o", "down", "s")
        await user.sees("A3", "A2")
        await user.press("ctrl+o", "down", "t")
        await user.sees("2 Q1")
        await user.press("ctrl+o", "up", "enter")
        await user.sees("A3", "A2")
        assert (len(user.workspace.panes), user.pane.title) == (3, "Q2")
        await user.press(SPLIT, SPLIT, SPLIT)
        await user.sees("4 panes are the most")


async def test_the_pick_goes_on_with_its_setup_and_the_other_stays_as_a_branch():
    backend, store = Scripted("Plain", "Odd", "Next"), ConversationStore.on_disk()
    async with running(backend, stored("Q", "A", store=store), store=store) as user:
        await user.press("f6")
        await user.enter("/system Be odd.")
        await user.enter("/set top_k 3")
        await user.sees("A · top_k 40 · no system prompt", "B · top_k 3 · “Be odd.”")
        await user.say("Which?")
        await user.sees("Plain", "Odd", "Enter picks B")
        await user.press("enter")
        await user.sees("picked", "‹ 2/2 ›")
        await user.say("More")
        await user.press("f6")
        await user.sees("B · top_k 40")
    last = backend.requests[-1]
    assert (last.dialogue.system, last.sampling.top_k) == ("Be odd.", 3)
    assert [turn.text for turn in last.dialogue.turns] == ["Q", "A", "Which?", "Odd", "More"]
    roles = {"system": ["Be odd."], "user": ["Q", "Which?"], "assistant": ["A"]}
    pair = json.loads(chatui("picks").stdout)
    assert {r: [m["content"] for m in pair["prompt"] if m["role"] == r] for r in roles} == roles
    assert pair["chosen"] == [{"role": "assistant", "content": "Odd"}]
    assert pair["rejected"] == [{"role": "assistant", "content": "Plain"}]


async def test_replies_are_on_disk_before_any_pick_and_stay_without_one():
    backend = Scripted()
    async with running(backend) as user:
        await user.press("f6", SPLIT)
        await user.enter("Q")
        for side in range(3):
            backend.put(f"Side {side}", to=side)
        await user.until(
            lambda: len(ConversationStore.on_disk().named("Q").messages.everything()) == 4
        )
        assert len(ConversationStore.on_disk().named("Q").messages) == 2
        await user.press("escape")
        await user.until(lambda: not user.workspace.busy)
        await user.press("escape")
        await user.sees("Side 0", "/3 ›", "stay, as versions")
    assert to_picks(ConversationStore.on_disk().named("Q")) == ""


async def test_sides_can_answer_the_last_message_again_and_a_pick_stops_the_rest():
    backend, store = Scripted("New A"), ConversationStore.on_disk()
    async with running(backend, stored("Q", "Old", store=store), store=store) as user:
        await user.press("f6", "ctrl+r")
        backend.put("Slow B", to=1)
        await user.sees("New A", "Slow B")
        await user.enter("/delete")
        await user.sees("That can't be done")
        await user.enter("/pick a")
        await user.sees("picked", "/3 ›")
    conversation = ConversationStore.on_disk().named("Q")
    assert texts(conversation) == ["Q", "New A"]
    assert "Slow B" in [message.text for message in conversation.messages.everything()]
    assert to_picks(conversation) == ""  # A reply that was cut off would teach the wrong thing.


async def test_a_message_that_every_side_refuses_comes_back_once():
    async with running(Scripted(ChatuiError("Too long."), ChatuiError("Too long."))) as user:
        await user.press("f6")
        await user.say("A long one")
        await user.sees("Too long.")
        await user.until(lambda: user.pane.composer.text == "A long one")
    conversation = ConversationStore.on_disk().named("A long one")
    assert (texts(conversation), conversation.draft) == ([], from_text("A long one"))


async def test_panes_that_do_not_fit_show_one_at_a_time():
    async with running(Scripted("A1"), size=(50, 14)) as user:
        await user.say("Q1")
        await user.press(SPLIT, SPLIT, *"draft")
        await user.sees("draft")
        assert "A1" not in user.screen
        await user.press("f9")
        await user.sees("A1")


async def test_a_comparison_goes_on_for_turns_ends_in_a_tie_and_a_pick_can_be_undone():
    backend = Scripted("A1", "B1", "A2", "B2", "A3", "B3")
    async with running(backend, size=(100, 40)) as user:
        await user.press("f6")
        await user.enter("/system Be odd.")
        await user.say("One")
        await user.say("Two")
        await user.enter("/pick tie")
        await user.sees("A tie")
        await user.press("f6")
        await user.sees("tied 1")
        await user.say("Three")
        await user.enter("/pick B")
        await user.until(lambda: user.pane.chat.conversation.system == "Be odd.")
        pair = json.loads(to_picks(user.pane.chat.conversation))
        await user.enter("/undo")
        await user.until(lambda: not to_picks(ConversationStore.on_disk().named("One")))
    assert [turn.text for turn in backend.requests[3].dialogue.turns] == ["One", "B1", "Two"]
    assert (pair["chosen_setup"]["system"], pair["rejected_setup"]["system"]) == ("Be odd.", "")


async def test_sides_keep_their_letters_when_a_blind_pick_is_undone(monkeypatch):
    monkeypatch.setattr("random.shuffle", list.reverse)
    async with running(Scripted("Plain", "Odd"), size=(100, 40)) as user:
        await user.press("f6")
        await user.enter("/system Be odd.")
        await user.enter("/compare blind")
        await user.say("One")
        await user.enter("/pick A")
        await user.sees("A was “Be odd.”")
        await user.enter("/undo")
        await user.sees("Pick undone")
        await user.enter("/pick B")
        await user.sees("Going on from B")
        pair = json.loads(to_picks(user.pane.chat.conversation))
    assert pair["chosen"][0]["content"] == "Plain"


async def test_a_blind_round_that_starts_outside_a_comparison_moves_the_panes(monkeypatch):
    monkeypatch.setattr("random.shuffle", list.reverse)
    async with running(Scripted("One", "Two", "Own", "Rival"), size=(100, 40)) as user:
        await user.press("f6")
        await user.say("First")
        await user.enter("/pick A")
        await user.sees("Going on from A")
        await user.enter("/compare blind")
        await user.say("Second")
        await user.sees("Own", "Rival")
        assert user.screen.index("Rival") < user.screen.index("Own")


async def test_every_side_can_answer_a_tools_result_again():
    conversation = stored("Q", "Calling")
    for role, text in (("tool", "Result"), ("assistant", "Old")):
        conversation.append(Message(role=role, parts=from_text(text)))
    async with running(backend := Scripted("One", "Two"), conversation) as user:
        await user.press("f6", "ctrl+r")
        await user.sees("One", "Two")
    assert [request.dialogue.turns[-1].text for request in backend.requests] == ["Result"] * 2


async def test_tabs_that_come_back_have_no_mark():
    async with running(Scripted("A", "B")) as user:
        await user.say("one")
        await user.press("ctrl+t")
        await user.say("two")
    async with running(Scripted()) as user:
        await user.sees("1 one", "2 two")
        assert "?" not in user.screen.split("\n")[0]


async def test_no_side_joins_a_comparison_that_has_gone_on_for_turns():
    async with running(Scripted("A1", "B1", "A2", "B2"), size=(150, 40)) as user:
        await user.press("f6")
        await user.say("One")
        await user.say("Two")
        await user.press(SPLIT)
        await user.sees("after the first turn")
        assert len(user.workspace.tab.panes) == 2


async def test_a_followed_run_moves_on_at_the_next_message_but_not_in_a_comparison(tiny, tmp_path):
    backend, run = Scripted("One", "A", "B"), tmp_path / "run"
    write_lora(run / "step-1.gguf", seed=1)
    async with running(backend, model=tiny(), adapter_folders=[run]) as user:
        await user.press("f3")
        await user.sees("step-1")
        await user.press("f")
        await user.sees("follows its run")
        await user.press("escape")
        write_lora(run / "step-2.gguf", seed=2)
        await user.say("Q")
        await user.press("f6")
        write_lora(run / "step-3.gguf", seed=3)
        await user.say("R")
    used = [request.dialogue.adapters[0].name for request in backend.requests]
    assert used == ["run/step-2"] * 3
