"""What is typed, pasted or dropped into the composer."""

import pytest

from chatui.conversation.parts import Document
from chatui.protocol.messages import Waiting
from tests.support.driver import running
from tests.support.program import posix_only
from tests.support.scripted import Scripted


@pytest.mark.parametrize("emoji", ["👩‍🚀", "🇬🇷", "👍🏽", "❤️"])
async def test_the_cursor_and_deleting_take_a_joined_emoji_as_one_character(emoji):
    async with running(Scripted()) as user:
        await user.paste(f"a{emoji * 3}")
        await user.press("backspace", "left", "left")
        assert user.pane.composer.cursor_location == (0, 1)
        assert any(segment.text == emoji for strip in user.strips for segment in strip)
        await user.press("right", "b", "delete")
        assert user.pane.composer.text == f"a{emoji}b"


@posix_only("spells paths differently")
@pytest.mark.parametrize(
    "spelling",
    [
        r"{}/My\ Docs/a.txt ",
        "'{}/My Docs/a.txt'",
        "file://{}/My%20Docs/a.txt\r\n",
        "{}/My Docs/a.txt",
    ],
)
@pytest.mark.parametrize("names", ["a", "ab"])
async def test_dropped_files_attach_however_the_terminal_spells_them(spelling, names, tmp_path):
    (folder := tmp_path / "My Docs").mkdir()
    for name in names:
        (folder / f"{name}.txt").write_text(f"in {name}")
    paths = [spelling.format(tmp_path).replace("a.txt", f"{name}.txt") for name in names]
    async with running(Scripted("OK")) as user:
        await user.paste(
            ("\n" if spelling.endswith("t") else "" if spelling[-1].isspace() else " ").join(paths)
        )
        await user.sees("1 line")
        await user.say("Well?")
        parts = user.pane.chat.conversation.messages[0].parts
        assert [p.text for p in parts if isinstance(p, Document)] == [f"in {n}" for n in names]
        await user.paste(sentence := f"see {folder}/a.txt")
        assert user.pane.composer.text == sentence


async def test_a_command_that_fails_again_from_the_history_does_not_join_the_draft():
    async with running(Scripted("No code")) as user:
        await user.say("Hi")
        await user.enter("/code 9")
        await user.press("ctrl+u", *"draft", "up", "enter")
        await user.sees("code block")
        assert user.pane.composer.text == "draft"


async def test_a_refused_attachment_is_explained_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.bin").write_bytes(b"\0\1\2\3\4")
    async with running(Scripted()) as user:
        await user.paste("@a.bin what?")
        await user.sees("is binary")
        await user.press("enter")
        await user.until(lambda: user.pane.notice.display)
        await user.app.workers.wait_for_complete()
        await user.pilot.pause()
        assert (user.screen.count("is binary"), user.pane.composer.text) == (1, "@a.bin what?")


async def test_stopping_a_message_that_waits_its_turn_hands_it_back():
    class Full(Scripted):
        async def request(self, request):
            async for event in super().request(request):
                yield Waiting(request.id) if type(event).__name__ == "Accepted" else event

    async with running(Full()) as user:
        await user.enter("Dear words")
        await user.sees("Waiting its turn")
        await user.press("escape")
        await user.until(lambda: user.pane.composer.text == "Dear words")
        assert (len(user.pane.chat.conversation.messages), user.pane.notice.display) == (
            0,
            False,
        )


async def test_the_model_command_completes_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    for name in ("big one.gguf", "big.txt"):
        (tmp_path / "models" / name).touch()
    async with running(Scripted()) as user:
        await user.paste("/model ./mod")
        await user.press("tab", "b", "tab")
        assert user.pane.composer.text == "/model ./models/big one.gguf"


async def test_a_cyrillic_letter_is_text_in_the_composer_and_a_shortcut_while_browsing():
    async with running(Scripted("**bold**")) as user:
        await user.say("Hi")
        await user.press("ы", "shift+tab", "ы")
        await user.sees("**bold**")
        assert user.pane.composer.text == "ы"
