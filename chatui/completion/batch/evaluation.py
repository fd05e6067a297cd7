"""The adapters that a batch is run under in turn, and how well each did."""

import os
from collections.abc import Callable, Container, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from chatui.completion.batch.files import Row
from chatui.errors import ChatuiError
from chatui.files.fingerprints import digest
from chatui.library.adapters.runs import adapters_in, natural_order
from chatui.library.adapters.spec import AdapterSpec, parse_spec
from chatui.models.pool import Model
from chatui.protocol.dialogue import Adapter


class Result(NamedTuple):
    name: str
    loss: float | None
    """The mean over the lines that have one."""
    matches: int
    expected: int
    is_absent: bool
    """Whether only an earlier run had its adapters, as when the trainer has deleted them."""


def candidates(
    model: Model, names: Sequence[str], skip: Callable[[str], None]
) -> Iterator[tuple[Adapter, ...]]:
    """Each is read only when its turn comes. `skip` is told of those that can't be used."""
    seen: dict[tuple[str, float], str] = {}
    for spec in [spec for name in dict.fromkeys(names) for spec in _specs(name)]:
        if spec is None:
            yield ()
            continue
        try:
            model.adapters.loadable(adapter := model.adapters.choose(spec))
        except ChatuiError as error:
            skip(f"Skipped {spec.source}: {error.cause}")
            continue
        if (key := (adapter.digest or adapter.path, adapter.scale)) in seen:
            skip(f"Skipped {adapter.name}: it is the same as {seen[key]}.")
        else:
            seen[key] = adapter.name
            yield (adapter,)


def _specs(name: str) -> Sequence[AdapterSpec | None]:
    if name == "none":
        return [None]
    spec = parse_spec(name)
    inside = adapters_in(Path(os.path.expanduser(spec.source)))
    return [spec._replace(source=str(path)) for path in inside] or [spec]


def setup_of(common: str, adapters: Sequence[Row]) -> str:
    """From what a row records, so that it outlasts a checkpoint that the trainer deletes."""
    return digest(common, [(each["digest"] or each["name"], each["scale"]) for each in adapters])


def results(rows: Sequence[Row], present: Container[str]) -> list[Result]:
    """The base model first, and checkpoints in step order. `present` has this run's digests."""
    groups: dict[str, list[Row]] = {}
    for row in rows:
        adapters = row.get("adapters", ())
        name = " + ".join(
            each["name"]
            + (f" ×{each['scale']:g}" if each["scale"] != 1 else "")
            + f" #{each['digest'][:6]}"
            for each in adapters
        )
        groups.setdefault(name.removesuffix(" #"), []).append(row)
    found = []
    for name in sorted(groups, key=natural_order):
        scored = [row for row in groups[name] if "expected" in row]
        losses = [row["expected_loss"] for row in scored if row["expected_loss"] is not None]
        matches = sum(row["text"].strip() == row["expected"].strip() for row in scored)
        is_absent = any(a["digest"] not in present for a in groups[name][0].get("adapters", ()))
        loss = fmean(losses) if losses else None
        found.append(Result(name or "none", loss, matches, len(scored), is_absent))
    return found
