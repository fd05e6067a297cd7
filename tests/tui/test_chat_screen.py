import asyncio
import re
import sys

import pytest

from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message
from chatui.conversation.parts import from_text
from chatui.errors import ChatuiError
from chatui.protocol.dialogue import Cut, Window
from chatui.render.sanitise import sanitise
from chatui.render.transcript.message import MessageView
from tests.support.conversations import stored
from tests.support.driver import running
from tests.support.scripted import Scripted
from tests.support.weights import tiny_models
from tests.support.weights.adapters import write_lora

HOSTILE = "[/INST] [bold]x List<int> <div> \x1b]0;t\x07\x9b"
HARMLESS = "[/INST] [bold]x List<int> <div> ␛]0;t␇"


async def test_a_reply_streams_in_and_the_status_bar_has_its_figures():
    backend = Scripted()
    async with running(backend) as user:
        await user.press(*"Hi", "ctrl+j", *"you", "enter")
        backend.put("Hello **th")
        await user.sees("Hello **th", "Writing")
        backend.put("ere**")
        backend.end()
        await user.sees("Hello there", "Tiny Q8_0 · CPU", "512/1k", "31 tok/s", "75% cached")
        assert [turn.text for turn in backend.requests[0].dialogue.turns] == ["Hi\nyou"]


async def test_typing_and_sending_work_while_the_model_loads_and_replies():
    backend = Scripted()
    backend.ready.clear()
    async with running(backend) as user:
        await user.enter("First")
        await user.enter("Second")
        await user.press(*"draft")
        await user.sees("First", "1 queued")
        backend.ready.set()
        backend.end()
        await user.until(lambda: len(backend.requests) == 2)
        assert backend.requests[1].dialogue.turns[-1].text == "Second"
        assert user.pane.composer.text == "draft"


@pytest.mark.parametrize("key", ["escape", "ctrl+c"])
async def test_stopping_keeps_the_partial_reply_and_hands_back_what_was_queued(key):
    backend = Scripted()
    async with running(backend) as user:
        await user.enter("Hi")
        backend.put("Half a")
        await user.enter("Queued")
        await user.press(key)
        await user.sees("Half a", "stopped")
        assert (user.pane.composer.text, len(backend.requests)) == ("Queued", 1)


async def test_a_refused_message_goes_back_to_the_composer():
    async with running(Scripted(ChatuiError("Too long.", "Shorten it."))) as user:
        await user.say("My words")
        await user.sees("Too long.", "Shorten it.")
        assert (user.pane.composer.text, list(user.pane.chat.conversation.messages)) == (
            "My words",
            [],
        )


async def test_a_dead_engine_leaves_the_partial_reply_and_the_draft():
    backend = Scripted()
    async with running(backend) as user:
        await user.enter("Hi")
        await user.press(*"draft")
        backend.put("Half a")
        backend.end(ChatuiError("The engine stopped."))
        await user.sees("Half a", "The engine stopped.", "draft")


async def test_regenerating_makes_a_branch_that_can_be_left_again():
    async with running(Scripted("One", "Two")) as user:
        await user.say("Hi")
        await user.press("ctrl+r")
        await user.sees("Two", "‹ 2/2 ›")
        await user.press("shift+tab", "left")
        await user.sees("One", "‹ 1/2 ›")
        await user.click("›")
        await user.sees("Two")


async def test_the_system_prompt_can_be_set_and_edited():
    backend = Scripted("Ok")
    async with running(backend) as user:
        await user.enter("/system Be brief")
        await user.press("ctrl+s", "ctrl+j", *"and kind", "enter")
        await user.say("Hi")
        assert backend.requests[0].dialogue.system == "Be brief\nand kind"


async def test_commands_complete_and_a_mistaken_one_is_not_sent():
    backend = Scripted("Ok")
    async with running(backend) as user:
        await user.press(*"/se", "tab", *"te", "tab", *".5", "enter")
        await user.sees("temp is 0.5")
        await user.enter("/set temp hot")
        await user.sees("temp must be a number")
        await user.press("ctrl+u")
        await user.enter("/regnerate")
        await user.sees("Did you mean /regenerate?")
        await user.press("ctrl+u")
        await user.say("/usr/bin is a folder")
        (request,) = backend.requests
        assert (request.sampling.temp, request.dialogue.turns[0].text) == (
            0.5,
            "/usr/bin is a folder",
        )


async def test_the_palette_finds_and_runs_an_action():
    async with running(Scripted()) as user:
        await user.press("ctrl+p", *"system")
        await user.sees("Set or edit")
        await user.press("enter")
        await user.sees("Enter saves")


