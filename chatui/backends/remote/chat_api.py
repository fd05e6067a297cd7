"""Requests and chunks as the chat completions API spells them."""

import json
from collections.abc import Sequence
from typing import Any

from chatui.backends.remote.server import ServerInfo
from chatui.errors import ChatuiError, UsageError
from chatui.protocol.dialogue import Adapter, Turn, refuse_untaken_media
from chatui.protocol.json_schema import compile_schema, read_schema
from chatui.protocol.messages import Candidate, Generate, TokenLogprobs
from chatui.settings import Reasoning, Sampling, resolve, schema

_LARGER_THAN_MOST_WINDOWS = 2**16
_STANDARD = {
    "temp": "temperature", "top_p": "top_p", "seed": "seed", "stop": "stop",
    "max_tokens": "max_tokens", "presence_penalty": "presence_penalty",
    "frequency_penalty": "frequency_penalty",
}  # fmt: skip
_WIDESPREAD = {"top_k": "top_k", "min_p": "min_p", "repeat_penalty": "repetition_penalty"}
_REASONING_KEYS = {
    "llama-server": "reasoning_content", "chatui": "reasoning_content", "vLLM": "reasoning",
    "Ollama": "thinking",
}  # fmt: skip
_LLAMA_SERVERS = {
    "typical": "typical_p",
    "mirostat_ent": "mirostat_tau",
    "mirostat_lr": "mirostat_eta",
    "dry_sequence_breaker": "dry_sequence_breakers",
}


def body_for(
    request: Generate, turns: Sequence[Turn], info: ServerInfo, streamed_key: str = ""
) -> dict[str, Any]:
    """`streamed_key` is the one under which the server has sent thinking."""
    return {
        **shared_fields(request, turns, info, streamed_key),
        "stream": True,
        "stream_options": {"include_usage": True},
        **_sampling(request.sampling, info),
        **_thinking(request.reasoning, info),
    }


def shared_fields(
    request: Generate, turns: Sequence[Turn], info: ServerInfo, streamed_key: str = ""
) -> dict[str, Any]:
    """Those from which a request to Ollama's own API is made too."""
    reasoning_key = _REASONING_KEYS.get(info.engine, streamed_key)
    body: dict[str, Any] = {
        "model": info.model,
        "messages": _messages(request, turns, info, reasoning_key),
        **_tools(request),
        **_adapters(request.dialogue.adapters, info),
    }
    if request.top_logprobs is not None:
        body |= {"logprobs": True, "top_logprobs": max(1, request.top_logprobs)}
    if (constraint := request.constraint) and constraint.kind == "schema":
        compile_schema(constraint)  # A server may ignore what it doesn't support.
        schema = {"name": "reply", "schema": read_schema(constraint)}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    elif constraint and info.engine == "llama-server":
        body["grammar"] = constraint.source
    elif constraint:
        raise UsageError("Of the servers, only llama-server takes a grammar.")
    return body


def _adapters(adapters: Sequence[Adapter], info: ServerInfo) -> dict[str, Any]:
    if missing := [a.name for a in adapters if a.path not in info.adapters]:
        raise ChatuiError(f"The server has no adapter {missing[0]}.", "/lora none goes on without.")
    if info.engine == "llama-server" and info.adapters:
        scales = {adapter.path: adapter.scale for adapter in adapters}
        return {"lora": [{"id": n, "scale": scales.get(p, 0)} for p, n in info.adapters.items()]}
    if not adapters:
        return {}
    if info.engine == "chatui":
        return {"adapters": [{"name": each.path, "scale": each.scale} for each in adapters]}
    first, *others = adapters
    if others:
        names = ", ".join(adapter.name for adapter in adapters)
        cause = f"vLLM takes one adapter at a time, and these are on: {names}."
        raise UsageError(cause, f"Keep one: /lora {first.name}")
    if first.scale != 1:
        cause = f"vLLM can't scale an adapter, and {first.name} is at {first.scale:g}."
        raise UsageError(cause, f"Use it as it is: /lora {first.name}")
    return {"model": first.path}


def _tools(request: Generate) -> dict[str, Any]:
    if not (tools := json.loads(request.dialogue.options.tools or "[]")):
        return {}
    choice = request.tool_choice
    # llama-server can't be given a name as the choice, but can be given only that tool.
    tools = [tool for tool in tools if choice.name in ("", tool["function"]["name"])]
    wanted = "required" if choice.required else "auto"
    return {"tools": tools, "tool_choice": wanted, "parallel_tool_calls": choice.parallel}


