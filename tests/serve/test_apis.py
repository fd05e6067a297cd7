"""Anthropic's Messages and OpenAI's Responses, through the official clients."""

import base64
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx2
import openai
import pytest

from chatui.errors import ChatuiError
from chatui.protocol.messages import Accepted, Finished
from chatui.protocol.tools import ToolCall, decode_tools
from chatui.serve.apis.messages import Messages
from chatui.serve.apis.responses import Responses
from chatui.serve.parameters import Defaults, read_request
from tests.support import templates
from tests.support.encodings import put
from tests.support.media import picture, write_projector
from tests.support.servers.serving import serving

SYSTEM = "You are a helpful assistant."
FRANCE = [{"role": "user", "content": "What is the capital of France?"}]
LAMP = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
PNG = base64.b64encode(picture().data).decode()
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
KEY = {"x-api-key": "k"}


@pytest.fixture(scope="module")
def real(small_model, tmp_path_factory):
    env = {"CHATUI_HOME": str(tmp_path_factory.mktemp("home"))}
    with serving(small_model, "--no-cache", "-c", 512, "--temp", 0, env=env) as server:
        yield server


@pytest.fixture(scope="module")
def thinker(tiny, tmp_path_factory):
    """It sees, always thinks, never ends a reply, writes one at a time, and has a key."""
    folder = tmp_path_factory.mktemp("home")
    write_projector(folder / "mmproj-F16.gguf")
    model = shutil.copy(tiny(), folder / "tiny.gguf")
    template = put(folder / "template", templates.STRIPS_THINKING)
    flags = ("--no-cache", "-c", 60000, "-np", 1, "--chat-template-file", template, "--seed", 1)
    biases = ("--logit-bias", "2-inf", "--logit-bias", "4-inf", "--reasoning-budget", 20)
    env = {"CHATUI_HOME": str(folder), "CHATUI_API_KEY": "k"}
    with serving(model, *flags, *biases, env=env) as server:
        yield server


def dialogue_of(api):
    return read_request(api.request, Defaults(), chat=True).dialogue


def test_a_message_is_the_same_whole_streamed_and_counted(real):
    messages = real.anthropic().messages
    asked = {"model": "claude-haiku-4-5", "system": SYSTEM, "messages": FRANCE}
    whole = messages.create(**asked, max_tokens=50)
    with messages.stream(**asked, max_tokens=50) as stream:
        streamed = stream.get_final_message()
    assert whole.content[0].text == streamed.content[0].text == "The capital of France is Paris."
    assert (streamed.stop_reason, streamed.usage.input_tokens) == ("end_turn", 1)
    total = 1 + streamed.usage.cache_read_input_tokens
    assert messages.count_tokens(**asked).input_tokens == total
    real.line_with(f"{total - 1} tokens reused, 1 read, {whole.usage.output_tokens} written, ")


def test_a_message_says_why_it_stopped(real):
    asked = {"model": "m", "system": SYSTEM, "messages": FRANCE}
    stopped = real.anthropic().messages.create(**asked, max_tokens=50, stop_sequences=["x", " is"])
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", " is")
    assert real.anthropic().messages.create(**asked, max_tokens=2).stop_reason == "max_tokens"


