"""OpenAI's Responses API, without stored state."""

from collections.abc import Iterator
from itertools import count
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from chatui.protocol.messages import Accepted, Delta, Finished
from chatui.protocol.tools import ToolCall
from chatui.serve.apis import Api, Json, image_part, schema_format, text_part, typed
from chatui.serve.failures import OVERFLOW, ApiError

NOT_STORED = "chatui stores no responses or conversations. Send the whole history as input."
_STORED = ("previous_response_id", "conversation", "prompt", "background")
_ONE_STRING = {"properties": {"input": {"type": "string"}}, "required": ["input"]}
_PART_TYPES = {"reasoning": "reasoning_text", "message": "output_text"}


class _Part(Struct):
    type: Literal[
        "input_text", "output_text", "reasoning_text", "summary_text", "text", "input_image"
    ]
    text: str = ""
    image_url: str | None = None


class _Message(Struct, tag="message"):
    role: Literal["user", "assistant", "system", "developer"]
    content: str | list[_Part]


class _Reasoning(Struct, tag="reasoning"):
    content: list[_Part] | None = None


class _FunctionCall(Struct, tag="function_call"):
    call_id: str
    name: str
    arguments: str
    namespace: str | None = None


class _CustomCall(Struct, tag="custom_tool_call"):
    call_id: str
    name: str
    input: str
    namespace: str | None = None


class _Output(Struct, tag="function_call_output"):
    call_id: str
    output: str | list[_Part]


class _CustomOutput(_Output, tag="custom_tool_call_output"):
    pass


class _Reference(Struct, tag="item_reference"):
    pass


_Item = _Message | _Reasoning | _FunctionCall | _CustomCall | _Output | _CustomOutput | _Reference


class _Tool(Struct):
    type: str
    name: str = ""
    description: str | None = None
    parameters: Json | None = None
    format: Json | None = None
    tools: "list[_Tool] | None" = None


class _Effort(Struct):
    effort: str | None = None


class _Format(Struct):
    type: Literal["text", "json_object", "json_schema"] = "text"
    schema: Json = {}


class _TextOptions(Struct):
    format: _Format | None = None


class _NamedChoice(Struct):
    name: str
    namespace: str | None = None


class _Request(Struct):
    input: list[_Item]
    instructions: str | None = None
    tools: list[_Tool] | None = None
    tool_choice: str | _NamedChoice | None = None
    reasoning: _Effort | None = None
    text: _TextOptions | None = None


class _Offered(NamedTuple):
    """A tool, which the model is told of as a plain function."""

    tool: _Tool
    namespace: str | None

    def as_function(self) -> Json:
        tool = self.tool
        name = _flat_name(tool.name, self.namespace)
        if tool.type == "function":
            return {"name": name, "description": tool.description, "parameters": tool.parameters}
        description = tool.description or ""
        if grammar := (tool.format or {}).get("definition"):
            description += f"\n\nThe input must follow this grammar:\n{grammar}"
        return {"name": name, "description": description, "parameters": _ONE_STRING}


