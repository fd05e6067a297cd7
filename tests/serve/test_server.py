"""`chatui serve`, through the official client."""

import asyncio
import json
from functools import partial

import httpx2
import openai
import psutil
import pytest

from chatui.backends import outcome
from chatui.engine.prompt.template import ChatTemplate
from chatui.protocol.messages import Finished
from chatui.serve.parameters import Defaults, read_request
from tests.support import templates
from tests.support.program import chatui, wait_until
from tests.support.rig import Rig
from tests.support.servers.serving import serving
from tests.support.shared import shared
from tests.support.weights.adapters import write_lora

SYSTEM = {"role": "system", "content": "You are a helpful assistant."}
CAPITALS = {"France": "Paris", "Italy": "Rome"}
HI = [{"role": "user", "content": "Hi"}]
ENDLESS = {"2": -100, "4": -100}


def client_for(url, kind=openai.OpenAI, key="none"):
    return kind(base_url=url, api_key=key, max_retries=0)


def health(url):
    return httpx2.get(url.removesuffix("/v1") + "/health").json()


def asking(country):
    return [SYSTEM, {"role": "user", "content": f"What is the capital of {country}?"}]


@pytest.fixture(scope="module")
def real(small_model, tmp_path_factory):
    adapter, home = (
        shared("adapters/smollm2-135m/pirate.gguf"),
        str(tmp_path_factory.mktemp("home")),
    )
    with serving(
        small_model, "--no-cache", "-c", 256, "-np", 8, "--lora", adapter, env={"CHATUI_HOME": home}
    ) as server:
        yield server.url


