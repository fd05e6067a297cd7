"""Open WebUI: `history.messages` with parents, bare or wrapped as a record's `chat`."""

import html
import json
import re
from contextlib import suppress

from chatui.conversation.record import ARCHIVED
from chatui.transfer.programs.chat import ImportedChat, Json, Node, Program, text_of

_DETAILS = re.compile(
    r'(?s)<details type="(reasoning|tool_calls|code_interpreter)"((?: \w+="[^"]*")*)>\s*'
    r"(?:<summary>[^<]*</summary>)?((?:(?!<details ).)*?)</details>"
)


def _recognises(record: Json) -> bool:
    match record.get("chat") or record:
        case {"history": {"messages": _}}:
            return True
    return False


def _read(record: Json, chat: ImportedChat) -> None:
    inner = record.get("chat") or record
    history = inner["history"]
    chat.key = record.get("id") or list(history["messages"])[:1]
    chat.title = record.get("title") or inner.get("title")
    chat.leaf = history.get("currentId")
    chat.created = record.get("created_at") or inner.get("timestamp")
    chat.updated = record.get("updated_at")
    chat.add_system((inner.get("params") or {}).get("system") or inner.get("system"))
    chat.tags += (record.get("meta") or {}).get("tags") or ()
    if record.get("archived"):
        chat.tags.append(ARCHIVED)
    for id, message in history["messages"].items():
        role = message.get("role")
        model = message.get("model") or message.get("modelName")
        node = chat.node(id, message.get("parentId"), role, message.get("timestamp"), model)
        if role == "system":
            chat.add_system(message.get("content"))
            continue
        for item in message.get("output") or ():
            _take(item, node)
        if not node.messages:
            _take_details(text_of(message.get("content")), node)
        for file in message.get("files") or ():
            if text := ((file.get("file") or {}).get("data") or {}).get("content"):
                node.attach_text(file.get("name"), text)
            else:
                url = text_of(file.get("url"))
                node.attach_file(
                    file.get("name") or "picture", url if url.startswith("data:") else ""
                )


def _take(item: Json, node: Node) -> None:
    match item.get("type"):
        case "message":
            node.say(_joined(item.get("content")))
        case "reasoning":
            node.think(_joined(item.get("content") or item.get("summary")))
        case "function_call":
            node.call(item.get("call_id"), item.get("name"), item.get("arguments"))
        case "function_call_output":
            node.result(item.get("call_id"), _joined(item.get("output")))
        case kind:
            node.chat.leave_out(f"content of the type {text_of(kind)}")


def _joined(content: object) -> str:
    if isinstance(content, list):
        return "".join(text_of(part.get("text")) for part in content)
    return text_of(content)


def _take_details(content: str, node: Node) -> None:
    """Older replies have their thinking and their calls as HTML."""
    at = 0
    for found in _DETAILS.finditer(content) if node.role == "assistant" else ():
        node.say(content[at : found.start()].strip())
        at = found.end()
        if found[1] == "reasoning":
            node.think(re.sub(r"(?m)^> ?", "", html.unescape(found[3])))
            continue
        about = {
            k: _unquoted(html.unescape(v)) for k, v in re.findall(r'(\w+)="([^"]*)"', found[2])
        }
        node.call(
            about.get("id"), about.get("name", found[1]), about.get("arguments", found[3].strip())
        )
        if (result := about.get("result", about.get("output"))) is not None:
            node.result(about.get("id"), result)
    node.say(content[at:].strip() if at else content)


def _unquoted(value: str) -> str:
    with suppress(ValueError):
        return str(json.loads(value)) if value.startswith('"') else value
    return value


PROGRAM = Program("Open WebUI", "open-webui", _recognises, _read)
