"""Answers a request, whichever API it is in."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager

from msgspec.structs import replace
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from chatui import limits
from chatui.errors import ChatuiError
from chatui.protocol.messages import Accepted, Delta, Finished, Generate
from chatui.serve.apis import Api, Json
from chatui.serve.failures import ApiError, as_api_error
from chatui.serve.log import RequestLog, refusal_line
from chatui.serve.models import Offer, ServedModels
from chatui.serve.parameters import read_request

_SILENCE_S = 3.0
_STREAM_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]


class Answering:
    """`queue` is how many requests may wait, beyond those that a model can run at once."""

    def __init__(self, models: ServedModels, queue: int, tell: Callable[[str], None]) -> None:
        self._models = models
        self._queue = queue
        self._tell = tell
        self._under_way = 0

    async def serve(self, kind: type[Api], scope: Scope, receive: Receive, send: Send) -> None:
        try:
            api = kind(await read_json(Request(scope, receive)))
        except ClientDisconnect:
            return
        offer = await self.offer_for(api)
        if self._under_way >= offer.model.loading().parallel + self._queue:
            cause = "The queue is full. Try again shortly."
            raise ApiError(api.queue_full, cause, code="queue_full")
        self._under_way += 1
        answering = asyncio.create_task(self._answer(api, offer, scope, receive, send))
        leaving = asyncio.ensure_future(receive())  # After the body, only a disconnect comes.
        try:
            await asyncio.wait((answering, leaving), return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._under_way -= 1
            leaving.cancel()
            if not answering.cancel():
                answering.result()

    async def offer_for(self, api: Api) -> Offer:
        name = api.request.get("model") or ""
        if not isinstance(name, str):
            raise ApiError(400, "model must be a string.", param="model")
        offer = await self._models.find(name)
        api.model = offer.name
        return offer

    @asynccontextmanager
    async def prepared(self, api: Api, offer: Offer) -> AsyncIterator[Generate]:
        """The engine's request, with its model loaded and its adapters converted."""
        async with self._models.using(offer) as defaults:
            request = read_request(api.request, defaults, chat=api.is_chat)
            loadable = map(offer.model.adapters.loadable, request.dialogue.adapters)
            adapters = await asyncio.to_thread(tuple, loadable)
            yield replace(request, dialogue=replace(request.dialogue, adapters=adapters))

    async def _answer(
        self, api: Api, offer: Offer, scope: Scope, receive: Receive, send: Send
    ) -> None:
        stream = _Stream(api, send)
        log = RequestLog(offer.name)
        pinging = asyncio.create_task(stream.keep_alive())
        try:
            async with (
                self.prepared(api, offer) as request,
                aclosing(offer.model.backend.request(request)) as events,
            ):
                async for event in events:
                    log.take(event)
                    if isinstance(event, Accepted):  # Until now, a refusal can be a status.
                        stream.open(event)
                    elif isinstance(event, Delta):
                        api.add(event)
                    elif isinstance(event, Finished):
                        pinging.cancel()
                        stream.open()
                        api.close(event)
                        break
                    await stream.flush()
            self._tell(log.line())
        except asyncio.CancelledError:
            self._tell(log.line())
            raise
        except ChatuiError as failure:
            error = as_api_error(failure)
            if not (api.streams and (stream.is_open or api.fails_in_stream(error))):
                raise
            self._tell(refusal_line(error))
            stream.open()
            api.fail(error)
        finally:
            pinging.cancel()
        if api.streams:
            await stream.flush(last=True)
        else:
            whole = json.dumps(api.whole())  # It may echo half of a character, which needs escapes.
            await Response(whole, media_type="application/json")(scope, receive, send)


class _Stream:
    """Sends an API's events, and pings if there are none: agents give up on a silent server."""

    def __init__(self, api: Api, send: Send) -> None:
        self._api = api
        self._send = send
        self._sending = asyncio.Lock()
        self._sent_at = time.monotonic()
        self._has_begun = False
        self.is_open = False

    def open(self, accepted: Accepted | None = None) -> None:
        if not self.is_open:
            self.is_open = True
            self._api.open(accepted or Accepted("", 0, 0))

    async def flush(self, *, last: bool = False) -> None:
        async with self._sending:
            if not (self._api.streams and (text := self._api.take())):
                return
            self._sent_at = time.monotonic()
            if not self._has_begun:
                self._has_begun = True
                start = {"status": 200, "headers": _STREAM_HEADERS}
                await self._send({"type": "http.response.start"} | start)
            body = {"body": text.encode(), "more_body": not last}
            await self._send({"type": "http.response.body"} | body)

    async def keep_alive(self) -> None:
        while self._api.streams:
            if (left := self._sent_at + _SILENCE_S - time.monotonic()) > 0:
                await asyncio.sleep(left)
            else:
                self.open()
                self._api.ping()
                await self.flush()


async def read_json(request: Request) -> Json:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limits.TEXT:
            raise ApiError(413, limits.exceeded("The body", limits.TEXT).cause)
    try:
        document = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise ApiError(400, f"The body is not JSON: {error}") from None
    if not isinstance(document, dict):
        raise ApiError(400, "The body must be a JSON object.")
    return document
