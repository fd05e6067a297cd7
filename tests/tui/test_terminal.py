"""End to end: the installed program, a real terminal and the real model."""

import re
import select
import socket
from contextlib import closing

from chatui.conversation.database.connection import default_path
from chatui.conversation.store import ConversationStore
from chatui.files import kv_folder
from tests.stress import kills
from tests.support.conversations import stored
from tests.support.program import chatui, has_ended, wait_until
from tests.support.terminal import terminal
from tests.support.weights import tiny_models

HELPFUL = ("-sys", "You are a helpful assistant.", "--temp", "0", "-n", "10")


def test_a_chat_outlasts_its_window_and_leaves_a_clean_terminal(small_model):
    with terminal("run", small_model, "-c", "96", *HELPFUL) as user:
        user.sees("H Help", "SmolLM2-135M-Instruct Q8_0 · CPU")
        for country, capital in {
            "Spain": "Madrid",
            "Italy": "Rome",
            "Japan": "Tokyo",
            "France": "Paris",
        }.items():
            user.say(f"What is the capital of {country}?")
            user.sees(capital)
        user.sees("outside the model's context", "tok/s", "% cached")
        wait_until(lambda: "Esc stops" not in user.screen)
        user.press("C-y")
        wait_until(lambda: "is Paris." in user.tmux("show-buffer"))
        user.press("C-q")
        user.sees("exit 0")
        assert "llama" not in user.screen


def test_the_draft_can_be_edited_in_the_users_editor(tiny, monkeypatch):
    monkeypatch.setenv("VISUAL", """sh -c 'kill -INT $PPID; printf " and more" >> "$0"'""")
    with terminal("run", tiny()) as user:
        user.sees("H Help")
        user.press("-l", "Some")
        user.sees("Some")
        user.press("C-g")
        user.sees("Some and more")
        user.press("-l", "!")  # The Ctrl+C was the editor's, so the chat is still there.
        user.sees("and more!")


def test_closing_the_terminal_leaves_no_process(tiny):
    with terminal("run", tiny(), "--keep-alive", "0.1s") as user:
        user.sees("CPU")
        app = (worker := user.process()).parent()
        assert app.children(recursive=True) == [worker]
    wait_until(lambda: has_ended(app) and has_ended(worker))


def test_a_model_that_fails_to_load_is_reported_in_the_shell(tiny, tmp_path):
    (tmp_path / "t.jinja").write_text("{% for %}")
    with terminal("run", tiny(), "--chat-template-file", tmp_path / "t.jinja") as user:
        user.sees("mistake on line 1", "exit 1")


def test_a_conversation_reopens_with_its_draft_its_model_and_its_cache(small_model):
    with terminal("run", small_model, *HELPFUL) as user:
        user.sees("H Help")
        user.say("What is the capital of France?")
        user.sees("Paris", "tok/s")
        user.press("-l", "And of Italy?")
        user.sees("Italy")
        user.press("C-q")
        user.sees("exit 0")
    assert "Stopped" in chatui("stop").stderr
    assert len(kv_folder.listing()) == 1
    with terminal("run", "--continue", *HELPFUL) as user:
        user.sees("Paris", "And of Italy?")
        user.press("Enter")
        user.sees("Rome", "% cached")
        assert " 0% cached" not in user.screen


def test_incognito_writes_nothing(tiny, home):
    with terminal(
        "run", tiny(), "--incognito", "-n", "200", "--logit-bias", "2-inf", "--logit-bias", "4-inf"
    ) as user:
        user.sees("incognito")
        user.say("A secret. " * 30)
        user.sees("tok/s")
        user.press("C-q")
        user.sees("exit 0")
    assert not home.exists()


def test_incognito_starts_with_the_last_model_and_leaves_the_store_as_it_was(tiny):
    with closing(ConversationStore.on_disk()) as store:
        store.note_model(str(tiny()))
    before = default_path().read_bytes()
    with terminal("run", "--incognito", "-n", "3") as user:
        user.sees("incognito")
        user.say("A secret.")
        user.sees("cached")
        user.press("C-q")
        user.sees("exit 0")
    assert default_path().read_bytes() == before


def test_kills_at_random_moments_lose_nothing(small_model):
    assert kills.run(small_model, count=3, seed=1).kills == 3


