"""Requests and chunks of Ollama's own API. Its OpenAI one can't set the window or most samplers."""

from collections.abc import AsyncGenerator, Sequence
from typing import Any

import httpx2

from chatui import limits
from chatui.backends.remote.chat_api import changed_sampling, lacks, shared_fields
from chatui.backends.remote.server import ServerInfo
from chatui.protocol.dialogue import Turn
from chatui.protocol.messages import Generate
from chatui.protocol.tools import ToolCall
from chatui.settings import Reasoning, Sampling
from chatui.settings.foreign import OLLAMA_NAMES

# Without these, Ollama drops old messages from a prompt, and old tokens during a reply.
_KEEP_ALL = {"truncate": False, "shift": False}
_ALWAYS_SENT = ("temp", "top_k", "top_p", "min_p", "repeat_penalty")
"""Ollama has other defaults for these, so leaving one out wouldn't give the value that is shown."""


def loading_body(info: ServerInfo) -> dict[str, Any]:
    return {"model": info.model, "messages": [], "stream": False, **_KEEP_ALL}


def body_for(
    request: Generate, turns: Sequence[Turn], info: ServerInfo, window: int
) -> dict[str, Any]:
    """A `window` of 0 leaves the size to Ollama."""
    usual = shared_fields(request, turns, info)
    names = {call.id: call.name for turn in turns for call in turn.calls}
    body = {
        "model": info.model,
        "messages": [_message(message, names) for message in usual["messages"]],
        "options": _options(request.sampling, info) | ({"num_ctx": window} if window else {}),
        **_thinking(request.reasoning),
        **_KEEP_ALL,
    }
    if "response_format" in usual:
        body["format"] = usual["response_format"]["json_schema"]["schema"]
    return body | {key: usual[key] for key in ("tools", "logprobs", "top_logprobs") if key in usual}


def _options(sampling: Sampling, info: ServerInfo) -> dict[str, Any]:
    values = {name: getattr(sampling, name) for name in _ALWAYS_SENT}
    values |= changed_sampling(sampling, info)
    if values.get("max_tokens") == 0:
        values["max_tokens"] = 1  # To Ollama, 0 is no limit.
    for name in values:
        if name not in OLLAMA_NAMES:
            raise lacks(name)
    return {OLLAMA_NAMES[name]: value for name, value in values.items()}


def _thinking(reasoning: Reasoning) -> dict[str, Any]:
    if reasoning.template_kwargs():
        raise lacks("chat_template_kwargs")
    if reasoning.reasoning_budget > 0:
        raise lacks("reasoning_budget")
    if reasoning.reasoning_budget == 0 or reasoning.thinking is False:
        return {"think": False}
    think = reasoning.effort or reasoning.thinking
    return {"think": think} if think else {}


def _message(usual: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    """`names` has each call's tool, by its id."""
    message = dict(usual)
    if isinstance(parts := usual["content"], list):
        message["content"] = "".join(part.get("text", "") for part in parts)
        message["images"] = [_base64(part) for part in parts if part["type"] != "text"]
    if "tool_calls" in usual:
        message["tool_calls"] = [_call(call) for call in usual["tool_calls"]]
    if "tool_call_id" in usual:
        message["tool_name"] = names.get(usual["tool_call_id"], "")
    return message


def _base64(part: dict[str, Any]) -> Any:
    if part["type"] == "image_url":
        return part["image_url"]["url"].partition(",")[2]
    return part["input_audio"]["data"]


def _call(usual: dict[str, Any]) -> dict[str, Any]:
    call = ToolCall(usual["id"], **usual["function"])
    return {"id": call.id, "function": {"name": call.name, "arguments": call.values() or {}}}


async def lines(response: httpx2.Response) -> AsyncGenerator[str, None]:
    """Only a line feed ends one, since JSON may hold other line breaks as they are."""
    rest = b""
    async for received in response.aiter_bytes():
        *whole, rest = (rest + received).split(b"\n")
        if len(rest) > limits.EVENT:
            raise limits.exceeded("An event from the server", limits.EVENT)
        for line in filter(bytes.strip, whole):
            yield line.decode(errors="replace")
    if rest.strip():
        yield rest.decode(errors="replace")


def as_chunk(line: dict[str, Any]) -> dict[str, Any]:
    """As the chat completions API would have sent it."""
    if "message" not in line:
        return line
    message = line["message"]
    calls = [
        {"index": object(), "id": call.get("id"), "function": call["function"]}  # Each is whole.
        for call in message.get("tool_calls") or ()
    ]
    choice = {
        "delta": {
            "content": message.get("content"),
            "reasoning": message.get("thinking"),
            "tool_calls": calls,
        },
        "logprobs": {"content": line.get("logprobs")},
        "finish_reason": line.get("done_reason", "stop") if line.get("done") else None,
    }
    usage = {
        "prompt_tokens": line.get("prompt_eval_count"),
        "completion_tokens": line.get("eval_count"),
    }
    return {"choices": [choice], "usage": usage}
