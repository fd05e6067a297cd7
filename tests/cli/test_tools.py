"""Tools in `ask` and `batch`, and towards a server."""

import json

import pytest

from tests.support.calls import MOCK_SERVER
from tests.support.encodings import put
from tests.support.program import chatui, chatui_json, posix_only, wait_until
from tests.support.servers.canned import canned, stream
from tests.support.terminal import terminal

SCHEMA = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
TOOLS = [{"type": "function", "function": {"name": "lamp", "parameters": SCHEMA}}]
ECHO = stream(
    {"tool_calls": [{"index": 0, "id": "c1", "function": {"name": "echo", "arguments": '{"te'}}]},
    {"tool_calls": [{"index": 0, "function": {"arguments": 'xt": "hi"}'}}]},
)
CALLED = {"id": "c1", "name": "echo", "arguments": {"text": "hi"}}


@pytest.fixture
def config(tmp_path):
    return put(tmp_path / "servers.json", json.dumps({"mcpServers": {"mock": MOCK_SERVER}}))


def test_only_allow_tool_lets_a_call_run(config):
    with canned(["m"], ECHO, ECHO, stream({"content": "Said"})) as (url, bodies):
        ask = ("ask", url, "Say hi", "--mcp-config", config, "--json")
        left = chatui_json(*ask, "--allow-tool", "mock/pid")
        done = chatui_json(*ask, "--allow-tool", "*")
    assert (left["finish_reason"], left["tool_calls"]) == ("tool_calls", [CALLED])
    assert (done["text"], done["tool_calls"]) == ("Said", [CALLED | {"result": "hi"}])
    assert bodies[2]["messages"][-1] == {"role": "tool", "content": "hi", "tool_call_id": "c1"}
    assert "read_file" not in json.dumps(bodies)


def test_a_call_that_the_token_limit_cuts_off_is_reported():
    half = {"index": 0, "id": "c1", "function": {"name": "calculate", "arguments": '{"ex'}}
    end = 'data: {"choices": [{"delta": {}, "finish_reason": "length"}]}\n\ndata: [DONE]\n\n'
    with canned(["m"], stream({"tool_calls": [half]}, end=end)) as (url, _):
        assert "inside a tool call" in chatui("ask", url, "Add", "--allow-tool", "calculate").stderr


@posix_only("has no tmux")
def test_ctrl_c_at_the_plain_chats_question_ends_the_turn(config):
    with (
        canned(["m"], ECHO, stream({"content": "Next"})) as (url, bodies),
        terminal("run", url, "--plain", "--mcp-config", config) as user,
    ):
        user.sees("You:")
        user.say("Hi")
        user.sees("Run it?")
        user.press("C-c")
        wait_until(lambda: user.screen.count("You:") == 2, lambda: user.screen)
    assert len(bodies) == 1


def test_a_script_declares_tools_and_brings_their_results(tiny, tmp_path):
    asked = {
        "id": "x",
        "type": "function",
        "function": {"name": "lamp", "arguments": '{"on":true}'},
    }
    messages = [
        {"role": "user", "content": "Light"},
        {"role": "assistant", "content": None, "tool_calls": [asked]},
        {"role": "tool", "tool_call_id": "x", "content": "It glows"},
    ]
    tools, earlier = (
        put(tmp_path / "t", json.dumps(TOOLS)),
        put(tmp_path / "m", json.dumps(messages)),
    )
    ask = ("ask", tiny(), "--tools", tools, "--messages", earlier)
    prompt = chatui_json(*ask, "--dry-run")["prompt"]
    assert all(words in prompt for words in ('"name": "lamp"', '{"on": true}', "It glows"))
    result = chatui(*ask, "-n", "1")
    assert (result.returncode, "template has no tool calls" in result.stderr) == (0, True)
    messages[1]["tool_calls"] = [{"id": "x", "name": "lamp", "arguments": {"on": True}}]
    put(earlier, json.dumps(messages))
    assert chatui_json(*ask, "--dry-run")["prompt"] == prompt
    put(earlier, json.dumps(messages[::2]))
    assert "answers no call" in chatui(*ask).stderr


def test_a_batch_line_carries_tools(tiny, tmp_path):
    line = {"prompt": "Light", "tools": TOOLS, "tool_choice": TOOLS[0], "seed": 1}
    chatui("batch", tiny(), put(tmp_path / "in", json.dumps(line)), "-o", out := tmp_path / "out")
    (called,) = json.loads(out.read_text())["tool_calls"]
    assert (called["name"], list(called["arguments"])) == ("lamp", ["on"])
