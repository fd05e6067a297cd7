"""Where MCP servers are described: `config.toml`, and `mcpServers` files as other clients write."""

import io
import json
import os
import re
import shlex
import shutil
from collections.abc import Callable, Container
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from chatui import limits
from chatui.errors import ChatuiError, UsageError
from chatui.files import folders
from chatui.files.text import read_text, read_unicode, write_text
from chatui.tools.builtin import BUILTIN

_SHAPE = 'It should be like {"mcpServers": {"NAME": {"command": "…", "args": ["…"]}}}.'
_SECTIONS = ("mcpServers", "servers", "context_servers", "mcp")
_SPELLINGS = {"httpUrl": "url", "serverUrl": "url", "environment": "env", "envFile": "env_file"}
_VARIABLE = re.compile(r"\$\$\{|\$\{(?:env:)?([^{}]*?)(?::-([^{}]*))?\}|\{env:(\w+)\}")


class ServerConfig(Struct, frozen=True):
    """Other clients' keys are ignored, such as those that approve calls."""

    command: str = ""
    args: tuple[str | int | float, ...] = ()
    env: dict[str, str | int | float | bool] = {}
    env_file: str = ""
    cwd: str | None = None
    url: str = ""
    headers: dict[str, str] = {}
    type: str = ""
    timeout: Annotated[float, Meta(gt=0, le=10**9)] = limits.TOOL_SECONDS
    disabled: bool = False
    enabled: bool = True
    workspace: str = "."
    """The project whose editor's settings name the server."""

    def expand(self, value: object) -> str:
        """With its variables replaced. One that has no value is refused, so that none is sent."""
        text = value if isinstance(value, str) else json.dumps(value)
        return _VARIABLE.sub(self._value_of, text)

    def _value_of(self, found: re.Match[str]) -> str:
        if found[0] == "$${":
            return "${"
        name = found[1] or found[3] or ""
        workspace = os.path.abspath(self.workspace)
        value = {
            "workspaceFolder": workspace,
            "workspaceFolderBasename": os.path.basename(workspace),
            "userHome": os.path.expanduser("~"),
            "pathSeparator": os.sep,
            "/": os.sep,
        }.get(name, os.environ.get(name))
        if found[2] is not None:
            return value or found[2]
        if value is None:
            cause = "is an editor's own" if ":" in name else "is not set"
            hint = "Put the value there, or ${NAME} for a variable that is in the environment."
            raise UsageError(f"The variable {name} {cause}.", hint)
        return value

    def expanded(self) -> "ServerConfig":
        """Its `env` then has the variables of its `env_file` too."""
        stored = {}
        if self.env_file:
            from dotenv import dotenv_values

            path = Path(self.workspace, os.path.expanduser(self.expand(self.env_file)))
            stored = dotenv_values(stream=io.StringIO(read_text(path)))
        return replace(
            self,
            command=os.path.expanduser(self.expand(self.command)),
            args=tuple(map(self.expand, self.args)),
            env={name: value for name, value in stored.items() if value is not None}
            | {name: self.expand(value) for name, value in self.env.items()},
            cwd=self.cwd and os.path.expanduser(self.expand(self.cwd)),
            url=self.expand(self.url),
            headers={name: self.expand(value) for name, value in self.headers.items()},
        )


def user_file() -> Path:
    return folders.config() / "mcp.json"


def read_servers(path: Path) -> dict[str, ServerConfig]:
    servers = parse_servers(_entries(read_unicode(path), str(path)), str(path))
    folder = path.expanduser().absolute().parent
    if folder.name not in (".vscode", ".cursor", ".zed"):
        return servers
    return {name: replace(each, workspace=str(folder.parent)) for name, each in servers.items()}


def parse_servers(entries: dict[str, Any], source: str) -> dict[str, ServerConfig]:
    servers = {}
    for name, entry in entries.items():
        try:
            server = msgspec.convert(_in_our_spelling(entry), ServerConfig)
        except msgspec.ValidationError as error:
            raise UsageError(f"The server {name} in {source}: {error}.", _SHAPE) from None
        if bool(server.command) == bool(server.url):
            raise UsageError(f"The server {name} in {source} needs a command or a url.", _SHAPE)
        if server.enabled and not server.disabled:
            servers[_tidy(name)] = server
    return servers


