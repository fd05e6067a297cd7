"""An agent sends its whole history each time, and the engine reads only what is new in it."""

import asyncio
import json

import pytest
from msgspec.structs import replace

from chatui.completion.request import request_for
from chatui.engine.cache.sequence import Sequence
from chatui.files import kv_folder
from chatui.protocol.dialogue import Turn
from chatui.protocol.messages import Accepted, Delta, Progress
from chatui.protocol.tools import ToolCall, definition
from tests.support.calls import source_of
from tests.support.rig import Rig
from tests.support.templates import CALLS_IN_JSON

SCHEMA = {"properties": {"size": {"type": "number"}, "text": {"type": "string"}}}
TOOLS = [definition(name, "Does it. " * 20, SCHEMA) for name in ("write", "read", "list")]
FILE = "A long line of a file. " * 12
ARGUMENTS = f'{{"text":"{FILE}",  "size":1.0}}'
CALL = f'<tool_call>\n{{"name":"write", "arguments":{ARGUMENTS}}}\n</tool_call>'
TAGGED = (
    f"<tool_call>\n<function=write>\n<parameter=text>\n{FILE}\n</parameter>\n"
    "<parameter=size>\n1.0\n</parameter>\n</function>\n</tool_call>"
)
RESULT = "Done."
FRAMING = 110
"""The most that a template puts around a result, in the tiny vocabulary."""


class Agent:
    """It parses each call and writes it out again, as JavaScript would, and drops the thinking."""

    def __init__(self, task="Write it.", system="You are an agent. " * 10, **settings):
        self.system, self.tools = system, TOOLS
        self.turns = [Turn("", "user", task)]
        self._settings = {"tool_grammar": False, "speculation": False} | settings

    def request(self):
        return request_for(self.turns, self._settings, system=self.system, tools=self.tools)

    def round(self, rig, reply=CALL, result=RESULT):
        async def gather():
            return [event async for event in rig.request(self.request())]

        rig.samples = []
        rig.script(reply)
        *events, finished = asyncio.run(gather())
        text = "".join(event.text for event in events if isinstance(event, Delta))
        calls = tuple(ToolCall(call.id, call.name, rewritten(call)) for call in finished.calls)
        self.turns.append(Turn("", "assistant", text, calls=calls))
        self.turns += (Turn("", "tool", result, call_id=call.id) for call in calls)
        return next(event for event in events if isinstance(event, Accepted))


def rewritten(call):
    values = json.loads(call.arguments, parse_float=lambda digits: int(float(digits)))
    return json.dumps(values, sort_keys=True, separators=(",", ":"))


def read(accepted):
    return accepted.prompt_tokens - accepted.cached_tokens


def rig_for(model, template=CALLS_IN_JSON, **loading):
    return Rig(model, template=template, ctx_size=8192, **loading)


def test_a_round_reads_only_its_result_and_is_exact(any_memory):
    rig, agent = rig_for(any_memory), Agent()
    agent.round(rig)
    for _ in range(2):
        assert read(agent.round(rig)) < 30
    assert rig.error_against_cold() < 10 * rig.rounding


@pytest.mark.parametrize(
    ("name", "ending", "reply", "reasoning"),
    [
        ("", "", f"I will.\n\n\n{CALL}", "auto"),
        ("Qwen-Qwen3-0.6B", "", f"<think>Let me see.</think>{CALL}\n{CALL}", "on"),
        ("Qwen-Qwen3-0.6B", "", CALL, "off"),
        ("Qwen3.5-4B", "", f"Let me see.\n</think>\n\nI will.\n{TAGGED}", "on"),
        ("Qwen3-Coder", "", TAGGED, "auto"),
        ("mistralai-Ministral-3-14B-Reasoning-2512", "", f"[TOOL_CALLS]write[ARGS]{ARGUMENTS}", ""),
        (
            "google-gemma-4-31B-it",
            "<|tool_response>",
            f'<|tool_call>call:write{{text:<|"|>{FILE}<|"|>,size:1.0}}<tool_call|>',
            "off",
        ),
        (
            "openai-gpt-oss-120b",
            "<|call|>",
            "<|channel|>analysis<|message|>Let me see.<|end|><|start|>assistant"
            f"<|channel|>commentary to=functions.write <|constrain|>json<|message|>{ARGUMENTS}",
            "auto",
        ),
    ],
    ids=["plain", "thinking", "not thinking", "opened", "tags", "mistral", "gemma", "harmony"],
)
def test_a_call_goes_back_as_it_was_written_in_every_family(tiny, name, ending, reply, reasoning):
    source = source_of(name).replace(ending or "<|im_end|>", "<|im_end|>")
    rig, agent = rig_for(tiny("hybrid"), source), Agent(reasoning=reasoning or "auto")
    reads = [read(agent.round(rig, reply)) for _ in range(3)]
    prompt = rig.text(rig.samples[0][0])
    assert max(reads[1:]) < FRAMING
    assert prompt.count(reply) == 2
    assert prompt.count(RESULT) == 2 * len(agent.turns[1].calls)


def test_a_call_that_the_client_has_changed_goes_in_as_changed(tiny):
    rig, agent = rig_for(tiny()), Agent()
    agent.round(rig)
    (call,) = agent.turns[1].calls
    agent.turns[1] = replace(agent.turns[1], calls=(replace(call, arguments='{"text": "Other"}'),))
    accepted = agent.round(rig)
    prompt = rig.text(rig.samples[0][0])
    assert (FILE in prompt, "Other" in prompt) == (False, True)
    assert accepted.reread == ""  # Little was read.


