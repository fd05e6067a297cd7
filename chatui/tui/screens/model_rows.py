"""The rows of the model picker."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rich.cells import cell_len
from textual.content import Content

from chatui.attachments.paths import complete_path, dropped_paths
from chatui.backends.endpoint import Endpoint, parse_endpoint
from chatui.backends.local.probe import usable_memory
from chatui.errors import ChatuiError
from chatui.hardware import fitting
from chatui.hardware.footprint import gigabytes
from chatui.hardware.memory import Memory
from chatui.library.hub.references import parse_reference
from chatui.library.models.catalogue import ModelFile, catalogue, loading_for
from chatui.library.models.checkpoints import model_at_hand
from chatui.library.models.projector import find_projector
from chatui.library.models.suggestions import Suggestion, best_for_gpu, suggestions
from chatui.phrases import short_path
from chatui.render.adapters import shortened
from chatui.render.models import COLUMNS, cells
from chatui.settings.config import Config
from chatui.tui.text import cell, failure, plain

_MOST_COMPLETIONS = 200
_FIT_STYLES = {"yes": "$secondary", "tight": "$warning", "no": "$error"}


class ModelRow(NamedTuple):
    """`target` is a MODEL, or with `is_folder` a folder to look in; empty if it can't be used."""

    name: str
    columns: Content
    detail: Content
    target: str = ""
    is_folder: bool = False
    source: str = ""
    completes: bool = False
    """Whether it is only a longer path, to go on typing from."""
    marks: str = ""
    """What else it can do, after its name."""
    can_draft: bool = False
    drafts: bool = False
    """Whether it can guess tokens for the model that is in use, and whether it does."""


class ModelListing(NamedTuple):
    here: list[ModelRow]
    offered: list[ModelRow]


def list_models(config: Config, used: Sequence[str], current: str) -> ModelListing:
    memory = usable_memory()
    files = _best_first(config, used, memory)
    wanting = [
        s for s in suggestions() if not ((r := parse_reference(s.name)) and model_at_hand(r))
    ]
    main = next((file for file in files if _in_use(file, current)), None)
    rows = [_installed(file, config, memory, current) for file in files]
    if main and main.facts:
        draft = config.loading(main.key).draft
        for at, file in enumerate(files):
            if file.facts and main.facts.footprint.could_use(file.facts.footprint):
                rows[at] = _as_draft(rows[at], main.name, in_use=_in_use(file, draft))
    best = best_for_gpu(memory)
    return ModelListing(
        [*rows, *_served(used, current)],
        [_offer(each, memory, is_best=each == best) for each in wanting],
    )


def _best_first(config: Config, used: Sequence[str], memory: Memory) -> list[ModelFile]:
    """Those that were used lately, and then the largest that fits."""
    recency = {os.path.realpath(path): rank for rank, path in enumerate(used)}

    def rank(file: ModelFile) -> tuple[int, ...]:
        if not file.facts:
            return (len(used) + 1,)
        fits = fitting.verdict(
            file.facts.footprint, loading_for(config, file.key, file.manifest), memory
        )
        size = (-file.facts.parameters, -file.facts.footprint.weights)
        return (
            recency.get(os.path.realpath(file.target), len(used)),
            [*_FIT_STYLES].index(fits),
            *size,
        )

    return sorted(catalogue(config.library.model_dirs, used), key=rank)


def _in_use(file: ModelFile, current: str) -> bool:
    paths = map(os.path.realpath, (file.target, file.path))
    return bool(current) and os.path.realpath(current) in paths


