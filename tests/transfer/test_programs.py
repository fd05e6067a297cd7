"""What each program's export gives: the real samples, and shapes that no sample shows."""

import base64
import json
import zipfile
from collections import Counter
from contextlib import suppress
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chatui.conversation.record import is_dated
from chatui.errors import ChatuiError
from chatui.transfer.documents import to_html
from chatui.transfer.programs.chat import seconds
from tests.support.exports import BEGAN, as_lines, chatgpt, gpt, run_import, said
from tests.support.media import picture
from tests.support.shared import shared

PNG = picture().data
DATA_URL = "data:image/png;base64," + base64.b64encode(PNG).decode()
FILE = '<file name="a.txt" lines="1">\nA file\n</file>\n\n'


@pytest.fixture
def imported(tmp_path):
    def one(value):
        (path := tmp_path / "Chat.json").write_text(
            value if isinstance(value, str) else json.dumps(value)
        )
        conversations, one.importer, damage = run_import(path)
        assert not damage
        return conversations[0] if len(conversations) == 1 else conversations

    return one


def versions(conversation, index):
    path = conversation.messages
    return [path.find(id).text for id in path.children(path[index].parent)]


@pytest.mark.parametrize(
    "name",
    [
        "chatgpt-1.json", "chatgpt-2.json", "claude-2.json", "openwebui-1.json", "llamaui-1.json",
        "tavernai-1.jsonl", "sharegpt-1.json", "llm-1.json",
    ],
)  # fmt: skip
def test_each_sample_gives_its_counts(name):
    expected = json.loads(shared("exports/expected.json").read_text(encoding="utf-8"))[name]
    conversations, _, damage = run_import(shared(f"exports/{name}"))
    shown = [m for c in conversations for m in c.messages if m.text.strip() and m.role != "tool"]
    parents = Counter((c.id, m.parent) for c in conversations for m in c.messages.everything())
    questions = [m.text.strip() for m in shown if m.role == "user"]
    assert not damage
    assert len(conversations) == expected["conversations"]
    assert len(questions) == expected["user_messages"]
    assert len(shown) - len(questions) == expected["assistant_messages"]
    assert sum(count > 1 for count in parents.values()) == expected["branch_points"]
    assert expected["first_title"] in (None, conversations[0].name)
    assert next(iter(questions), None) == expected["first_user_message"]
    assert shown[-1].text.strip().endswith(expected["last_reply"][-300:])


def test_chatgpt_thinking_tools_voice_citations_and_hidden_nodes(imported):
    cited = "\ue203Paris\ue204\ue200cite\ue202turn0\ue201【7†source】 is in "
    conversation = imported(
        chatgpt(
            "c",
            gpt("user", kind="user_editable_context", content={"user_instructions": "Terse"}),
            gpt("user", "Secret", is_visually_hidden_from_conversation=True),
            gpt("user", {"content_type": "audio_transcription", "text": "Where?"}),
            gpt("assistant", kind="thoughts", content={"thoughts": [{"content": "Hm"}]}),
            gpt("tool", "So", name="a8km123", finished_text="Thought for 2s"),
            gpt("assistant", kind="reasoning_recap", content={"content": "Thought for 2s"}),
            gpt("assistant", kind="code", recipient="python", content={"text": "1+1"}),
            gpt("tool", kind="execution_output", content={"text": "2"}),
            gpt("tool", "More"),
            gpt("assistant", kind="hologram", content={"depth": 3}),
            gpt(
                "assistant",
                cited + '\ue200entity\ue202["country","France",0]\ue201, '
                "\ue200url\ue202EU\ue202a.eu\ue201",
                model_slug="o3",
            ),
            title=None,
        )
    )
    assert said(conversation) == [
        "u: Where?", 'a: (Hm\n\nSo) python{"input": "1+1"}', "t: 2\n\nMore",
        "a: Paris is in France, EU",
    ]  # fmt: skip
    assert conversation.messages[2].call_id == conversation.messages[1].calls[0].id
    assert (conversation.name, conversation.tags) == ("Where?", ("chatgpt",))
    assert (conversation.messages[-1].provenance.model, conversation.updated) == ("o3", BEGAN + 11)
    assert set(imported.importer.left_out) == {
        "custom instructions and memories", "hidden messages", "content of the type hologram",
    }  # fmt: skip


