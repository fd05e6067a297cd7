"""`chatui ps` and `chatui stop`."""

import math
import os
from contextlib import suppress
from typing import Annotated, Any

import psutil
import typer

from chatui.backends.local import engines
from chatui.cli.console import JsonFlag, complain, output, output_json
from chatui.errors import ChatuiError
from chatui.files.shards import without_quantisation
from chatui.files.text import valid_unicode
from chatui.hardware.footprint import gigabytes
from chatui.protocol.sharing import EngineRecord, SharingStatus
from chatui.render.sanitise import one_line


def ps(as_json: JsonFlag = False) -> None:
    """List the models that are loaded."""
    listed = [_described(*engine) for engine in engines.running()]
    if as_json:
        return output_json(listed)
    if not listed:
        return complain("No model is loaded.")
    table = [("MODEL", "RAM", "DEVICE", "WINDOW", "CLIENTS", "STAYS", "PID"), *map(_row, listed)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return output("".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in table))


def stop(
    model: Annotated[
        str | None,
        typer.Argument(
            help="As `chatui ps` names it, or its file. By default all.", metavar="MODEL"
        ),
    ] = None,
) -> None:
    """Unload a model, with its cache saved."""
    every = [record for record, _ in engines.running()]
    chosen = every if model is None else _named(model, every)
    for record in chosen:
        engines.stop(record)
        complain(f"Stopped {one_line(record.model)}.")
    if not chosen:
        complain("No model is loaded." if model is None else f"{model} is not loaded.")


def _named(model: str, every: list[EngineRecord]) -> list[EngineRecord]:
    from chatui.chat.opening import find_model
    from chatui.settings.config import Config

    wanted = model.lower()
    for spelling in (str, without_quantisation):
        if named := [record for record in every if spelling(record.model).lower() == wanted]:
            return named
    with suppress(ChatuiError):
        path = os.fsencode(find_model(model, Config(), download=False).resolve())
        return [record for record in every if record.path == path]
    raise ChatuiError(f"No loaded model is called {model}.", "`chatui ps` lists them.")


def _described(record: EngineRecord, status: SharingStatus) -> dict[str, Any]:
    memory = 0
    with suppress(psutil.Error):
        memory = psutil.Process(record.pid).memory_info().rss
    is_idle = not status.clients and status.seconds_left is not None
    return {
        "model": record.model,
        "path": valid_unicode(os.fsdecode(record.path)),
        "pid": record.pid,
        "memory_bytes": memory,
        "device": status.device or None,
        "window": status.window or None,
        "clients": status.clients,
        "seconds_left": math.ceil(status.seconds_left or 0) if is_idle else None,
    }


def _row(engine: dict[str, Any]) -> tuple[str, ...]:
    stays = "while in use" if engine["clients"] else "until stopped"
    if (left := engine["seconds_left"]) is not None:
        stays = f"{left} s" if left < 100 else f"{round(left / 60):,} min"
    return (
        one_line(engine["model"]),
        gigabytes(engine["memory_bytes"]),
        engine["device"] or "loading",
        f"{engine['window']:,}" if engine["window"] else "",
        str(engine["clients"]),
        stays,
        str(engine["pid"]),
    )
