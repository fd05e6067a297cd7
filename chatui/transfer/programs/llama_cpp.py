"""llama.cpp's web interface: nodes with parents, as `{conv, messages}` or as JSON Lines.

llama.ui, a fork, has the same nodes in tables.
"""

import json
from collections.abc import Iterator
from typing import Any

from chatui.transfer.programs.chat import ImportedChat, Json, Node, Program


def _recognises(record: Json) -> bool:
    match record:
        case {"conv": _, "messages": _} | {"table": "conversations", "rows": _}:
            return True
    return record.get("type") == "session" and "currNode" in record.get("session", record)


def _group(records: Iterator[Any]) -> Iterator[Any]:
    held: dict[object, Json] = {}
    for record in records:
        match record:
            case {"type": "session"}:
                yield from held.values()
                held = {None: {"conv": record.get("session", record), "messages": []}}
            case {"type": "message", "message": message} if None in held:
                held[None]["messages"].append(message)
            case {"table": "conversations", "rows": rows}:
                held = {row["id"]: {"conv": row, "messages": []} for row in rows}
            case {"table": table, "rows": rows}:
                for row in rows if table == "messages" else ():
                    held.get(row["convId"], {"messages": []})["messages"].append(row)
            case _:
                yield record
    yield from held.values()


def _read(record: Json, chat: ImportedChat) -> None:
    about = record["conv"]
    chat.key = about.get("id") or record
    chat.title = about.get("name")
    chat.leaf = about.get("currNode")
    chat.updated = about.get("lastModified")
    for number, message in enumerate(record["messages"]):
        role = message["role"]
        time = message.get("timestamp")
        content = message.get("content")
        id = message.get("id", number)
        parent = message.get("parent", number - 1)
        node = chat.node(id, parent, role, time, message.get("model"))
        if role == "system":
            chat.add_system(content)
        elif role == "tool":
            node.result(message.get("toolCallId"), content)
        else:
            node.think(message.get("reasoningContent") or message.get("thinking"))
            node.say(content)
            for extra in message.get("extra") or ():
                _attach(extra, node)
            calls = message.get("toolCalls") or ()
            for call in json.loads(calls) if isinstance(calls, str) else calls:
                function = call.get("function") or call
                node.call(call.get("id"), function.get("name"), function.get("arguments"))


def _attach(extra: Json, node: Node) -> None:
    if extra.get("content"):
        node.attach_text(extra.get("name"), extra["content"])
    else:
        node.attach_file(extra.get("name"), extra.get("base64Url") or extra.get("base64Data"))


PROGRAM = Program("llama.cpp's web interface", "llama.cpp", _recognises, _read, _group)