def test_a_chatgpt_zip_has_shards_and_uploads_and_its_names_are_never_paths(tmp_path):
    pointer = {"content_type": "image_asset_pointer", "asset_pointer": "sediment://file_01"}
    uploads = [{"id": "file-T", "name": "a.txt"}, {"id": "file-gone", "name": "b.pdf"}]
    first = chatgpt("1", gpt("user", pointer, "See", attachments=uploads))
    with zipfile.ZipFile(path := tmp_path / "export.zip", "w") as export:
        export.writestr("conversations-000.json", json.dumps([first]))
        export.writestr("../conversations-001.json", json.dumps([chatgpt("2", "Hi")]))
        export.writestr("user.json", json.dumps({"email": "me@example.org"}))
        export.writestr("user-1/file_01-x.png", PNG)
        export.writestr("file-T-a.txt", "A file")
    conversations, importer, _ = run_import(path)
    assert sorted(map(said, conversations)) == [[f"u: {FILE}[image: picture]\n\nSee"], ["u: Hi"]]
    assert importer.left_out["attachments that the export doesn't hold"] == 1
    assert not list(tmp_path.parent.glob("conversations*"))


def test_circles_and_a_missing_leaf_lose_nothing(imported):
    export = chatgpt("c", "Q", "A", "Q2") | {"current_node": "gone"}
    export["mapping"]["n1"]["parent"] = "n3"
    assert said(imported(export)) == ["u: Q", "a: A", "u: Q2"]


def claude(id, sender, text="", time="2024-01-01T10:00:00Z", **more):
    return {"uuid": id, "sender": sender, "text": text, "created_at": time, **more}


def test_claude_blocks_attachments_branches_and_blank_conversations(imported):
    blocks = [
        {"type": "thinking", "thinking": "Hm"},
        {"type": "tool_use", "name": "search", "input": {"q": "x"}},
        {"type": "tool_result", "content": [{"type": "text", "text": "Found"}]},
        {"type": "text", "text": "Here"},
    ]
    attachments = [{"file_name": "a.txt", "extracted_content": "A file"}]
    root = "00000000-0000-4000-8000-000000000000"
    messages = [
        claude("q", "human", "Q", parent_message_uuid=root, attachments=attachments),
        claude("a", "assistant", content=blocks, parent_message_uuid="q"),
        claude("b", "assistant", "Other", "2024-02-01T10:00:00Z", parent_message_uuid="q"),
    ]
    export = {"uuid": "c", "chat_messages": messages, "current_leaf_message_uuid": "a"}
    conversation = imported([{"uuid": "d", "chat_messages": [claude("x", "human")]}, export])
    assert said(conversation) == [f"u: {FILE}Q", 'a: (Hm) search{"q": "x"}', "t: Found", "a: Here"]
    assert versions(conversation, 1) == ["", "Other"]
    assert imported.importer.left_out == {"blank conversations": 1}


def test_older_claude_exports_are_sorted_and_their_tags_become_thinking_and_code(imported):
    tagged = (
        '<antThinking>Hm</antThinking>\n<antArtifact language="c" title="T">\nx;\n</antArtifact>'
    )
    later = claude("c", "human", "Then", "2024-01-02T10:00:00Z")
    export = {"chat_messages": [later, claude("b", "assistant", tagged), claude("a", "human", "Q")]}
    assert said(imported(export)) == ["u: Q", "a: (Hm) **T**\n\n```c\nx;\n```", "u: Then"]


def test_claude_text_split_at_citations_is_one_sentence_and_an_artifact_is_code(imported):
    blocks = [
        {"type": "text", "text": "It is "},
        {"type": "text", "text": "so."},
        {"type": "tool_use", "name": "artifacts", "input": {"language": "c", "content": "x;"}},
        {"type": "tool_result", "name": "artifacts", "content": [{"text": "OK"}]},
    ]
    export = {"chat_messages": [claude("a", "assistant", "") | {"content": blocks}]}
    assert said(imported(export)) == ["a: It is so.\n\n```c\nx;\n```"]


