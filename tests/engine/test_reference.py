"""Against what transformers and llama.cpp's own tests give."""

from datetime import datetime

import pytest

from chatui.engine.native.model import LlamaModel
from chatui.engine.prompt.template import ChatTemplate
from chatui.engine.prompt.tokenizer import PromptTokenizer
from chatui.engine.tokens import Span
from chatui.errors import ChatuiError
from chatui.protocol.dialogue import Turn
from chatui.settings import Loading
from tests.support.rig import Rig
from tests.support.shared import DATA, shared, shared_json


def test_greedy_replies_and_prompt_tokens_match_transformers(small_model):
    rows = [row for row in shared_json("reference-replies.json") if row["adapter"] is None]
    rig = Rig(small_model, ctx_size=256)
    assert rows
    for row in rows:
        system, question = (message["content"] for message in row["messages"])
        assert rig.say(rig.chat(system), question).text == row["reply"]
        assert rig.samples[0][0] == row["prompt_tokens"]


def test_the_converted_model_knows_the_capital_of_france(small_model):
    rig = Rig(small_model, ctx_size=256)
    reply = rig.say(rig.chat("You are a helpful assistant."), "What is the capital of France?")
    assert (reply.text, reply.provenance.finish_reason) == (
        "The capital of France is Paris.",
        "stop",
    )


@pytest.mark.parametrize("name", sorted(p.name for p in DATA.glob("templates/*.jinja")) or ["none"])
def test_prompts_match_transformers(name):
    reference = shared_json("templates/expected.json")
    expected = reference["expected"][name]
    system, *messages = reference["messages"]
    turns = [Turn("", message["role"], message["content"]) for message in messages]
    source = shared(f"templates/{name}").read_text(encoding="utf-8")
    template = ChatTemplate(source, bos=reference["bos_token"], eos=reference["eos_token"])
    try:
        template.check()
        prompt = template.render(system["content"], turns, datetime.fromisoformat(reference["now"]))
    except ChatuiError as error:
        prompt = str(error)
        assert "reference_error" in expected
        assert "--chat-template-file" in prompt
        return
    if "prompt" in expected:
        assert prompt == expected["prompt"]
    else:
        assert all(message["content"] in prompt for message in reference["messages"])


@pytest.mark.parametrize("name", ["gpt-2", "llama-spm", "phi-3"])
def test_tokenizations_match_llama_cpp(name):
    path = shared(f"vocab/{name}.gguf")
    vocabulary = LlamaModel(path, Loading(), lambda _: True, vocabulary_only=True).vocabulary
    tokenizer = PromptTokenizer(vocabulary, "")
    texts = shared(f"vocab/{name}.gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    lines = shared(f"vocab/{name}.gguf.out").read_text().splitlines()
    assert len(lines) > 40
    for text, line in zip(texts, lines, strict=False):
        tokens = tokenizer.tokenize(text, Span(0, len(text)), [], follows_text=False)
        assert tokens == [int(token) for token in line.split()], text