class Responses(Api):
    queue_full = 503  # Codex takes a 429 for the end of its quota.

    def __init__(self, document: Json) -> None:
        self._offered: dict[str, _Offered] = {}
        super().__init__(document)
        self._document = document
        self._items: list[Json] = []
        self._state: Json = {"status": "in_progress"}
        self._sequence = count()
        self._reasoning_tokens = 0

    def _translate(self, document: Json) -> Json:
        if stored := next((name for name in _STORED if document.get(name)), None):
            code = "previous_response_not_found" if stored == _STORED[0] else None
            raise ApiError(400, NOT_STORED, param=stored, code=code)
        given = typed(document | {"input": _with_types(document.get("input"))}, _Request)
        offered = list(_offered(given.tools or []))
        self._offered = {_flat_name(each.tool.name, each.namespace): each for each in offered}
        system = [{"role": "system", "content": given.instructions}] if given.instructions else []
        choice: Any = given.tool_choice
        if isinstance(choice, _NamedChoice):
            choice = {"function": {"name": _flat_name(choice.name, choice.namespace)}}
        shape = (given.text and given.text.format) or _Format()
        kept = ("model", "stream", "temperature", "top_p", "parallel_tool_calls", "adapters")
        return {name: document.get(name) for name in kept} | {
            "messages": system + _chat_messages(given.input),
            "tools": [each.as_function() for each in offered],
            "tool_choice": choice,
            "max_tokens": document.get("max_output_tokens"),
            "reasoning_effort": given.reasoning and given.reasoning.effort,
            "response_format": (
                schema_format(shape.schema) if shape.type == "json_schema" else {"type": shape.type}
            ),
        }

    def open(self, accepted: Accepted) -> None:
        self._event("created", response=self.whole())
        self.ping()

    def add(self, delta: Delta) -> None:
        for kind, words in (("reasoning", delta.reasoning), ("message", delta.text)):
            if not words:
                continue
            if not self._items or self._items[-1]["type"] != kind:
                self._start_text(kind)
            self._items[-1]["content"][0]["text"] += words
            self._part_event(f"{_PART_TYPES[kind]}.delta", delta=words, logprobs=[])
        if delta.reasoning:
            self._reasoning_tokens = delta.written

    def close(self, finished: Finished) -> None:
        is_whole = finished.reason in ("stop", "tool_calls")
        self._end_text("completed" if is_whole else "incomplete")
        for call in finished.calls:
            self._add_call(call)
        usage = finished.usage
        self._state = {
            "status": "completed" if is_whole else "incomplete",
            "incomplete_details": None if is_whole else {"reason": "max_output_tokens"},
            "usage": {
                "input_tokens": usage.prompt_tokens,
                "input_tokens_details": {"cached_tokens": usage.cached_tokens},
                "output_tokens": usage.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": self._reasoning_tokens},
                "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            },
        }
        self._event(self._state["status"], response=self.whole())

    def ping(self) -> None:
        self._event("in_progress", response=self.whole())

    def fails_in_stream(self, error: ApiError) -> bool:
        return error.code == OVERFLOW

    def fail(self, error: ApiError) -> None:
        usual = "invalid_prompt" if error.status < 500 else "server_error"
        code = OVERFLOW if error.code == OVERFLOW else usual
        self._state = {"status": "failed", "error": {"code": code, "message": error.cause}}
        self._event("failed", response=self.whole())

    def whole(self) -> Json:
        given = self._document
        return {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": self.created,
            "model": self.model,
            "output": self._items,
            "store": False,
            "parallel_tool_calls": given.get("parallel_tool_calls") is not False,
            "tool_choice": given.get("tool_choice") or "auto",
            "tools": given.get("tools") or [],
            "error": None,
            "incomplete_details": None,
            "usage": None,
        } | self._state

    def _start_text(self, kind: str) -> None:
        self._end_text("completed")
        part: Json = {"type": _PART_TYPES[kind], "text": ""}
        if kind == "message":
            self._add_item("msg", {"type": kind, "role": "assistant", "content": []})
            part["annotations"] = []
        else:
            self._add_item("rs", {"type": kind, "summary": [], "content": []})
        self._items[-1]["content"].append(part)
        self._part_event("content_part.added", part=part)

    def _end_text(self, status: str) -> None:
        if self._items:
            (part,) = self._items[-1]["content"]
            self._part_event(f"{part['type']}.done", text=part["text"], logprobs=[])
            self._part_event("content_part.done", part=part)
            self._end_item(status)

    def _add_call(self, call: ToolCall) -> None:
        tool, namespace = self._offered.get(call.name, (_Tool("function", call.name), None))
        if tool.type == "custom":
            prefix, kind, key = "ctc", "custom_tool_call", "input"
            value = str((call.values() or {}).get(key, ""))
        else:
            prefix, kind, key = "fc", "function_call", "arguments"
            value = call.arguments
        item = {"type": kind, "call_id": call.id, "name": tool.name, key: ""}
        self._add_item(prefix, item | ({"namespace": namespace} if namespace else {}))
        self._items[-1][key] = value
        self._item_event(f"{kind}_{key}.delta", delta=value)
        self._item_event(f"{kind}_{key}.done", name=tool.name, **{key: value})
        self._end_item("completed")

    def _add_item(self, prefix: str, item: Json) -> None:
        index = len(self._items)
        self._items.append({"id": f"{prefix}_{self.id}_{index}", "status": "in_progress"} | item)
        self._event("output_item.added", output_index=index, item=self._items[-1])

    def _end_item(self, status: str) -> None:
        self._items[-1]["status"] = status
        self._event("output_item.done", output_index=len(self._items) - 1, item=self._items[-1])

    def _part_event(self, kind: str, /, **fields: object) -> None:
        self._item_event(kind, content_index=0, **fields)

    def _item_event(self, kind: str, /, **fields: object) -> None:
        place = {"item_id": self._items[-1]["id"], "output_index": len(self._items) - 1}
        self._event(kind, **place, **fields)

    def _event(self, kind: str, /, **fields: object) -> None:
        self._send({"type": f"response.{kind}", "sequence_number": next(self._sequence), **fields})


def _with_types(given: object) -> object:
    """The input may be just a string, and a message may leave out its type."""
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    if not isinstance(items, list):
        return items
    return [{"type": "message"} | item if isinstance(item, dict) else item for item in items]


def _offered(tools: list[_Tool], namespace: str | None = None) -> Iterator[_Offered]:
    """Those that OpenAI would run itself, such as `web_search`, are left out."""
    for tool in tools:
        if tool.type == "namespace":
            yield from _offered(tool.tools or [], tool.name)
        elif tool.type in ("function", "custom"):
            yield _Offered(tool, namespace)


def _flat_name(name: str, namespace: str | None) -> str:
    return f"{namespace.removesuffix('__')}__{name}" if namespace else name


def _chat_messages(items: list[_Item]) -> list[Json]:
    """A reply's items make one message. Its results follow it, whatever has come between."""
    groups: list[list[Json]] = []
    callers: dict[str, list[Json]] = {}
    for item in items:
        if isinstance(item, _Reference):
            raise ApiError(400, NOT_STORED, param="input")
        if isinstance(item, _Output):
            if item.call_id not in callers:
                cause = f"No tool call in the input has the call_id {item.call_id}."
                raise ApiError(400, cause, param="input")
            result = {"role": "tool", "tool_call_id": item.call_id, "content": _parts(item.output)}
            callers[item.call_id].append(result)
        elif isinstance(item, _Message) and item.role != "assistant":
            groups.append([{"role": item.role, "content": _parts(item.content)}])
        else:
            if not groups or groups[-1][-1]["role"] != "assistant":
                groups.append([{"role": "assistant", "content": [], "tool_calls": []}])
            _add_to_reply(groups[-1][0], item)
            if isinstance(item, _FunctionCall | _CustomCall):
                callers[item.call_id] = groups[-1]
    return [message for group in groups for message in group]


def _add_to_reply(reply: Json, item: _Message | _Reasoning | _FunctionCall | _CustomCall) -> None:
    if isinstance(item, _Message):
        reply["content"] += _parts(item.content)
    elif isinstance(item, _Reasoning):
        reply.setdefault("reasoning_content", []).extend(_parts(item.content or []))
    else:
        arguments = {"input": item.input} if isinstance(item, _CustomCall) else item.arguments
        name = _flat_name(item.name, item.namespace)
        reply["tool_calls"].append({"id": item.call_id, "name": name, "arguments": arguments})


def _parts(content: str | list[_Part]) -> list[Json]:
    if isinstance(content, str):
        return [text_part(content)]
    return [
        image_part(part.image_url or "") if part.type == "input_image" else text_part(part.text)
        for part in content
    ]
