"""The settings screens, keys, presets, themes and attachments."""

from pathlib import Path

import pytest

from chatui.commands.table import COMMANDS
from chatui.conversation.store import ConversationStore
from chatui.errors import ChatuiError
from chatui.library.presets import load_presets
from chatui.library.themes import load_themes
from chatui.protocol.messages import AnswerNow, Prefill
from chatui.settings import Sampling
from chatui.settings.config import Config, config_path
from tests.support.driver import running
from tests.support.encodings import put
from tests.support.scripted import Scripted
from tests.support.weights.adapters import write_lora


def background(user):
    return user.app.screen.get_style_at(0, 0).bgcolor.name


async def test_a_setting_is_checked_as_it_is_typed_scoped_and_reset():
    backend = Scripted("One", "Two")
    async with running(backend) as user:
        await user.press("f2", "down")
        await user.sees("Randomness", "from 0 to 100", "0.8 (default)")
        await user.press("enter", *"200")
        await user.sees("temp must be")
        await user.press("enter", "backspace", "backspace", "enter")
        await user.sees("2 (this conversation)")
        assert not config_path().exists()
        await user.press("s", "s", "enter", "3", "enter")
        await user.sees("Saved for everything, but the value for this conversation comes first")
        await user.press("escape")
        await user.say("Hi")
        await user.press("f2", "down", "r", "escape")
        await user.say("Hi")
    assert [request.sampling.temp for request in backend.requests] == [2, 3]
    assert (Config().everything, len(backend.loads)) == ({"temp": 3}, 1)


async def test_a_reload_waits_for_the_reply_and_loses_nothing():
    backend = Scripted()
    async with running(backend, flags={"ctx_size": 512}) as user:
        await user.enter("Hi")
        await user.paste("a draft")
        await user.press("f2", "right", "enter", *"256", "enter")
        await user.sees("reloads when you close")
        await user.press("escape")
        await user.sees("reloads after the current")
        assert len(backend.loads) == 1
        backend.put("All of it")
        backend.end()
        await user.until(lambda: len(backend.loads) == 2)
        await user.sees("All of it", "a draft")
    assert [load.settings.ctx_size for load in backend.loads] == [512, 256]


async def test_a_reload_that_fails_goes_back_to_what_worked():
    backend = Scripted()
    async with running(backend) as user:
        await user.sees("CPU")
        backend.load_failures.append(ChatuiError("No memory."))
        await user.enter("/set ctx_size 999999")
        await user.sees("No memory.", "earlier settings")
    assert [load.settings.ctx_size for load in backend.loads] == [-1, 999999, -1]
    assert "999999" not in config_path().read_text()


async def test_keys_can_be_remapped_in_the_file_and_on_screen():
    put(config_path(), '[keys]\nsystem = "F1"\n')
    async with running(Scripted()) as user:
        await user.press("f1")
        await user.sees("System prompt")
        await user.press("escape", "f2", "left", "enter", "f10", "escape")
        await user.sees("F10 Help")
        await user.press("f10")
        await user.sees("Show the keys and commands")
    assert Config().keys == {"system": "F1", "help": "f10"}


async def test_mistakes_in_the_users_files_show_at_the_start(home):
    put(config_path(), 'tempp = 1\ntheme = "papr"')
    put(home / "config/themes/bad.toml", "dark = 1")
    async with running(Scripted(), size=(300, 24)) as user:
        await user.sees("at tempp", "Did you mean temp?", "Did you mean paper?", "bad.toml")


async def test_every_action_is_in_the_help_and_the_palette():
    async with running(Scripted(), size=(100, 200)) as user:
        await user.press("f1")
        await user.sees(*(action.usage for action in COMMANDS.values()))
        await user.press("escape", "ctrl+p")
        await user.sees(*(f"/{action.name} " for action in COMMANDS.values()))


async def test_a_preset_is_previewed_used_and_replaced_whole():
    backend = Scripted("One", "Two")
    async with running(backend) as user:
        await user.enter("/set temp 2")
        await user.press("f5")
        await user.sees("Many different ideas", "temp 1.1")
        await user.press("enter")
        await user.say("Hi")
        await user.enter("/preset concise")
        await user.say("Hi")
    assert [(r.sampling.temp, r.sampling.min_p) for r in backend.requests] == [
        (1.1, 0.08),
        (0.4, 0.05),
    ]
    assert backend.requests[1].dialogue.system.startswith("Answer in as few words")
    assert ConversationStore.on_disk().named("Hi").preset.name == "concise"


async def test_the_setup_is_saved_as_a_preset_with_its_adapters(tiny, tmp_path):
    write_lora(tmp_path / "pirate.gguf")
    async with running(Scripted(), model=tiny(), adapter_folders=[tmp_path]) as user:
        for line in ("/system Be odd.", "/set top_k 3", "/lora pirate:0.5"):
            await user.enter(line)
        await user.sees("pirate ×0.5")
        setup = user.pane.chat.conversation.setup
        await user.press("f5", "s", *"odd", "enter")
        await user.sees("odd.md")
        await user.press("escape")
        for line in ("/preset none", "/lora none", "/set top_k 9", "/preset odd"):
            await user.enter(line)
        await user.sees("Using odd")
        conversation = user.pane.chat.conversation
        assert (conversation.system, conversation.adapters) == (setup.system, setup.adapters)
        assert user.pane.chat.settings.get(Sampling).top_k == 3


