"""An OpenAI-compatible server: how to reach it, what it offers, and what its failures mean."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

import httpx2

from chatui.backends.endpoint import KEY_VARIABLE, Endpoint
from chatui.errors import ChatuiError, EngineUnavailable, TooLong
from chatui.files.text import valid_unicode

_FULL = re.compile(r"exceed_context_size|context[ _](length|size|window)|max_model_len", re.I)


class ServerInfo(NamedTuple):
    models: dict[str, int]
    """Each name, with its context length if the server says it."""
    engine: Literal["llama-server", "Ollama", "other"]
    switches_thinking: bool
    adapters: dict[str, int]
    """The id of each, by its path on the server."""


class Server:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    def client_options(self) -> dict[str, Any]:
        """Redirects aren't followed, so the key goes to this address alone."""
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise ChatuiError(f"{KEY_VARIABLE} has characters that a key can't have.")
        is_local = urlsplit(self.endpoint.url).hostname in ("localhost", "127.0.0.1", "::1")
        return {
            "headers": {"Authorization": f"Bearer {key}"} if key else {},
            "timeout": httpx2.Timeout(None, connect=10),  # Reading a long prompt can take minutes.
            "trust_env": not is_local,
        }

    def info(self) -> ServerInfo:
        root = self.endpoint.url.removesuffix("/v1")
        with self.explained(), httpx2.Client(**self.client_options()) as client:
            reply = client.get(f"{self.endpoint.url}/models", timeout=20)
            if reply.status_code != httpx2.codes.OK:
                raise self.refusal(reply.status_code, reply.text)
            entries = reply.json()["data"] or []
            models = {valid_unicode(m["id"]): int(m.get("max_model_len") or 0) for m in entries}
            if not any(entry.get("owned_by") == "llamacpp" for entry in entries):
                is_ollama = _is_ollama(client.get(f"{root}/api/version", timeout=20))
                return ServerInfo(models, "Ollama" if is_ollama else "other", True, {})
            props, adapters = (
                client.get(f"{root}/{p}", timeout=20) for p in ("props", "lora-adapters")
            )
            if props.status_code == 401:
                raise self.refusal(props.status_code, props.text)
            about = props.json() if props.is_success else {}
            window = int(about.get("default_generation_settings", {}).get("n_ctx") or 0)
            paths = (
                {valid_unicode(a["path"]): a["id"] for a in adapters.json()}
                if adapters.is_success
                else {}
            )
            switches = "thinking" in about.get("chat_template", "thinking")
            return ServerInfo(dict.fromkeys(models, window), "llama-server", switches, paths)

    def refusal(self, status: int, body: str) -> ChatuiError:
        place = self.endpoint.place
        if key := os.environ.get(KEY_VARIABLE, "").strip():
            body = body.replace(key, "…")  # Some servers quote a key that they refuse.
        if status in (401, 403):
            what = "refused the key in" if key else "needs a key. Put it in"
            return ChatuiError(f"{place} {what} the environment variable {KEY_VARIABLE}.")
        try:
            error = (document := json.loads(body)).get("error", document)
            message = str(error["message"] if isinstance(error, dict) else error)
        except (ValueError, AttributeError, KeyError, RecursionError):
            message = body
        message = " ".join(valid_unicode(message).split())[:400]
        kind: type[ChatuiError] = TooLong if _FULL.search(body) and status < 501 else ChatuiError
        if status in (502, 503, 504) or "engine_unavailable" in body:
            kind = EngineUnavailable
        hint = (
            "Check the address: it usually ends in /v1."
            if status in (301, 302, 307, 308, 404)
            else ""
        )
        return kind(
            f"{place} answered{f' HTTP {status}' if status != 200 else ''}: {message}", hint
        )

    @contextmanager
    def explained(self) -> Iterator[None]:
        place = self.endpoint.place
        try:
            yield
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            hint = "Check the address, and that the server is running."
            raise EngineUnavailable(f"Can't reach {place}: {error or 'timed out'}.", hint) from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise EngineUnavailable(
                f"The connection to {place} broke ({type(error).__name__})."
            ) from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            cause = f"{place} doesn't answer as an OpenAI-compatible server does."
            raise ChatuiError(cause, "Check the address: it usually ends in /v1.") from None


def _is_ollama(version: httpx2.Response) -> bool:
    return version.is_success and bool(re.match(r'\s*\{\s*"version"', version.text))