def test_open_webui_wrapped_with_several_roots_details_and_output(imported):
    details = (
        '<details type="reasoning" done="true">\n<summary>Thought</summary>\n&gt; Hm\n</details>\n'
        '<details type="tool_calls" id="1" name="add"'
        ' arguments="&quot;{\\&quot;a\\&quot;: 1}&quot;"'
        ' result="&quot;2&quot;">\n<summary>Ran</summary>\n</details>\n'
        '<details type="code_interpreter" output="3">\n<summary>Ran</summary>\nf()\n</details>Two'
    )
    output = [
        {"type": "reasoning", "content": [{"text": "So"}]},
        {"type": "function_call", "call_id": "2", "name": "now", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "2", "output": [{"text": "Noon"}]},
        {"type": "message", "content": [{"text": "At noon"}]},
    ]
    messages = {
        "old": {"role": "user", "content": "Old"},
        "q": {"role": "user", "content": "Q", "files": [{"type": "image", "url": DATA_URL}]},
        "a": {"role": "assistant", "content": details, "parentId": "q"},
        "b": {"role": "assistant", "content": "", "output": output, "parentId": "a"},
    }
    chat = {"history": {"messages": messages, "currentId": "b"}, "params": {"system": "Be"}}
    conversation = imported([{"id": "c", "chat": chat, "meta": {"tags": ["My Work"]}}])
    assert said(conversation) == [
        "u: [image: picture]\n\nQ", 'a: (Hm) add{"a": 1}', "t: 2",
        'a: code_interpreter{"input": "f()"}', "t: 3", "a: Two",
        "a: (So) now{}", "t: Noon", "a: At noon",
    ]  # fmt: skip
    assert versions(conversation, 0) == ["Old", "Q"]
    assert (conversation.system, conversation.tags) == ("Be", ("my-work", "open-webui"))


def test_lm_studio_goes_on_from_the_selected_version(imported):
    def text(words):
        return [{"type": "text", "text": words}]

    def reply(words):
        steps = [
            {"type": "contentBlock", "content": text("Hm"), "style": {"type": "thinking"}},
            {"type": "contentBlock", "content": text(words)},
            {"type": "debugInfoBlock", "debugInfo": "Noise"},
        ]
        return {"role": "assistant", "steps": steps, "senderInfo": {"senderName": "qwen"}}

    question = {"versions": [{"type": "singleStep", "role": "user", "content": text("Q")}]}
    conversation = imported(
        {
            "createdAt": BEGAN * 1000,
            "perChatPredictionConfig": {
                "fields": [{"key": "llm.prediction.systemPrompt", "value": "Be"}]
            },
            "messages": [
                question,
                {"versions": [reply("One"), reply("Two"), reply("Three")], "currentlySelected": 1},
                question,
            ],
        }
    )
    assert said(conversation) == ["u: Q", "a: (Hm) Two", "u: Q"]
    assert versions(conversation, 1) == ["One", "Two", "Three"]
    assert (conversation.system, conversation.messages[1].provenance.model) == ("Be", "qwen")
    assert conversation.created.timestamp() == BEGAN


@pytest.mark.parametrize("form", ["object", "array", "lines", "zip"])
def test_llama_cpp_in_each_form(tmp_path, form):
    calls = [{"id": "c1", "function": {"name": "now", "arguments": "{}"}}]
    extra = [{"name": "a.txt", "content": "A file"}, {"name": "p.png", "base64Url": DATA_URL}]
    is_old = form in ("object", "array")
    messages = [
        {
            "id": 1,
            "type": "root",
            "role": "system",
            "content": "",
            "parent": -1 if is_old else None,
        },
        {"id": 2, "role": "system", "content": "Be", "parent": 1},
        {"id": "q", "role": "user", "content": "Q", "parent": 2, "extra": extra},
        {"id": "a", "role": "assistant", "content": "", "parent": "q"}
        | ({"thinking": "Hm", "toolCalls": json.dumps(calls)} if is_old else {})
        | ({} if is_old else {"reasoningContent": "Hm", "toolCalls": calls}),
        {"id": "t", "role": "tool", "content": "Noon", "toolCallId": "c1", "parent": "a"},
    ]
    about = {"id": "c", "name": "Named", "currNode": "t"}
    whole = {"conv": about, "messages": messages}
    lines = as_lines(
        about | {"type": "session"}, *({"type": "message", "message": m} for m in messages)
    )
    (path := tmp_path / "in").write_text(
        {"object": json.dumps(whole), "array": json.dumps([whole])}.get(form, lines)
    )
    if form == "zip":
        with zipfile.ZipFile(path, "w") as export:
            export.writestr("one.jsonl", lines)
    ((conversation,), _, _) = run_import(path)
    assert said(conversation) == [f"u: {FILE}[image: p.png]\n\nQ", "a: (Hm) now{}", "t: Noon"]
    assert (conversation.name, conversation.system) == ("Named", "Be")


