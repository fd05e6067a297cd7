"""The tool menu: servers, and the tools that this conversation has switched on."""

from contextlib import suppress
from typing import NamedTuple

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import Static

from chatui.chat.chat import Chat
from chatui.chat.recall import count_tokens
from chatui.errors import ChatuiError
from chatui.protocol.capabilities import Capability
from chatui.protocol.tools import dump
from chatui.render.sanitise import one_line
from chatui.tools import Tool
from chatui.tools.config import remove_server
from chatui.tools.mcp_server import McpServer
from chatui.tui.patches.listing import Listing
from chatui.tui.screens.dialog import Dialog, framed
from chatui.tui.screens.editor import Editor
from chatui.tui.text import cell, failure, hints, plain

_REFRESH_S = 0.3
_LOG_LINES = 4
_KEYS = (
    ("Space", "on/off"),
    ("n", "none"),
    ("a", "add a server"),
    ("d", "remove it"),
    ("r", "restart"),
    ("Esc", "close"),
)
_HOW_TO_ADD = 'A command such as uvx mcp-server-time, an address, or {"mcpServers": …}'


class _Row(NamedTuple):
    server: str
    tool: Tool | None = None


class ToolMenu(Dialog[None]):
    """Changes apply at once. A server starts when it is switched on."""

    DEFAULT_CSS = """
    ToolMenu Listing { max-height: 45vh; text-wrap: nowrap; text-overflow: ellipsis; }
    ToolMenu #detail { height: 5; margin: 1 0 0 0; }
    """
    BINDINGS = [
        Binding("escape,alt+t,ctrl+c", "dismiss"),
        Binding("space", "switch"),
        Binding("n", "none"),
        Binding("a", "add"),
        Binding("r", "restart"),
        Binding("d,delete", "remove"),
    ]

    def __init__(self, chat: Chat) -> None:
        super().__init__()
        self._chat = chat
        self._toolbox = chat.tools.toolbox
        self._rows: list[_Row] = []
        self._drawn: list[Content] = []
        self._doomed = ""
        self._remark = Content()
        self._costs: dict[str, int] = {}
        self._list = Listing()
        self._detail = Static(id="detail")
        self._total = Static()

    def compose(self) -> ComposeResult:
        with framed(Vertical(), "Tools"):
            yield from (self._total, self._list, self._detail, Static(hints(*_KEYS)))

    def on_mount(self) -> None:
        self._draw()
        self.set_interval(_REFRESH_S, self._draw)
        self.run_worker(self._count())

    @property
    def _current(self) -> _Row:
        return self._rows[self._list.highlighted or 0]

    @property
    def _on(self) -> list[Tool]:
        return self._toolbox.known(self._chat.tools.patterns)

    async def _count(self) -> None:
        with suppress(ChatuiError):  # Without a model there are no counts.
            if (model := self._chat.model).can(Capability.TOKENIZE):
                tools = self._toolbox.known(["*"])
                counts = await count_tokens(model, [dump(tool.definition) for tool in tools])
                self._costs.update(zip((tool.path for tool in tools), counts, strict=True))

    def _draw(self) -> None:
        current = self._current if self._rows else None
        on = self._on
        self._rows = [
            _Row(name, tool)
            for name, server in self._toolbox.servers.items()
            for tool in (None, *server.tools)
        ]
        if (drawn := [self._label(row, on) for row in self._rows]) != self._drawn:
            self._list.set_options(drawn)
            self._list.highlighted = self._rows.index(current) if current in self._rows else 0
            self._drawn = drawn
        tokens = sum(self._costs.get(tool.path, 0) for tool in on)
        total = f"{len(on)} on in this chat" + (f", about {tokens:,} tokens" if tokens else "")
        self._total.update(plain(total, "$text-muted"), layout=False)
        self._detail.update(self._remark or self._details(), layout=False)

    def _label(self, row: _Row, on: list[Tool]) -> Content:
        if not (tool := row.tool):
            server = self._toolbox.servers[row.server]
            style = "$error" if server.failure else "$text-muted"
            return cell(row.server, 32).stylize("bold") + plain(server.state, style)
        cost = f"{self._costs[tool.path]:,} tokens" if tool.path in self._costs else ""
        allowed = self._chat.tools.runs_unasked(tool)
        name = plain("  [x] " if tool in on else "  [ ] ") + cell(tool.name, 26)
        about = cell(cost, 13) + plain("runs without asking" if allowed and tool in on else "")
        return name.stylize("bold $secondary" if tool in on else "") + about.stylize("$text-muted")

    def _details(self) -> Content:
        server = self._toolbox.servers[self._current.server]
        tool = self._current.tool
        if tool:
            return plain(one_line(tool.definition["description"][:1000]), "$text-muted")
        if not isinstance(server, McpServer):
            mistakes = self._toolbox.mistakes
            about = "They only read, and only under the folder where chatui started."
            return failure(mistakes[0]) if mistakes else plain(about, "$text-muted")
        log: list[str] = []
        with suppress(OSError), server.log.open("rb") as file:
            file.seek(max(0, server.log.stat().st_size - 2000))
            log = file.read().decode(errors="replace").splitlines()[-_LOG_LINES:]
        if server.failure:
            return plain(server.failure.cause, "$error") + plain(
                "\n" + "\n".join(log[-3:]), "$text-muted"
            )
        about = "" if server.tools else "Space starts it, and switches its tools on."
        return plain("\n".join(filter(None, [about, *log])), "$text-muted")

    def on_option_list_option_highlighted(self) -> None:
        self._doomed = ""
        self._remark = Content()
        self._draw()

    def on_option_list_option_selected(self) -> None:
        self.action_switch()

    def action_switch(self) -> None:
        self._switch(self._current)

    def _switch(self, row: _Row) -> None:
        """On a server's row, it is for all of its tools."""
        chat = self._chat
        server = self._toolbox.servers[row.server]

        def switch() -> None:
            tools = [row.tool] if row.tool else server.tools
            on = not all(tool in self._on for tool in tools)
            for tool in tools:
                chat.tools.switch(tool, on=on)

        async def start() -> None:
            await server.start()
            switch()
            await self._count()

        if server.tools:
            switch()
        else:
            chat.start_change(start)
        self._draw()

    def action_none(self) -> None:
        self._chat.tools.switch_all_off()
        self._draw()

    def action_restart(self) -> None:
        server = self._toolbox.servers[self._current.server]

        async def restart() -> None:
            await server.stop()
            await server.start()
            await self._count()

        self._chat.start_change(restart)

    def action_remove(self) -> None:
        name = self._current.server
        chat = self._chat
        if self._doomed != name:
            self._doomed = name
            self._remark = plain(f"Press d again to remove {name}.", "$warning")
        else:
            try:
                remove_server(name)
                for tool in self._toolbox.servers[name].tools:
                    chat.tools.switch(tool, on=False)
                chat.start_change(self._toolbox.servers.pop(name).stop)
            except ChatuiError as error:
                self._remark = failure(error)
        self._draw()

    def action_add(self) -> None:
        before = dict(self._toolbox.servers)

        def added(_: str | None) -> None:
            self._draw()
            for name in self._toolbox.servers:
                if name not in before:
                    self._list.highlighted = self._rows.index(_Row(name))
                    self._switch(_Row(name))

        editor = Editor(
            "Add an MCP server",
            "",
            placeholder=_HOW_TO_ADD,
            verb="starts it",
            accept=self._toolbox.add,
        )
        self.app.push_screen(editor, added)
