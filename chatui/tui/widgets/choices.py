"""A line of words, of which one is chosen."""

from collections.abc import Callable, Collection, Sequence

from textual import events
from textual.content import Content

from chatui.tui.text import plain
from chatui.tui.widgets.activity import OneLine


class Choices(OneLine):
    """A click calls `choose`. Where all don't fit, the line starts at the chosen one."""

    def __init__(
        self, labels: Sequence[str], choose: Callable[[int], None], *, radio: bool = False
    ) -> None:
        super().__init__()
        self.labels = labels
        self._choose = choose
        self._radio = radio
        self._usable: Collection[int] = ()
        self._ends: list[tuple[int, int]] = []
        self.index = 0

    def mark(self, index: int, usable: Collection[int] | None = None) -> None:
        self.index = index
        self._usable = usable or range(len(self.labels))
        self.on_resize()

    def on_resize(self) -> None:
        parts = {index: self._part(index) for index in self._usable}
        fits = sum(part.cell_length for part in parts.values()) - 2 <= self.size.width
        line = Content()
        self._ends = []
        for index, part in parts.items():
            if fits or index >= self.index:
                line += part
                self._ends.append((line.cell_length, index))
        self.show(line.rstrip())

    def _part(self, index: int) -> Content:
        label = self.labels[index]
        chosen = index == self.index
        if self._radio:
            style = "bold $primary" if chosen else "$text-muted"
            return plain(f"{'●' if chosen else '○'} {label}", style) + plain("  ")
        return plain(label, "bold underline $primary" if chosen else "$text-muted") + plain("  ")

    def on_click(self, event: events.Click) -> None:
        if (index := next((i for end, i in self._ends if event.x < end), None)) is not None:
            self._choose(index)
