"""End to end: the installed program, a real terminal and the real model."""

import psutil

from tests.support.program import wait_until
from tests.support.terminal import terminal

HELPFUL = ("-sys", "You are a helpful assistant.", "--temp", "0", "-n", "10")


def test_a_chat_outlasts_its_window_and_leaves_a_clean_terminal(small_model):
    with terminal("run", small_model, "-c", "96", *HELPFUL) as user:
        user.sees("F1 Help")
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
    monkeypatch.setenv("VISUAL", """sh -c 'printf " and more" >> "$0"'""")
    with terminal("run", tiny()) as user:
        user.sees("F1 Help")
        user.press("-l", "Some")
        user.sees("Some")
        user.press("C-g")
        user.sees("Some and more")


def test_closing_the_terminal_leaves_no_process(tiny):
    with terminal("run", tiny()) as user:
        user.sees("CPU")
        family = psutil.Process(int(user.tmux("display", "-p", "#{pane_pid}"))).children(
            recursive=True
        )
    assert len(family) == 2
    wait_until(
        lambda: all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in family)
    )


def test_a_model_that_fails_to_load_is_reported_in_the_shell(tiny, tmp_path):
    (tmp_path / "t.jinja").write_text("{% for %}")
    with terminal("run", tiny(), "--chat-template-file", tmp_path / "t.jinja") as user:
        user.sees("mistake on line 1", "exit 1")
