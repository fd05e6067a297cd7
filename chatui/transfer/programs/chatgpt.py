"""ChatGPT: a `mapping` of nodes with parents. Tool calls are messages to another recipient."""

import re

from chatui.conversation.record import ARCHIVED
from chatui.transfer.programs.chat import ImportedChat, Json, Node, Program, text_of

# U+E203 and U+E204 stand around prose that is shown, and an entity's second field is its name.
_CITATION = re.compile(
    '\ue200\\w*entity\ue202\\["[^"]*", ?"([^"]*)"[^\ue200\ue201]*\ue201'
    "|\ue200url\ue202([^\ue200-\ue202]*)[^\ue200\ue201]*\ue201"
    "|\ue200[^\ue200\ue201]*\ue201|[\ue200-\ue206]|【[\\d:]+†[^【】]*】"
)
_TEXTS = ("text", "result", "summary")


def _read(record: Json, chat: ImportedChat) -> None:
    chat.title = record.get("title")
    chat.leaf = record.get("current_node")
    chat.created = record.get("create_time")
    chat.updated = record.get("update_time")
    chat.key = record.get("conversation_id") or record.get("id") or list(record["mapping"])[:3]
    if record.get("is_archived"):
        chat.tags.append(ARCHIVED)
    for id, entry in record["mapping"].items():
        message = entry.get("message") or {}
        role = (message.get("author") or {}).get("role")
        about = message.get("metadata") or {}
        model = about.get("model_slug") or record.get("default_model_slug")
        if is_thinking := role == "tool" and "finished_text" in about:  # As o1 wrote it.
            role = "assistant"
        node = chat.node(id, entry.get("parent"), role, message.get("create_time"), model)
        content = message.get("content") or {}
        if content.get("content_type") in ("user_editable_context", "model_editable_context"):
            if any(value for name, value in content.items() if name != "content_type"):
                chat.leave_out("custom instructions and memories")
        elif about.get("is_visually_hidden_from_conversation"):
            if _text(content).strip():
                chat.leave_out("hidden messages")
        elif role == "system":
            chat.add_system(_text(content))
        elif is_thinking:
            node.think(_text(content))
        elif message:
            _take(message, content, node)


def _take(message: Json, content: Json, node: Node) -> None:
    kind = content.get("content_type")
    recipient = message.get("recipient") or "all"
    if kind == "thoughts":
        for thought in content["thoughts"]:
            node.think(thought.get("content") or thought.get("summary"))
    elif kind == "reasoning_recap":
        return  # It only says for how long.
    elif node.role == "tool":
        node.result("", _text(content), message["author"].get("name"))
    elif node.role == "assistant" and recipient != "all":
        node.call("", recipient, _text(content))
    elif content.keys() & {"parts", *_TEXTS}:
        node.say(_text(content))
    else:
        node.chat.leave_out(f"content of the type {text_of(kind)}")
    uploads = (message.get("metadata") or {}).get("attachments") or ()
    files = {upload.get("id"): upload.get("name") for upload in uploads}
    for part in content.get("parts") or ():
        if isinstance(part, dict) and part.get("content_type") == "image_asset_pointer":
            files.setdefault(part["asset_pointer"].rpartition("/")[2], "picture")
        elif isinstance(part, dict) and "text" not in part:
            node.chat.leave_out(f"content of the type {text_of(part.get('content_type'))}")
    for id, name in files.items():
        node.attach_file(name, node.chat.find_file(str(id)))


def _text(content: Json) -> str:
    parts = content.get("parts") or [next(filter(None, map(content.get, _TEXTS)), "")]
    texts = (text_of(part.get("text") if isinstance(part, dict) else part) for part in parts)
    text = "\n".join(filter(None, texts))
    return text if text.isascii() else _CITATION.sub(r"\1\2", text)


PROGRAM = Program("ChatGPT", "chatgpt", lambda record: "mapping" in record, _read)
