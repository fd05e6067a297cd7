"""`chatui serve`."""

import asyncio
import os
import socket
from typing import TYPE_CHECKING, Annotated

import typer

from chatui.backends.endpoint import KEY_VARIABLE
from chatui.chat.chat import Chat
from chatui.cli.console import complain, load_model
from chatui.cli.opening import ModelOptions, read_config
from chatui.cli.options import MODEL_HELP, with_model_options
from chatui.conversation.conversation import Conversation
from chatui.errors import ChatuiError, UsageError
from chatui.library.adapters.spec import AdapterSpec
from chatui.protocol.capabilities import Capability

if TYPE_CHECKING:
    from chatui.serve.parameters import ServedModel

_SHUTDOWN_S = 2


@with_model_options
def serve(
    model: Annotated[str, typer.Argument(help=MODEL_HELP, metavar="MODEL")],
    host: Annotated[
        str,
        typer.Option(help=f"Any but loopback needs a key in {KEY_VARIABLE}.", metavar="ADDRESS"),
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="0 takes a free one.", metavar="N")
    ] = 8080,
    queue: Annotated[
        int, typer.Option(min=0, help="Requests that may wait for their turn.", metavar="N")
    ] = 64,
    allow_origin: Annotated[
        list[str] | None,
        typer.Option(help="Let web pages from here call it. Repeatable.", metavar="ORIGIN"),
    ] = None,
    *,
    options: ModelOptions,
) -> None:
    """Offer a model to other programs, through the OpenAI API."""
    import uvicorn

    from chatui.serve.app import create_app
    from chatui.serve.guard import is_loopback

    key = os.environ.get(KEY_VARIABLE, "").strip()
    local = is_loopback(host)
    if not (local or key):
        raise UsageError(
            f"Other machines could reach a server on {host}, so it needs an API key.",
            f"Put one in the environment variable {KEY_VARIABLE}.",
        )

    if "*" in (allow_origin or ()):
        hint = "Name each one, as in --allow-origin http://localhost:3000"
        raise UsageError("With --allow-origin '*', any web page could use the model.", hint)

    async def run(chat: Chat, listener: socket.socket) -> None:
        await load_model(chat.model)
        chat.model.require(Capability.CONTINUE, "Serving")
        capacity = chat.model.loading().parallel + queue
        origins = [origin.rstrip("/") for origin in allow_origin or ()]
        app = create_app(
            chat.model.backend,
            _served_model(chat, options),
            capacity=capacity,
            key=key,
            local=local,
            origins=origins,
        )
        name = f"[{host}]" if ":" in host else host
        complain(f"Serving {chat.model.name} at http://{name}:{listener.getsockname()[1]}/v1")
        config = uvicorn.Config(
            app, log_level="error", lifespan="off", timeout_graceful_shutdown=_SHUTDOWN_S
        )

        class Server(uvicorn.Server):
            async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
                chat.model.backend.unload()  # Replies end with an error, and aren't waited for.
                await super().shutdown(sockets)

        await Server(config).serve([listener])

    with (
        _listen(host, port) as listener,
        options.open_chat(model, Conversation(), read_config()) as chat,
    ):
        asyncio.run(run(chat, listener))


def _listen(host: str, port: int) -> socket.socket:
    """Before the model loads, so that a port that is taken is found at once."""
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, UnicodeError) as error:
        reason = (getattr(error, "strerror", None) or str(error)).partition(" (while")[0]
        raise ChatuiError(
            f"Can't listen on {host}:{port}: {reason}.", "Try another --port."
        ) from None


def _served_model(chat: Chat, options: ModelOptions) -> "ServedModel":
    from chatui.serve.parameters import ServedModel

    library = chat.model.adapters
    folders = [folder.absolute() for folder in options.adapter_folders]
    listed = [file for file in library.scan() if any(map(file.path.is_relative_to, folders))]
    offered = [library.choose(AdapterSpec(str(file.path))) for file in listed if not file.problem]
    adapters = {a.name: library.loadable(a) for a in (*offered, *chat.conversation.adapters)}
    return ServedModel(chat.model.name, chat.settings.values(), chat.conversation.system, adapters)
