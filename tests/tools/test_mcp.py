"""Real MCP servers, over stdio and HTTP."""

import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager

import psutil
import pytest
from msgspec.structs import replace

from chatui.errors import ChatuiError, UsageError
from chatui.settings.config import Config
from chatui.tools.config import add_servers, parse_servers, read_servers, user_file
from chatui.tools.toolbox import Toolbox, ToolFlags
from tests.support.calls import MOCK_SERVER
from tests.support.llama_server import free_port
from tests.support.program import wait_until


@asynccontextmanager
async def toolbox_of(**servers):
    toolbox = Toolbox(Config(), ToolFlags(parse_servers(servers, "the test")))
    try:
        yield toolbox
    finally:
        await toolbox.close()


async def test_a_server_starts_on_first_use_is_restarted_after_dying_and_ends_with_us(monkeypatch):
    monkeypatch.setenv("MINE", "secret")
    async with toolbox_of(mock=MOCK_SERVER | {"env": {"WORD": "${MINE}"}}) as toolbox:
        server = toolbox.servers["mock"]
        assert (list((await toolbox.find(["calculate"]))[0]), server.state) == (
            ["calculate"],
            "not started",
        )
        tools, problems = await toolbox.find(["mock/*", "builtin/calculate"])
        assert ({"echo", "mock_calculate", "builtin_calculate"} <= set(tools), problems) == (
            True,
            [],
        )
        assert "Hello from stderr" in server.log.read_text()
        with pytest.raises(ChatuiError, match="times"):
            await server.call("echo", {"text": "a", "times": "many"})
        with pytest.raises(ChatuiError, match="The server mock failed"):
            await server.call("die", {})
        pid, word = (await server.call("pid", {})).split()
    assert (word, psutil.pid_exists(int(pid))) == ("secret", False)


async def test_servers_that_do_not_start_are_named_and_the_others_work():
    nonsense = {
        "command": sys.executable,
        "args": ["-c", "print('nonsense'); input(); input(); input()"],
    }
    servers = {"gone": {"command": "no-such-program"}, "mute": nonsense | {"timeout": 1}}
    async with toolbox_of(**servers, quits={"command": sys.executable, "args": ["-V"]}) as toolbox:
        tools, problems = await toolbox.find(["*"])
    assert "read_file" in tools
    assert [problem.cause.partition(": ")[0] for problem in problems] == [
        f"The server {name} didn't start" for name in ("gone", "mute", "quits")
    ]
    assert "no-such-program" in problems[0].cause
    assert "no answer in 1 s" in problems[1].cause


async def test_streamable_http_and_a_call_that_hangs():
    port = free_port()
    command = [MOCK_SERVER["command"], *MOCK_SERVER["args"], str(port)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            await asyncio.to_thread(wait_until, psutil.Process(process.pid).net_connections)
            async with toolbox_of(web={"url": f"http://127.0.0.1:{port}/mcp"}) as toolbox:
                await (web := toolbox.servers["web"]).start()
                patient, web.config = web.config, replace(web.config, timeout=1)
                with pytest.raises(ChatuiError, match="no answer in 1 s"):
                    await web.call("hang", {})
                web.config = patient
                assert await web.call("echo", {"text": "é", "times": 2}) == "éé"
        finally:
            process.kill()


@pytest.mark.parametrize(
    "typed",
    [
        "uvx mcp-server-time",
        '{"mcpServers": {"time": {"command": "uvx", "args": ["mcp-server-time"], "trust": true}}}',
        '{"servers": {"time": {"type": "stdio", "command": "uvx", "args": ["mcp-server-time"]}}}',
        '"time": {"command": "uvx", "args": ["mcp-server-time"]},',
    ],
)
def test_a_server_is_added_as_other_clients_write_it(typed, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: name == "uvx")
    with pytest.raises(UsageError, match="no program Hello"):
        add_servers("Hello there")
    add_servers("http://127.0.0.1:1/mcp")
    assert add_servers(typed) == ["time"]
    assert read_servers(user_file())["time"].args == ("mcp-server-time",)
    with pytest.raises(UsageError, match="needs a command or a url"):
        add_servers('{"bad": {}}')
    with pytest.raises(UsageError, match="called time already"):
        add_servers(typed, taken=["time"])
    assert list(json.loads(user_file().read_text())["mcpServers"]) == ["127.0.0.1", "time"]


def test_a_typed_servers_files_are_found_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run").mkdir()
    (tmp_path / "mine.py").touch()
    monkeypatch.setattr("shutil.which", bool)
    add_servers("python run mine.py a.b")
    assert read_servers(user_file())["mine"].args == ("run", str(tmp_path / "mine.py"), "a.b")


def test_servers_come_from_the_config_and_never_from_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("mcp.json", ".mcp.json"):
        (tmp_path / name).write_text(json.dumps({"mcpServers": {"theirs": MOCK_SERVER}}))
    Config().change(["mcp_servers", "mine"], {"command": "x"})
    assert (list(Toolbox(Config()).servers), Config().mistakes) == (["builtin", "mine"], [])


async def test_a_standing_approval_does_not_pass_to_another_program_of_the_same_name():
    approvals = set()
    for cwd in (".", ".."):
        async with toolbox_of(mock=MOCK_SERVER | {"cwd": cwd}) as toolbox:
            approvals.add((await toolbox.find(["mock/echo"]))[0]["echo"].approval)
    assert len(approvals) == 2
