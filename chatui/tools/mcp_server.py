"""One MCP server, reached through the official SDK."""

import asyncio
import json
import logging
import os
from contextlib import AsyncExitStack, suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chatui import limits
from chatui.errors import ChatuiError
from chatui.files import folders
from chatui.files.fingerprints import digest
from chatui.protocol.tools import definition
from chatui.tools import Tool
from chatui.tools.config import ServerConfig, expanded

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import CallToolResult

_SHORTEST_SECRET = 6
_MARK = "CHATUI_MCP_SERVER"


def kill_servers() -> None:
    """For an ending that leaves the SDK no time to stop them."""
    import psutil

    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if _MARK in child.environ():
                child.kill()


class McpServer:
    """The connection lives in a task of its own, and ends with that task or with the event loop."""

    def __init__(self, name: str, config: ServerConfig, *, logged: bool) -> None:
        self.name = name
        self.config = config
        self.log = folders.logs() / f"mcp-{name}.log" if logged else Path(os.devnull)
        self.tools: list[Tool] = []
        self.failure: ChatuiError | None = None
        self._task: asyncio.Task[None] | None = None
        self._settled = asyncio.Event()
        self._client: Client | None = None
        self._has_run = False

    @property
    def state(self) -> str:
        running = "running" if self._client else "starting" if self._task else "not started"
        return "failed" if self.failure else running

    async def start(self) -> None:
        if self._task is None:
            self.failure = None
            self._settled = asyncio.Event()
            self._task = asyncio.create_task(self._run(self._settled))
        await self._settled.wait()

    async def stop(self) -> None:
        if task := self._task:
            self._task = self._client = self.failure = None
            task.cancel()
            await asyncio.wait([task])

    async def call(self, name: str, arguments: dict[str, Any]) -> str:
        await self.start()
        if (client := self._client) is None:
            raise self.failure or ChatuiError(f"The server {self.name} has been stopped.")
        try:
            async with asyncio.timeout(self.config.timeout):
                result = await client.call_tool(name, arguments)
        except Exception as error:
            from mcp.types import CONNECTION_CLOSED

            if getattr(error, "code", CONNECTION_CLOSED) == CONNECTION_CLOSED:
                await self.stop()  # It has died or hangs, so the next call starts it again.
            raise self._explain("failed", error) from None
        if result.is_error:
            raise ChatuiError(_text_of(result))
        return _text_of(result)

    async def _run(self, settled: asyncio.Event) -> None:
        try:
            await asyncio.to_thread(import_module, "mcp")  # That takes most of a second.
            async with AsyncExitStack() as stack, asyncio.timeout(self.config.timeout) as deadline:
                client = await self._connect(stack)
                self.tools = await self._list_tools(client)
                self._client = client
                deadline.reschedule(None)
                settled.set()
                await asyncio.Future()
        except Exception as error:
            self.failure = self._explain("stopped" if settled.is_set() else "didn't start", error)
        finally:
            self._client = None
            settled.set()

    async def _connect(self, stack: AsyncExitStack) -> "Client":
        import httpx2
        from mcp import Client, StdioServerParameters
        from mcp.client.sse import sse_client
        from mcp.client.stdio import stdio_client
        from mcp.client.streamable_http import streamable_http_client

        from chatui.backends.remote.connection import network_options

        logging.getLogger("mcp").handlers = [logging.NullHandler()]  # Else it writes on the screen.
        config = self.config
        headers = {name: expanded(value) for name, value in config.headers.items()}
        transport: Any
        if config.command:
            self.log.parent.mkdir(parents=True, exist_ok=True)
            parameters = StdioServerParameters(
                command=os.path.expanduser(expanded(config.command)),
                args=list(map(expanded, config.args)),
                env={name: expanded(value) for name, value in config.env.items()}
                | {_MARK: self.name},
                cwd=config.cwd and os.path.expanduser(config.cwd),
            )
            transport = stdio_client(
                parameters, stack.enter_context(self.log.open("a" if self._has_run else "w"))
            )
            self._has_run = True
        elif config.type == "sse":
            transport = sse_client(expanded(config.url), headers)
        else:
            url = expanded(config.url)
            http = httpx2.AsyncClient(headers=headers, timeout=None, **network_options(url))
            transport = streamable_http_client(
                url, http_client=await stack.enter_async_context(http)
            )
        return await stack.enter_async_context(Client(transport))

    async def _list_tools(self, client: "Client") -> list[Tool]:
        found = {}
        cursor = None
        config = self.config
        origin = digest(config.command, config.args, config.cwd, config.url)
        for _ in range(limits.TOOLS):
            page = await client.list_tools(cursor=cursor)
            for tool in page.tools:
                described = definition(tool.name, tool.description or "", tool.input_schema)
                found[tool.name] = Tool(self.name, described, origin)
            if not (cursor := page.next_cursor):
                break
        return list(found.values())

    def _explain(self, what: str, error: BaseException) -> ChatuiError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        reason = " ".join(str(error).split()) or type(error).__name__
        if isinstance(error, TimeoutError):
            reason = f"it gave no answer in {self.config.timeout:g} s"
        elif type(error).__name__ == "ValidationError":
            reason = "its answer is not valid MCP"
        elif isinstance(error, FileNotFoundError) and self.config.command:
            reason = f"there is no {error.filename or self.config.command}"
        config = self.config
        for secret in map(expanded, (*config.env.values(), *config.headers.values(), config.url)):
            reason = reason.replace(secret, "…") if len(secret) >= _SHORTEST_SECRET else reason
        hint = f"Its log is {self.log}" if self.log.is_file() and self.log.stat().st_size else ""
        return ChatuiError(f"The server {self.name} {what}: {reason[:300].rstrip('.')}.", hint)


def _text_of(result: "CallToolResult") -> str:
    def text(block: Any) -> str:
        inner = getattr(block, "resource", block)
        return str(getattr(inner, "text", None) or getattr(inner, "uri", None) or (
            "" if block.type == "text" else f"[{block.type}, which can't be shown]"
        ))  # fmt: skip

    if not result.content and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False)
    return "\n".join(map(text, result.content))