def name_cell(row: ModelRow, width: int) -> Content:
    """The name gives way to its marks, down to half of the room."""
    if not row.marks:
        return cell(row.name, width)
    room = min(cell_len(row.name) + 1, max(width // 2, width - len(row.marks)))
    return cell(row.name, room) + cell(row.marks.lstrip(), width - room).stylize("$accent")


def typed_row(text: str) -> ModelRow | None:
    """What the typed text stands for, if it is a path, a repository or a link."""
    bare = text.strip("'\"")
    text = next(iter(dropped_paths(text)), bare if os.path.exists(bare) else text)
    path = os.path.expanduser(text)
    if os.path.isdir(path) and not os.path.exists(os.path.join(path, "config.json")):
        detail = plain("Enter adds it to model_dirs, so that its models are always listed.")
        looks_like_a_path = text.startswith(("~", ".")) or os.sep in text or "/" in text
        folder = os.path.abspath(path)
        return (
            ModelRow(f"Look in {text}", Content(), detail, folder, True)
            if looks_like_a_path
            else None
        )
    if os.path.exists(path):
        return ModelRow(f"Open {text}", Content(), Content(), text)
    with suppress(ChatuiError):
        if endpoint := parse_endpoint(text):
            return ModelRow(f"Connect to {endpoint}", Content(), Content(), text)
        if reference := parse_reference(text):
            detail = plain("Enter downloads it from Hugging Face, unless it is here already.")
            return ModelRow(f"Get {reference.file or text}", Content(), detail, text)
    return None


def completion_rows(typed: str) -> list[ModelRow]:
    """The folders and models that a path which is being typed could go on with."""
    paths = [path for path in complete_path(typed, (), _MOST_COMPLETIONS) if path != typed]
    detail = plain("Tab takes it.", "$text-muted")
    return [
        ModelRow(
            f"↳ {Path(p).name}{'/' if p.endswith('/') else ''}",
            Content(),
            detail,
            p,
            completes=True,
        )
        for p in paths
        if p.lower().endswith(("/", ".gguf"))
    ]


def _installed(file: ModelFile, config: Config, memory: Memory, current: str) -> ModelRow:
    if file.facts is None:
        assert file.problem
        return ModelRow(file.name, plain("can't be used", "$error"), failure(file.problem))
    footprint = file.facts.footprint
    settings = loading_for(config, file.key, file.manifest)
    fits = fitting.verdict(footprint, settings, memory)
    *facts, _ = map(cell, cells(file.facts, fits), COLUMNS.values())
    columns = Content().join(facts).stylize("$text-muted") + plain(fits, _FIT_STYLES[fits])
    plan = fitting.explain(footprint, settings, memory, fitting.choose(footprint, settings, memory))
    place = f"{file.source} · {shortened(short_path(file.path), 72 - len(file.source))}"
    in_use = _in_use(file, current)
    if left_out := file.modelfile.left_out:
        place += f"\nIt runs without Ollama's {', '.join(left_out)}."
    detail = plain("In use.\n" if in_use else f"{plan}\n") + plain(place, "$text-muted")
    marks = ""
    with suppress(ChatuiError):
        if projector := find_projector(file.target, settings.mmproj):
            senses = ({"image": "sees", "audio": "hears"}[kind] for kind in projector.takes)
            marks = f" · {', '.join(senses)}"
    name = ("● " if in_use else "") + file.name
    return ModelRow(name, columns, detail, str(file.target), source=file.source, marks=marks)


def _as_draft(row: ModelRow, main: str, *, in_use: bool) -> ModelRow:
    if in_use:
        offer = f"Ctrl+D stops it drafting for {main}"
    else:
        offer = f"Ctrl+D has it draft for {main}, which may then write faster"
    return row._replace(
        marks=row.marks + (" · drafts" if in_use else " · can draft"),
        detail=plain(f"{offer}.\n") + row.detail,
        can_draft=True,
        drafts=in_use,
    )


def _served(used: Sequence[str], current: str) -> list[ModelRow]:
    """The servers' models that were used before. Only the server in use is asked for more."""
    endpoints = [each for each in map(parse_endpoint, used) if each]
    if server := parse_endpoint(current):
        with suppress(ChatuiError):
            endpoints += models_of(server)
    return served_rows(endpoints, current)


def ollamas_rows(current: str) -> list[ModelRow]:
    from chatui.backends.remote.server import ollamas_models

    return served_rows(ollamas_models(), current)


def models_of(server: Endpoint) -> list[Endpoint]:
    """A server with one model needs no name for it."""
    from chatui.backends.remote.server import Server

    names = Server(server).models()
    return [server._replace(model=name) for name in names] if len(names) > 1 else [server]


def served_rows(endpoints: Sequence[Endpoint], current: str) -> list[ModelRow]:
    return [
        ModelRow(
            ("● " if str(each) == current else "") + (each.model or each.place),
            plain(f"served by {each.place}", "$text-muted"),
            plain(str(each), "$text-muted"),
            str(each),
            source="server",
        )
        for each in dict.fromkeys(endpoints)
    ]


def _offer(suggestion: Suggestion, memory: Memory, *, is_best: bool) -> ModelRow:
    fits = suggestion.verdict(memory)
    *widths, size_width, _ = COLUMNS.values()
    size = gigabytes(suggestion.gigabytes * 1e9)
    can = ", ".join(suggestion.can)
    needs = f"{suggestion.memory} GB RAM" + (f" · {can.replace('calls ', '')}" if can else "")
    columns = cell(needs, sum(widths)) + cell(size, size_width)
    columns = columns.stylize("$text-muted") + plain(fits, _FIT_STYLES[fits])
    action = (
        f"\nEnter downloads about {size} from huggingface.co/{suggestion.name.partition(':')[0]}"
    )
    name = suggestion.name.partition("/")[2].partition(":")[0].removesuffix("-GGUF")
    detail = plain(suggestion.about + (f" It {can}." if can else "")) + plain(action, "$text-muted")
    marks = " · for your GPU" if is_best else ""
    return ModelRow(name, columns, detail, suggestion.name, marks=marks)