def test_a_tool_round_in_messages_reads_only_its_result_under_a_new_stamp(real):
    def ask(stamp, history, **more):
        header = f"x-anthropic-billing-header: cc_version=2.1; cch={stamp};"
        system = [{"type": "text", "text": text} for text in (header, SYSTEM)]
        tools = [{"name": "lamp", "input_schema": LAMP}, {"type": "web_search_1", "name": "web"}]
        asked = {"model": "m", "system": system, "tools": tools, "messages": history}
        with real.anthropic().messages.stream(**asked, **more) as stream:
            return stream.get_final_message()

    first = ask(1, FRANCE, max_tokens=50, tool_choice={"type": "tool", "name": "lamp"})
    (call,) = first.content
    assert (first.stop_reason, call.name, list(call.input)) == ("tool_use", "lamp", ["on"])
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "Lit"}
    history = [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    usage = ask(2, FRANCE + history, max_tokens=1).usage
    before = first.usage.input_tokens + first.usage.cache_read_input_tokens
    assert usage.cache_read_input_tokens == before + first.usage.output_tokens


def test_a_response_is_the_same_whole_and_streamed(real):
    responses = real.openai().responses
    asked = {"model": "m", "instructions": SYSTEM, "input": FRANCE[0]["content"]}
    whole = responses.create(**asked)
    with responses.stream(**asked) as stream:
        numbers = [event.sequence_number for event in stream]
        streamed = stream.get_final_response()
    assert whole.output_text == streamed.output_text == "The capital of France is Paris."
    assert numbers == list(range(len(numbers)))
    assert streamed.usage.input_tokens_details.cached_tokens == whole.usage.input_tokens - 1
    cut = responses.create(**asked, max_output_tokens=2)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")


def test_a_tool_round_in_responses_keeps_its_namespace_and_reads_only_its_result(real):
    lamp = {"type": "function", "name": "lamp", "parameters": LAMP}
    tools = [{"type": "namespace", "name": "home", "tools": [lamp]}, {"type": "web_search"}]
    create = real.openai().responses.create
    asked = {"model": "m", "tools": tools, "parallel_tool_calls": False}
    *_, done, last = create(**asked, input=FRANCE, tool_choice="required", stream=True)
    call, usage = done.item, last.response.usage
    assert (done.type, call.namespace, call.name) == ("response.output_item.done", "home", "lamp")
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Lit"}
    second = create(**asked, input=[*FRANCE, call, result], max_output_tokens=1)
    assert second.usage.input_tokens_details.cached_tokens == usage.total_tokens


def test_a_custom_tool_is_a_function_of_one_string():
    patch = {"type": "custom", "name": "patch", "format": {"definition": "start: /x+/"}}
    api = Responses({"input": "Hi", "tools": [patch]})
    (tool,) = decode_tools(dialogue_of(api).options.tools)
    assert ("start: /x+/" in tool["description"], tool["parameters"]["required"]) == (1, ["input"])
    api.open(Accepted("", 0, 0))
    api.close(Finished("", "tool_calls", calls=(ToolCall("c", "patch", '{"input": "xx"}'),)))
    (call,) = api.whole()["output"]
    assert (call["type"], call["input"]) == ("custom_tool_call", "xx")
    thought = {"type": "reasoning", "summary": [], "content": None}
    said, note = ({"role": role, "content": "Words"} for role in ("assistant", "developer"))
    result = {"type": "custom_tool_call_output", "call_id": "c", "output": "Done"}
    turns = dialogue_of(Responses({"input": [*FRANCE, thought, said, call, note, result]})).turns
    assert [turn.role for turn in turns] == ["user", "assistant", "tool", "system"]
    assert (turns[1].text, turns[1].calls[0].values()) == ("Words", {"input": "xx"})


@pytest.mark.parametrize("joint", ["", "\n", "\n\n"])
def test_a_stamp_is_dropped_with_none_of_the_prompt(joint):
    system = f"x-anthropic-billing-header: cc_version=2.1.a; cch=f00;{joint}Be brief; be kind."
    assert dialogue_of(Messages({"system": system, "messages": FRANCE})).system == system[-18:]


def test_thinking_has_a_block_or_an_item_of_its_own_and_is_taken_back(thinker):
    thinking = {"type": "enabled", "budget_tokens": 20}
    asked = {"model": "m", "messages": FRANCE, "max_tokens": 40, "thinking": thinking}
    with thinker.anthropic("k").messages.stream(**asked) as stream:
        message = stream.get_final_message()
    with thinker.openai(key="k").responses.stream(
        model="m", input=FRANCE, max_output_tokens=40
    ) as stream:
        *_, last = stream
    (thought, text), (reasoning, said) = message.content, last.response.output
    assert thought.thinking == reasoning.content[0].text != ""
    assert text.text == said.content[0].text != ""
    blocks = [block.model_dump() for block in message.content]
    items = [item.model_dump() for item in last.response.output]
    for api in (
        Messages({"messages": [*FRANCE, {"role": "assistant", "content": blocks}, *FRANCE]}),
        Responses({"input": [*FRANCE, *items, *FRANCE]}),
    ):
        assert dialogue_of(api).turns[1].reasoning == thought.thinking


def test_a_picture_is_seen_in_a_message_an_item_and_a_result(thinker, real):
    def tokens(server, content):
        call = {"type": "tool_use", "id": "c", "name": "look", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "c", "content": content}
        history = [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
        count = server.anthropic("k").messages.create(model="m", messages=FRANCE + history, **one)
        return count.usage.input_tokens + count.usage.cache_read_input_tokens

    one = {"max_tokens": 1}
    assert tokens(thinker, [IMAGE]) != tokens(thinker, "[image: image_url]")
    assert tokens(real, [IMAGE]) == tokens(real, "[image: image_url]")
    shown = [{"role": "user", "content": [IMAGE]}]
    part = {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"}
    for api in (
        Messages({"messages": shown}),
        Responses({"input": [{**shown[0], "content": [part]}]}),
    ):
        assert dialogue_of(api).turns[0].media[0].data == picture().data
    with pytest.raises(anthropic.BadRequestError, match="can't see pictures"):
        real.anthropic().messages.create(model="m", messages=shown, **one)


def test_a_stream_that_waits_in_the_queue_is_not_silent(thinker):
    body = {"stream": True, "messages": FRANCE}
    signs = {
        "chat/completions": (body, ": ping"),
        "messages": (body, "event: ping"),
        "responses": ({"stream": True, "input": "Hi"}, "event: response.in_progress"),
    }
    with httpx2.Client(base_url=thinker.url, headers=KEY, timeout=60) as client:

        def post(route, document):
            return client.send(client.build_request("POST", route, json=document), stream=True)

        endless = post("chat/completions", body)
        with ThreadPoolExecutor() as pool:
            waiting = list(pool.map(post, signs, (document for document, _ in signs.values())))
        for reply, (_, sign) in zip(waiting, signs.values(), strict=True):
            assert sign in reply.iter_lines()
        for reply in (endless, *waiting):
            reply.close()
    thinker.line_with("the client left")


@pytest.mark.parametrize(
    ("route", "body", "named"),
    [
        ("messages", "{", "not JSON"),
        ("messages", [], "JSON object"),
        ("messages", {}, "messages"),
        ("messages", {"messages": [{"role": "user", "content": [{"type": "holo"}]}]}, "holo"),
        ("messages", {"messages": [{"role": "\ud800", "content": ""}]}, "can't take"),
        ("messages", {"messages": FRANCE, "max_tokens": "many"}, "max_tokens"),
        ("messages/count_tokens", {"messages": 1}, "messages"),
        ("responses", {"input": [{"type": "holo"}]}, "holo"),
        ("responses", {"input": "Hi", "previous_response_id": "resp_1"}, "stores no responses"),
        ("responses", {"input": [{"type": "item_reference", "id": "1"}]}, "stores no responses"),
        (
            "responses",
            {"input": [{"type": "function_call_output", "call_id": "c7", "output": ""}]},
            "c7",
        ),
    ],
)
def test_a_faulty_request_gets_its_own_apis_error(real, route, body, named):
    content = body if isinstance(body, str) else json.dumps(body)
    reply = httpx2.post(f"{real.url}/{route}", content=content)
    error = reply.json()["error"]
    assert (reply.status_code, error["type"]) == (400, "invalid_request_error")
    assert named in error["message"]
    assert reply.json().get("type") == (None if route == "responses" else "error")


def test_too_long_a_prompt_is_refused_in_the_form_that_makes_an_agent_compact(real):
    long = [{"role": "user", "content": "SECRET " * 600}]
    with pytest.raises(anthropic.BadRequestError, match=r"is too long: \d+ tokens > 512 maximum"):
        real.anthropic().messages.create(model="m", messages=long, max_tokens=1, stream=True)
    assert real.anthropic().messages.count_tokens(model="m", messages=long).input_tokens > 600
    *_, last = real.openai().responses.create(model="m", input=long, stream=True)
    assert (last.type, last.response.error.code) == ("response.failed", "context_length_exceeded")
    with pytest.raises(openai.BadRequestError, match="maximum context length"):
        real.openai().responses.create(model="m", input=long)
    real.line_with("Refused with 400")
    assert "SECRET" not in "".join(real.log)


def test_a_key_works_in_either_header_and_from_a_container_but_not_from_a_web_page(thinker):
    def status(**headers):
        return httpx2.get(f"{thinker.url}/models", headers=headers).status_code

    container = "host.docker.internal:8080"
    assert status(**KEY, host=container) == status(authorization="Bearer k", host=container) == 200
    assert (status(host=container), status(**KEY, origin="http://other.test")) == (401, 403)
    with pytest.raises(anthropic.AuthenticationError) as caught:
        thinker.anthropic("wrong").messages.create(model="m", messages=FRANCE, max_tokens=1)
    assert caught.value.body["type"] == "error"


def test_a_pdf_is_refused_from_the_user_and_only_named_in_a_result():
    pdf = {"type": "document", "source": {"type": "base64", "data": "JVBERi0="}}
    call = {"type": "tool_use", "id": "c", "name": "read", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": [pdf]}
    history = [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    assert "not as a PDF" in dialogue_of(Messages({"messages": FRANCE + history})).turns[-1].text
    with pytest.raises(ChatuiError, match="not as a PDF"):
        Messages({"messages": [{"role": "user", "content": [pdf]}]})


def test_a_model_that_would_stop_while_thinking_still_answers_in_its_schema(thinker):
    shape = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"enum": ["a"]}}}
    create = thinker.openai(key="k").chat.completions.create
    reply = create(model="m", messages=FRANCE, response_format=shape, logit_bias={"4": 100})
    assert reply.choices[0].message.content == '"a"'
