"""Tools that a model can call: the built-in ones, and those of MCP servers."""

from fnmatch import fnmatchcase
from typing import Any, NamedTuple, Protocol

from chatui.errors import ChatuiError
from chatui.protocol.tools import Definition


class Tool(NamedTuple):
    server: str
    definition: Definition
    origin: str = ""
    """A digest of the program or the address behind the server's name."""

    @property
    def name(self) -> str:
        return str(self.definition["name"])

    @property
    def path(self) -> str:
        return f"{self.server}/{self.name}"

    @property
    def approval(self) -> str:
        """What a standing approval is for, so that it doesn't pass to a namesake."""
        return f"{self.path} {self.origin}".rstrip()

    def matches(self, pattern: str) -> bool:
        """A pattern is a name, `SERVER/NAME`, or a glob of either."""
        subject = self.path if "/" in pattern else self.name
        return subject == pattern or fnmatchcase(subject, pattern)


class ToolServer(Protocol):
    tools: list[Tool]
    """Empty until it has started."""
    failure: ChatuiError | None

    @property
    def state(self) -> str: ...

    async def start(self) -> None:
        """Returns once it is ready, or has its `failure`."""

    async def call(self, name: str, arguments: dict[str, Any]) -> str:
        """A failure, of the tool or of the server, is raised as `ChatuiError`."""

    async def stop(self) -> None: ...
