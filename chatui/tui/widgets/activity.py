"""The line above the composer that says what is going on."""

import math

from textual.content import Content
from textual.widgets import Static

from chatui.protocol.messages import Progress
from chatui.tui.text import plain

_BAR = 16


def meter(share: float, cells: int, colour: str) -> Content:
    filled = min(cells, math.ceil(share * cells))
    return plain("━" * filled, colour) + plain("─" * (cells - filled), "$border-blurred")


class OneLine(Static):
    """One line, whose text can change without the screen being laid out again."""

    DEFAULT_CSS = """
    OneLine { height: 1; text-wrap: nowrap; text-overflow: ellipsis; }
    """
    _shown = Content()

    def show(self, content: Content) -> None:
        if not content.is_same(self._shown):
            self._shown = content
            self.update(content, layout=False)


def activity(doing: str, progress: Progress | None, *remarks: str) -> Content:
    parts = []
    if progress and progress.total:
        share = progress.done / progress.total
        if progress.stage == "loading":
            doing = "Loading the model"
            amount = f"{share:.0%}"
        else:
            doing = "Reading"
            amount = f"{progress.done:,} of {progress.total:,} tokens"
        bar = meter(share, _BAR, "$primary")
        parts.append(
            Content(" ").join([plain(doing, "$primary"), bar, plain(amount, "$text-muted")])
        )
    elif doing:
        parts.append(plain(f"{doing}…", "$primary"))
    parts += [plain(remark, "$text-muted") for remark in remarks if remark]
    return plain(" · ", "$text-muted").join(parts)
