"""`chatui doctor`."""

import platform

import msgspec
import typer

from chatui import __version__
from chatui.backends.local.probe import probe
from chatui.backends.local.worker import log_path
from chatui.cli.console import JsonFlag, output, output_json
from chatui.errors import ChatuiError
from chatui.files import folders
from chatui.files.text import valid_unicode
from chatui.hardware import memory
from chatui.hardware.footprint import gigabytes
from chatui.hardware.gpus import gpu_vendors, remedy
from chatui.library.hub.cache import hub_folder
from chatui.library.presets import load_presets
from chatui.protocol.messages import Build
from chatui.settings.config import Config


def doctor(as_json: JsonFlag = False) -> None:
    """Report the build, the devices and the folders, and what needs mending."""
    from chatui.commands.table import COMMANDS
    from chatui.tui.preferences import Preferences

    preferences = Preferences(Config(), COMMANDS)
    problems = [*preferences.mistakes, *load_presets().bad.values()]
    build: Build | None = None
    try:
        build = probe()
    except ChatuiError as error:
        problems.insert(0, error)
    ram = memory.measure()
    fix = remedy(gpu_vendors()) if build and not build.gpus else None
    paths = {"config": folders.config(), "data": folders.data(), "cache": folders.cache()}
    places = {name: str(path) for name, path in paths.items()} | {"downloads": str(hub_folder())}
    places = {name: valid_unicode(path) for name, path in places.items()}
    system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"

    if as_json:
        library = msgspec.to_builtins(msgspec.structs.asdict(build)) if build else {"id": ""}
        del library["id"]
        output_json(
            {"chatui": __version__, "system": system, **library}
            | {"ram": {"free": ram.free, "total": ram.total}, "folders": places}
            | {"log": valid_unicode(str(log_path())), "gpu_command": fix and fix.command}
            | {"problems": [valid_unicode(str(problem)) for problem in problems]}
        )
    else:
        rows = [("chatui", f"{__version__} on {system}"), *(_build_rows(build) if build else ())]
        rows.append(("RAM", f"{gigabytes(ram.free)} free of {gigabytes(ram.total)}"))
        rows += [*((name.capitalize(), path) for name, path in places.items())]
        rows.append(("Log", valid_unicode(str(log_path()))))
        output("".join(f"{label:<11}{text}\n" for label, text in rows))
        if fix:
            output(
                f"\nThis build can't use the machine's {fix.vendor} GPU. "
                f"With {fix.needs} installed, run:\n  {fix.command}\n"
            )
        output("".join(f"\n{valid_unicode(str(problem))}\n" for problem in problems))
    raise typer.Exit(0 if build else 1)


def _build_rows(build: Build) -> list[tuple[str, str]]:
    gpus = [
        (
            "GPU",
            f"{gpu.description} ({gpu.name}), {gigabytes(gpu.free)} free of {gigabytes(gpu.total)}",
        )
        for gpu in build.gpus
    ]
    return [
        ("Library", build.library),
        ("Backends", ", ".join(build.backends)),
        ("CPU", f"{build.cpu}; {build.threads} threads by default"),
        ("Features", " ".join(build.features)),
        *(gpus or [("GPU", "none in use")]),
    ]
