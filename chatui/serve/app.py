"""The routes."""

import time
from collections import Counter
from collections.abc import Callable, Collection
from functools import partial

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from chatui.backends import outcome
from chatui.conversation.message import new_id
from chatui.errors import ChatuiError
from chatui.protocol.messages import Count, Counted, EngineStatus, Preview, Previewed, StatusRequest
from chatui.serve.answering import Answering, read_json
from chatui.serve.apis import Api, Json
from chatui.serve.apis.completions import ChatCompletions, TextCompletions
from chatui.serve.apis.messages import Messages
from chatui.serve.apis.responses import NOT_STORED, Responses
from chatui.serve.failures import ApiError, as_api_error
from chatui.serve.guard import Guard
from chatui.serve.log import refusal_line
from chatui.serve.models import Offer, ServedModels

_APIS: dict[str, type[Api]] = {
    "/v1/chat/completions": ChatCompletions,
    "/v1/completions": TextCompletions,
    "/v1/messages": Messages,
    "/v1/responses": Responses,
}


def create_app(
    models: ServedModels,
    *,
    queue: int,
    key: str,
    origins: Collection[str],
    tell: Callable[[str], None],
) -> Starlette:
    started = int(time.time())
    answering = Answering(models, queue, tell)

    async def list_models(request: Request) -> Response:
        listed = [_entry(offer, started) for offer in await models.offers()]
        if (name := request.path_params.get("name")) is None:
            return JSONResponse({"object": "list", "data": listed, "has_more": False})
        if found := next((entry for entry in listed if entry["id"] == name), None):
            return JSONResponse(found)
        raise ApiError(404, f"There is no model {name}.", param="model", code="model_not_found")

    async def health(_: Request) -> Response:
        figures = Counter(running=0, waiting=0, free_sequences=0)
        for model in models.loaded:
            with model.in_use():
                status = await outcome(model.backend, StatusRequest(new_id()), EngineStatus)
            figures.update({name: getattr(status, name) for name in figures})
        return JSONResponse({"status": "ok", **figures})

    async def count_tokens(request: Request) -> Response:
        api = Messages(await read_json(request))
        offer = await answering.offer_for(api)
        backend = offer.model.backend
        async with answering.prepared(api, offer) as work:
            prompt = await outcome(backend, Preview(work.id, work.dialogue, fit=False), Previewed)
            texts = (work.opening.reasoning, work.opening.text) if work.opening else ()
            opening = await outcome(backend, Count(work.id, texts), Counted)
        tokens = len(prompt.tokens) + sum(opening.counts)
        tell(f"{offer.name}: {tokens:,} tokens counted")
        return JSONResponse({"input_tokens": tokens})

    async def stored_response(_: Request) -> Response:
        raise ApiError(404, NOT_STORED)

    refuse = partial(_refuse, tell)
    return Starlette(
        routes=[
            Route("/", health),  # Claude Code asks for this first.
            Route("/health", health),
            Route("/v1/models", list_models),
            Route("/v1/models/{name:path}", list_models),
            *(
                Route(path, _Endpoint(answering, api), methods=["POST"])
                for path, api in _APIS.items()
            ),
            Route("/v1/messages/count_tokens", count_tokens, methods=["POST"]),
            Route(
                "/v1/responses/resp_{id:path}", stored_response, methods=["GET", "POST", "DELETE"]
            ),
        ],
        middleware=[
            Middleware(CORSMiddleware, list(origins), ["GET", "POST"], ["*"]),
            Middleware(Guard, key, origins, refuse),
        ],
        exception_handlers={HTTPException: refuse, ChatuiError: refuse},
    )


class _Endpoint:
    """Starlette hands the connection itself only to an object, and a function just the request."""

    def __init__(self, answering: Answering, api: type[Api]) -> None:
        self._answering = answering
        self._api = api

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._answering.serve(self._api, scope, receive, send)


def _entry(offer: Offer, created: int) -> Json:
    """With the fields that OpenAI's, Anthropic's and vLLM's clients read."""
    return {
        "id": offer.name,
        "object": "model",
        "created": created,
        "owned_by": "chatui",
        "type": "model",
        "display_name": offer.name,
        "parent": offer.parent,
        "max_model_len": offer.model.info and offer.model.info.window,
    }


def _refuse(tell: Callable[[str], None], request: Request, failure: Exception) -> Response:
    if isinstance(failure, HTTPException):
        asked = f"{request.method} {request.scope['path']}"
        cause = f"{failure.detail}: {asked}. Some routes are {', '.join(_APIS)}."
        failure = ApiError(failure.status_code, cause)
    assert isinstance(failure, ChatuiError)
    error = as_api_error(failure)
    tell(refusal_line(error))
    is_anthropics = "anthropic-version" in request.headers or "/messages" in request.scope["path"]
    body = (Messages if is_anthropics else Api).error_body(error)
    headers = {"Retry-After": "1"} if error.code == "queue_full" else None
    return JSONResponse(body, error.status, headers)