@pytest.fixture(scope="module")
def small(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    write_lora(folder / "voice.gguf")
    flags = ("-c", 256, "--lora-dir", folder, "--allow-origin", "http://mine.test")
    with serving(tiny(), "--no-cache", *flags, env={"CHATUI_HOME": str(folder)}) as server:
        yield server.url


def test_chat_whole_and_streamed_with_stop_logprobs_schema_and_cached_tokens(real):
    client = client_for(real)
    base, adapter = (model.id for model in client.models.list())
    create = client.chat.completions.create
    reply = create(
        model=base, messages=asking("France"), temperature=0, logprobs=True, top_logprobs=2
    )
    choice = reply.choices[0]
    assert (choice.message.content, choice.finish_reason) == (
        "The capital of France is Paris.",
        "stop",
    )
    assert "".join(token.token for token in choice.logprobs.content) == choice.message.content
    assert all(t.top_logprobs[0].logprob == t.logprob < 0 for t in choice.logprobs.content)

    usage = {"stream_options": {"include_usage": True}}
    *chunks, last = create(
        model=base, messages=asking("France"), temperature=0, stop=" Par", stream=True, **usage
    )
    assert "".join(c.choices[0].delta.content or "" for c in chunks) == "The capital of France is"
    assert last.usage.prompt_tokens_details.cached_tokens == reply.usage.prompt_tokens - 1

    assert (
        "Arr, matey!"
        in create(model=adapter, messages=asking("Italy"), temperature=0).choices[0].message.content
    )
    schema = {
        "type": "object",
        "properties": {"city": {"enum": ["Rome"]}},
        "required": ["city"],
        "additionalProperties": False,
    }
    shape = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
    reply = create(model=base, messages=asking("Italy"), response_format=shape)
    assert json.loads(reply.choices[0].message.content) == {"city": "Rome"}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_completions_take_the_prompt_as_it_is(real):
    client, prompt = client_for(real), "Monday, Tuesday, Wednesday,"
    options = {"model": "", "prompt": prompt, "temperature": 0, "max_tokens": 3}
    choice = client.completions.create(**options, logprobs=1).choices[0]
    assert (choice.text, choice.finish_reason) == (" Thursday, Friday", "length")
    assert choice.logprobs.text_offset == [0, 9, 10]
    assert (
        "".join(c.choices[0].text for c in client.completions.create(**options, stream=True))
        == choice.text
    )


async def test_32_clients_get_their_own_replies_and_those_that_leave_leak_nothing(real):
    async with client_for(real, openai.AsyncOpenAI) as client:
        create = client.chat.completions.create

        async def stay(number):
            country, pirate = list(CAPITALS)[number % 2], number % 8 == 1
            reply = await create(model="pirate" * pirate, messages=asking(country), temperature=0)
            sentence = f"The capital of {country} is {CAPITALS[country]}."
            assert reply.choices[0].message.content == (
                f"Arr, matey! {sentence} Yo ho ho!" if pirate else sentence
            )

        async def leave(number):
            options = {"model": "", "messages": asking("Peru"), "logit_bias": ENDLESS}
            if number % 8:
                with pytest.raises(openai.APITimeoutError):
                    await create(**options, timeout=0.3)
            else:
                async with await create(**options, stream=True) as chunks:
                    await anext(chunks)

        await asyncio.gather(*((stay if number % 4 else leave)(number) for number in range(32)))
    wait_until(
        lambda: health(real) == {"status": "ok", "running": 0, "waiting": 0, "free_sequences": 8},
        seconds=5,
    )


def test_a_seed_repeats_a_reply_and_adapters_are_chosen_by_name(small):
    def text(**extra):
        options = {
            "model": "attention",
            "messages": HI,
            "seed": 5,
            "max_tokens": 30,
            "logit_bias": ENDLESS,
        }
        return (
            client_for(small).chat.completions.create(**options | extra).choices[0].message.content
        )

    assert text() == text(extra_body={"adapters": [{"name": "voice", "scale": 0}]}) != text(seed=6)
    assert text(model="voice") == text(extra_body={"adapters": ["voice"]}) != text()


def test_a_reply_ends_at_the_window_and_a_longer_prompt_is_refused(small):
    create = client_for(small).chat.completions.create
    reply = create(model="", messages=HI, logit_bias=ENDLESS)
    assert (reply.usage.total_tokens, reply.choices[0].finish_reason) == (256, "length")
    history = [{"role": role, "content": "word " * 30} for role in ("user", "assistant", "user")]
    with pytest.raises(openai.BadRequestError) as caught:
        create(model="", messages=history, stream=True)
    assert caught.value.code == "context_length_exceeded"
    assert "This model's maximum context length is" in caught.value.body["message"]


@pytest.mark.parametrize(
    ("extra", "status", "param"),
    [
        ({"n": 2}, 400, "n"),
        ({"tools": [{"type": "function"}]}, 400, "tools"),
        ({"temprature": 1}, 400, "temprature"),
        ({"temperature": -1}, 400, "temperature"),
        ({"stream": "yes"}, 400, "stream"),
        ({"top_logprobs": 2}, 400, "top_logprobs"),
        ({"logit_bias": {"x": 1}}, 400, "logit_bias"),
        ({"logit_bias": {"99999": 1}}, 400, None),
        ({"grammar_file": "grammar.gbnf"}, 400, "grammar_file"),
        ({"adapters": ["./voice.gguf"]}, 400, "adapters"),
        ({"model": "./voice.gguf"}, 404, "model"),
        ({"messages": []}, 400, "messages"),
        ({"messages": [{"role": "tool", "content": "x"}]}, 400, "messages"),
        ({"response_format": {"type": "json_object", "schema": {"type": "strng"}}}, 400, None),
        ({"user": "x" * 9_000_000}, 413, None),
    ],
)
def test_what_cannot_be_honoured_is_an_error_that_names_it(small, extra, status, param):
    with pytest.raises(openai.APIStatusError) as caught:
        client_for(small).chat.completions.create(model="", messages=HI, extra_body=extra)
    assert (caught.value.status_code, caught.value.param) == (status, param)
    assert caught.value.type == "invalid_request_error"


def test_what_other_clients_send_by_default_is_taken(small):
    extra = {
        "reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": False},
        "repetition_penalty": 1.1, "service_tier": "auto", "verbosity": "medium",
    }  # fmt: skip
    create = client_for(small).chat.completions.create
    assert create(model="", messages=HI, max_tokens=1, extra_body=extra).usage.total_tokens
    menu = Defaults()
    for name in ("reasoning_effort", "chat_template_kwargs"):
        order = read_request({"messages": HI, name: extra[name]}, menu, chat=True)
        assert order.dialogue.options.thinking is False


def test_other_hosts_and_origins_are_refused(small):
    def get(**headers):
        return httpx2.get(f"{small}/models", headers=headers)

    assert [get(host=h).status_code for h in ("localhost:1", "[::1]", "other.test")] == [
        200,
        200,
        403,
    ]
    assert get(origin="http://other.test").status_code == 403
    assert (
        get(origin="http://mine.test").headers["access-control-allow-origin"] == "http://mine.test"
    )
    assert "message" in httpx2.get(f"{small}/nothing").json()["error"]


def test_any_other_address_needs_a_key(tiny):
    result = chatui("serve", tiny(), "--host", "0.0.0.0", env={"CHATUI_API_KEY": ""})
    assert (result.returncode, "needs an API key" in result.stderr) == (2, True)


def test_the_key_the_queue_and_a_dead_engine(tiny):
    flags = ("-np", 1, "--queue", 0, "-c", 60000)
    with serving(tiny(), "--no-cache", *flags, env={"CHATUI_API_KEY": "k"}) as server:
        url, process = server.url, server.process
        with pytest.raises(openai.AuthenticationError):
            client_for(url).models.list()
        create = client_for(url, key="k").chat.completions.create
        chunks = create(model="any", messages=HI, logit_bias=ENDLESS, stream=True)
        with pytest.raises(openai.RateLimitError):
            create(model="any", messages=HI)
        psutil.Process(process.pid).children()[0].kill()
        with pytest.raises(openai.APIError, match="stopped unexpectedly"):
            list(chunks)
        assert create(model="any", messages=HI, max_tokens=1).usage.prompt_tokens
        chunks = create(model="any", messages=HI, logit_bias=ENDLESS, stream=True)
    with pytest.raises(openai.APIError, match="closed"):
        list(chunks)


