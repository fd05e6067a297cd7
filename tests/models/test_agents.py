"""Agents' own libraries finish a task through `serve`, and real agents reach it."""

import asyncio
import json
import subprocess
import sys

import agents
import openai
import pytest

from tests.models import agents as programs
from tests.models.convert import FOLDER, GRANITE, real_model
from tests.support.servers.serving import counts_in, serving
from tests.support.shared import ROOT

QUESTION = {"role": "user", "content": "What is the weather in Oslo?"}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL = {"name": "get_weather", "description": "Get the weather in a city."}
WEATHER = "17 degrees and foggy"


@pytest.fixture
def server():
    with serving(real_model(GRANITE), "-c", 2048, "--temp", 0, "--no-cache") as server:
        yield server


def test_anthropics_library_finishes_a_tool_task(server):
    def ask(*messages):
        asked = {"model": "m", "max_tokens": 100, "tools": [TOOL | {"input_schema": CITY}]}
        with server.anthropic().messages.stream(messages=messages, **asked) as stream:
            return stream.get_final_message()

    (call,) = ask(QUESTION).content
    result = {"type": "tool_result", "tool_use_id": call.id, "content": WEATHER}
    answer = ask(
        QUESTION, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}
    )
    assert (call.input, "17" in answer.content[0].text) == ({"city": "Oslo"}, True)
    assert answer.usage.input_tokens < 30


def test_openais_library_finishes_a_tool_task(server):
    def ask(*items):
        tools = [TOOL | {"type": "function", "parameters": CITY}]
        with server.openai().responses.stream(model="m", input=items, tools=tools) as stream:
            return stream.get_final_response()

    (call,) = ask(QUESTION).output
    result = {"type": "function_call_output", "call_id": call.call_id, "output": WEATHER}
    answer = ask(QUESTION, call.model_dump(exclude={"parsed_arguments"}), result)
    assert (json.loads(call.arguments), "17" in answer.output_text) == ({"city": "Oslo"}, True)
    assert answer.usage.input_tokens - answer.usage.input_tokens_details.cached_tokens < 30


def test_openais_agents_finish_a_tool_task(server):
    cities = []

    @agents.function_tool
    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        cities.append(city)
        return WEATHER

    async def run():
        model = agents.OpenAIResponsesModel("m", server.openai(openai.AsyncOpenAI))
        agent = agents.Agent("Helper", model=model, tools=[get_weather])
        result = agents.Runner.run_streamed(agent, QUESTION["content"])
        async for _ in result.stream_events():
            pass
        return result.final_output

    agents.set_tracing_disabled(True)
    assert "17" in asyncio.run(run())
    assert cities == ["Oslo"]


@pytest.mark.skipif(sys.platform != "linux", reason="It needs a network namespace")
@pytest.mark.parametrize("name", programs.ROUNDS)
def test_a_real_agents_second_round_reads_little_on_a_hybrid(tiny, name, monkeypatch):
    monkeypatch.setenv("CHATUI_TEST_MODELS", str(FOLDER))
    programs.install()
    flags = ("-c", "40000", "--stop", "s", "--seed", "1", "--flash-attn", "on")
    command = [sys.executable, "-m", programs.__name__, name, tiny("hybrid-qwen35"), *flags]
    isolated = ["unshare", "--map-root-user", "--net", *command]
    printed = subprocess.run(
        isolated, stdout=subprocess.PIPE, cwd=ROOT, text=True, check=True
    ).stdout
    reused, read, written = counts_in(printed)[-1]
    assert "Refused" not in printed
    assert (reused > 1000, read < reused / 10, written > 0) == (True, True, True), printed
