"""The routes."""

import asyncio
import json
import time
from collections.abc import Collection
from contextlib import aclosing

from msgspec.structs import asdict
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from chatui import limits
from chatui.backends import Backend, outcome
from chatui.completion.request import Completion
from chatui.conversation.message import new_id
from chatui.errors import ChatuiError
from chatui.protocol.messages import (
    Accepted,
    Delta,
    EngineStatus,
    Finished,
    StatusRequest,
    WasThinking,
)
from chatui.serve.failures import ApiError, as_api_error, error_body, error_response
from chatui.serve.guard import Guard
from chatui.serve.parameters import ApiRequest, ServedModel, read_request
from chatui.serve.responses import Json, ResponseBuilder

_STREAM_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]


def create_app(
    backend: Backend,
    served: ServedModel,
    *,
    capacity: int,
    key: str,
    local: bool,
    origins: Collection[str],
) -> Starlette:
    """`capacity` is how many requests may be running or waiting."""
    started = int(time.time())
    completions = _Completions(backend, served, capacity)

    async def models(request: Request) -> Response:
        common = {"object": "model", "created": started, "owned_by": "chatui"}
        window = {"max_model_len": (await backend.load()).window or None}
        listed = [{"id": name, **common, **window} for name in (served.model, *served.adapters)]
        if (name := request.path_params.get("name")) is None:
            return JSONResponse({"object": "list", "data": listed})
        if found := next((entry for entry in listed if entry["id"] == name), None):
            return JSONResponse(found)
        raise ApiError(404, f"There is no model {name}.", param="model", code="model_not_found")

    async def health(_: Request) -> Response:
        figures = asdict(await outcome(backend, StatusRequest(new_id()), EngineStatus))
        return JSONResponse({"status": "ok"} | {n: v for n, v in figures.items() if n != "id"})

    async def refuse(_: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            error = ApiError(error.status_code, f"{error.detail}. The routes are under /v1.")
        assert isinstance(error, ChatuiError)
        return error_response(error)

    return Starlette(
        routes=[
            Route("/health", health),
            Route("/v1/models", models),
            Route("/v1/models/{name:path}", models),
            Route("/v1/chat/completions", completions, methods=["POST"]),
            Route("/v1/completions", completions, methods=["POST"]),
        ],
        middleware=[
            Middleware(CORSMiddleware, list(origins), ["GET", "POST"], ["*"]),
            Middleware(Guard, key=key, local=local, origins=origins),
        ],
        exception_handlers={HTTPException: refuse, ChatuiError: refuse},
    )


class _Completions:
    def __init__(self, backend: Backend, served: ServedModel, capacity: int) -> None:
        self._backend = backend
        self._served = served
        self._free = capacity

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._free:
            raise ApiError(429, "The queue is full. Try again shortly.", code="queue_full")
        self._free -= 1
        try:
            document = await _read_json(Request(scope, receive))
            api_request = read_request(
                document, self._served, chat=scope["path"].endswith("/chat/completions")
            )
            answering = asyncio.create_task(self._answer(api_request, scope, receive, send))
            leaving = asyncio.ensure_future(receive())  # After the body, only a disconnect comes.
            try:
                await asyncio.wait((answering, leaving), return_when=asyncio.FIRST_COMPLETED)
            finally:
                leaving.cancel()
                if not answering.cancel():
                    answering.result()
        except ClientDisconnect:
            pass
        finally:
            self._free += 1

    async def _answer(
        self, api_request: ApiRequest, scope: Scope, receive: Receive, send: Send
    ) -> None:
        responses = ResponseBuilder(api_request)
        reply = Completion()
        streaming = False

        async def stream(chunks: list[Json], ending: str = "") -> None:
            text = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + ending
            await send(
                {"type": "http.response.body", "body": text.encode(), "more_body": not ending}
            )

        try:
            async with aclosing(self._backend.request(api_request.request)) as events:
                async for event in events:
                    if not api_request.stream:
                        reply.take(event)
                    elif isinstance(event, Accepted):  # Until now, a refusal can be a status.
                        streaming = True
                        await send(
                            {
                                "type": "http.response.start",
                                "status": 200,
                                "headers": _STREAM_HEADERS,
                            }
                        )
                        await stream(responses.opening())
                    elif isinstance(event, Delta):
                        await stream(responses.piece(event))
                    elif isinstance(event, WasThinking):
                        await stream(responses.piece(event.as_text()))
                    elif isinstance(event, Finished) and streaming:
                        await stream(responses.closing(event), "data: [DONE]\n\n")
        except ChatuiError as error:
            if not streaming:
                raise
            await stream([error_body(as_api_error(error))], "\n")
        if not api_request.stream:
            await JSONResponse(responses.whole(reply))(scope, receive, send)


async def _read_json(request: Request) -> object:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limits.TEXT:
            raise ApiError(413, limits.exceeded("The body", limits.TEXT).cause)
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise ApiError(400, f"The body is not JSON: {error}") from None