def _thinking(reasoning: Reasoning, info: ServerInfo) -> dict[str, Any]:
    thinking = reasoning.thinking
    budget = reasoning.reasoning_budget
    kwargs = reasoning.template_kwargs()
    body: dict[str, Any] = {"reasoning_effort": reasoning.effort} if reasoning.effort else {}
    if kwargs := ({} if thinking is None else {"enable_thinking": thinking}) | kwargs:
        body["chat_template_kwargs"] = kwargs
    if info.engine == "llama-server":
        return body | {"thinking_budget_tokens": budget, "reasoning_control": True}
    return body | ({"thinking_token_budget": budget} if budget >= 0 else {})


def changed_sampling(sampling: Sampling, info: ServerInfo) -> dict[str, Any]:
    """What differs from the model's own settings on the server, or else from chatui's defaults."""
    usual = resolve(Sampling, info.sampling)
    values = {name: getattr(sampling, name) for name in schema(Sampling)}
    return {
        name: value
        for name, value in values.items()
        if value != getattr(usual, name) and (has_dry(info) or not name.startswith("dry_"))
    }


def has_dry(info: ServerInfo) -> bool:
    """Where it is lacking it is left out, not refused: a bundled preset has it."""
    return info.engine in ("llama-server", "chatui")


def _sampling(sampling: Sampling, info: ServerInfo) -> dict[str, Any]:
    """A server that doesn't tell its defaults always gets the temperature and top_p."""
    body: dict[str, Any] = {}
    if not info.sampling:
        body = {"temperature": sampling.temp, "top_p": sampling.top_p}
    for name, value in changed_sampling(sampling, info).items():
        if name.endswith("_last_n") and value == -1:  # llama-server rejects that.
            value = info.window or _LARGER_THAN_MOST_WINDOWS
        if name in _STANDARD:
            body[_STANDARD[name]] = value
        elif name == "logit_bias":
            body[name] = {str(token): max(bias, -100) for token, bias in sampling.biases()}
        elif info.engine in ("llama-server", "chatui"):
            body[_LLAMA_SERVERS.get(name, name)] = value
        elif name in _WIDESPREAD and info.engine == "LM Studio":
            body[name] = value
        elif name in _WIDESPREAD:
            body[_WIDESPREAD[name]] = value
        else:
            raise lacks(name)
    return body


def lacks(name: str) -> UsageError:
    return UsageError(f"This server has no {name}.", f"Reset it: /set {name} default")


def latest_rounds(turns: Sequence[Turn]) -> int:
    """Where the turns after the user's last message start. Their thinking has the model's plan."""
    return max((at + 1 for at, turn in enumerate(turns) if turn.role == "user"), default=0)


def _messages(
    request: Generate, turns: Sequence[Turn], info: ServerInfo, reasoning_key: str
) -> list[dict[str, Any]]:
    system = request.dialogue.system
    messages: list[dict[str, Any]] = [{"role": "system", "content": system}] if system else []
    if request.must_fit:
        refuse_untaken_media(turns, info.takes, info.model)
    rounds = latest_rounds(turns)
    for at, turn in enumerate(turns):
        messages.append(turn.as_chat_message())
        if reasoning_key and turn.reasoning and at >= rounds:
            messages[-1][reasoning_key] = turn.reasoning
        if any(media.kind in info.takes for media in turn.media):
            messages[-1]["content"] = [
                {"type": "text", "text": piece} if isinstance(piece, str) else piece.as_api()
                for piece in turn.pieces(info.takes)
            ]
    return messages


def logprobs_in(choice: dict[str, Any], count: int) -> tuple[TokenLogprobs, ...]:
    def candidate(entry: dict[str, Any]) -> Candidate:
        piece = bytes(entry.get("bytes") or entry["token"].encode(errors="replace"))
        logprob = entry["logprob"]
        return Candidate(entry.get("id", -1), piece, -9999.0 if logprob is None else float(logprob))

    return tuple(
        TokenLogprobs(
            candidate(entry), tuple(map(candidate, (entry.get("top_logprobs") or [])[:count]))
        )
        for entry in (choice.get("logprobs") or {}).get("content") or []
    )
