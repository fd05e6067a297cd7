"""From a completion's JSON to the engine's request. What can't be honoured is refused by name."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from chatui.completion.request import request_for, take_tools
from chatui.conversation.message import new_id
from chatui.errors import ChatuiError, UsageError, did_you_mean
from chatui.files.text import valid_unicode
from chatui.library.adapters.spec import parse_scale
from chatui.protocol.dialogue import Adapter, Turn
from chatui.protocol.messages import MAX_LOGPROBS, Constraint, Generate
from chatui.serve.failures import ApiError
from chatui.settings import PER_REQUEST, Overrides, Sampling, checked, resolve, schema
from chatui.transfer.message_list import parse_turns

_RENAMED = {
    "temperature": "temp", "max_completion_tokens": "max_tokens", "n_predict": "max_tokens",
    "repetition_penalty": "repeat_penalty", "thinking_token_budget": "reasoning_budget",
    "reasoning_budget_tokens": "reasoning_budget", "thinking_budget_tokens": "reasoning_budget",
    "typical_p": "typical", "mirostat_tau": "mirostat_ent", "mirostat_eta": "mirostat_lr",
    "dry_sequence_breakers": "dry_sequence_breaker", "think": "reasoning",
    "enable_thinking": "reasoning",
}  # fmt: skip
_WITHOUT_EFFECT = (
    "user", "metadata", "safety_identifier", "service_tier", "store",
    "prediction", "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options",
    "keep_alive", "ttl", "id_slot", "n_keep", "n_discard", "n_cache_reuse", "cache_salt",
    "timings_per_token", "return_progress", "sse_ping_interval", "reasoning_control",
    "backend_sampling", "dynatemp_exponent", "speculative", "request_id", "priority",
)  # fmt: skip
_ONLY_AS: dict[str, tuple[object, ...]] = {
    "n": (1,), "best_of": (1,), "echo": (False,), "suffix": ("",),
    "functions": ([],), "modalities": (["text"],),
    "function_call": ("none", "auto"), "verbosity": ("medium",), "n_probs": (0,),
    "min_keep": (0, 1), "min_tokens": (0,), "ignore_eos": (False,), "dynatemp_range": (0,),
    "top_a": (0,), "tfs_z": (1,), "grammar": ("",), "lora": ([],), "options": ({},),
    "samplers": ([], ""), "reasoning_format": ("auto", "deepseek"), "include_reasoning": (True,),
    "add_generation_prompt": (True,),
}  # fmt: skip
_MOST_ITEMS = 1024
# Claude Code begins its system prompt with this. It differs between sessions, or even requests.
_STAMP = re.compile(r"(?m)\Ax-anthropic-billing-header:(?:(?: *\w+=[^;\n]*(?:;|$))+|.*)\s*")


@dataclass(frozen=True)
class Defaults:
    """What the server's flags and the name of the model give a request."""

    settings: Overrides = field(default_factory=dict)
    system: str = ""
    adapters: Mapping[str, Adapter] = field(default_factory=dict)
    """Those that it may ask for, by name."""
    adapter: str = ""
    own_adapters: tuple[Adapter, ...] = ()
    """The model's, for a request that says nothing of adapters."""


def read_request(document: dict[str, Any], served: Defaults, *, chat: bool) -> Generate:
    given = {name: value for name, value in document.items() if value is not None}

    def take(name: str, kind: type, default: Any) -> Any:
        value = given.pop(name, default)
        if value is not default and type(value) is not kind:
            words = {bool: "true or false", int: "a whole number", str: "a string", list: "a list"}
            raise ApiError(400, f"{name} must be {words.get(kind, 'an object')}.", param=name)
        return value

    with _blamed_on("messages" if chat else "prompt"):
        if chat:
            system, turns = parse_turns(take("messages", list, None), "the request")
            system = _STAMP.sub("", system)
        else:
            system = ""
            turns = [_prompt(given.pop("prompt", None))]
    opening = None
    while turns and turns[-1].role == "assistant" and not turns[-1].calls:
        last = turns.pop()
        opening = replace(last, text=f"{last.text}\n\n{opening.text}") if opening else last
    if not turns and (system or opening):
        turns = [Turn(new_id(), "user", "")]
    with _blamed_on("tools"):
        tools, choice = take_tools(given)
        if tools and not chat:
            raise UsageError("Only /v1/chat/completions takes tools.")
    use_cache = take("cache_prompt", bool, True)
    adapters = _adapters(take("adapters", list, None), served)
    for name, kind in (("model", str), ("stream", bool), ("stream_options", dict)):
        take(name, kind, None)
    wanted, count = (take("logprobs", bool, False), "top_logprobs") if chat else (False, "logprobs")
    logprobs = take(count, int, 0 if wanted else None)
    logprobs = None if chat and not (wanted or logprobs) else logprobs
    if logprobs is not None and not (0 <= logprobs <= MAX_LOGPROBS and (wanted or not chat)):
        needs = ", with logprobs true" if chat else ""
        raise ApiError(400, f"{count} must be from 0 to {MAX_LOGPROBS}{needs}.", param=count)
    with _blamed_on("response_format"):
        constraint = _constraint(take("response_format", dict, {"type": "text"}))
    if not chat:
        longest = resolve(Sampling, served.settings).max_tokens
        given.setdefault("max_tokens", 16 if longest < 0 else longest)
    effort = given.get("reasoning_effort")
    if isinstance(effort, str) and effort not in ("", "default") and "reasoning" not in document:
        given["reasoning"] = effort != "none"
    match given.get("chat_template_kwargs"):
        case {"enable_thinking": bool(thinking)}:
            given["reasoning"] = thinking
    settings = {**served.settings, **_settings(given)}
    with _blamed_on("messages"):
        request = request_for(
            turns,
            settings,
            system=system or served.system,
            adapters=adapters,
            constraint=constraint,
            top_logprobs=logprobs,
            raw=not chat,
            lenient=True,
            tools=tools,
            tool_choice=choice,
        )
    opening = opening if opening and (opening.text or opening.reasoning) else None
    return replace(request, opening=opening, echo=False, use_cache=use_cache)


