"""Asks an OpenAI-compatible server what it is and what it offers."""

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple

import httpx2

from chatui.backends.endpoint import Endpoint, ollama_endpoint
from chatui.backends.remote.connection import client_options, network_options
from chatui.backends.remote.failures import MALFORMED, check, explained
from chatui.errors import ChatuiError, did_you_mean
from chatui.files.text import valid_unicode
from chatui.protocol.media import MediaKind
from chatui.settings.foreign import from_parameters

_GLANCE_S = 2
_ANSWER_S = 20
_LOAD_S = 600  # A router loads the model that it is asked about.

_SENSES: dict[MediaKind, str] = {"image": "vision", "audio": "audio"}

_Get = Callable[[str], Any]
Engine = Literal["llama-server", "Ollama", "LM Studio", "vLLM", "chatui", "other"]


class ServerInfo(NamedTuple):
    """What a server says about the model that the endpoint names."""

    model: str
    window: int
    """0 if it doesn't say."""
    engine: Engine = "other"
    switches_thinking: bool = True
    adapters: dict[str, int] = {}  # noqa: RUF012
    """The number of each, by its path on llama-server, and by its name elsewhere."""
    takes: tuple[MediaKind, ...] = ("image", "audio")
    """Where it doesn't say, it is sent them, and may refuse."""
    sampling: dict[str, Any] = {}  # noqa: RUF012
    """What the model has unless a request says otherwise."""
    system: str = ""
    """Likewise."""
    largest_window: int = 0
    """That a request to Ollama can ask for."""


class Server:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.known: ServerInfo | None = None

    def models(self) -> dict[str, int]:
        """Each name, with its context length if that is known without loading it."""
        with self._client() as client:
            entries = self._entries(client)
            if len(entries) == 1 and (name := next(iter(entries))):
                return {name: self._describe(client, name, entries).window}
            return {name: int(entry.get("max_model_len") or 0) for name, entry in entries.items()}

    def ask(self) -> ServerInfo:
        """The answer stays in `known`."""
        with self._client() as client:
            entries = self._entries(client)
            name = self._choose(entries)
            self.known = info = self._describe(client, name, entries)
            return info

    @contextmanager
    def _client(self) -> Iterator[httpx2.Client]:
        options = client_options(self.endpoint.url, timeout=_ANSWER_S)
        with explained(self.endpoint), httpx2.Client(**options) as client:
            yield client

    def _entries(self, client: httpx2.Client) -> dict[str, Any]:
        listed = check(self.endpoint, client.get(f"{self.endpoint.url}/models")).json()["data"]
        return {valid_unicode(entry["id"]): entry for entry in listed or ()}

    def _choose(self, entries: dict[str, Any]) -> str:
        endpoint = self.endpoint
        names = list(entries)
        for name in (endpoint.model, f"{endpoint.model}:latest"):
            if name in names:
                return name
        bases = [name for name in names if not entries[name].get("parent")] or names
        if len(bases) == 1 and not endpoint.model:
            return bases[0]
        what = f"has no model {endpoint.model}" if endpoint.model else f"serves {len(names)} models"
        hint = did_you_mean(endpoint.model, names) if endpoint.model else ""
        hint = hint or f"Name one as {endpoint.url}#NAME: {', '.join(names[:20])}"
        raise ChatuiError(f"{endpoint.place} {what}.", hint if names else "")

    def _describe(self, client: httpx2.Client, name: str, entries: dict[str, Any]) -> ServerInfo:
        root = self.endpoint.root
        entry = entries[name]

        def get(path: str) -> Any:
            return client.get(f"{root}/{path}").json()

        def get_for_model(path: str) -> Any:
            reply = client.get(f"{root}/{path}", params={"model": name}, timeout=_LOAD_S)
            is_needed = reply.is_success or reply.status_code in (401, 503)
            return check(self.endpoint, reply).json() if is_needed else {}

        if entry.get("owned_by") == "llamacpp":
            return _llama_server(get_for_model, name)
        if entry.get("owned_by") in ("chatui", "vllm"):
            return _with_listed_adapters(name, entries)
        with suppress(*MALFORMED):
            if "models" in get("api/ps"):
                shown = client.post(f"{root}/api/show", json={"model": name})
                return _ollama(shown.json(), name)
        with suppress(*MALFORMED):
            return _lm_studio(get, name)
        return ServerInfo(name, int(entry.get("max_model_len") or 0))