def test_a_later_system_message_before_a_call_stays(tiny):
    rig = rig_for(tiny(), source_of("unsloth-mistral-Devstral-Small-2507"))
    agent = Agent()
    agent.turns.append(Turn("", "system", "A NEW RULE"))
    for _ in range(2):
        agent.round(rig, f"[TOOL_CALLS]write[ARGS]{ARGUMENTS}")
    assert "A NEW RULE" in rig.text(rig.samples[0][0])


def test_a_new_question_drops_old_thinking_and_rereads_only_the_last_exchange(tiny):
    rig, agent = rig_for(tiny("hybrid"), source_of("Qwen-Qwen3-0.6B")), Agent(task=FILE * 3)
    first = agent.round(rig, f"<think>PONDER</think>{CALL}")
    for _ in range(5):
        agent.round(rig, f"<think>PONDER</think>{CALL}")
    agent.round(rig, "It is written.")
    agent.turns.append(Turn("", "user", "Thanks."))
    accepted = agent.round(rig, "Bye.")
    assert "PONDER" not in rig.text(rig.samples[0][0])
    assert accepted.cached_tokens == first.prompt_tokens - len(rig.info.invocation)
    assert accepted.reread == "the chat template has rewritten an earlier message"


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_a_retry_and_a_question_on_the_side_spare_a_loop_whose_template_rewrites(tiny, kind):
    rig = rig_for(tiny(kind), source_of("Qwen3.5-4B"))
    main, side, reply = Agent(), Agent(), f"Let me see.\n</think>\n\n{TAGGED}"
    for _ in range(5):
        main.round(rig, reply)
    del main.turns[-2:]
    assert read(main.round(rig, reply)) < 30
    side.turns = [*main.turns, Turn("", "user", "Summarise.")]
    side.round(rig, "</think>No.")
    assert read(main.round(rig, reply)) < FRAMING


def test_a_round_goes_on_in_the_same_cells_without_a_copy(tiny, monkeypatch):
    rig, agent = rig_for(tiny(), parallel=4), Agent()
    monkeypatch.setattr(Sequence, "snapshot", lambda _: pytest.fail("It was copied."))
    for _ in range(3):
        agent.round(rig)
    assert rig.engine.model.pool.free_sequences == 4


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
@pytest.mark.parametrize("cache_ram", [2048, 0], ids=["parked", "on disk"])
def test_a_side_request_or_a_subagent_costs_the_main_thread_nothing(tiny, kind, cache_ram):
    rig, main = rig_for(tiny(kind), cache_ram=cache_ram), Agent()
    main.round(rig)
    for other in (Agent("A title?", "Name it."), Agent("Look.", main.system + "Help."), Agent("?")):
        for _ in range(3):
            other.round(rig)
        rig.engine.model.pool.flush()
        assert read(main.round(rig)) < 30


def test_an_agent_that_forks_for_many_rounds_comes_back_to_a_hybrids_checkpoint(tiny):
    rig, main, fork = rig_for(tiny("hybrid")), Agent(), Agent()
    for _ in range(2):
        main.round(rig)
    fork.turns = [*main.turns[:-1], replace(main.turns[-1], text="Forked."), Turn("", "user", "Go")]
    for _ in range(6):
        fork.round(rig)
    assert read(main.round(rig)) < 30


def test_a_hybrid_learns_where_sessions_differ(tiny):
    rig = rig_for(tiny("hybrid"))
    sessions = [Agent(system=f"{FILE * 2} Folder {name}.") for name in "XYZ"]
    _, second, third = (session.round(rig) for session in sessions)
    assert (second.cached_tokens, third.cached_tokens > len(FILE)) == (0, True)


def test_a_restart_loses_nothing_and_rounds_share_a_file(any_memory):
    agent, other = Agent(), Agent("Another task.")
    for life in range(3):
        rig = rig_for(any_memory)
        for each in (agent, other, agent):
            accepted = each.round(rig)
            assert life == 0 or read(accepted) < 30
        rig.engine.close()
    assert len(kv_folder.listing()) <= 3


def test_a_retry_goes_on_from_where_the_read_had_got_to(any_memory):
    rig, agent = rig_for(any_memory), Agent(task=FILE * 8)

    async def give_up():
        request, done = agent.request(), 0
        async for event in rig.request(request):
            if isinstance(event, Progress) and (done := event.done) > event.total // 2:
                rig.cancel(request.id)
        return done

    done = asyncio.run(give_up())
    accepted = agent.round(rig)
    assert 0 < done == accepted.cached_tokens < accepted.prompt_tokens - 1


@pytest.mark.parametrize(
    ("change", "place"),
    [
        (lambda agent: setattr(agent, "system", f"Now. {agent.system}"), "the system prompt"),
        (lambda agent: setattr(agent, "tools", TOOLS[:2]), "tool 3"),
        (lambda agent: setattr(agent, "tools", TOOLS[::2]), "tool 2"),
        (lambda a: a.turns.__setitem__(2, replace(a.turns[2], text="Cut")), "tool result 1"),
        (lambda agent: agent.turns.__setitem__(0, Turn("", "user", "No")), "user message 1"),
    ],
)
def test_a_reread_names_the_first_difference_even_after_a_restart(tiny, change, place):
    rig, agent = rig_for(tiny()), Agent()
    assert [agent.round(rig).reread for _ in range(2)] == ["", ""]
    rig.engine.close()
    change(agent)
    assert agent.round(rig_for(tiny())).reread == f"it first differs at {place}"