def _in_our_spelling(entry: object) -> object:
    if not isinstance(entry, dict):
        return entry
    entry = {_SPELLINGS.get(key, key): value for key, value in entry.items() if value is not None}
    match entry.get("command"):
        case [command, *args]:  # opencode's
            return entry | {"command": command, "args": args}
        case {"path": command, **rest}:  # Zed's
            return (
                entry | {key: value for key, value in rest.items() if value} | {"command": command}
            )
    return entry


def add_servers(text: str, taken: Container[str] = ()) -> list[str]:
    """Put a pasted snippet, an address or a command line into the user's file. Gives the names."""
    added = _typed(text.strip())
    names = list(servers := parse_servers(added, "that"))
    for name, server in servers.items():
        if name in taken:
            hint = "Remove that one first, or give this one a name, as JSON."
            raise UsageError(f"There is a server called {name} already.", hint)
        if server.command and not shutil.which(os.path.expanduser(server.expand(server.command))):
            raise UsageError(
                f"There is no program {server.command}.", "Install it, or give its path."
            )
    _rewrite(lambda entries: entries.update(added))
    return names


def remove_server(name: str) -> None:
    def remove(entries: dict[str, Any]) -> None:
        if not (key := next((key for key in entries if _tidy(key) == name), None)):
            raise ChatuiError(f"{name} is not in {user_file()}.", "Take it out where it is named.")
        del entries[key]

    _rewrite(remove)


def _tidy(name: str) -> str:
    """A server's name is part of patterns, and of its log's name."""
    return re.sub(r"[^\w.-]", "-", name) + ("-server" if name in ("", BUILTIN) else "")


def _rewrite(change: Callable[[dict[str, Any]], None]) -> None:
    path = user_file()
    is_there = os.path.exists(path)
    text = read_unicode(path) if is_there else '{"mcpServers": {}}'
    document = _document(text, str(path))
    if re.search(r"/[/*]", re.sub(r'"(?:[^"\\]|\\.)*"', "", text)):
        raise ChatuiError(f"{path} has comments, which would be lost.", "Change it in an editor.")
    change(_servers_in(document))
    if not is_there:
        with suppress(OSError):  # Writing reports it.
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o600)  # It can hold keys.
    write_text(path, json.dumps(document, indent=2, ensure_ascii=False) + "\n")


def _typed(text: str) -> dict[str, Any]:
    if text.startswith(("http://", "https://")):
        return {urlsplit(text).hostname or "server": {"url": text}}
    if text.startswith("{") or re.match(r'"[^"]*"\s*:', text):
        return _entries(text if text.startswith("{") else f"{{{text.rstrip(',')}}}", "That")
    try:
        command, *args = (word.strip('"') for word in shlex.split(text, posix=os.name == "posix"))
    except ValueError:
        raise UsageError("That is not a command, an address or a snippet of JSON.") from None
    program = next(
        (word for word in (*args, command) if re.search(r"mcp|server|\.(py|js)$", word)), command
    )
    name = re.sub(r"^(mcp[-_])?(server[-_])?|@.*", "", Path(program).stem)
    # It is kept for runs in other folders.
    command = os.path.abspath(command) if "/" in command and os.path.isfile(command) else command
    args = [os.path.abspath(arg) if _is_path(arg) else arg for arg in args]
    return {name or "server": {"command": command, "args": args}}


def _is_path(word: str) -> bool:
    """A bare word may be a module or a subcommand, whatever the folder holds."""
    return os.path.exists(word) and ("." in word or "/" in word)


def _entries(text: str, source: str) -> dict[str, Any]:
    return _servers_in(_document(text, source))


def _document(text: str, source: str) -> dict[str, Any]:
    """Editors allow comments and trailing commas."""
    import pyjson5

    try:
        document = pyjson5.decode(text)
    except pyjson5.Json5Exception as error:
        place = re.search(r"near (\d+)", error.message or "")
        line = text.count("\n", 0, int(place[1]) if place else None) + 1
        raise UsageError(f"{source} is not valid JSON, at line {line}.", _SHAPE) from None
    if not isinstance(document, dict):
        raise ChatuiError(f"{source} names no servers.", _SHAPE)
    return document


def _servers_in(document: dict[str, Any]) -> dict[str, Any]:
    """VS Code's settings have them in `servers` within `mcp`."""
    for key in _SECTIONS:
        section = document.get(key)
        if isinstance(section, dict) and not section.keys() & {"command", "url"}:
            return _servers_in(section)
    return document
