"""The tool servers of one run, which all of its conversations share."""

import asyncio
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property

from chatui.errors import ChatuiError
from chatui.protocol.tools import Definition
from chatui.settings.config import Config
from chatui.tools import Tool, ToolServer
from chatui.tools.builtin import BUILTIN, BuiltinTools
from chatui.tools.config import ServerConfig, add_servers, parse_servers, read_servers, user_file
from chatui.tools.functions import FUNCTIONS, FunctionTools
from chatui.tools.mcp_server import McpServer


@dataclass(frozen=True)
class ToolFlags:
    """What the command line said about tools."""

    servers: dict[str, ServerConfig] = field(default_factory=dict)
    allowed: Sequence[str] = ()
    declared: Sequence[Definition] = ()
    """Tools that the model is told of, and that nothing here can run."""


class Toolbox:
    def __init__(self, config: Config, flags: ToolFlags | None = None, *, logged: bool = True):
        self._config = config
        self._logged = logged
        self.flags = flags = flags or ToolFlags()
        self.mistakes: list[ChatuiError] = []
        # A glob such as `*` only approves. It would be a surprise if it switched everything on.
        named = [each for each in flags.allowed if not re.search(r"[*?\[]", each.partition("/")[0])]
        if flags.servers:
            # A bare name is then one of theirs, and no reason to start the user's own.
            builtin = [tool.name for tool in BuiltinTools().tools]
            named = [each for each in named if "/" in each or each in builtin]
        self.flagged = (*(f"{name}/*" for name in flags.servers), *named)
        """Patterns of the tools that the flags switch on."""

    @cached_property
    def servers(self) -> dict[str, ToolServer]:
        configs: dict[str, ServerConfig] = {}
        with self._noting_mistakes():
            configs |= parse_servers(self._config.mcp_servers, str(self._config.path))
        with self._noting_mistakes():
            configs |= read_servers(user_file()) if os.path.exists(user_file()) else {}
        configs |= self.flags.servers
        servers = {name: McpServer(name, c, logged=self._logged) for name, c in configs.items()}
        return {BUILTIN: BuiltinTools(), **servers}

    def add(self, text: str) -> None:
        """Store what the user has typed or pasted."""
        servers = self.servers
        names = add_servers(text, taken=self.servers)
        configs = read_servers(user_file())
        servers.update({n: McpServer(n, configs[n], logged=self._logged) for n in names})

    def use_functions(self, functions: FunctionTools) -> None:
        self.servers[FUNCTIONS] = functions

    def allows(self, tool: Tool) -> bool:
        """Whether it runs without asking in every chat. A script's own functions do."""
        is_function = isinstance(self.servers.get(tool.server), FunctionTools)
        return is_function or any(map(tool.matches, self.flags.allowed))

    def known(self, patterns: Collection[str]) -> list[Tool]:
        """Those that match, of the servers that have started."""
        tools = (tool for server in self.servers.values() for tool in server.tools)
        return [tool for tool in tools if any(map(tool.matches, patterns))] if patterns else []

    async def find(self, patterns: Collection[str]) -> tuple[dict[str, Tool], list[ChatuiError]]:
        """Start the servers that it takes. Gives the tools by the names that a model is to use."""
        if not patterns:
            return {}, []
        needed = [server for name, server in self.servers.items() if self._needs(patterns, name)]
        await asyncio.gather(*(server.start() for server in needed))
        tools = self.known(patterns)
        problems = [*self.mistakes, *(server.failure for server in needed if server.failure)]
        if not problems:
            unknown = (p for p in patterns if not any(tool.matches(p) for tool in tools))
            problems = [ChatuiError(f"There is no tool {pattern}.") for pattern in unknown]
        uses = Counter([*(t.name for t in tools), *(d["name"] for d in self.flags.declared)])
        return {f"{t.server}_{t.name}" if uses[t.name] > 1 else t.name: t for t in tools}, problems

    async def close(self) -> None:
        started: Iterable[ToolServer] = vars(self).get("servers", {}).values()
        await asyncio.gather(*(server.stop() for server in started))

    @contextmanager
    def _noting_mistakes(self) -> Iterator[None]:
        try:
            yield
        except ChatuiError as error:
            self.mistakes.append(error)

    def _needs(self, patterns: Collection[str], server: str) -> bool:
        builtin = [tool.name for tool in self.servers[BUILTIN].tools]
        return any(
            fnmatchcase(server, each.partition("/")[0]) if "/" in each else each not in builtin
            for each in patterns
        )
