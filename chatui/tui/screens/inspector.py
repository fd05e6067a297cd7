"""The token inspector."""

import math

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import OptionList, Static

from chatui.chat.scoring import ALTERNATIVES, Inspection
from chatui.errors import ChatuiError
from chatui.protocol.messages import Candidate
from chatui.render.sanitise import sanitise
from chatui.tui.patches.listing import Listing
from chatui.tui.screens.dialog import Dialog, framed
from chatui.tui.text import failure, hints, plain
from chatui.tui.widgets.activity import OneLine, activity, meter
from chatui.tui.widgets.token_view import SURENESS, TokenView, style_for

_UNSURE = math.log(0.5)
_KEYS = (("←→↑↓", "move"), ("Tab", "next unsure"), ("1-8", "go on from that one"), ("Esc", "close"))


class Inspector(Dialog[tuple[int, Candidate]]):
    """The result is a position in the reply and the token to put there, or None."""

    AUTO_FOCUS = ""
    DEFAULT_CSS = f"""
    Inspector #legend {{ margin-top: 1; }}
    Inspector OptionList {{ height: {ALTERNATIVES + 1}; max-height: 45vh; }}
    Inspector OptionList {{ text-wrap: nowrap; text-overflow: ellipsis; }}
    """
    BINDINGS = [
        Binding("escape,q,ctrl+c", "dismiss"),
        Binding("left,h", "step(-1)"),
        Binding("right,l", "step(1)"),
        Binding("up,k", "rows(-1)"),
        Binding("down,j", "rows(1)"),
        Binding("pageup", "rows(-10)"),
        Binding("pagedown", "rows(10)"),
        Binding("home", "step(-1000000)"),
        Binding("end", "step(1000000)"),
        Binding("tab", "unsure(1)", priority=True),
        Binding("shift+tab", "unsure(-1)", priority=True),
        *(Binding(str(n + 1), f"choose({n})") for n in range(ALTERNATIVES)),
    ]

    def __init__(self, inspection: Inspection) -> None:
        super().__init__()
        self._inspection = inspection
        self._tokens = TokenView(inspection.logprobs, self._list_alternatives)
        self._legend = OneLine(id="legend")
        self._alternatives = Listing()
        self._alternatives.can_focus = False
        self._listed: int | None = None

    def compose(self) -> ComposeResult:
        with framed(Vertical(), "Inside the reply"):
            yield from (self._tokens, self._legend, self._alternatives, Static(hints(*_KEYS)))

    def on_mount(self) -> None:
        self._changed()
        self.run_worker(self._score())

    async def _score(self) -> None:
        try:
            await self._inspection.score(self._changed)
        except ChatuiError as error:
            self._legend.show(failure(error))

    def _changed(self) -> None:
        inspection = self._inspection
        self._tokens.catch_up()
        if inspection.complete:
            legend = Content("  ").join(plain(label, style) for _, style, label in SURENESS)
            self._legend.show(plain("How sure it was:  ", "$text-muted") + legend)
        else:
            count = (
                f"{len(inspection.logprobs):,} of {inspection.total:,}" if inspection.total else ""
            )
            self._legend.show(activity("Scoring", inspection.progress, count))

    def _list_alternatives(self) -> None:
        if self._listed == (cursor := self._tokens.cursor):
            return
        self._listed = cursor
        logprobs = self._inspection.logprobs[cursor]
        rows = [(str(number), each) for number, each in enumerate(logprobs.top, 1)]
        rows += (
            []
            if any(each.token == logprobs.chosen.token for each in logprobs.top)
            else [(" ", logprobs.chosen)]
        )
        self._alternatives.set_options(
            _row(key, each, chosen=each.token == logprobs.chosen.token) for key, each in rows
        )

    def action_step(self, step: int) -> None:
        self._tokens.go_to(self._tokens.cursor + step)

    def action_rows(self, rows: int) -> None:
        self._tokens.move_rows(rows)

    def action_unsure(self, step: int) -> None:
        logprobs = self._inspection.logprobs
        cursor = self._tokens.cursor
        others = range(cursor + step, len(logprobs) if step > 0 else -1, step)
        self._tokens.go_to(
            next((at for at in others if logprobs[at].chosen.logprob < _UNSURE), cursor)
        )

    def action_choose(self, index: int) -> None:
        logprobs = self._inspection.logprobs
        cursor = self._tokens.cursor
        if logprobs and index < len(logprobs[cursor].top):
            self.dismiss((cursor, logprobs[cursor].top[index]))

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.action_choose(event.option_index)


def _row(key: str, candidate: Candidate, *, chosen: bool) -> Content:
    chance = math.exp(candidate.logprob)
    text = sanitise(candidate.piece.decode(errors="backslashreplace"))
    text = text.replace(" ", "␣").replace("\n", "↵").replace("\t", "→")
    return Content(" ").join(
        [
            plain(key, "$accent"),
            meter(chance, 16, "$primary"),
            plain(f"{chance:6.1%}" if chance >= 0.0005 else "< 0.1%", "$text-muted"),
            plain(text, style_for(candidate.logprob) if chosen else ""),
            plain("← written" if chosen else "", "$text-muted"),
        ]
    )
