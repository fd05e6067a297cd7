"""Logprobs, the context view's data, and schemas and grammars."""

import asyncio
import json

import jsonschema
import numpy as np
import pytest

from chatui.chat.inspection import next_prompt
from chatui.chat.scoring import Inspection
from chatui.conversation.context_window import window_start
from chatui.conversation.parts import from_text
from chatui.errors import ReplyNotStarted
from chatui.protocol.messages import Candidate, Delta
from tests.support import templates
from tests.support.chats import finish, toggle_pin
from tests.support.encodings import SAVED_AS, put
from tests.support.program import chatui, chatui_json
from tests.support.rig import Rig, chatter
from tests.support.weights.tiny_models import END_OF_TURN

SCHEMAS = [
    {
        "type": "object",
        "properties": {
            "name": {"type": "string", "maxLength": 10},
            "age": {"type": "integer", "minimum": 3, "maximum": 120},
        },
        "required": ["name", "age"],
        "additionalProperties": False,
    },
    {"type": "array", "items": {"enum": ["red", "grün", 7, None]}, "minItems": 2, "maxItems": 4},
    {
        "$defs": {"code": {"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3}$"}},
        "type": "array",
        "prefixItems": [{"$ref": "#/$defs/code"}, {"anyOf": [{"type": "boolean"}, {"const": "x"}]}],
        "items": False,
        "minItems": 2,
    },
]


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits.astype(np.float64))


def scored(chat, index):
    inspection = Inspection(chat, index)
    asyncio.run(inspection.score(lambda: None))
    return inspection


def test_logprobs_are_the_softmax_of_the_raw_logits_whatever_the_sampler_does(tiny):
    rig, logprobs = Rig(tiny()), []
    chat = rig.chat(temp=2, seed=1, top_k=3, repeat_penalty=2, json_schema=json.dumps(SCHEMAS[0]))
    chat.events.subscribe(lambda e: logprobs.extend(e.logprobs if isinstance(e, Delta) else ()))
    reply = finish(chat.send, "Hi", logprobs=4)
    assert tuple(each.chosen.token for each in logprobs) == reply.sampled.tokens
    for each, (_, logits, _) in zip(logprobs, rig.samples, strict=False):
        expected = log_softmax(logits)
        assert [other.token for other in each.top] == list(np.argsort(-expected)[:4])
        for candidate in (each.chosen, *each.top):
            assert candidate.logprob == pytest.approx(expected[candidate.token], abs=1e-4)


def test_an_earlier_reply_is_scored_as_it_was_written_and_the_chat_goes_on(any_memory):
    rig = Rig(any_memory, ctx_size=512)
    chat = chatter(rig, 40)
    first, samples = rig.say(chat, "One"), rig.samples
    rig.say(chat, "Two")
    logprobs = scored(chat, 1).logprobs
    assert tuple(each.chosen.token for each in logprobs) == first.sampled.tokens
    for each, (_, logits, _) in zip(logprobs, samples, strict=True):
        assert each.chosen.logprob == pytest.approx(
            log_softmax(logits)[each.chosen.token], abs=0.02
        )
    rig.say(chat, "Three")
    assert rig.error_against_cold() < 0.01


def test_an_alternative_branches_on_the_cached_prefix(tiny):
    rig = Rig(tiny())
    chat = chatter(rig, 40)
    first = rig.say(chat, "A question of some length.")
    inspection = scored(chat, 1)
    choice = next(
        c
        for c in inspection.logprobs[20].top
        if c.token > 6 and c.token != first.sampled.tokens[20]
    )
    rig.samples = []
    other = finish(inspection.branch, 20, choice)
    assert other.sampled.tokens[:21] == (*first.sampled.tokens[:20], choice.token)
    assert other.provenance.usage.prompt_tokens - other.provenance.usage.cached_tokens == 1
    assert chat.conversation.messages.children(first.parent) == [first.id, other.id]
    assert rig.error_against_cold() < 0.01

    ended = finish(inspection.branch, 5, Candidate(END_OF_TURN, b"", 0))
    assert (ended.sampled.tokens, ended.provenance.finish_reason) == (
        first.sampled.tokens[:5],
        "stop",
    )


def test_a_reply_longer_than_the_window_is_scored_as_far_as_fits(tiny):
    rig = Rig(tiny(), ctx_size=128)
    chat = chatter(rig, max_tokens=300)
    rig.say(chat, "Hi")
    assert 64 < len(scored(chat, 1).logprobs) < 128


def test_the_next_prompt_says_what_is_control_cached_pinned_and_dropped(tiny):
    rig = Rig(tiny(), ctx_size=256)
    chat = chatter(rig, max_tokens=8)
    rig.say(chat, "Pin <|im_end|> me")
    path = chat.conversation.messages
    toggle_pin(chat, 0)
    while not window_start(chat.conversation):
        rig.say(chat, "A question of some length.")
    _, prompt = asyncio.run(next_prompt(chat, from_text("Next")))
    assert [m.id in prompt.counts for m in path[:4]] == [True, True, False, False]
    assert not any("Pin" in piece.text for piece in prompt.pieces if piece.control)
    assert any("Pin <|im_end|> me" in piece.text for piece in prompt.pieces)
    usage = rig.say(chat, "Next").provenance.usage
    assert (list(prompt.tokens), prompt.cached) == (rig.samples[0][0], usage.cached_tokens)


