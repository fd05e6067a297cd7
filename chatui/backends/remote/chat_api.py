"""Requests and chunks as the chat completions API spells them."""

import json
from collections.abc import Sequence
from typing import Any

from chatui.backends.remote.server import ServerInfo
from chatui.errors import ChatuiError, UsageError
from chatui.protocol.dialogue import Turn, refuse_untaken_media
from chatui.protocol.json_schema import compile_schema, read_schema
from chatui.protocol.messages import Candidate, Generate, TokenLogprobs
from chatui.settings import Reasoning, Sampling, changed

_LARGER_THAN_MOST_WINDOWS = 2**16
_STANDARD = {
    "temp": "temperature", "top_p": "top_p", "seed": "seed", "stop": "stop",
    "max_tokens": "max_tokens", "presence_penalty": "presence_penalty",
    "frequency_penalty": "frequency_penalty",
}  # fmt: skip
_WIDESPREAD = {"top_k": "top_k", "min_p": "min_p", "repeat_penalty": "repetition_penalty"}
_LLAMA_SERVERS = {
    "typical": "typical_p",
    "mirostat_ent": "mirostat_tau",
    "mirostat_lr": "mirostat_eta",
    "dry_sequence_breaker": "dry_sequence_breakers",
}


def body_for(request: Generate, turns: Sequence[Turn], info: ServerInfo) -> dict[str, Any]:
    dialogue = request.dialogue
    sampling = request.sampling
    body: dict[str, Any] = {
        "model": info.model,
        "messages": _messages(request, turns, info),
        "stream": True,
        "stream_options": {"include_usage": True},
        "temperature": sampling.temp,
        "top_p": sampling.top_p,
        **_changed(sampling, info),
    }
    body |= _thinking(request.reasoning, info) | _tools(request)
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
    scales = {adapter.path: adapter.scale for adapter in dialogue.adapters}
    if missing := [a.name for a in dialogue.adapters if a.path not in info.adapters]:
        raise ChatuiError(f"The server has no adapter {missing[0]}.", "/lora none goes on without.")
    if info.adapters:
        body["lora"] = [
            {"id": n, "scale": scales.get(path, 0)} for path, n in info.adapters.items()
        ]
    return body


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
    if info.engine == "Ollama":
        if kwargs or budget > 0:
            raise _lacks("chat_template_kwargs" if kwargs else "reasoning_budget")
        if budget == 0 or thinking is False:
            return {"reasoning_effort": "none"}
        return {"reasoning_effort": reasoning.effort or "medium"} if thinking else body
    if kwargs := ({} if thinking is None else {"enable_thinking": thinking}) | kwargs:
        body["chat_template_kwargs"] = kwargs
    if info.engine == "llama-server":
        return body | {"thinking_budget_tokens": budget, "reasoning_control": True}
    return body | ({"thinking_token_budget": budget} if budget >= 0 else {})


def _changed(sampling: Sampling, info: ServerInfo) -> dict[str, Any]:
    """Settings that are at their defaults are left to the server."""
    body: dict[str, Any] = {}
    for name, value in changed(sampling).items():
        if name.endswith("_last_n") and value == -1:  # llama-server rejects that.
            value = info.window or _LARGER_THAN_MOST_WINDOWS
        if name in _STANDARD:
            body[_STANDARD[name]] = value
        elif name == "logit_bias" and info.engine != "Ollama":
            body[name] = {str(token): max(bias, -100) for token, bias in sampling.biases()}
        elif info.engine == "llama-server":
            body[_LLAMA_SERVERS.get(name, name)] = value
        elif name in _WIDESPREAD and info.engine == "LM Studio":
            body[name] = value
        elif name in _WIDESPREAD and info.engine != "Ollama":  # It would ignore them.
            body[_WIDESPREAD[name]] = value
        else:
            raise _lacks(name)
    return body


def _lacks(name: str) -> UsageError:
    return UsageError(f"This server has no {name}.", f"Reset it: /set {name} default")


def _messages(request: Generate, turns: Sequence[Turn], info: ServerInfo) -> list[dict[str, Any]]:
    system = request.dialogue.system
    messages: list[dict[str, Any]] = [{"role": "system", "content": system}] if system else []
    if request.must_fit:
        refuse_untaken_media(turns, info.takes, info.model)
    for turn in turns:
        messages.append(turn.as_chat_message())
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
