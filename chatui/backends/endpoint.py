"""A server's address, as MODEL gives it: `http://host:port/v1`, with `#name` for one model."""

import os
import re
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from chatui.errors import UsageError

KEY_VARIABLE = "CHATUI_API_KEY"
_OLLAMA_PORT = 11434
LOOPBACK = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}
"""Where to reach a server that listens on every address."""


class Endpoint(NamedTuple):
    url: str
    model: str = ""

    def __str__(self) -> str:
        return f"{self.url}#{self.model}" if self.model else self.url

    @property
    def place(self) -> str:
        return urlsplit(self.url).netloc

    @property
    def root(self) -> str:
        """Where a server's own routes are, beside the OpenAI API."""
        return self.url.removesuffix("/v1")


def parse_endpoint(text: str) -> Endpoint | None:
    """None for anything else, a link to Hugging Face included."""
    if not re.match(
        r"(?i)https?://(?!(www\.)?(huggingface\.co|hf\.co)(/|$))", text := text.strip()
    ):
        return None
    try:
        parts = urlsplit(text)
        if not parts.hostname or parts.port == 0 or not text.isprintable():
            raise ValueError
    except ValueError:
        raise UsageError(
            "That is not a server's address.", "Write it like http://localhost:8080/v1"
        ) from None
    if "@" in parts.netloc or parts.query:
        cause = "A server's address is stored with its conversations, so it can't hold a secret."
        raise UsageError(cause, f"Put the key in the environment variable {KEY_VARIABLE}.")
    if parts.path.lower().endswith(".gguf"):
        raise UsageError("chatui downloads only from huggingface.co.", "Fetch that file yourself.")
    path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
    return Endpoint(f"{parts.scheme}://{parts.netloc}{path}", unquote(parts.fragment))


def ollama_endpoint() -> Endpoint | None:
    """Where OLLAMA_HOST says that Ollama is, or its usual place. None if that is no address."""
    text = os.environ.get("OLLAMA_HOST", "").strip().strip("\"'")
    scheme, _, rest = text.rpartition("://")
    if rest.count(":") > 1 and "[" not in rest:
        rest = f"[{rest}]"
    with suppress(ValueError, UsageError):
        parts = urlsplit(f"//{rest}")
        host = parts.hostname or ""
        host = LOOPBACK.get(host, host)
        place = f"[{host}]" if ":" in host else host
        if parts.port is not None:
            place += f":{parts.port}"
        elif not scheme:
            place += f":{_OLLAMA_PORT}"
        path = parts.path.rstrip("/").removesuffix("/v1")
        return parse_endpoint(f"{scheme or 'http'}://{place}{path}/v1")
    return None


def is_ollamas(endpoint: Endpoint) -> bool:
    """As far as its address tells."""
    return (
        endpoint.place.endswith(f":{_OLLAMA_PORT}") or Endpoint(endpoint.url) == ollama_endpoint()
    )
