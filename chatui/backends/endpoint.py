"""A server's address, as MODEL gives it: `http://host:port/v1`, with `#name` for one model."""

import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from chatui.errors import UsageError

KEY_VARIABLE = "CHATUI_API_KEY"


class Endpoint(NamedTuple):
    url: str
    model: str = ""

    def __str__(self) -> str:
        return f"{self.url}#{self.model}" if self.model else self.url

    @property
    def place(self) -> str:
        return urlsplit(self.url).netloc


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
