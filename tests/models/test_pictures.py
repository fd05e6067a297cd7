"""A model that was trained to see."""

import base64

import httpx2
from PIL import Image, ImageDraw

from tests.models.convert import SMOLVLM, real_model
from tests.support.program import chatui_json
from tests.support.servers import llama_server
from tests.support.terminal import terminal

QUESTION = "What colour is the shape?"


def circle(path, colour):
    image = Image.new("RGB", (300, 300), "white")
    ImageDraw.Draw(image).ellipse((50, 50, 250, 250), fill=colour)
    image.save(path)
    return path


def test_it_names_a_dropped_pictures_colour_and_goes_on_after_a_restart_without_the_file(tmp_path):
    model, flags = real_model(SMOLVLM), ("--temp", "0", "-n", "12", "--image-max-tokens", "64")
    for colour in ("Red", "Blue"):  # With the same name and size.
        path = circle(tmp_path / "my shape.bmp", colour)
        with terminal("run", model, "--chat", f"c{len(colour)}", *flags, size=(80, 40)) as user:
            user.sees("for files")
            user.tmux("set-buffer", f"'{path}' ")
            user.tmux("paste-buffer", "-p")
            user.sees("image ·", "tokens")
            user.say(QUESTION)
            user.sees(colour, "% cached")
            user.press("C-q")
            user.sees("exit 0")
    path.unlink()
    reply = chatui_json("ask", model, "What shape is it?", "--chat", "c4", *flags, "--json")
    assert reply["prompt_tokens"] - reply["cached_tokens"] <= 40
    assert "circle" in reply["text"].lower()


def test_the_prompt_is_as_long_as_llama_servers(tmp_path):
    model, path = real_model(SMOLVLM), circle(tmp_path / "a.png", "red")
    image = {"url": f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}"}
    content = [{"type": "image_url", "image_url": image}, {"type": "text", "text": QUESTION}]
    body = {"messages": [{"role": "user", "content": content}], "max_tokens": 1}
    # A window that is too small, so that it counts the prompt without encoding it.
    flags = ("--mmproj", real_model(SMOLVLM, projector=True), "-c", 256, "-np", 1)
    with llama_server.llama_server(model, *flags) as (url, _):
        theirs = httpx2.post(f"{url}/v1/chat/completions", json=body, timeout=300).json()
    ours = chatui_json("ask", model, QUESTION, "-a", path, "--dry-run")["tokens"]
    assert len(ours) == theirs["error"]["n_prompt_tokens"]
