"""LM Studio: each position has `versions`, and the chat goes on from the selected one."""

from chatui.transfer.programs.chat import ImportedChat, Json, Node, Program, text_of

_SYSTEM = "llm.prediction.systemPrompt"


def _recognises(record: Json) -> bool:
    match record:
        case {"messages": [{"versions": _}, *_]} | {"messages": [], "perChatPredictionConfig": _}:
            return True
    return False


def _read(record: Json, chat: ImportedChat) -> None:
    chat.key = record.get("createdAt") or record["messages"][:1]
    chat.title = record.get("name")
    chat.created = record.get("createdAt")
    chat.updated = record.get("assistantLastMessagedAt") or record.get("userLastMessagedAt")
    fields = (record.get("perChatPredictionConfig") or {}).get("fields") or ()
    own = next((field.get("value") for field in fields if field.get("key") == _SYSTEM), None)
    chat.add_system(own or record.get("systemPrompt"))
    for position, entry in enumerate(record["messages"]):
        for number, version in enumerate(entry["versions"]):
            model = (version.get("senderInfo") or {}).get("senderName")
            node = chat.node((position, number), chat.leaf, version.get("role"), None, model)
            is_single = "steps" not in version
            for step in [version] if is_single else version["steps"]:
                if is_single or step.get("type") == "contentBlock":
                    is_thinking = (step.get("style") or {}).get("type") == "thinking"
                    for part in step.get("content") or ():
                        if version.get("role") == "system":
                            chat.add_system(part.get("text"))
                        else:
                            _take(part, node, is_thinking=is_thinking)
        if count := len(entry["versions"]):
            chat.leaf = (position, max(0, min(entry.get("currentlySelected") or 0, count - 1)))


def _take(part: Json, node: Node, *, is_thinking: bool) -> None:
    match part.get("type"):
        case "text" if not part.get("isStructural"):
            (node.think if is_thinking else node.say)(part.get("text"))
        case "toolCallRequest":
            node.call(part.get("callId"), part.get("name"), part.get("parameters"))
        case "toolCallResult":
            node.result(part.get("callId"), part.get("content"), part.get("name"))
        case "file":
            node.attach_file(part.get("name") or part.get("fileIdentifier"), None)
        case kind if kind != "text":
            node.chat.leave_out(f"content of the type {text_of(kind)}")


PROGRAM = Program("LM Studio", "lm-studio", _recognises, _read)
