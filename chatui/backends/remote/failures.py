"""What a server's failures mean to a user."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager

import httpx2

from chatui.backends.endpoint import KEY_VARIABLE, Endpoint, is_ollamas
from chatui.backends.remote.connection import api_key, proxy_for
from chatui.errors import ChatuiError, ContextOverflow, EngineUnavailable
from chatui.files.text import valid_unicode

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)
"""What reading JSON of an unexpected shape can raise."""
_FULL = re.compile(r"exceed_context_size|context[ _](length|size|window)|max_model_len", re.I)
_CHECK_ADDRESS = "Check the address: it usually ends in /v1."


class Busy(ChatuiError):
    """The server asks to be tried again. `failure` is for whoever gives up."""

    def __init__(self, failure: ChatuiError, reply: httpx2.Response) -> None:
        super().__init__(failure.cause, failure.hint)
        self.failure = failure
        self.status = reply.status_code
        self.retry_after = reply.headers.get("Retry-After", "")


def check(endpoint: Endpoint, reply: httpx2.Response) -> httpx2.Response:
    """Raises unless it is a success. Its body must have been read."""
    if reply.status_code == httpx2.codes.OK:
        return reply
    failure = refusal(endpoint, reply.status_code, reply.text)
    raise Busy(failure, reply) if reply.status_code in (429, 503) else failure


def refusal(endpoint: Endpoint, status: int, body: str) -> ChatuiError:
    if key := api_key():
        body = body.replace(key, "…")  # Some servers quote a key that they refuse.
    if status in (401, 403):
        what = "refused the key in" if key else "needs a key. Put it in"
        return ChatuiError(f"{endpoint.place} {what} the environment variable {KEY_VARIABLE}.")
    try:
        error = (document := json.loads(body)).get("error", document)
        message = str(error["message"] if isinstance(error, dict) else error)
    except MALFORMED:
        message = body
    message = " ".join(valid_unicode(message).split())[:400]
    kind: type[ChatuiError] = (
        ContextOverflow if _FULL.search(body) and status < 501 else ChatuiError
    )
    if status in (502, 503, 504) or "engine_unavailable" in body:
        kind = EngineUnavailable
    cause = f"{endpoint.place} answered{f' HTTP {status}' if status != 200 else ''}: {message}"
    return kind(cause, _CHECK_ADDRESS if status in (301, 302, 307, 308, 404) else "")


@contextmanager
def explained(endpoint: Endpoint) -> Iterator[None]:
    place = endpoint.place
    try:
        yield
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
        raise _unreachable(endpoint, str(error) or "timed out") from None
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        cause = f"The connection to {place} broke ({type(error).__name__})."
        raise EngineUnavailable(cause) from None
    except MALFORMED:
        cause = f"{place} doesn't answer as an OpenAI-compatible server does."
        raise ChatuiError(cause, _CHECK_ADDRESS) from None


def _unreachable(endpoint: Endpoint, reason: str) -> EngineUnavailable:
    place = endpoint.place
    start = "Start it with `ollama serve`" if is_ollamas(endpoint) else "Start the server"
    way_out = f"{start}, or check the address."
    if variable := proxy_for(endpoint.url)[0]:
        place = f"{place} through the proxy in {variable}"
        way_out = "NO_PROXY can exempt it."
    if "CERTIFICATE_VERIFY_FAILED" in reason:
        way_out = "If you trust its certificate, name that file in SSL_CERT_FILE."
    reason = re.sub(r"^\[\w+ -?\d+\] ", "", reason).rstrip(".")
    return EngineUnavailable(f"Can't reach {place}: {reason}. {way_out}")
