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
from chatui.tools.config import ServerConfig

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
        self._have_tools_changed = False
        self._expanded = ServerConfig()

    @property
    def state(self) -> str:
        running = "running" if self._client else "starting" if self._task else "not started"
        return "failed" if self.failure else running

    async def start(self) -> None:
        """If it is running, this catches up with any change to its tools."""
        if self._task is None:
            self.failure = None
            self._settled = asyncio.Event()
            self._task = asyncio.create_task(self._run(self._settled))
        await self._settled.wait()
        if self._have_tools_changed and self._client:
            with suppress(Exception):  # A call meets the same failure, and reports it.
                await asyncio.wait_for(self._list_tools(self._client), self.config.timeout)

    async def stop(self) -> None:
        if task := self._task:
            self._task = self._client = self.failure = None
            task.cancel()
            await asyncio.wait([task])

    async def call(self, name: str, arguments: dict[str, Any], *, is_retry: bool = False) -> str:
        await self.start()
        if (client := self._client) is None:
            raise self.failure or ChatuiError(f"The server {self.name} has been stopped.")
        try:
            async with asyncio.timeout(self.config.timeout):
                result = await client.call_tool(name, arguments)
        except Exception as error:
            from mcp import SessionNotFoundError
            from mcp.types import CONNECTION_CLOSED

            is_forgotten = isinstance(error, SessionNotFoundError)
            if is_forgotten or getattr(error, "code", CONNECTION_CLOSED) == CONNECTION_CLOSED:
                await self.stop()  # The next call starts it again.
            if is_forgotten and not is_retry:  # The call never ran.
                return await self.call(name, arguments, is_retry=True)
            raise self._explain("failed", error) from None
        if result.is_error:
            raise ChatuiError(_text_of(result))
        return _text_of(result)

    async def _run(self, settled: asyncio.Event) -> None:
        try:
            # That takes most of a second.
            await asyncio.to_thread(import_module, "chatui.tools.mcp_transport")
            logging.getLogger("mcp").handlers = [logging.NullHandler()]  # Else it is on the screen.
            self._expanded = self.config.expanded()
            async with AsyncExitStack() as stack, asyncio.timeout(self.config.timeout) as deadline:
                client = await self._connect(stack)
                await self._list_tools(client)
                self._client = client
                deadline.reschedule(None)
                settled.set()
                await self._listen(client)
                await asyncio.Future()
        except Exception as error:
            self.failure = self._explain("stopped" if settled.is_set() else "didn't start", error)
        finally:
            self._client = None
            settled.set()

    async def _connect(self, stack: AsyncExitStack) -> "Client":
        from mcp import Client

        from chatui.tools import mcp_transport

        async def over(transport: Any) -> Client:
            client = Client(transport, message_handler=self._hear, middleware=[_with_content])
            return await stack.enter_async_context(client)

        config = self._expanded
        if config.command:
            self.log.parent.mkdir(parents=True, exist_ok=True)
            if not self._has_run:
                self.log.write_text("")
            log = stack.enter_context(self.log.open("a"))
            self._has_run = True
            return await over(mcp_transport.pipes(config, log, {_MARK: self.name}))
        if config.type == "sse":
            return await over(mcp_transport.sse(config))
        statuses: list[int] = []
        try:
            return await over(await mcp_transport.http(config, stack, statuses.append))
        except Exception:
            if statuses and set(statuses) <= {400, 404, 405}:  # As an older server answers a POST.
                with suppress(Exception):
                    return await over(mcp_transport.sse(config))
            raise

    async def _hear(self, message: object) -> None:
        if getattr(message, "method", "") == "notifications/tools/list_changed":
            self._have_tools_changed = True

    async def _listen(self, client: "Client") -> None:
        """From the protocol of 2026-07-28 on, a server tells only those who ask."""
        with suppress(Exception):
            async with client.listen(tools_list_changed=True) as changes:
                async for _ in changes:
                    self._have_tools_changed = True

    async def _list_tools(self, client: "Client") -> None:
        """Those that were known keep their order, so that less of the prompt is read again."""
        self._have_tools_changed = False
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
        known = {tool.name: tool for tool in self.tools if tool.name in found}
        self.tools = list((known | found).values())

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
        config = self._expanded
        for secret in map(str, (*config.env.values(), *config.headers.values(), config.url)):
            reason = reason.replace(secret, "…") if len(secret) >= _SHORTEST_SECRET else reason
        hint = f"Its log is {self.log}" if self.log.is_file() and self.log.stat().st_size else ""
        return ChatuiError(f"The server {self.name} {what}: {reason[:300].rstrip('.')}.", hint)


async def _with_content(message: Any, send: Any) -> dict[str, Any]:
    """The SDK refuses a result that has only `structuredContent`, which some servers give."""
    result: dict[str, Any] = await send(message)
    is_bare = message.method == "tools/call" and "structuredContent" in result
    return {"content": []} | result if is_bare else result


def _text_of(result: "CallToolResult") -> str:
    """With its structured content, unless the text says the same."""

    def text(block: Any) -> str:
        inner = getattr(block, "resource", block)
        shown = getattr(inner, "text", None) or getattr(inner, "uri", None)
        return str(
            shown or ("" if block.type == "text" else f"[{block.type}, which can't be shown]")
        )

    def value_of(text: str) -> object:
        with suppress(ValueError, RecursionError):
            return json.loads(text)
        return text

    texts = list(filter(None, map(text, result.content)))
    structured = result.structured_content
    values = list(map(value_of, texts))
    same = [*texts, *values, texts, values]
    # Servers wrap what isn't an object in one, under a key such as "result".
    is_wrapped = isinstance(structured, dict) and len(structured) == 1
    if (
        structured is None
        or structured in same
        or (is_wrapped and next(iter(structured.values())) in same)
    ):
        return "\n".join(texts)
    return "\n".join([*texts, json.dumps(structured, ensure_ascii=False)])
