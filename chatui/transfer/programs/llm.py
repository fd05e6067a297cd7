"""`llm logs -n 0 --json`: a row for each exchange, with those of all conversations mixed."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from chatui.transfer.programs.chat import ImportedChat, Json, Program

_UNUSED = ("prompt_json", "response_json", "options_json")  # They are most of a log.


def _group(records: Iterator[Any]) -> Iterator[Any]:
    conversations: dict[str, list[Json]] = {}
    for row in records:
        if isinstance(row, dict):
            kept = {name: value for name, value in row.items() if name not in _UNUSED}
            conversations.setdefault(str(row.get("conversation_id") or row.get("id")), []).append(
                kept
            )
        else:
            yield row
    yield from ({"id": id, "rows": rows} for id, rows in conversations.items())


def _read(record: Json, chat: ImportedChat) -> None:
    chat.key = record["id"]
    for number, row in enumerate(sorted(record["rows"], key=lambda row: row["datetime_utc"])):
        chat.title = row.get("conversation_name")
        chat.add_system(row.get("system"))
        time = datetime.fromisoformat(row["datetime_utc"]).replace(tzinfo=UTC).timestamp()
        question = chat.node(2 * number, 2 * number - 1, "user", time)
        for result in row.get("tool_results") or ():
            question.result(result.get("tool_call_id"), result.get("output"), result.get("name"))
        question.say(row.get("prompt"))
        for fragment in row.get("prompt_fragments") or ():
            question.attach_text("", fragment.get("content") if isinstance(fragment, dict) else "")
        for attachment in row.get("attachments") or ():
            question.attach_file(attachment.get("path") or attachment.get("url"), None)
        reply = chat.node(2 * number + 1, 2 * number, "assistant", time, row.get("model"))
        reply.think(row.get("reasoning"))
        reply.say(row.get("response"))
        for call in row.get("tool_calls") or ():
            reply.call(call.get("tool_call_id"), call.get("name"), call.get("arguments"))


PROGRAM = Program("llm", "llm", lambda r: {"response", "datetime_utc"} <= r.keys(), _read, _group)
