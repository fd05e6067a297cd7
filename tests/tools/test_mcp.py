"""Real MCP servers, over stdio and HTTP."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager

import psutil
import pytest
from msgspec.structs import replace

from chatui.cli.options import tool_flags
from chatui.errors import ChatuiError, UsageError
from chatui.settings.config import Config
from chatui.tools.config import add_servers, parse_servers, read_servers, user_file
from chatui.tools.toolbox import Toolbox, ToolFlags
from tests.support.calls import MOCK_SERVER
from tests.support.program import wait_until
from tests.support.servers.llama_server import free_port
from tests.support.shared import ROOT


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


@asynccontextmanager
async def plain_server(transport):
    command = [sys.executable, "-m", "tests.support.servers.plain_mcp_server", transport]
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        try:
            url = f"http://127.0.0.1:{int(process.stdout.readline())}/"
            async with toolbox_of(plain={"url": url}) as toolbox:
                yield toolbox.servers["plain"]
        finally:
            process.kill()


def text(words):
    return [{"type": "text", "text": words}]


async def test_a_call_goes_through_after_the_server_has_forgotten_its_session():
    async with plain_server("http") as server:
        await server.call("forget", {})
        assert await server.call("give", {"content": text("Back")}) == "Back"


async def test_an_older_server_is_reached_by_its_address_and_its_new_tools_come_last():
    async with plain_server("sse") as server:
        await server.call("forget", {})
        await server.start()
        assert [tool.name for tool in server.tools] == ["give", "forget", "new"]


async def test_a_new_tool_of_a_current_server_is_noticed():
    async with (
        toolbox_of(mock=MOCK_SERVER | {"env": {"MORE_TOOLS": "grow"}}) as toolbox,
        asyncio.timeout(30),
    ):
        while "new" not in (await toolbox.find(["mock/*"]))[0]:
            await toolbox.servers["mock"].call("grow", {})


async def test_the_model_gets_a_results_structured_content_once():
    book = '{"shelf": "B7", "copies": 3}'
    async with plain_server("http") as server:
        for content, expected in [
            ({}, book),
            ({"content": []}, book),
            ({"content": text("")}, book),
            ({"content": text(book)}, book),
            ({"content": text("Found 1.")}, f"Found 1.\n{book}"),
        ]:
            result = content | {"structuredContent": json.loads(book)}
            assert await server.call("give", result) == expected


async def test_a_server_inherits_the_proxy_and_the_locale_and_no_key(monkeypatch):
    wanted = {"https_proxy", "NO_PROXY", "LANG", "SSL_CERT_DIR", "DISPLAY", "XDG_DATA_HOME"}
    for name in (*wanted, "OPENAI_API_KEY"):
        monkeypatch.setenv(name, "C")
    async with toolbox_of(mock=MOCK_SERVER | {"env": {"MORE_TOOLS": "variables"}}) as toolbox:
        given = set((await toolbox.servers["mock"].call("variables", {})).upper().split())
    assert {name.upper() for name in wanted} <= given
    assert "OPENAI_API_KEY" not in given


@pytest.mark.parametrize(
    "document",
    [
        '{// Mine\n"mcpServers": {"a": {"command": "x", /* or */ "args": ["a//b",],},},}',
        '{"mcp": {"servers": {"a": {"command": "x", "args": ["a//b"]}}}}',
        '{"mcp": {"a": {"command": ["x", "a//b"]}, "b": {"command": ["y"], "enabled": false}}}',
        '{"context_servers": {"a": {"command": {"path": "x", "args": ["a//b"], "env": null}}}}',
    ],
)
def test_other_programs_files_are_read(tmp_path, document):
    (path := tmp_path / "mcp.json").write_text(document)
    assert read_servers(path) == parse_servers({"a": {"command": "x", "args": ["a//b"]}}, "")


@pytest.mark.parametrize("key", ["httpUrl", "serverUrl"])
def test_other_programs_names_for_an_address_are_taken(key):
    assert parse_servers({"a": {key: "http://a"}}, "")["a"].url == "http://a"


def test_every_variable_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("MINE", "mine")
    (tmp_path / ".vscode").mkdir()
    (tmp_path / ".env").write_text("STORED='a b'")
    args = ["${MINE}", "${env:MINE}", "{env:MINE}", "${UNSET:-quiet}", "${userHome}", "$${x}"]
    entry = {"command": "x", "args": args, "cwd": "${workspaceFolder}", "envFile": ".env"}
    (path := tmp_path / ".vscode" / "mcp.json").write_text(json.dumps({"servers": {"a": entry}}))
    server = read_servers(path)["a"].expanded()
    assert server.args == ("mine", "mine", "mine", "quiet", os.path.expanduser("~"), "${x}")
    assert (server.cwd, server.env) == (str(tmp_path), {"STORED": "a b"})


@pytest.mark.parametrize("name", ["BOOKS_NOT_SET", "input:key"])
async def test_a_variable_without_a_value_is_refused_by_name(tmp_path, name):
    entry = {"url": "http://127.0.0.1:1/", "headers": {"Authorization": f"Bearer ${{{name}}}"}}
    (path := tmp_path / "mcp.json").write_text(json.dumps({"a": entry}))
    with pytest.raises(UsageError, match=name):
        tool_flags(str(path))
    async with toolbox_of(a=entry) as toolbox:
        assert name in (await toolbox.find(["a/*"]))[1][0].cause


def test_the_users_file_is_not_rewritten_without_its_comments():
    user_file().parent.mkdir(parents=True, exist_ok=True)
    user_file().write_text(mine := '{"mcpServers": {}} // Mine')
    with pytest.raises(ChatuiError, match="has comments"):
        add_servers("http://127.0.0.1:1/mcp")
    assert user_file().read_text() == mine
