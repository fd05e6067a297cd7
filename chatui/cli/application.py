"""The subcommands, of which only the one that runs is imported."""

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
    "batch": "batch", "cache": "cache", "doctor": "doctor",
}  # fmt: skip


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
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_options)
    for name, module in _MODULES.items():
        if name == wanted or wanted not in _MODULES:
            function = getattr(
                import_module(f"chatui.cli.{module}"), name + "_" * (name == "import")
            )
            summary = function.__doc__.partition("\n")[0]  # Else it is cut to one line.
            app.command(name, cls=_Command, short_help=summary)(function)
    return app
