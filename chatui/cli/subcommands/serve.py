"""`chatui serve`."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from chatui.backends.endpoint import KEY_VARIABLE, LOOPBACK
from chatui.chat.chat import Chat
from chatui.cli import last_model
from chatui.cli.console import complain, load_model, output
from chatui.cli.opening import ModelOptions, read_config
from chatui.cli.options import MODEL_HELP, with_model_options
from chatui.conversation.conversation import Conversation
from chatui.conversation.store import models_used
from chatui.errors import ChatuiError, UsageError, did_you_mean
from chatui.phrases import plural
from chatui.protocol.capabilities import Capability
from chatui.serve.clients import CLIENTS, Target

if TYPE_CHECKING:
    from starlette.applications import Starlette

    from chatui.serve.models import Offer, ServedModels

_SHUTDOWN_S = 2
_AGENTS_WINDOW = 32_768


@with_model_options
def serve(
    model: Annotated[
        str | None,
        typer.Argument(help=f"{MODEL_HELP} Without it, all on this machine.", metavar="[MODEL]"),
    ] = None,
    client: Annotated[
        str | None,
        typer.Option(help=f"Print an agent's settings: {', '.join(CLIENTS)}.", metavar="NAME"),
    ] = None,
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
    """Offer models to coding agents and other programs, through OpenAI's and Anthropic's APIs."""
    from chatui.serve.app import create_app
    from chatui.serve.log import Log
    from chatui.serve.models import ServedModels

    key = os.environ.get(KEY_VARIABLE, "").strip()
    origins = [origin.rstrip("/") for origin in allow_origin or ()]
    _check_access(host, key, origins)
    if client is not None and client not in CLIENTS:
        hint = did_you_mean(client, CLIENTS) or f"It knows {', '.join(CLIENTS)}."
        raise UsageError(f"chatui has no settings for a client called {client}.", hint)
    for_one_model = options.settings.keys() & {"mmproj", "model_draft"} or options.template
    if model is None and for_one_model:
        raise UsageError("A template, projector or draft is for one model.", "Give it as MODEL.")

    async def run(chat: Chat, listener: socket.socket, log: Log) -> None:
        if chat.models.chosen:
            await load_model(chat.model)
            chat.model.require(Capability.CONTINUE, "Serving")
        models = ServedModels(chat, options.adapter_folders, log.tell)
        offers = [offer for offer in await models.offers() if not offer.adapter]
        if not offers:
            raise ChatuiError("There is no model on this machine.", "Get one: chatui pull MODEL")
        taken = listener.getsockname()[1]
        if client:
            address = _address(LOOPBACK.get(host, host), taken)
            await _print_settings(client, models, offers, address, has_key=bool(key))
        what = offers[0].name if len(offers) == 1 else plural(len(offers), "model")
        complain(f"Serving {what} at {_address(host, taken)}/v1")
        app = create_app(models, queue=queue, key=key, origins=origins, tell=log.tell)
        await _run_server(app, listener, lambda: chat.app.pool.keep_only(()))

    config = read_config()
    with (
        _listen(host, port) as listener,
        options.open_chat(model, Conversation(), config, uncapped=True) as chat,
        closing(Log()) as log,
    ):
        asyncio.run(run(chat, listener, log))


def _check_access(host: str, key: str, origins: list[str]) -> None:
    from chatui.serve.guard import is_loopback

    if not (is_loopback(host) or key):
        raise UsageError(
            f"Other machines could reach a server on {host}, so it needs an API key.",
            f"Put one in the environment variable {KEY_VARIABLE}.",
        )
    if "*" in origins:
        hint = "Name each one, as in --allow-origin http://localhost:3000"
        raise UsageError("With --allow-origin '*', any web page could use the model.", hint)


def _address(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


async def _print_settings(
    client: str, models: "ServedModels", offers: "list[Offer]", address: str, *, has_key: bool
) -> None:
    """For the only model, or else the one that was used last."""
    used = [*last_model.last_asked(), *models_used()]
    latest = [offer for source in used for offer in offers if offer.model.source == source]
    if not (latest or len(offers) == 1):
        raise UsageError(
            "No model has been chatted with yet.",
            "Name the agent's model: chatui serve MODEL --client NAME",
        )
    offer = (latest or offers)[0]
    async with models.using(offer):
        info = await offer.model.load()
    sees = "image" in info.takes
    target = Target(address, offer.name, info.window, has_key, sees, info.switches_thinking)
    output(CLIENTS[client](target))
    if info.window < _AGENTS_WINDOW:
        complain(f"A window of {info.window:,} tokens is small: agents' prompts have up to 25,000.")


async def _run_server(
    app: "Starlette", listener: socket.socket, unload: Callable[[], None]
) -> None:
    import uvicorn

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            unload()  # Replies end with an error, and aren't waited for.
            await super().shutdown(sockets)

    config = uvicorn.Config(
        app, log_level="error", lifespan="off", timeout_graceful_shutdown=_SHUTDOWN_S
    )
    await Server(config).serve([listener])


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