async def test_the_help_scrolls_on_a_small_screen():
    async with running(Scripted()) as user:
        await user.press("f1", "end")
        await user.sees("The list of chats")


async def test_searching_the_help_narrows_it_and_leaves_the_field_where_it_is():
    async with running(Scripted()) as user:
        await user.press("f1")
        await user.sees("Type to search", "/settings")
        field = user.place_of("Type to search")
        await user.paste("SUMMARY room")
        await user.until(lambda: "/compact" in user.screen and "/settings" not in user.screen)
        assert user.place_of("SUMMARY room") == field


async def test_history_recalls_what_was_sent_and_then_the_draft():
    async with running(Scripted("1", "2")) as user:
        await user.say("First")
        await user.say("Second")
        await user.press(*"draft", "up", "up")
        assert user.pane.composer.text == "First"
        await user.press("down", "down")
        assert user.pane.composer.text == "draft"


async def test_pastes_are_never_sent_by_themselves_and_a_large_one_is_set_aside():
    backend = Scripted("Ok")
    large = "line\n" * 200_000 + "end"
    async with running(backend) as user:
        await user.paste("a\r\nb\rc ")
        await user.paste(large)
        assert user.pane.composer.text == "a\nb\nc [Paste 1: 1,000,003 characters]"
        assert not backend.requests
        await user.say("")
        await user.sees("▸ Paste · 200,001 lines")
        assert (
            backend.requests[0].dialogue.turns[0].text
            == f'a\nb\nc \n<paste lines="200001">\n{large}\n</paste>'
        )


async def test_a_paste_label_is_one_thing_and_comes_back_as_it_was():
    async with running(Scripted(ChatuiError("Too long."))) as user:
        await user.press(*"Sum ")
        await user.say("1 " * 3000)
        assert user.pane.composer.text == "Sum [Paste 1: 6,000 characters]"
        await user.press("left", "left", "!")
        assert user.pane.composer.text == "Sum [Paste 1: 6,000 characters]!"
        await user.press("left", "backspace")
        assert user.pane.composer.text == "Sum !"


async def test_the_view_stays_put_after_page_up_and_follows_again_after_end():
    backend = Scripted()
    async with running(backend) as user:
        await user.enter("Hi")
        backend.put("".join(f"line {n}\n" for n in range(60)))
        await user.sees("line 59")
        await user.press("pageup")
        await user.sees("End jumps")
        before = re.findall(r"line \d+", user.screen)
        backend.put("more\n" * 30 + "the last")
        backend.end()
        await user.sees("31 tok/s")
        assert re.findall(r"line \d+", user.screen) == before
        await user.press("end")
        await user.sees("the last")


async def test_thinking_folds_away_once_the_answer_begins():
    backend = Scripted()
    async with running(backend) as user:
        await user.enter("Hi")
        backend.put(reasoning="pondering")
        await user.sees("Thinking…", "pondering")
        backend.put("Answer")
        await user.sees("▸ Thought", "Answer")
        assert "pondering" not in user.screen
        await user.click("▸ Thought")
        await user.sees("pondering")


async def test_a_line_marks_where_the_models_memory_starts():
    backend = Scripted("Old answer")
    async with running(backend) as user:
        await user.say("Old question")
        await user.enter("New question")
        backend.move(Window(1024, backend.requests[1].dialogue.turns[-1].id))
        await user.sees("2 earlier messages are outside the model's context")
        rows = [user.place_of(text)[1] for text in ("Old answer", "2 earlier", "New question")]
        assert rows == sorted(rows)


async def test_a_reply_a_code_block_and_a_selection_can_be_copied():
    prose = "alpha " + "word " * 20 + "omega"
    reply = f"{prose}\n```py\none()\n```\n```sh\n\ttwo\n```"
    async with running(Scripted(reply)) as user:
        await user.say("Hi")
        await user.press("ctrl+y")
        assert user.app.clipboard == reply
        await user.enter("/code")
        await user.press("down", "enter")
        assert user.app.clipboard == "\ttwo"
        await user.click("copy")
        assert user.app.clipboard == "one()"
        x, y = user.place_of("one()")
        await user.pilot.mouse_down(offset=user.place_of("alpha"))
        await user.pilot.hover(offset=(x + 2, y))
        await user.pilot.mouse_up(offset=(x + 2, y))
        await user.until(lambda: user.app.clipboard == f"{prose}\none")


