"""Asks an OpenAI-compatible server what it is and what it offers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple

import httpx2

from chatui.backends.endpoint import Endpoint
from chatui.backends.remote.connection import client_options
from chatui.backends.remote.failures import MALFORMED, check, explained
from chatui.errors import ChatuiError, did_you_mean
from chatui.files.text import valid_unicode
from chatui.protocol.media import MediaKind

_ANSWER_S = 20
_LOAD_S = 600  # A router loads the model that it is asked about.

_Get = Callable[[str], Any]


class ServerInfo(NamedTuple):
    """What a server says about the model that the endpoint names."""

    model: str
    window: int
    """0 if it doesn't say."""
    engine: Literal["llama-server", "Ollama", "LM Studio", "other"] = "other"
    switches_thinking: bool = True
    adapters: dict[str, int] = {}  # noqa: RUF012
    """The id of each, by its path on the server."""
    takes: tuple[MediaKind, ...] = ("image", "audio")
    """Where it doesn't say, it is sent them, and may refuse."""


class Server:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.known: ServerInfo | None = None

    def models(self) -> dict[str, int]:
        """Each name, with its context length if that is known without loading it."""
        with self._client() as client:
            entries = self._entries(client)
            if len(entries) == 1 and (name := next(iter(entries))):
                return {name: self._describe(client, name, entries[name]).window}
            return {name: int(entry.get("max_model_len") or 0) for name, entry in entries.items()}

    def ask(self) -> ServerInfo:
        """The answer stays in `known`."""
        with self._client() as client:
            entries = self._entries(client)
            name = self._choose(list(entries))
            self.known = info = self._describe(client, name, entries[name])
            return info

    @contextmanager
    def _client(self) -> Iterator[httpx2.Client]:
        options = client_options(self.endpoint.url, timeout=_ANSWER_S)
        with explained(self.endpoint), httpx2.Client(**options) as client:
            yield client

    def _entries(self, client: httpx2.Client) -> dict[str, Any]:
        listed = check(self.endpoint, client.get(f"{self.endpoint.url}/models")).json()["data"]
        return {valid_unicode(entry["id"]): entry for entry in listed or ()}

    def _choose(self, names: list[str]) -> str:
        endpoint = self.endpoint
        for name in (endpoint.model, f"{endpoint.model}:latest"):
            if name in names:
                return name
        if len(names) == 1 and not endpoint.model:
            return names[0]
        what = f"has no model {endpoint.model}" if endpoint.model else f"serves {len(names)} models"
        hint = did_you_mean(endpoint.model, names) if endpoint.model else ""
        hint = hint or f"Name one as {endpoint.url}#NAME: {', '.join(names[:20])}"
        raise ChatuiError(f"{endpoint.place} {what}.", hint if names else "")

    def _describe(self, client: httpx2.Client, name: str, entry: dict[str, Any]) -> ServerInfo:
        root = self.endpoint.url.removesuffix("/v1")

        def get(path: str) -> Any:
            return client.get(f"{root}/{path}").json()

        def get_for_model(path: str) -> Any:
            reply = client.get(f"{root}/{path}", params={"model": name}, timeout=_LOAD_S)
            is_needed = reply.is_success or reply.status_code in (401, 503)
            return check(self.endpoint, reply).json() if is_needed else {}

        if entry.get("owned_by") == "llamacpp":
            return _llama_server(get_for_model, name)
        for describe in (_ollama, _lm_studio):
            with suppress(*MALFORMED):
                return describe(get, name)
        return ServerInfo(name, int(entry.get("max_model_len") or 0))


def _llama_server(get: _Get, name: str) -> ServerInfo:
    about = get("props")
    window = int(about.get("default_generation_settings", {}).get("n_ctx") or 0)
    switches = "thinking" in about.get("chat_template", "thinking")
    senses: dict[MediaKind, str] = {"image": "vision", "audio": "audio"}
    takes = tuple(kind for kind, name in senses.items() if about.get("modalities", {}).get(name))
    adapters = {valid_unicode(each["path"]): each["id"] for each in get("lora-adapters")}
    return ServerInfo(name, window, "llama-server", switches, adapters, takes)


def _ollama(get: _Get, name: str) -> ServerInfo:
    """It lists only the models that are loaded."""
    sizes = [m.get("context_length") for m in get("api/ps")["models"] or () if m["name"] == name]
    return ServerInfo(name, int(next(filter(None, sizes), 0)), "Ollama")


def _lm_studio(get: _Get, name: str) -> ServerInfo:
    sizes = [
        instance["config"]["context_length"]
        for model in get("api/v1/models")["models"]
        for instance in model["loaded_instances"]
        if name in (model["key"], instance["id"])
    ]
    return ServerInfo(name, int(min(sizes, default=0)), "LM Studio")
