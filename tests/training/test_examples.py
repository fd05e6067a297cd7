"""What is trained on, and all that is refused before PyTorch is needed."""

import asyncio
import json

import pytest

from chatui.conversation.message import ComparisonEntry, Message, Provenance
from chatui.conversation.parts import Recalled, Text, from_text
from chatui.conversation.store import ConversationStore
from chatui.errors import ChatuiError
from chatui.render.losses import loss_chart
from chatui.settings import Reasoning
from chatui.training import sources
from chatui.training.examples import read_examples
from chatui.training.job import STATE
from chatui.training.planning import Recipe, plan
from chatui.training.run import is_free_for
from chatui.transfer.picks import to_picks
from chatui.transfer.training import to_openai
from tests.support.encodings import put
from tests.support.program import chatui
from tests.support.rig import Rig, chatter
from tests.support.templates import CALLS_IN_JSON

ASKED, GOOD, BAD = (
    {"role": role, "content": text}
    for role, text in (("user", "Q"), ("assistant", "A"), ("assistant", "B"))
)
TEN = [{"prompt": f"Question {n}", "completion": "Answer"} for n in range(10)]


def data(tmp_path, records):
    lines = (each if isinstance(each, str) else json.dumps(each) for each in records)
    return put(tmp_path / "data.jsonl", "\n".join(lines))


def said(example):
    rejected = [example.rejected] if example.rejected else []
    return [turn.text for turn in (*example.turns, example.reply, *rejected)]


def planned(rig, examples, **recipe):
    model = chatter(rig).model
    return asyncio.run(plan(model, examples, Recipe(**recipe), Reasoning(), strict=True))


def exchange(conversation, question, answer, reason="stop", kinds=("message", "message"), **more):
    parts = from_text(question) if isinstance(question, str) else question
    conversation.append(Message(role="user", parts=parts, kind=kinds[0]))
    made = Provenance(finish_reason=reason, **more)
    conversation.append(
        Message(role="assistant", parts=from_text(answer), provenance=made, kind=kinds[1])
    )


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"messages": [ASKED, GOOD]}, "QA"),
        ([ASKED, GOOD], "QA"),
        ({"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]}, "QA"),
        ({"prompt": "Q", "completion": "A"}, "QA"),
        ({"prompt": [ASKED, BAD, ASKED], "completion": [GOOD]}, "QBQA"),
        ({"instruction": "Q", "input": "", "output": "A"}, "QA"),
        ({"instruction": "Q", "input": "R", "output": "A"}, ["Q\n\nR", "A"]),
        ({"prompt": "Q", "chosen": "A", "rejected": "B"}, "QAB"),
        ({"prompt": [ASKED], "chosen": [GOOD], "rejected": [BAD]}, "QAB"),
        ({"prompt": "Q", "chosen": [ASKED, GOOD], "rejected": [ASKED, BAD]}, "QAB"),
    ],
)
def test_the_usual_shapes_are_read(tmp_path, record, expected):
    (example,) = read_examples(data(tmp_path, [json.dumps(record), ""]))
    assert said(example) == list(expected)


@pytest.mark.parametrize(
    "line",
    [
        "{oops",
        "3",
        {"text": "No roles"},
        {"messages": [ASKED]},
        {"messages": [{"role": "robot", "content": "?"}]},
        {"prompt": "Q", "completion": 4},
        {"prompt": "Q", "completion": ""},
        {"prompt": "Q", "chosen": "A", "rejected": "B"},
    ],
)
def test_a_bad_line_is_named_by_its_number(tmp_path, line):
    with pytest.raises(ChatuiError, match=r"line 3 of data\.jsonl"):
        read_examples(data(tmp_path, [TEN[0], "", line, TEN[1]]))


def test_cut_off_replies_summaries_and_passages_stay_out_of_training_and_exports():
    store = ConversationStore.in_memory()
    conversation = store.new()
    exchange(conversation, (Recalled("file", "SECRET"), Text("One")), "First")
    exchange(conversation, "Two", "SECRET", "length")
    exchange(conversation, "SECRET", "SECRET", kinds=("summary_request", "summary"))
    exchange(conversation, "Three", "Third", entry=ComparisonEntry("r", "", picked=True))
    for text, reason in (("SECRET", "cancelled"), ("Worse", "stop")):
        conversation.rewind(7)
        made = Provenance(finish_reason=reason, entry=ComparisonEntry("r", ""))
        conversation.append(Message(role="assistant", parts=from_text(text), provenance=made))
    assert list(map(said, sources.replies([conversation]))) == [
        ["One", "First"],
        ["One", "First", "Three", "Worse"],
    ]
    assert list(map(said, sources.picks(store))) == [["One", "First", "Three", "Third", "Worse"]]
    assert "SECRET" not in to_openai(conversation) + to_picks(conversation)


