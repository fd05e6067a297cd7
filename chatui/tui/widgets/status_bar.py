"""The model, how full its window is, and how fast and how cheaply the last reply came."""

from dataclasses import dataclass

from rich.cells import cell_len

from chatui.protocol.dialogue import Adapter
from chatui.protocol.messages import ModelInfo
from chatui.render.adapters import set_label
from chatui.render.models import tokens_label
from chatui.render.sanitise import one_line
from chatui.tui.text import hints, plain
from chatui.tui.widgets.activity import OneLine, meter

_METER = 8
_SHORTEST_NAME = 8


@dataclass(frozen=True)
class Status:
    model: ModelInfo | None = None
    adapters: tuple[Adapter, ...] = ()
    used: int | None = 0
    """None until the engine has seen the conversation."""
    tokens_per_second: float = 0.0
    reused: float | None = None
    hidden: bool = False


class StatusBar(OneLine):
    DEFAULT_CSS = "StatusBar { padding: 0 1; background: $surface; }"

    def __init__(self, *, incognito: bool) -> None:
        super().__init__()
        self._status = Status()
        self._incognito = incognito

    def report(self, status: Status) -> None:
        self._status = status
        self.on_resize()

    def on_resize(self) -> None:
        status = self._status
        model = self._status.model
        if model is None:
            why = "Hidden until you pick" if status.hidden else "No model is loaded yet"
            self.show(plain(why, "$text-muted"))
            return
        used = "–" if status.used is None else tokens_label(status.used)
        if model.window:
            share = (status.used or 0) / model.window
            bar = meter(share, _METER, "$warning" if share > 0.9 else "$secondary")
            fields = [bar + plain(f" {used}/{tokens_label(model.window)}")]
        else:
            fields = [plain(f"{used}/?")]
        if rate := status.tokens_per_second:
            fields.append(plain(f"{rate:.{0 if rate >= 10 else 1}f} tok/s"))
        if status.reused is not None:
            fields.append(plain(f"{int(status.reused * 100)}% cached"))

        if self._incognito:
            fields.insert(0, plain("incognito", "$warning"))

        # The figures keep their room; the model's details, then its name, give way.
        bar = plain(" │ ", "$border-blurred")
        figures = bar + bar.join(fields)
        if status.adapters:
            spare = max(_SHORTEST_NAME, self.size.width - figures.cell_length - _SHORTEST_NAME - 3)
            label = plain(set_label(status.adapters, spare), "$accent").truncate(
                spare, ellipsis=True
            )
            figures = bar + label + figures
        room = max(_SHORTEST_NAME, self.size.width - figures.cell_length)
        name = plain(one_line(model.name), "bold")
        detailed = name + plain(
            f" {model.quantisation} · {model.device}".replace("  ", " "), "$text-muted"
        )
        title = detailed if detailed.cell_length <= room else name.truncate(room, ellipsis=True)
        self.show(title + figures)


class KeyHints(OneLine):
    """As many of the hints as fit. The last `kept` stay longest."""

    DEFAULT_CSS = "KeyHints { padding: 0 1; }"
    _kept = 1
    _hints: tuple[tuple[str, str], ...] = ()

    def offer(self, *hints: tuple[str, str], kept: int = 1) -> None:
        if hints != self._hints:
            self._hints = hints
            self._kept = kept
            self.on_resize()

    def on_resize(self) -> None:
        keys = list(self._hints)
        while len(keys) > 2 and cell_len("  ".join(map(" ".join, keys))) > self.size.width:
            del keys[max(1, len(keys) - self._kept - 1)]
        self.show(hints(*keys))
