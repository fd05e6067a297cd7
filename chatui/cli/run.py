"""`chatui run`."""

import sys
from typing import Annotated

import typer

from chatui.chat.conversation import Conversation
from chatui.cli.options import MODEL_HELP, ModelOptions, with_model_options
from chatui.errors import UsageError


@with_model_options
def run(
    model: Annotated[str, typer.Argument(help=MODEL_HELP, metavar="MODEL")],
    *,
    options: ModelOptions,
) -> None:
    """Open the chat."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError(
            "`chatui run` needs a terminal.", "For pipes and scripts, use `chatui ask`."
        )
    with options.open_chat(model, Conversation()) as chat:
        from chatui.tui.app import ChatApp  # Imported while the worker loads the model.

        app = ChatApp(chat)
        failure = app.run()
    if failure:
        raise failure
    raise typer.Exit(app.return_code or 0)
