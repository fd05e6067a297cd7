"""The parser against canitoolcall's fixtures, for the models that have a shared template."""

from functools import cache

from canitoolcall.fixtures import load_fixtures
from canitoolcall.pytest_plugin import assert_conforms, family_for
from canitoolcall.results import ParsedToolCall, ParseResult

from chatui.protocol.tools import read_tools
from tests.support.calls import parsed, template_named

TEMPLATES = {
    "DeepSeek-V3-0324": "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B",
    "DeepSeek-V3.1": "deepseek-ai-DeepSeek-V3.1",
    "DeepSeek-V3.2": "deepseek-ai-DeepSeek-V3.2",
    "DeepSeek-V4-": "deepseek-ai-DeepSeek-V4",
    "gemma-4": "google-gemma-4-31B-it",
    "GLM-4.5": "GLM-4.6",
    "GLM-4.7": "GLM-4.7-Flash",
    "GLM-5": "GLM-5.2",
    "gpt-oss": "openai-gpt-oss-120b",
    "Kimi-K2-": "Kimi-K2-Instruct",
    "Kimi-K2.": "Kimi-K2-Thinking",
    "Llama-3": "meta-llama-Llama-3.3-70B-Instruct",
    "Devstral": "unsloth-mistral-Devstral-Small-2507",
    "Ministral": "mistralai-Ministral-3-14B-Reasoning-2512",
    "Magistral": "Mistral-Small-3.2-24B-Instruct-2506",
    "Mistral-Small": "Mistral-Small-3.2-24B-Instruct-2506",
    "Mistral-7B": "mistralai-Mistral-Nemo-Instruct-2407",
    "Qwen3-Coder": "Qwen3-Coder",
    "Qwen3.": "Qwen3.5-4B",
    "Qwen3-": "Qwen-Qwen3-0.6B",
}


def test_nine_in_ten_conform_and_none_depends_on_how_the_stream_is_split():
    load, tried, failures = cache(template_named), 0, []
    for fixture in load_fixtures():
        if not (
            name := next((n for key, n in TEMPLATES.items() if key in fixture.models[0]), None)
        ):
            continue
        usual = {m.repo: m.default_generation_prompt for m in family_for(fixture).reference_models}
        prompt = fixture.generation_prompt or usual.get(fixture.models[0]) or ""
        tools = read_tools(list(fixture.tools), "it")
        results = {
            (text, reasoning, tuple(ParsedToolCall(call.name, call.arguments) for call in calls))
            for size in (1, 7, 10**6)
            for text, reasoning, calls in [
                parsed(load(name), tools, fixture.raw_output, prompt=prompt, size=size)
            ]
        }
        ((text, reasoning, calls),), tried = results, tried + 1
        try:
            assert_conforms(fixture, ParseResult(text or None, reasoning or None, calls), soft=True)
        except AssertionError as error:
            failures.append(f"{error}\n{fixture.raw_output[:300]!r}")
    print(*failures, f"{tried - len(failures)} of {tried}", sep="\n\n")
    assert len(failures) <= 0.1 * tried > 40
