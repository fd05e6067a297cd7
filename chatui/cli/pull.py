"""`chatui pull`."""

from typing import Annotated

import typer

from chatui.cli.console import output
from chatui.cli.opening import find_model, read_config
from chatui.cli.options import MODEL_HELP
from chatui.library.gguf.model_file import check_chat_model


def pull(model: Annotated[str, typer.Argument(help=MODEL_HELP, metavar="MODEL")]) -> None:
    """Download a model, convert it if need be, and print the path of its GGUF."""
    path = find_model(model, read_config())
    check_chat_model(path)
    output(f"{path.absolute()}\n")
