"""The `chatui` command: its subcommands, and the one place where their failures are shown."""

import sys
from typing import Annotated

import typer

from chatui import __version__
from chatui.cli import ask, cache, chats, doctor, models, pull, run, speed
from chatui.cli.console import complain
from chatui.errors import ChatuiError, UsageError

app = typer.Typer(
    help="Chat with a local language model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run.run)
app.command()(ask.ask)
app.command()(pull.pull)
app.command()(models.models)
app.command()(models.info)
app.command()(speed.bench)
app.command()(speed.tune)
app.command()(chats.chats)
app.command()(chats.export)
app.command()(chats.picks)
app.command("import")(chats.import_)
app.command()(cache.cache)
app.command()(doctor.doctor)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"chatui {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="chatui")
    except ChatuiError as error:
        complain(f"chatui: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
