"""An MCP server whose tools misbehave. With a port as its argument, it serves HTTP."""

import os
import sys
import time

import anyio
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("mock")


@server.tool()
def echo(text: str, times: int = 1) -> str:
    """Says it back."""
    return text * times


@server.tool()
def pid() -> str:
    return f"{os.getpid()} {os.environ.get('WORD')}"


@server.tool()
async def hang() -> str:
    await anyio.sleep_forever()


@server.tool()
async def block() -> str:
    time.sleep(60)  # It doesn't notice that its input has closed.
    return ""


@server.tool()
def die() -> str:
    os._exit(1)


@server.tool()
def calculate() -> str:
    return "the server's"


def variables() -> str:
    return " ".join(os.environ)


async def grow(context: Context) -> str:
    server.add_tool(echo, "new")
    await context.notify_tools_changed()
    return ""


if __name__ == "__main__":
    for name in os.environ.get("MORE_TOOLS", "").split():
        server.add_tool(globals()[name])
    print("Hello from stderr", file=sys.stderr, flush=True)
    server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