def test_panes_a_comparison_and_a_reload_on_the_real_model(small_model):
    with terminal("run", small_model, *HELPFUL, size=(120, 30)) as user:
        user.sees("H Help")
        user.say("What is the capital of France?")
        user.say("/split")
        user.say("What is the capital of Italy?")
        user.sees("is Paris.", "is Rome.")
        wait_until(lambda: "Writing" not in user.screen)
        user.say("/set ctx_size 512")
        user.sees("/512")
        user.press("F6")
        user.say("/set repeat_penalty 1.01")
        user.say("What is the capital of Spain?")
        user.sees("Madrid", "Enter picks B")
        user.press("Enter")
        user.sees("picked", "is Paris.")
        user.press("C-q")
        user.sees("exit 0")
    with terminal("run", size=(120, 30)) as user:
        user.sees("is Paris.", "Madrid", "/512")


def test_no_color_leaves_no_colour_on_the_screen(tiny, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    with terminal("run", tiny()) as user:
        user.sees("CPU")
        user.press("F2")
        user.sees("max_tokens")

        def coded():
            return user.tmux("capture-pane", "-e", "-p")

        wait_until(lambda: "\x1b[7mmax_tokens" in coded(), coded, 20)  # The cursor is reversed.
        styles = re.findall(r"\x1b\[([\d;]*)m", coded())
    codes = {int(code or 0) for style in styles for code in style.split(";")}
    assert not codes & {*range(30, 39), *range(40, 49), *range(90, 108)}


def test_a_newcomer_picks_a_model_and_switches_in_mid_conversation(small_model, home, hub_cache):
    folder = home / "data/models"
    folder.mkdir(parents=True)
    (folder / "real.gguf").symlink_to(small_model)
    tiny_models.write(folder / "a-first.gguf")
    tiny_models.write(folder / "strange.gguf", architecture="unheard-of")
    with terminal("run", *HELPFUL, "--keep-alive", 0) as user:
        user.sees("a-first", "135M")
        user.say("a-first")
        user.sees("/4k")
        user.say("My name is Ada.")
        user.sees("% cached")
        first_worker = user.process()
        user.say("/model strange")
        user.sees("unheard-of", "Filter", "135M")
        assert has_ended(first_worker)
        user.say("real")
        user.sees("/8k")
        user.say("What is the capital of France?")
        user.sees("Ada", "Paris")


def test_a_file_from_the_command_line_waits_in_the_composer(small_model, tmp_path):
    (tmp_path / "notes.txt").write_text("The password is swordfish.\n")
    with terminal("run", small_model, "-a", tmp_path / "notes.txt", "--temp", "0") as user:
        user.sees("[File 1: notes.txt]", "notes.txt · 1 line · ")
        user.say(" What is the password?")
        user.sees("tok/s")
    question = ConversationStore.on_disk().named("What is the password?").messages[0]
    assert [part.text for part in question.parts] == [
        "The password is swordfish.",
        "What is the password?",
    ]


def test_an_imported_conversation_cannot_name_a_server_that_was_never_chosen(tiny):
    store = ConversationStore.on_disk()
    conversation = stored("Q", "A", store=store)
    store.note_model(str(tiny()))
    with socket.create_server(("127.0.0.1", 0)) as server:
        conversation.note_model(f"http://127.0.0.1:{server.getsockname()[1]}/v1")
        conversation.save()
        with terminal("run", "--continue") as user:
            user.sees("attention", f"Last answered by {conversation.model}")
        assert not select.select([server], [], [], 0)[0]


def test_after_an_edit_the_status_bar_counts_what_the_context_view_does(tiny):
    stored("Q", "A", *["Many more words"] * 8, name="A")
    with terminal("run", tiny(), "--chat", "A", "-c", "256") as user:
        before = wait_until(lambda: re.search(r"[1-9]\d*/256", user.screen))[0]
        user.press("BTab", "g", "Down", "e")
        user.sees("Edit the reply")
        user.say("edited")
        wait_until(lambda: before not in user.screen)
        count = wait_until(lambda: re.search(r"([1-9]\d*)/256", user.screen))[1]
        user.press("C-l")
        user.sees(f" {count} of 256 tokens")