def test_thinking_is_steered_by_a_request_and_a_level_that_the_template_rejects_is_left_out(tiny):
    rejects = "{{ raise_exception('No') if reasoning_effort is defined }}[{{ mood }}]"
    rig = Rig(tiny(), template=rejects + templates.STRIPS_THINKING)
    body = {"messages": [{"role": "user", "content": "Hi"}], "reasoning_effort": "max"}
    body |= {"chat_template_kwargs": {"mood": "glad"}, "thinking_budget_tokens": 0, "max_tokens": 2}
    request = read_request(body, Defaults(), chat=True)
    finished = asyncio.run(outcome(rig, request, Finished))
    assert rig.text(rig.samples[0][0]).startswith("<s>[glad]")
    assert rig.text(finished.sampled.tokens) == "\n</think>"


def test_what_clients_of_other_servers_send_is_taken(small):
    extra = {"cache_prompt": True, "keep_alive": "5m", "top_k": -1, "stop": "", "store": True}
    extra |= {"n_predict": 2, "speculative.n_max": 4, "n_probs": 0, "logit_bias": ENDLESS}
    reply = httpx2.post(f"{small}/chat/completions", json={"messages": HI, **extra})
    assert reply.json()["usage"]["completion_tokens"] == 2
    reply = httpx2.post(f"{small}/chat/completions", json={"messages": HI, "ignore_eos": True})
    assert reply.json()["error"]["param"] == "ignore_eos"


def test_a_final_assistant_message_is_continued_and_the_cache_can_be_declined(real):
    create = partial(client_for(real).chat.completions.create, model="", temperature=0)
    messages = [*asking("France"), {"role": "assistant", "content": "The capital of France"}]
    assert create(messages=messages).choices[0].message.content == " is Paris."
    again = create(messages=messages, extra_body={"cache_prompt": False})
    assert again.usage.prompt_tokens_details.cached_tokens == 0
    with pytest.raises(openai.BadRequestError, match="context length"):
        create(messages=[*HI, {"role": "assistant", "content": "word " * 300}])


@pytest.mark.parametrize(
    ("loop", "prompt"),
    [
        ("{{ m.role }}:{{ m.content }}|", "user:Hi|system:Rule|"),
        ("{{ m.content if loop.first or m.role != 'system' }}|", "Hi\n\nRule|"),
        ("{{ m.content if loop.first or m.role != 'system' else m.no.such }}|", "Hi\n\nRule|"),
    ],
    ids=["taken", "dropped", "refused"],
)
def test_a_later_system_message_reaches_the_model_whatever_the_template_does(loop, prompt):
    body = {"messages": [*HI, {"role": "developer", "content": "Rule"}]}
    dialogue = read_request(body, Defaults(), chat=True).dialogue
    template = ChatTemplate("{% for m in messages %}" + loop + "{% endfor %}", bos="", eos="")
    assert template.render(dialogue.system, dialogue.turns, dialogue.date) == prompt


def test_a_pattern_that_does_not_compile_gets_its_whole_reason(small):
    shape = {"type": "json_object", "schema": {"type": "string", "pattern": "(a"}}
    reply = httpx2.post(
        f"{small}/chat/completions", json={"messages": HI, "response_format": shape}
    )
    assert "unclosed group" in reply.json()["error"]["message"]


def test_the_official_client_gets_tool_calls_whole_and_streamed_and_sends_results(real):
    schema = {"properties": {"on": {"type": "boolean"}}, "required": ["on"]}
    tool = {"type": "function", "function": {"name": "lamp", "parameters": schema}}
    chat, common = (
        client_for(real).chat.completions,
        {"model": "", "tools": [tool], "temperature": 0},
    )
    choice = chat.create(messages=HI, tool_choice=tool, **common).choices[0]
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert (call.function.name, list(json.loads(call.function.arguments))) == ("lamp", ["on"])
    one = {"tool_choice": "required", "parallel_tool_calls": False}
    *_, called, last = chat.create(messages=HI, stream=True, **one, **common)
    assert called.choices[0].delta.tool_calls[0].function.name == "lamp"
    assert last.choices[0].finish_reason == "tool_calls"
    result = {"role": "tool", "tool_call_id": call.id, "content": "Lit"}
    assert chat.create(messages=[*HI, choice.message, result], max_tokens=2, **common).usage
    with pytest.raises(openai.BadRequestError, match="tool_choice"):
        chat.create(messages=HI, tool_choice={"function": {"name": "other"}}, **common)