def test_sillytavern_swipes_hidden_lines_and_branch_files(tmp_path):
    def line(text, **more):
        return {"name": "Ada", "is_user": False, "mes": text, "send_date": BEGAN * 1000} | more

    start = [{"user_name": "unused", "character_name": "unused"}, line("Hello")]
    swiped = line("Edited", swipes=["One", "Two"], swipe_id=1, extra={"reasoning": "Hm"})
    rest = [line("Hi", is_user=True), line("Note", is_system=True), swiped]
    (tmp_path / "Ada.jsonl").write_text(as_lines(*start, *rest))
    (tmp_path / "Branch #1.jsonl").write_text(as_lines(*start, line("Bye", is_user=True)))
    (tmp_path / "Abe.jsonl").write_text(as_lines({"create_date": "later"}, line("Hello")))
    other, conversation, _ = run_import(tmp_path)[0]
    assert (other.name, said(other)) == ("Abe", ["a: Hello"])
    assert (conversation.name, conversation.messages[0].provenance.model) == ("Ada", "Ada")
    assert said(conversation) == ["a: Hello", "u: Hi", "a: (Hm) Edited"]
    assert (versions(conversation, 1), versions(conversation, 2)) == (
        ["Hi", "Bye"],
        ["One", "Edited"],
    )


@pytest.mark.parametrize(
    "written", ["June 5, 2023 3:07pm", "2023-06-05T15:07:00", "2023-6-5 @15h 07m 00s 123ms"]
)
def test_times_as_sillytavern_writes_them(written):
    assert seconds(written) == datetime(2023, 6, 5, 15, 7).timestamp()


def test_sharegpt_lines_with_calls_and_no_dates(imported):
    turns = [
        ("system", "Be"), ("user", "Q"), ("function_call", '{"name": "now", "arguments": {}}'),
        ("observation", "Noon"), ("assistant", "<think>Hm</think>At noon"),
    ]  # fmt: skip
    record = {"id": 0, "conversations": [{"from": who, "value": what} for who, what in turns]}
    first, second = imported(
        as_lines(record, {"id": 0, "conversations": record["conversations"][1:2]})
    )
    assert said(first) == ["u: Q", "a: now{}", "t: Noon", "a: (Hm) At noon"]
    assert (first.system, said(second), is_dated(first.updated)) == ("Be", ["u: Q"], False)


def test_llm_rows_are_grouped_and_sorted(imported):
    def row(conversation, minute):
        time = f"2025-01-01T10:0{minute}:00"
        return {"conversation_id": conversation, "datetime_utc": time, "system": "Be"} | {
            "prompt": f"Q{minute}", "response": f"A{minute}",
        }  # fmt: skip

    first, second = imported([row("x", 3), row("y", 2), row("x", 1)])
    assert (said(first), first.system) == (["u: Q1", "a: A1", "u: Q3", "a: A3"], "Be")
    assert said(second) == ["u: Q2", "a: A2"]


def _places(value):
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, inner in items:
        yield value, key
        if isinstance(inner, dict | list):
            yield from _places(inner)


@pytest.mark.parametrize("name", ["chatgpt-2", "claude-2", "openwebui-1", "llamaui-1", "llm-1"])
def test_a_spoiled_export_is_imported_soundly_or_named(tmp_path, name):
    text = shared(f"exports/{name}.json").read_text(encoding="utf-8")
    junk = st.sampled_from([None, "", "x", -1, 2**70, 1e300, [], [1], {}, {"a": 1}, "\udc00", True])

    @settings(max_examples=150)
    @given(st.data())
    def check(data):
        holder, key = data.draw(st.sampled_from(list(_places(value := json.loads(text)))))
        holder[key] = data.draw(junk)
        (path := tmp_path / "in.json").write_text(json.dumps(value))
        conversations = []
        with suppress(ChatuiError):
            conversations = run_import(path)[0]
        for conversation in conversations:
            assert conversation.messages[0].parent is None
            assert "<h1>" in to_html(conversation)

    check()
