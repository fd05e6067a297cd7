"""The ways to reach an MCP server: its process's pipes, HTTP, and the older HTTP with SSE."""

import os
import re
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import IO, Any

import httpx2
from mcp import StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from chatui.backends.remote.connection import network_options
from chatui.tools.config import ServerConfig

# What `npx` or `uvx` needs to work as it does in the shell. The rest may hold keys.
_INHERITED = re.compile(
    r"(?i)(HTTPS?|ALL|NO)_PROXY|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS"
    r"|LANG|LANGUAGE|LC_\w+|TZ|TMPDIR|TE?MP"
    r"|(WAYLAND_)?DISPLAY|XAUTHORITY|DBUS_SESSION_BUS_ADDRESS|XDG_\w+"
)


def pipes(config: ServerConfig, log: IO[str], variables: dict[str, str]) -> Any:
    inherited = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    parameters = StdioServerParameters(
        command=config.command,
        args=list(map(str, config.args)),
        env=inherited | {name: str(value) for name, value in config.env.items()} | variables,
        cwd=config.cwd,
    )
    return stdio_client(parameters, log)  # type: ignore[arg-type]


async def http(
    config: ServerConfig, stack: AsyncExitStack, on_status: Callable[[int], None]
) -> Any:
    async def answered(response: httpx2.Response) -> None:
        on_status(response.status_code)

    client = await stack.enter_async_context(_client(config))
    client.event_hooks["response"].append(answered)
    return streamable_http_client(config.url, http_client=client)


def sse(config: ServerConfig) -> Any:
    return sse_client(config.url, httpx_client_factory=lambda *_, **__: _client(config))


def _client(config: ServerConfig) -> httpx2.AsyncClient:
    """With no timeout, since a stream may be silent for hours. Each call has its own."""
    return httpx2.AsyncClient(headers=config.headers, timeout=None, **network_options(config.url))
