"""Where MCP servers are described: `config.toml`, and `mcpServers` files as other clients write."""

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

from chatui import limits
from chatui.errors import ChatuiError, UsageError
from chatui.files import folders
from chatui.files.text import read_text, write_text
from chatui.tools.builtin import BUILTIN

_SHAPE = 'It should be like {"mcpServers": {"NAME": {"command": "…", "args": ["…"]}}}.'


class ServerConfig(Struct, frozen=True):
    """Other clients' keys are ignored, such as those that approve calls."""

    command: str = ""
    args: tuple[str | int | float, ...] = ()
    env: dict[str, str | int | float | bool] = {}
    cwd: str | None = None
    url: str = ""
    headers: dict[str, str] = {}
    type: str = ""
    timeout: Annotated[float, Meta(gt=0, le=10**9)] = limits.TOOL_SECONDS
    disabled: bool = False


def user_file() -> Path:
    return folders.config() / "mcp.json"


def expanded(value: object) -> str:
    """With `${NAME}` and `${env:NAME}` taken from the environment."""
    text = value if isinstance(value, str) else json.dumps(value)
    return re.sub(r"\$\{(?:env:)?(\w+)\}", lambda found: os.environ.get(found[1], found[0]), text)


def read_servers(path: Path) -> dict[str, ServerConfig]:
    return parse_servers(_entries(read_text(path), str(path)), str(path))


def parse_servers(entries: dict[str, Any], source: str) -> dict[str, ServerConfig]:
    servers = {}
    for name, entry in entries.items():
        try:
            server = msgspec.convert(entry, ServerConfig)
        except msgspec.ValidationError as error:
            raise UsageError(f"The server {name} in {source}: {error}.", _SHAPE) from None
        if bool(server.command) == bool(server.url):
            raise UsageError(f"The server {name} in {source} needs a command or a url.", _SHAPE)
        if not server.disabled:
            servers[_tidy(name)] = server
    return servers


def add_servers(text: str, taken: Container[str] = ()) -> list[str]:
    """Put a pasted snippet, an address or a command line into the user's file. Gives the names."""
    added = _typed(text.strip())
    names = list(servers := parse_servers(added, "that"))
    for name, server in servers.items():
        if name in taken:
            hint = "Remove that one first, or give this one a name, as JSON."
            raise UsageError(f"There is a server called {name} already.", hint)
        if server.command and not shutil.which(os.path.expanduser(expanded(server.command))):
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
    document = _document(read_text(path), str(path)) if is_there else {"mcpServers": {}}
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
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{source} is not valid JSON: {error}.", _SHAPE) from None
    if not isinstance(document, dict):
        raise ChatuiError(f"{source} names no servers.", _SHAPE)
    return document


def _servers_in(document: dict[str, Any]) -> dict[str, Any]:
    inner = (document.get(key) for key in ("mcpServers", "servers"))
    return next((each for each in inner if isinstance(each, dict)), document)
