"""The adapters that a server offers, as an `AdapterLibrary` would list them."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from chatui.errors import ChatuiError, UsageError
from chatui.library.adapters.file import AdapterFile, adapter_name
from chatui.library.adapters.spec import AdapterSpec
from chatui.library.progress import Report, unreported
from chatui.protocol.dialogue import Adapter

if TYPE_CHECKING:
    from chatui.backends.remote.server import Server


class ServerAdapters:
    when_empty = (
        "The server offers none. Start chatui serve or llama-server with --lora FILE, "
        "or vLLM with --enable-lora --lora-modules NAME=PATH. Ollama has them in a Modelfile."
    )
    last_layer = 0

    def __init__(self, server: "Server") -> None:
        self._server = server

    @property
    def _paths(self) -> list[str]:
        return list((self._server.known or self._server.ask()).adapters)

    def scan(self, in_use: Sequence[Adapter] = ()) -> list[AdapterFile]:
        served = self._server.ask()  # It may have been started again, with others.
        has_paths = served.engine == "llama-server"
        files = [
            AdapterFile(Path(each), adapter_name(Path(each)) if has_paths else each)
            for each in served.adapters
        ]
        gone = ChatuiError("The server doesn't have this adapter.")
        return files + [
            AdapterFile(Path(a.path), a.name, problem=gone) for a in self.misfits(in_use)
        ]

    def choose(self, spec: AdapterSpec, report: Report = unreported) -> Adapter:
        if spec.layers:
            raise UsageError("Only control vectors take layers, and a server lists none.")
        for file in (files := self.scan()):
            if spec.source == file.name or Path(spec.source) == file.path:
                return Adapter(str(file.path), file.name, "lora", spec.scale)
        names = ", ".join(file.name for file in files)
        hint = f"It has: {names}." if names else self.when_empty
        raise ChatuiError(f"The server has no adapter {spec.source}.", hint)

    def loadable(self, adapter: Adapter, report: Report = unreported) -> Adapter:
        """With its path as the server spells it."""
        spelled = next((p for p in self._paths if Path(p) == Path(adapter.path)), adapter.path)
        return Adapter(spelled, adapter.name, adapter.kind, adapter.scale)

    def current(self, adapter: Adapter, *, may_follow: bool = True) -> Adapter:
        return adapter

    def remark(self, adapter: Adapter) -> str:
        return ""

    def misfits(self, adapters: Sequence[Adapter]) -> list[Adapter]:
        return [a for a in adapters if Path(a.path) not in map(Path, self._paths)]

    def forget(self, path: Path) -> str:
        return str(path)