@contextmanager
def _blamed_on(name: str) -> Iterator[None]:
    try:
        yield
    except ApiError:
        raise
    except ChatuiError as error:
        raise ApiError(400, f"{error.cause} {error.hint}".strip(), param=name) from None


def _prompt(value: object) -> Turn:
    text = value[0] if isinstance(value, list) and len(value) == 1 else value
    if not (isinstance(text, str) and text):
        raise UsageError("prompt must be one string, and not an empty one.")
    return Turn(new_id(), "user", valid_unicode(text))


def _adapters(asked: list[Any] | None, served: Defaults) -> list[Adapter]:
    if asked is None and not served.adapter:
        return list(served.own_adapters)
    chosen = {served.adapter: served.adapters[served.adapter]} if served.adapter else {}
    with _blamed_on("adapters"):
        for entry in asked or ():
            entry = {"name": entry} if isinstance(entry, str) else entry
            name = entry.get("name") if isinstance(entry, dict) else None
            if (
                not isinstance(name, str)
                or name not in served.adapters
                or entry.keys() - {"name", "scale"}
            ):
                names = ", ".join(served.adapters) or "none"
                raise UsageError(
                    f'Each adapter is a name or {{"name", "scale"}}. On offer: {names}.'
                )
            scale = parse_scale(str(entry.get("scale", served.adapters[name].scale)))
            chosen[name] = replace(served.adapters[name], scale=scale)
    return list(chosen.values())


def _constraint(wanted: dict[str, Any]) -> Constraint | None:
    match wanted:
        case {"type": "text"}:
            return None
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            return Constraint("schema", json.dumps(schema), "response_format's schema")
        case {"type": "json_object"}:
            schema = wanted.get("schema") or {"type": "object"}
            return Constraint("schema", json.dumps(schema), "response_format")
    raise UsageError("response_format must be text, json_object, or json_schema with a schema.")


def _settings(given: dict[str, Any]) -> Overrides:
    values: dict[str, Any] = {}
    known = schema(*PER_REQUEST)
    for name, value in given.items():
        if name.partition(".")[0] in _WITHOUT_EFFECT or value in _ONLY_AS.get(name, ()):
            continue
        if (setting := _RENAMED.get(name, name)) not in known:
            hint = "" if name in _ONLY_AS else did_you_mean(name, [*known, *_RENAMED])
            what = f"{name} with that value" if name in _ONLY_AS else name
            cause = f"chatui can't honour {what}. {hint}"
            raise ApiError(400, cause.strip(), param=name, code="unsupported_parameter")
        if name == "logit_bias" and isinstance(value, dict):
            value = [f"{token}{_signed(bias)}" for token, bias in value.items()]
        elif name == "top_k" and value == -1:
            value = 0
        elif name == "stop" and isinstance(value, str | list):
            value = [each for each in ([value] if isinstance(value, str) else value) if each != ""]
        elif name == "seed" and type(value) is int and value != -1:
            value %= 2**32 - 1
        with _blamed_on(name):
            if isinstance(value, list) and len(value) > _MOST_ITEMS:
                raise UsageError(f"{name} takes at most {_MOST_ITEMS} entries.")
            values |= checked({setting: _unicode(value)}, *PER_REQUEST)
    return values


def _signed(bias: object) -> str:
    if not isinstance(bias, int | float):
        return f" {bias}"
    return "-inf" if bias <= -100 else f"{bias:+}"  # The API's -100 means never.


def _unicode(value: object) -> object:
    if isinstance(value, list):
        return [valid_unicode(item) if isinstance(item, str) else item for item in value]
    return valid_unicode(value) if isinstance(value, str) else value
