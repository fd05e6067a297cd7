"""Who may use the server."""

import ipaddress
import secrets
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from chatui.serve.failures import ApiError, error_response


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Guard:
    """Without a key, a web page could reach a loopback server through the user's browser: by its
    own origin, or by pointing its own name at 127.0.0.1. Host and Origin give both away."""

    def __init__(self, app: ASGIApp, *, key: str, local: bool, origins: Collection[str]) -> None:
        self._app = app
        self._key = key
        self._local = local
        self._origins = origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Headers(scope=scope)) if scope["type"] == "http" else None
        await (error_response(refusal) if refusal else self._app)(scope, receive, send)

    def _refusal(self, headers: Headers) -> ApiError | None:
        if self._local and not is_loopback(_host_name(headers.get("host", ""))):
            return ApiError(403, "This server answers only to localhost. For more, see --host.")
        if (origin := headers.get("origin")) is not None and origin not in self._origins:
            return ApiError(403, f"Pages from {origin} aren't allowed. See --allow-origin.")
        scheme, _, given = headers.get("authorization", "").partition(" ")
        matches = secrets.compare_digest(given.strip().encode(), self._key.encode())
        if self._key and not (scheme.lower() == "bearer" and matches):
            return ApiError(401, "The API key is missing or wrong.", code="invalid_api_key")
        return None


def _host_name(header: str) -> str:
    try:
        return "" if "@" in header else urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""
