"""Who may use the server."""

import ipaddress
import secrets
from collections.abc import Callable, Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from chatui.backends.endpoint import KEY_VARIABLE
from chatui.serve.failures import ApiError


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True)
class Guard:
    """Without a key, a web page could reach a loopback server through the user's browser: by its
    own origin, or by pointing its own name at 127.0.0.1. Host and Origin give both away."""

    app: ASGIApp
    key: str
    origins: Collection[str]
    refuse: Callable[[Request, Exception], Response]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Headers(scope=scope)) if scope["type"] == "http" else None
        await (self.refuse(Request(scope), refusal) if refusal else self.app)(scope, receive, send)

    def _refusal(self, headers: Headers) -> ApiError | None:
        if (origin := headers.get("origin")) is not None and origin not in self.origins:
            return ApiError(403, f"Pages from {origin} aren't allowed. See --allow-origin.")
        if self.key and not self._has_key(headers):
            return ApiError(401, "The API key is missing or wrong.", code="invalid_api_key")
        if not (self.key or is_loopback(_host_name(headers.get("host", "")))):
            way = f"For another name, such as a container's, start it with a key in {KEY_VARIABLE}."
            return ApiError(403, f"This server answers only to localhost. {way}")
        return None

    def _has_key(self, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        given = (token if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
        return any(secrets.compare_digest(g.strip().encode(), self.key.encode()) for g in given)


def _host_name(header: str) -> str:
    try:
        return "" if "@" in header else urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""
