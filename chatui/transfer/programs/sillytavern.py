"""SillyTavern: a file of lines for one chat, in which a reply's other versions are `swipes`."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from chatui.errors import ChatuiError
from chatui.transfer.programs.chat import ImportedChat, Json, Program, text_of


def _group(records: Iterator[Any]) -> Iterator[Any]:
    lines = []
    began = None
    for record in records:
        if isinstance(record, ChatuiError):
            yield record
        elif "mes" in record:
            lines.append(record)
        else:
            began = record.get("create_date") or (record.get("chat_metadata") or {}).get(
                "integrity"
            )
    yield {"lines": lines, "began": began}


def _read(record: Json, chat: ImportedChat) -> None:
    # A branch is a file of its own that starts with the same lines, so the two make one tree.
    chat.key = [
        (record["began"], line.get("send_date"), line["mes"]) for line in record["lines"][:1]
    ]
    chat.title = chat.file_name
    spoken = [line for line in record["lines"] if not line.get("is_system")]
    voices = {(bool(line.get("is_user")), text_of(line.get("name"))) for line in spoken}
    in_role = Counter(is_user for is_user, _ in voices)
    for position, line in enumerate(record["lines"]):
        if line.get("is_system"):
            chat.leave_out("hidden messages")
            continue
        swipes = list(line.get("swipes") or [""])
        infos = line.get("swipe_info") or []
        current = max(0, min(line.get("swipe_id") or 0, len(swipes) - 1))
        swipes[current] = line["mes"]
        for number, text in enumerate(swipes):
            info = line if number == current else (infos[number : number + 1] or [{}])[0] or {}
            extra = info.get("extra") or {}
            name = text_of(line.get("name"))
            speaker = f"{name} ({text_of(extra['model'])})" if extra.get("model") else name
            role = "user" if line.get("is_user") else "assistant"
            node = chat.node((position, number), chat.leaf, role, info.get("send_date"), speaker)
            node.think(extra.get("reasoning"))
            node.say(text, speaker=name if in_role[bool(line.get("is_user"))] > 1 else "")
            if image := text_of(extra.get("image")):
                node.attach_file("picture", image if image.startswith("data:") else "")
        chat.leaf = (position, current)


PROGRAM = Program(
    "SillyTavern", "sillytavern", lambda r: {"mes", "is_user"} <= r.keys(), _read, _group
)