def ollamas_models() -> list[Endpoint]:
    """None if it isn't running. The user hasn't named this address, so it gets no key."""
    if endpoint := ollama_endpoint():
        with suppress(ChatuiError), explained(endpoint):
            url = f"{endpoint.url}/models"
            listed = httpx2.get(url, timeout=_GLANCE_S, **network_options(url)).json()["data"]
            return [endpoint._replace(model=valid_unicode(each["id"])) for each in listed or ()]
    return []


def _with_listed_adapters(name: str, entries: dict[str, Any]) -> ServerInfo:
    """chatui and vLLM list an adapter as a model with a `parent`."""
    entry = entries[name]
    base = entry.get("parent") or name
    window = int(entry.get("max_model_len") or entries.get(base, {}).get("max_model_len") or 0)
    parents = {each: entries[each].get("parent") for each in entries}
    engine: Engine = "chatui" if entry["owned_by"] == "chatui" else "vLLM"
    if engine == "chatui":
        names = [each.removeprefix(f"{base}+") for each in parents if parents[each] == base]
    else:  # It has one model, maybe under several names.
        names = [each for each in parents if parents[each]]
    return ServerInfo(name, window, engine, adapters={each: n for n, each in enumerate(names)})


def _llama_server(get: _Get, name: str) -> ServerInfo:
    about = get("props")
    defaults = about.get("default_generation_settings", {})
    window = int(defaults.get("n_ctx") or 0)
    switches = "thinking" in about.get("chat_template", "thinking")
    takes = tuple(kind for kind, name in _SENSES.items() if about.get("modalities", {}).get(name))
    adapters = {valid_unicode(each["path"]): each["id"] for each in get("lora-adapters")}
    sampling = from_parameters(defaults.get("params", {}))
    return ServerInfo(name, window, "llama-server", switches, adapters, takes, sampling)


def _ollama(shown: dict[str, Any], name: str) -> ServerInfo:
    """Its window is the Modelfile's, if that has one."""
    if not shown.keys() & {"modelfile", "details"}:
        raise ValueError
    sampling = from_parameters(_parameters(shown.get("parameters", "")))
    facts = shown.get("model_info") or {}
    largest = int(facts.get(f"{facts.get('general.architecture')}.context_length", 0))
    can = shown.get("capabilities") or ("thinking", *_SENSES.values())
    return ServerInfo(
        name,
        max(0, sampling.pop("ctx_size", 0)),
        "Ollama",
        switches_thinking="thinking" in can,
        takes=tuple(kind for kind, sense in _SENSES.items() if sense in can),
        sampling=sampling,
        system=valid_unicode(shown.get("system", "")),
        largest_window=largest,
    )


def _parameters(text: str) -> dict[str, Any]:
    """Each line has a name and a Go literal, which for a number or a string is Python's too."""
    parameters: dict[str, Any] = {}
    for line in text.split("\n"):
        name, _, literal = line.partition(" ")
        with suppress(ValueError, SyntaxError):
            value = ast.literal_eval(literal.strip())
            parameters[name] = [*parameters.get(name, ()), value] if name == "stop" else value
    return parameters


def _lm_studio(get: _Get, name: str) -> ServerInfo:
    sizes = [
        instance["config"]["context_length"]
        for model in get("api/v1/models")["models"]
        for instance in model["loaded_instances"]
        if name in (model["key"], instance["id"])
    ]
    return ServerInfo(name, int(min(sizes, default=0)), "LM Studio")