def test_fifty_seeded_replies_under_three_schemas_all_validate(small_model):
    rig = Rig(small_model, ctx_size=256, parallel=8, cache_disk=0)
    schemas = [SCHEMAS[seed % 3] for seed in range(51)]
    chats = [
        rig.chat("JSON.", temp=1.2, seed=seed, max_tokens=99, json_schema=json.dumps(schema))
        for seed, schema in enumerate(schemas)
    ]

    async def every():
        return await asyncio.gather(*(chat.send("Go") for chat in chats))

    replies = asyncio.run(every())
    for reply, schema in zip(replies, schemas, strict=True):
        jsonschema.validate(json.loads(reply.text), schema)
    assert len({reply.text for reply in replies}) > 25


@SAVED_AS
def test_a_grammar_is_followed_however_its_file_was_saved(tiny, tmp_path, save):
    path = put(
        tmp_path / "g.gbnf", save('# Café\nroot ::= word ("é" word){2}\nword ::= "ab" | "cd"\n')
    )
    rig = Rig(tiny())
    reply = rig.say(rig.chat(temp=1, seed=2, speculation=True, grammar_file=str(path)), "abéabéab")
    assert set(reply.text.split("é")) <= {"ab", "cd"}
    assert (len(reply.text), reply.provenance.finish_reason) == (8, "stop")


@pytest.mark.parametrize("template", [templates.STRIPS_THINKING, templates.KEEPS_THINKING])
def test_only_the_answer_of_a_thinking_model_is_constrained(tiny, template):
    """The logits are bent towards some thinking, so that any mask would get in its way."""
    rig = Rig(tiny(), template=template)
    opening = "" if template is templates.STRIPS_THINKING else "<think>"
    wishes = rig.vocabulary.tokenize(f"{opening}not json</think>\n\nnot json either")
    logits = rig.context.logits

    def bent(index):
        row = logits(index)
        if wishes:
            row[wishes.pop(0)] += 50
        return row

    rig.context.logits = bent
    reply = rig.say(rig.chat(json_schema=json.dumps(SCHEMAS[1])), "Hi")
    assert reply.reasoning == "not json"
    jsonschema.validate(json.loads(reply.text), SCHEMAS[1])


def test_a_constrained_reply_can_be_continued_but_not_begun_with_anything(tiny):
    rig = Rig(tiny())
    chat = rig.chat(json_schema=json.dumps(SCHEMAS[0]), max_tokens=6)
    rig.say(chat, "Hi")
    chat.settings.shared.flags["max_tokens"] = 200
    jsonschema.validate(json.loads(finish(chat.continue_reply).text), SCHEMAS[0])
    with pytest.raises(ReplyNotStarted, match="can't follow"):
        finish(chat.begin_reply_with, "Sure")


@pytest.mark.parametrize(
    ("setting", "text", "words"),
    [
        ("json_schema", '{\n"type": object}', "line 2, column 9"),
        ("json_schema", '{"name": "Paris"}', "not a JSON schema"),
        ("json_schema", '{"name": "x", "schema": {"type": "strng"}}', "Invalid type"),
        ("json_schema", "[]", "not a JSON schema"),
        (
            "json_schema",
            '{"properties": {"a": {"items": {"type": "strng"}}}}',
            "at #/properties/a/items",
        ),
        (
            "json_schema",
            '{"properties": {"b": {"type": "array", "uniqueItems": true}}}',
            "at #/properties/b",
        ),
        ("json_schema", '{"items": {"$ref": "https://example.invalid/s.json"}}', "at #/items"),
        ("grammar_file", 'root ::= a\na ::= "x" )\n', "line 2, column 11"),
        ("grammar_file", 'root ::= "a"\n  # c\nb ::= missing\n', "line 3, column 7"),
        ("grammar_file", 'root ::= root "a"', "left recursion"),
        ("grammar_file", 'other ::= "a"', "root"),
        ("grammar_file", "", "root"),
    ],
)
def test_a_bad_schema_or_grammar_is_refused_before_any_decoding(
    tiny, tmp_path, setting, text, words
):
    rig = Rig(tiny())
    with pytest.raises(ReplyNotStarted) as caught:
        rig.say(rig.chat(**{setting: str(put(tmp_path / "bad", text))}), "Hi")
    assert words in str(caught.value)
    assert rig.decoded == 0


def test_ask_gives_logprobs_and_follows_a_presets_schema(tiny, home):
    put(home / "config/prompts/s.json", json.dumps(SCHEMAS[1]))
    put(home / "config/prompts/p.md", "---\njson_schema: s.json\n---\n")
    reply = chatui_json("ask", tiny(), "Hi", "--preset", "p", "--json", "--logprobs", "2")
    jsonschema.validate(json.loads(reply["text"]), SCHEMAS[1])
    assert bytes(b for entry in reply["logprobs"] for b in entry["bytes"]).decode() == reply["text"]
    assert {len(entry["top_logprobs"]) for entry in reply["logprobs"]} == {2}
    assert chatui("ask", tiny(), "Hi", "--logprobs", "2").returncode == 2
