"""What someone who knows other programs tries first."""

import pytest

from chatui.commands.table import COMMANDS
from chatui.conversation.message import Message, Provenance
from chatui.conversation.parts import from_text
from chatui.conversation.store import ConversationStore
from chatui.files import folders
from chatui.protocol.dialogue import Adapter
from chatui.settings.config import config_path
from chatui.tui.actions import COMPARING, FOOTER
from tests.support.driver import running
from tests.support.encodings import put
from tests.support.program import chatui, chatui_json
from tests.support.scripted import Scripted
from tests.support.terminal import terminal
from tests.support.weights import tiny_models

TAKEN = {f"ctrl+{letter}" for letter in "befgjkpq"} | {"ctrl+backslash"}
"""By tmux or by VS Code."""


def test_a_bare_chatui_opens_the_picker_on_the_largest_model_and_next_time_that_model(hub_cache):
    (folder := folders.data() / "models").mkdir(parents=True)
    for name, layers in (("a-small", 1), ("b-large", 3)):
        tiny_models.write(folder / f"{name}.gguf", layers=layers)
    for picks in (True, False):
        with terminal() as user:
            if picks:
                user.sees("a-small", "To download")
                user.press("Enter")
            user.sees("b-large on the CPU, with a window of 4,096 tokens")
            user.press("C-x", "q")
            user.sees("exit 0")
    assert "Start here" in chatui().stdout


async def test_a_long_remark_leaves_the_key_that_stops_in_view():
    async with running(Scripted()) as user:
        await user.enter("Hello")
        user.pane.flash("A remark that goes on. " * 5)
        await user.sees("A remark that goes on.")
        assert "Esc stops" in user.screen


async def test_an_empty_chat_lists_the_recent_ones_and_a_click_opens_one():
    store = ConversationStore.on_disk()
    store.new("Lisbon").append(Message(role="user", parts=from_text("Trams?")))
    async with running(Scripted(), store=store) as user:
        await user.sees("Recent chats · Ctrl+O opens one", "Ctrl+X A")
        await user.click("Lisbon")
        await user.sees("Trams?")


async def test_a_slash_lists_the_everyday_commands_and_then_the_groups():
    async with running(Scripted()) as user:
        await user.press("/")
        await user.sees("/help", "/new", "/quit", "more")
        assert "/theme" not in user.screen
        await user.press(*["down"] * 12)
        await user.sees(" The app", "▸/theme")


@pytest.mark.parametrize("habit", ["/clear", "/reset"])
async def test_another_programs_command_starts_a_new_chat(habit):
    async with running(Scripted("Hello")) as user:
        await user.say("Hi")
        await user.say(habit)
        assert user.pane.chat.conversation.is_empty


@pytest.mark.parametrize(
    ("habit", "shown"),
    [("/resume", "Search"), ("/history", "Search"), ("/load", "Models ─"), ("/?", "Help ─")],
)
async def test_another_programs_command_opens_our_list(habit, shown, hub_cache):
    async with running(Scripted()) as user:
        await user.enter(habit)
        await user.sees(shown)


@pytest.mark.parametrize("habit", ["/exit", "/bye"])
async def test_another_programs_command_quits(habit):
    async with running(Scripted()) as user:
        await user.paste(habit)
        user.key("enter")
        await user.until(lambda: user.app.return_code == 0)


async def test_an_unknown_command_suggests_the_nearest_and_keeps_the_draft():
    async with running(Scripted()) as user:
        await user.enter("/sytsem Be brief")
        await user.sees("Did you mean /system?")
        assert user.pane.composer.text == "/sytsem Be brief"


async def test_the_palette_puts_a_name_before_a_description():
    async with running(Scripted()) as user:
        await user.press("ctrl+x", "k", *"save")
        await user.until(lambda: "/help" not in user.screen and "/export" in user.screen)
        assert user.place_of("/save")[1] < user.place_of("/export")[1]


def test_the_footers_keys_get_through_a_mac_laptop_vs_code_and_tmux():
    keys = [COMMANDS[name].keys[0] for name, _ in (*FOOTER, *COMPARING)]
    assert all(key.startswith(("ctrl+", "escape")) and key not in TAKEN for key in keys)
    every = [key for command in COMMANDS.values() for key in command.keys]
    assert len(every) == len(set(every))


async def test_ctrl_x_shows_what_may_follow_and_another_key_does_nothing():
    async with running(Scripted()) as user:
        await user.press("ctrl+x")
        await user.sees(" H Help  A Adapters  M Models")
        await user.press("j", "i")
        await user.sees("^X H Help")
        assert user.pane.composer.text == "i"


async def test_keys_that_follow_a_chord_at_once_reach_its_dialog():
    put(config_path(), '[keys]\nsystem = "Ctrl+X b"\n')
    async with running(Scripted()) as user:
        user.key("ctrl+x", "b", *"Hi", "enter")
        await user.until(lambda: user.pane.chat.conversation.system == "Hi")


async def test_an_adapters_version_shows_only_beside_another_of_its_name():
    conversation = ConversationStore.on_disk().new()

    def answer(digest):
        made = Provenance(finish_reason="stop", adapters=(Adapter("v", "voice", digest=digest),))
        conversation.append(Message(role="assistant", parts=from_text("Arr"), provenance=made))

    answer("aaaaaaaa")
    async with running(Scripted(), conversation) as user:
        await user.sees("voice ×1.0")
        assert "#aaaaaa" not in user.screen
        answer("bbbbbbbb")
        user.pane.redraw()
        await user.sees("#aaaaaa", "#bbbbbb")


def test_with_piped_input_a_word_is_the_prompt_and_a_mistyped_model_is_an_error(tiny):
    chatui("ask", tiny(), "Hi", "-n", 1)
    assert "Review\n\nA diff" in chatui_json("ask", "Review", "--dry-run", stdin="A diff")["prompt"]
    for mistyped in ("modle.gguf", "qwen3:8b", "./modle"):
        assert "There is no file" in chatui("ask", mistyped, stdin="A diff").stderr


async def test_a_word_typed_in_the_list_of_chats_searches_it():
    store = ConversationStore.on_disk()
    for name, text in (("Fruit", "A pineapple"), ("Other", "A boat")):
        store.new(name).append(Message(role="user", parts=from_text(text)))
    async with running(Scripted(), store=store) as user:
        await user.press("ctrl+o", *"pineapple")
        assert user.app.focused.value == "pineapple"
        await user.sees("A pineapple")
