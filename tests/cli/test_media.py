"""Pictures in every front."""

import base64
import json
import shutil

import httpx2
import pytest
from PIL import Image

from chatui.conversation.parts import Text
from chatui.conversation.store import ConversationStore
from tests.support.driver import running
from tests.support.media import picture, write_projector
from tests.support.program import chatui, chatui_json
from tests.support.scripted import Scripted
from tests.support.servers.canned import canned, chat_with, stream
from tests.support.servers.serving import serving

URL = f"data:image/png;base64,{base64.b64encode(picture().data).decode()}"


@pytest.fixture
def model(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.png").write_bytes(picture().data)
    write_projector(tmp_path / "mmproj-F16.gguf")
    return shutil.copy(tiny(), tmp_path / "tiny.gguf")


def asking(url):
    content = [{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": url}}]
    return {"messages": [{"role": "user", "content": content}], "max_tokens": 1}


def test_a_picture_outlives_its_file_and_its_process_and_is_exported(model, tmp_path, monkeypatch):
    ask = ("ask", model, "What?", "--chat", "c", "-n", "8", "--seed", "1", "--json")
    assert "can't see pictures" in chatui(*ask, "-a", "a.png", "--mmproj", "none").stderr
    assert "not a projector" in chatui(*ask, "--mmproj", model).stderr
    first = chatui_json(*ask, "-a", "a.png")
    (tmp_path / "a.png").unlink()
    assert chatui_json(*ask)["cached_tokens"] >= first["prompt_tokens"]
    assert '<img src="data:image/png' in chatui("export", "c", "--format", "html").stdout
    (tmp_path / "c.json").write_text(chatui("export", "c", "--format", "json").stdout)
    monkeypatch.setenv("CHATUI_HOME", str(tmp_path / "other"))
    chatui("import", "c.json")
    assert ConversationStore.on_disk().named("c").messages[0].parts == (picture(), Text("What?"))


def test_serve_and_batch_take_data_urls_and_nothing_else(model, tmp_path):
    with serving(model, "--no-cache") as server:
        url = server.url
        replies = [
            httpx2.post(f"{url}/chat/completions", json=asking(each))
            for each in (URL, URL[:-40], "data:;base64,@@", "a.png", f"{url}/models")
        ]
    assert [reply.status_code for reply in replies] == [200, 400, 400, 400, 400]
    (tmp_path / "in").write_text(json.dumps(asking(URL)))
    chatui("batch", model, "in", "-o", "out")
    row = json.loads((tmp_path / "out").read_text())
    assert row["prompt_tokens"] == replies[0].json()["usage"]["prompt_tokens"]
    chatui("batch", model, "in", "-o", "blind", "--mmproj", "none")
    assert "can't see" in json.loads((tmp_path / "blind").read_text())["error"]


async def test_a_server_is_sent_the_picture_in_its_place():
    with canned(["m"], stream({"content": "Red"})) as (url, bodies):
        await chat_with(url).send((picture(), Text("What?")))
    image, text = bodies[0]["messages"][-1]["content"]
    assert (image["image_url"]["url"][:22], text["text"]) == (URL[:22], "What?")


async def test_the_chat_takes_the_clipboards_picture_and_shows_a_thumbnail(monkeypatch):
    monkeypatch.setattr("PIL.ImageGrab.grabclipboard", lambda: Image.new("RGB", (99, 50), "red"))
    async with running(backend := Scripted("Red", takes=("image",))) as user:
        await user.press("ctrl+v")
        await user.sees("[File 1: clipboard.png]", "7 tokens")
        await user.press("enter")
        await user.sees("Red", "▄▄▄▄▄▄▄▄")
        assert backend.requests[0].dialogue.turns[0].media[0].kind == "image"


async def test_a_model_that_cannot_see_hands_the_draft_back(model):
    async with running(Scripted()) as user:
        await user.enter("@a.png What?")
        await user.sees("Tiny can't see pictures", "mmproj")
        assert user.pane.composer.text == "@a.png What?"