async def test_presets_are_written_checked_and_deleted():
    async with running(Scripted()) as user:
        await user.press("f5", "n", *"a/b", "enter")
        await user.sees("A name has letters")
        await user.press("backspace", "backspace", "enter")
        await user.paste("Be new.")
        await user.press("escape")
        await user.sees("Esc again")
        await user.press("enter")
        assert load_presets().get("a").system == "Be new."
        await user.press("down", "e", "up", "up", "up", "up", "up", "up", "home", "x", "enter")
        await user.sees("line ")
        await user.press("backspace", "pagedown", "end", "!", "enter")
        assert load_presets().is_users("brainstorm")
        await user.press("d", "d")
        assert not load_presets().is_users("brainstorm")
        await user.press("d", "d")
        await user.sees("Only your own")


async def test_a_theme_is_previewed_and_kept_only_when_chosen():
    themes = load_themes()
    async with running(Scripted()) as user:
        await user.enter("/theme")
        await user.press("down")
        await user.until(lambda: user.main.preferences.theme == themes.get("ember"))
        await user.press("escape")
        await user.until(lambda: background(user) == themes.get("dusk").colours.background)
        await user.enter("/theme paper")
    async with running(Scripted()) as user:
        await user.until(lambda: background(user) == themes.get("paper").colours.background)


async def test_thinking_is_switched_only_where_the_template_can():
    async with running(Scripted()) as user:
        await user.sees("CPU")
        await user.enter("/thinking off")
        await user.sees("no switch")
    backend = Scripted("One", "Two", "Three", switches_thinking=True)
    async with running(backend) as user:
        for line in ("Hi", "/thinking", "Hi", "/thinking", "Hi"):
            await user.say(line)
    assert [request.dialogue.options.thinking for request in backend.requests] == [
        None,
        False,
        True,
    ]


@pytest.fixture
def project(tmp_path, monkeypatch):
    put(tmp_path / "work/src/my notes.txt", "one two three\nfour")
    put(tmp_path / "work/logo.png", b"\x89PNG\0\0")
    put(tmp_path / "work/huge.txt", "word " * 3000)
    monkeypatch.chdir(tmp_path / "work")


async def test_a_file_is_completed_costed_sent_and_folded(project):
    backend = Scripted("Ok", "Ok")
    async with running(backend) as user:
        await user.paste("Read @snts")
        await user.sees("src/my notes.txt")
        await user.press("enter")
        await user.sees("+ src/my notes.txt · 2 lines · 9 tokens")
        assert not backend.requests
        await user.say("now")
        await user.sees("▸ src/my notes.txt · 2 lines", 'Read @"src/my notes.txt" now')
        assert "one two" not in user.screen
        await user.enter("/edit")
        put(Path("src/my notes.txt"), "one two three\nfive")
        await user.say("!")
        await user.click("▸ src/my")
        await user.sees("one two three")
    first, edited = (request.dialogue.turns[0].text for request in backend.requests)
    assert "one two three\nfour" in first
    assert edited == first.replace("four", "five") + "!"


async def test_a_file_that_cannot_go_is_refused_and_the_words_stay(project):
    backend = Scripted(ChatuiError("Too long."))
    async with running(backend) as user:
        await user.paste("See @logo.png")
        await user.sees("logo.png is binary")
        await user.press("enter")
        await user.until(lambda: user.pane.notice.display)
        assert (user.pane.composer.text, backend.requests) == ("See @logo.png", [])
        await user.press("ctrl+u")
        await user.paste("See @huge.txt")
        await user.sees("more than the 1,024-token window")
        await user.say("")
        await user.until(lambda: user.pane.composer.text == "See @huge.txt")


async def test_the_engine_hears_of_a_draft_with_its_files_but_not_of_a_command(project):
    backend = Scripted("Ok")

    def drafts():
        return [chore.draft for chore in backend.chores if isinstance(chore, Prefill)]

    async with running(backend) as user:
        await user.say("Hi")
        await user.until(lambda: drafts()[-1:] == [""])
        await user.paste('Sum up @"src/my notes.txt" ')
        await user.until(lambda: "one two three" in drafts()[-1])
        await user.press("ctrl+u", *"/theme")
        await user.until(lambda: drafts()[-1] == "")
    assert not any("/th" in draft for draft in drafts())


async def test_a_key_ends_the_thinking_and_a_reply_that_ended_there_offers_to_go_on():
    backend = Scripted()
    async with running(backend, size=(100, 24)) as user:
        await user.enter("Hi")
        backend.put(reasoning="Hm")
        await user.sees("Ctrl+X W answers now")
        await user.press("f10")
        await user.until(lambda: any(isinstance(chore, AnswerNow) for chore in backend.chores))
        backend.end("length")
        await user.sees("token limit while thinking · /continue goes on, /answer skips")
        await user.enter("/answer")
        await user.until(lambda: len(backend.requests) == 2)
    request = backend.requests[1]
    assert (request.opening.reasoning, request.reasoning.reasoning_budget) == ("Hm", 0)


async def test_a_system_prompt_that_a_preset_replaces_can_be_brought_back():
    async with running(Scripted()) as user:
        await user.enter("/system My story's bible.")
        await user.enter("/preset storyteller")
        await user.sees("replaced your own system prompt")
        await user.enter("/undo")
        await user.until(lambda: user.pane.chat.conversation.system == "My story's bible.")