async def test_text_stays_text_wherever_it_is_shown():
    backend = Scripted(HOSTILE, ChatuiError(HOSTILE), name=HOSTILE)
    async with running(backend, Conversation(HOSTILE), size=(120, 40)) as user:
        await user.say(HOSTILE)
        await user.say(HOSTILE)
        # The system prompt, the message, the byline, the reply, the error and the status bar.
        await user.until(lambda: user.screen.count(HARMLESS) == 6)
        assert not re.search("[\x1b\x07\x9b]", user.screen)
        assert backend.requests[0].dialogue.turns[0].text == HOSTILE
        await user.press("ctrl+s")
        await user.sees("Enter saves")
        assert not re.search("[\x1b\x07\x9b]", user.screen)


async def test_text_stays_text_in_titles_file_names_and_metadata(home, hub_cache, monkeypatch):
    name = "[bold]" if sys.platform == "win32" else "[bold]List<int>\x1b"
    (folder := home / "data/models").mkdir(parents=True)
    monkeypatch.chdir(folder)
    monkeypatch.setattr("chatui.backends.local.probe._remembered_gpus", tuple)
    model = tiny_models.write(folder / f"{name}.gguf")
    tiny_models.write(folder / "other.gguf", architecture="[/b]\x1b")
    write_lora(folder / f"{name} voice.gguf")
    (folder / f"{name}.txt").write_text("x")
    async with running(Scripted(), stored(HOSTILE), (140, 30), model) as user:
        shown = sanitise(name)
        for key, texts in (("ctrl+t", ["1 [/INST]"]), ("f3", [f"{shown} voice"]), ("f4", [shown])):
            await user.press(key)
            await user.sees(*texts, *["[/b]␛"] * (key == "f4"))
            assert not re.search("[\x1b\x07\x9b]", user.screen)
            await user.press("escape")
        await user.paste(f"@{name}.txt ")
        await user.sees(f"+ {shown}.txt", "  [/INST]")


async def test_a_reply_that_was_cut_off_says_so_where_it_ends():
    async with running(backend := Scripted(), size=(60, 8)) as user:
        await user.enter("Hi")
        backend.put("line\n" * 30 + "The last")
        backend.end("length")
        await user.sees("The last", "reached the token limit · /continue goes on", "Message")


async def test_only_visible_messages_are_laid_out(monkeypatch):
    conversation = Conversation()
    for number in range(2000):
        conversation.append(
            Message(role=("user", "assistant")[number % 2], parts=from_text(f"Text {number}"))
        )
    laid_out, lines = set(), MessageView.lines
    monkeypatch.setattr(
        MessageView, "lines", lambda view, p: laid_out.add(view.message.id) or lines(view, p)
    )
    async with running(Scripted(), conversation) as user:
        await user.sees("Text 1999")
        await user.press("shift+tab", "home")
        await user.sees("Text 0")
    assert len(laid_out) < 30


@pytest.mark.parametrize(("typed", "meant"), [("/nwe", "/new"), ("/temp 0.2", "/set temp")])
async def test_a_command_from_elsewhere_points_to_ours(typed, meant):
    async with running(Scripted()) as user:
        await user.enter(typed)
        await user.sees(f"Did you mean {meant}?")


async def test_any_size_of_terminal_is_survived():
    async with running(Scripted("| a | b |\n|-|-|\n| 歪 | 2 |\n> - ```py\nend")) as user:
        await user.say("Hi")
        for size in ((20, 5), (4, 12), (1, 1), (200, 60)):
            await user.pilot.resize_terminal(*size)
            await user.press("pageup", "f1", "escape", "end")
        await user.sees("│ 歪 │", "end")


async def test_tasks_are_not_eager_on_any_python():
    def stand_in(loop, coroutine, **options):
        return asyncio.Task(coroutine, loop=loop, **options)

    loop = asyncio.get_running_loop()
    loop.set_task_factory(getattr(asyncio, "eager_task_factory", stand_in))
    async with running(Scripted()):
        assert loop.get_task_factory() is None


async def test_a_key_shows_a_message_as_its_source_and_back():
    async with running(Scripted("# Title\n**bold**")) as user:
        await user.say("Hi")
        assert "**bold**" not in user.screen
        await user.press("shift+tab", "s")
        await user.sees("# Title", "**bold**", "· source")
        await user.press("s")
        await user.until(lambda: "**bold**" not in user.screen)


async def test_the_cut_marker_stands_where_the_models_view_of_a_reply_begins():
    backend = Scripted()
    async with running(backend) as user:
        await user.enter("Hi")
        backend.put("one\ntwo\nthree")
        await user.sees("three")
        backend.move(Window(1024, None, Cut(backend.requests[0].id, 3, len("one\ntw"), 0)))
        await user.sees("the start of this reply")
        rows = [user.place_of(text)[1] for text in ("one", "the start of this", "two")]
        assert rows == sorted(rows)
