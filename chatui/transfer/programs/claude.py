"""Claude: `chat_messages` of content blocks, with parent links only in newer exports."""

import re
from itertools import groupby

from chatui.transfer.programs.chat import ImportedChat, Json, Node, Program, seconds, text_of

_THINKING = re.compile(r"(?s)<antThinking>((?:(?!<antThinking>).)*?)</antThinking>\n*")
_ARTIFACT = re.compile(r"(?s)<antArtifact([^<>]*)>\n?((?:(?!<antArtifact).)*?)\n?</antArtifact>")
_LANGUAGES = {
    "react": "jsx",
    "html": "html",
    "svg+xml": "xml",
    "markdown": "md",
    "mermaid": "mermaid",
}


def _read(record: Json, chat: ImportedChat) -> None:
    chat.title = record.get("name")
    chat.leaf = record.get("current_leaf_message_uuid")
    chat.created = record.get("created_at")
    chat.updated = record.get("updated_at")
    chat.key = record.get("uuid") or record
    messages = record["chat_messages"]
    is_linked = any(message.get("parent_message_uuid") for message in messages)
    if not is_linked and all(seconds(message.get("created_at")) for message in messages):
        messages = sorted(
            messages, key=lambda m: (seconds(m["created_at"]), m["sender"] != "human")
        )
    before = None
    for number, message in enumerate(messages):
        id = message.get("uuid") or number
        role = "user" if message["sender"] == "human" else ""
        parent = message.get("parent_message_uuid") or before
        node = chat.node(id, parent, role, message.get("created_at"), record.get("model"))
        before = id
        for is_text, blocks in groupby(
            message.get("content") or (), lambda b: b.get("type") == "text"
        ):
            if is_text:
                _say("".join(text_of(block.get("text")) for block in blocks), node)
            else:
                for block in blocks:
                    _take(block, node)
        if not node.messages:
            _say(message.get("text"), node)
        attachments = message.get("attachments") or ()
        for attachment in attachments:
            node.attach_text(attachment.get("file_name"), attachment.get("extracted_content"))
        for file in message.get("files") or ():
            if all(file.get("file_name") != each.get("file_name") for each in attachments):
                node.attach_file(file.get("file_name"), None)


def _take(block: Json, node: Node) -> None:
    match block.get("type"):
        case "voice_note":
            _say(block.get("text"), node)
        case "thinking":
            node.think(block.get("thinking"))
        case "tool_use" if block.get("name") == "artifacts":
            about = block.get("input") or {}
            node.say(_fenced(about, text_of(about.get("content") or about.get("new_str"))))
        case "tool_result" if block.get("name") == "artifacts":
            return
        case "tool_use":
            node.call(block.get("id"), block.get("name"), block.get("input"))
        case "tool_result":
            found = block.get("content")
            if isinstance(found, list):
                texts = (each.get("text") or each.get("title") for each in found)
                found = "\n\n".join(filter(None, map(text_of, texts)))
            failed = bool(block.get("is_error"))
            node.result(block.get("tool_use_id"), found, block.get("name"), failed=failed)
        case kind if kind != "token_budget":
            node.chat.leave_out(f"content of the type {text_of(kind)}")


def _say(text: object, node: Node) -> None:
    """Older replies have tags for their thinking, and for artifacts, which become code blocks."""
    said = text_of(text)
    if node.role == "assistant":
        node.think("\n\n".join(_THINKING.findall(said)))
        said = _ARTIFACT.sub(
            lambda tag: _fenced(dict(re.findall(r'(\w+)="([^"]*)"', tag[1])), tag[2]),
            _THINKING.sub("", said),
        ).strip()
    node.say(said)


def _fenced(about: Json, code: str) -> str:
    kind = re.split("[./]", about.get("type") or "")[-1]
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    title = f"**{about['title']}**\n\n" if about.get("title") else ""
    return f"{title}{fence}{about.get('language') or _LANGUAGES.get(kind, '')}\n{code}\n{fence}"


PROGRAM = Program("Claude", "claude", lambda record: "chat_messages" in record, _read)
