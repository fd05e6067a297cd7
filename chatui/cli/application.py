"""The subcommands, of which only the one that runs is imported."""

import os
from functools import partial
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from chatui import __version__
from chatui.cli.usage import sections, usage_pieces

_MODULES = {
    "run": "run", "ask": "ask", "pull": "models", "models": "models", "info": "models",
    "bench": "speed", "tune": "speed", "chats": "chats", "tag": "chats", "export": "transfer",
    "picks": "transfer", "backup": "transfer", "import": "transfer", "serve": "serve",
    "batch": "batch", "cache": "cache", "doctor": "doctor", "ps": "engines", "stop": "engines",
    "train": "train",
}  # fmt: skip
_MODEL_FLAGS = ("-m", "--model")


OVERVIEW = """\
chatui talks to a language model on your own machine.

Start here
  chatui                        Open the chat, with your last model or a list
  chatui run model.gguf         Chat with this one
  chatui run --continue         Go on with your last conversation
  chatui ask "Why is ice cold?" Print one reply from the last model

Models          models, pull, info, bench, tune, train
Conversations   chats, tag, export, import, backup, picks
Scripts         ask, batch, serve
Upkeep          ps, stop, doctor, cache

`chatui help` says what each does, and `chatui help run` gives one's options.
`chatui --install-completion` has Tab complete them. In the chat, type /help.
"""


def as_meant(arguments: list[str]) -> list[str]:
    """With the command that other programs' habits stand for."""
    first, *rest = arguments
    if first == "help":
        return [*as_meant(rest)[:1], "--help"] if rest else ["--help"]
    if first == "chat":
        return ["run", *rest]
    is_model = first.lower().endswith(".gguf") or "/" in first or os.sep in first
    is_runs_flag = first in (*_MODEL_FLAGS, "--continue", "--chat", "--incognito", "--plain")
    return ["run", *arguments] if is_model or is_runs_flag else arguments


def _without_needless_checks(parameters: list[Any]) -> list[Any]:
    """Text, and what wasn't given, reach the command as they are.

    Typer would import pydantic to confirm them, which adds a fifth to the time that starting takes.
    """
    for parameter in parameters:
        if "process_value" not in vars(parameter):
            parameter.process_value = partial(_process, parameter, parameter.process_value)
    return parameters


def _process(parameter: Any, checked: Any, context: Any, value: Any) -> Any:
    if value is None:
        return checked(context, value) if parameter.required else None
    is_text = parameter.type_descriptor.validation_annotation in (str, list[str])
    return value if is_text else checked(context, value)


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_needless_checks(super().get_params(ctx))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """MODEL may also be given as llama.cpp takes it."""
        valued = {o for p in self.params if not getattr(p, "is_flag", True) for o in p.opts}
        for at, argument in enumerate(
            args[:-1] if any(p.name == "model" for p in self.params) else ()
        ):
            if (
                argument in _MODEL_FLAGS
                and "--" not in args[:at]
                and not (at and args[at - 1] in valued)
            ):
                args = [args[at + 1], *args[:at], *args[at + 2 :]]
                break
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return usage_pieces(self)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Typer's own tables cut long flags short at 80 columns."""
        for heading, rows in sections(self).items():
            with formatter.section(heading):
                formatter.write_dl(rows, col_max=25)


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_needless_checks(super().get_params(ctx))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"chatui {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    pass


def application(wanted: str | None = None) -> typer.Typer:
    """With every command, unless `wanted` is one."""
    app = typer.Typer(
        cls=_Group,
        help="Chat with a local language model.",
        no_args_is_help=True,
        add_completion=wanted not in _MODULES,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_options)
    for name, module in _MODULES.items():
        if name == wanted or wanted not in _MODULES:
            attribute = "import_" if name == "import" else name
            function = getattr(import_module(f"chatui.cli.subcommands.{module}"), attribute)
            summary = function.__doc__.partition("\n")[0]  # Else it is cut to one line.
            app.command(name, cls=_Command, short_help=summary)(function)
    return app
