"""What a newcomer types."""

import pytest

from chatui.cli.application import as_meant
from chatui.conversation.store import ConversationStore
from tests.support.conversations import stored
from tests.support.program import chatui, chatui_json, posix_only, wait_until
from tests.support.terminal import terminal

SHORT = ("-n", "2", "--logit-bias", "300+99")


def test_bare_chatui_fits_a_small_terminal_and_says_how_to_start():
    lines = chatui().stdout.splitlines()
    assert (len(lines) < 24, max(map(len, lines)) <= 80) == (True, True)
    assert any("chatui run" in line for line in lines)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("model.gguf -c 4k", "run model.gguf -c 4k"),
        ("chat x", "run x"),
        ("help", "--help"),
        ("help chat", "run --help"),
        ("chats", "chats"),
    ],
)
def test_other_programs_habits_do_what_was_meant(typed, meant):
    assert as_meant(typed.split()) == meant.split()


def test_a_second_file_after_one_attach_flag_is_pointed_out(tiny):
    result = chatui("ask", tiny(), "-a", tiny(), __file__, "--dry-run")
    assert "is taken as the PROMPT" in result.stderr


def test_llama_cpps_spellings_and_shell_completion_work(tiny):
    assert chatui_json("info", "-m", tiny(), "--json")["name"] == "attention"
    long = chatui("ask", "word " * 999, "-m", tiny(), "-c", "1.5k", "--temperature", "0")
    assert "1,536" in long.stderr
    words = {"_CHATUI_COMPLETE": "complete_bash", "COMP_WORDS": "chatui ba", "COMP_CWORD": "1"}
    assert sorted(chatui(env=words).stdout.split()) == ["backup", "batch"]


def test_ask_takes_the_last_model_for_a_sentence_but_not_for_a_mistyped_model(tiny):
    assert "No model has been used" in chatui("ask", "Why is it so?").stderr
    stored("Q", "A", name="trip")
    assert "trip" in chatui("ask", tiny(), "Hi", "--chat", "tirp", *SHORT).stderr
    result = chatui("ask", "Why is it so?", *SHORT)
    assert (result.returncode, f"Using {tiny()}" in result.stderr) == (0, True)
    assert "no file at atention" in chatui("ask", "atention", stdin="Hi").stderr
    chatui("ask", "--continue", "More", *SHORT)
    assert {c["name"]: c["messages"] for c in chatui_json("chats", "--json")}["tirp"] == 4


def test_chats_renames_and_deletes_only_by_the_whole_name():
    stored("Q", "A", name="trip")
    chatui("chats", "--rename", "trip", "holiday")
    assert chatui("chats", "--delete", "holi").returncode == 2
    assert [each["name"] for each in chatui_json("chats", "--json")] == ["holiday"]
    chatui("chats", "--delete", "holiday")
    assert chatui_json("chats", "--json") == []


def test_a_dumb_terminal_gets_a_line_by_line_chat_that_is_saved(tiny):
    typed = "/system Be odd.\nTwo \\\nlines\n/nonsense\n/regenerate\n"
    result = chatui("run", tiny(), "--chat", "c", *SHORT, stdin=typed, env={"TERM": "dumb"})
    assert (result.returncode, "\x1b" in result.stdout + result.stderr) == (0, False)
    assert "nonsense" in result.stderr
    saved = chatui_json("export", "c", "--format", "json")
    assert (saved["system"], len(saved["tree"])) == ("Be odd.", 3)
    assert saved["messages"][-2]["content"] == "Two \nlines"


def test_a_conversation_reopens_with_its_window_unless_a_flag_gives_another(tiny):
    def ask(text, *flags):
        return chatui("ask", tiny(), text, "--chat", "c", *SHORT, *flags).stderr

    ask("Hi", "-c", "256")
    assert "256" in ask("word " * 100)
    assert not ask("word " * 100, "-c", "2048")


@posix_only("has no readline")
def test_a_plain_chat_takes_a_paste_whole_and_has_the_arrow_keys(tiny):
    pytest.importorskip("readline")
    with terminal("run", tiny(), "--plain", "--chat", "Notes", "-n", "1") as user:
        user.sees("You:")
        user.tmux("set-buffer", "One\n\nTo")
        user.tmux("paste-buffer", "-p")
        user.press("Left", "w", "Enter")
        wait_until(lambda: user.screen.count("You:") > 1)
    assert ConversationStore.on_disk().named("Notes").messages[0].text == "One\n\nTwo"