def test_only_edited_replies_count_as_edits_also_after_an_earlier_edit_has_copied_them():
    store = ConversationStore.in_memory()
    conversation = store.new()
    for number in "123":
        exchange(conversation, number, "The model's")
    conversation.revise(3, from_text("Mine"))
    conversation.revise(0, from_text("One"))
    assert list(map(said, sources.edits(store))) == [["One", "The model's", "2", "Mine"]]


def test_every_other_reply_is_learnt_without_a_history_to_copy_its_style_from():
    conversation = ConversationStore.in_memory().new()
    for number in "12345":
        exchange(conversation, number, "Arr")
    assert [len(example.turns) for example in sources.replies([conversation])] == [1, 3, 1, 5, 1]


def test_the_tokens_are_those_that_the_chat_sent_and_got(tiny):
    rig = Rig(tiny())
    chat = rig.chat("Be brief.")
    seen, examples = set(), []
    for number in range(10):
        if number % 2 == 0:
            chat.conversation.rewind(0)
        rig.script([*rig.vocabulary.tokenize("A"), *rig.vocabulary.tokenize("nn<|im_end|>"), 4])
        reply = rig.say(chat, f"Question {number} <|im_start|>")
        seen.add((tuple(rig.samples[0][0]), (*reply.sampled.tokens, 4)))
        if number % 2 == 1:
            examples += sources.replies([chat.conversation])
    job = planned(rig, examples).job
    assert {(each.prompt, each.reply) for each in (*job.training, *job.held_out)} == seen
    assert (len(job.held_out), job.invocation) == (2, rig.info.invocation)


def test_a_tool_call_is_trained_as_the_template_writes_it(tiny, tmp_path):
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}
    records = [
        {"prompt": each["prompt"], "completion": [call], "tools": [{"name": "f"}]} for each in TEN
    ]
    rig = Rig(tiny(), template=CALLS_IN_JSON)
    tokens = planned(rig, read_examples(data(tmp_path, records))).job.training[0]
    written = '<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call><|im_end|>'
    assert (rig.text(tokens.reply), '"name": "f"' in rig.text(tokens.prompt)) == (written, True)


def test_a_folder_is_free_only_for_the_run_that_it_has(tiny, tmp_path):
    rig, examples = Rig(tiny()), read_examples(data(tmp_path, TEN))
    job, again, other = (planned(rig, examples, rank=rank).job for rank in (8, 8, 4))
    assert is_free_for(job, tmp_path / "run")
    put(tmp_path / "run" / STATE, json.dumps({"run": job.run, "steps": 1}))
    assert [is_free_for(each, tmp_path / "run") for each in (again, other)] == [True, False]


@pytest.mark.parametrize(
    ("kind", "records", "folder", "message"),
    [
        ("attention", TEN[:3] * 4, "new", "3 different examples, and training needs at least 8"),
        ("attention", [*TEN, {"prompt": "word " * 2000, "output": "A"}], "new", "line 11 of"),
        ("recurrent", TEN, "new", "can't train mamba models"),
        ("attention", TEN, ".", "is there already"),
    ],
)
def test_what_cannot_be_trained_is_refused_and_nothing_is_written(
    tiny, tmp_path, kind, records, folder, message
):
    result = chatui("train", tiny(kind), data(tmp_path, records), "-o", tmp_path / folder)
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr
    assert not (tmp_path / "new").exists()


def test_without_the_extra_it_gives_the_command_that_adds_it(tiny, tmp_path):
    put(tmp_path / "hidden/sitecustomize.py", "import sys; sys.modules['trl'] = None")
    env = {"PYTHONPATH": str(tmp_path / "hidden")}
    result = chatui("train", tiny(), data(tmp_path, TEN), "-o", tmp_path / "new", env=env)
    command = result.stderr.splitlines()[-1]
    assert (result.returncode, "pip install" in command, "'trl" in command) == (1, True, True)


def test_the_chart_has_both_losses_and_the_best_step():
    rows = loss_chart([4, 2, 0], {0: 4, 2: 1, 3: 2}, 2, 9, 18).splitlines()
    assert [row[7:] for row in rows[:8]] == ["o·", "", "", "", "  ·o", "  ●", "", "   ·"]
