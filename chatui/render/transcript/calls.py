"""Tool calls and their results, as the transcript shows them."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style

from chatui.conversation.message import Message, ToolRun
from chatui.conversation.tree import MessageTree
from chatui.protocol.tools import ToolCall
from chatui.render.lines import Line, Row, as_lines, fold, width_of
from chatui.render.palette import Palette
from chatui.render.sanitise import one_line, sanitise

_FOLD = ("fold", 0)
_MOST_SHOWN = 20_000
_WHILE_LIVE = {"asking": "may it run?", "running": "running…"}
_ANSWERS = (
    "Yes, run it",
    "Always run this tool in this chat",
    "No. /refuse WHY tells the model why",
)


def call_lines(call: ToolCall, width: int, palette: Palette, *, unfolded: bool) -> list[Line]:
    """For a call that has no result."""
    state = Segment(" · not run", palette.muted)
    title = _title(call.name, call.arguments, [state], width, palette, unfolded=unfolded)
    return [title, *_block(_indented(call.arguments) if unfolded else "", width, palette)]


def result_lines(
    result: Message, width: int, palette: Palette, *, live: bool, unfolded: bool
) -> list[Line]:
    """While the user is being asked, all of the arguments show."""
    run = result.run or ToolRun("Tool", "", "done")
    is_asking = live and run.state == "asking"
    is_pending = run.state in _WHILE_LIVE
    label = (_WHILE_LIVE[run.state] if live else "interrupted") if is_pending else run.state
    style = palette.bullet if run.state == "done" else palette.warning
    notes = [f"{run.seconds:.1f} s"] if run.seconds else []
    if run.shown is not None:
        notes.append("cut to fit")
    state = [Segment(f" · {label}", style), *(Segment(f" · {n}", palette.muted) for n in notes)]
    unfolded |= is_asking
    lines = [_title(run.tool, run.arguments, state, width, palette, unfolded=unfolded)]
    if unfolded:
        lines += _block(_indented(run.arguments), width, palette)
    if unfolded and not (live and is_pending):
        text = result.as_turn().text if run.shown is not None else result.text
        more = "\n… c copies all of it" if len(text) > _MOST_SHOWN or run.shown is not None else ""
        lines += [
            Line((Segment("  Result", palette.muted),)),
            *_block(text[:_MOST_SHOWN] + more, width, palette),
        ]
    elif run.state == "failed":
        lines += _block(one_line(result.text[:300]), width, palette)
    return lines


def question_lines(keys: Sequence[str], palette: Palette) -> list[Line]:
    """The answers to a waiting call, each with its key."""
    width = max(map(len, keys), default=0) + 2
    bold = palette.accent + Style(bold=True)
    margin = Segment("▎ ", palette.quote)
    lines = [
        Line((margin, Segment(key.ljust(width), bold), Segment(words)), action=("verdict", number))
        for number, (key, words) in enumerate(zip(keys, _ANSWERS, strict=False))
    ]
    return [Line((margin,)), *lines] if lines else []


def finished_run(messages: MessageTree, index: int, live: str | None) -> range:
    """From the first to the last of several results around `index`, with only calls between."""

    def is_result(at: int) -> bool:
        return messages[at].role == "tool" and messages[at].id != live

    def belongs(at: int) -> bool:
        return is_result(at) or bool(messages[at].calls and not messages[at].text)

    if not belongs(index):
        return range(0)
    before = takewhile(belongs, range(index, -1, -1))
    after = takewhile(belongs, range(index + 1, len(messages)))
    results = sorted(filter(is_result, (*before, *after)))
    return range(results[0], results[-1] + 1) if len(results) > 1 else range(0)


def run_line(results: Sequence[Message], width: int, palette: Palette) -> Line:
    runs = [result.run or ToolRun("Tool", "", "done") for result in results]
    tools = Counter(run.tool.rpartition("/")[2] for run in runs)
    names = ", ".join(f"{name} ×{count}" if count > 1 else name for name, count in tools.items())
    faults = Counter("interrupted" if r.state in _WHILE_LIVE else r.state for r in runs)
    del faults["done"]
    state = [Segment(f" · {count} {what}", palette.warning) for what, count in faults.items()]
    state = state or [Segment(" · done", palette.bullet)]
    return _title(f"{len(runs)} tool calls", names, state, width, palette, unfolded=False)


def _title(
    name: str, arguments: str, state: Row, width: int, palette: Palette, *, unfolded: bool
) -> Line:
    head = Segment(f"{'▾' if unfolded else '▸'} {one_line(name)}", palette.accent)
    room = width - width_of([head, *state])
    glimpse = "" if unfolded or arguments == "{}" else f" {one_line(arguments[:500])}"
    if cell_len(glimpse) > room:
        glimpse = set_cell_size(glimpse, room - 1) + "…" if room > 4 else ""
    return Line((head, Segment(glimpse, palette.muted), *state), action=_FOLD)


def _indented(arguments: str) -> str:
    """With invisible characters as escapes, since the user approves what is shown."""
    with suppress(ValueError, RecursionError):
        arguments = json.dumps(json.loads(arguments), indent=2, ensure_ascii=False)
    return "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in arguments)


def _block(text: str, width: int, palette: Palette) -> list[Line]:
    margin = [Segment("▎ ", palette.quote)]
    return [
        line
        for row in sanitise(text).expandtabs(4).splitlines()
        for line in as_lines(fold([Segment(row, palette.text)], width - 2), margin, margin)
    ]
