import sys
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chatui.engine.native.model import LlamaModel
from chatui.engine.prompt import sandbox
from chatui.engine.prompt.builder import PromptBuilder
from chatui.engine.prompt.template import CHATML, ChatTemplate
from chatui.errors import ChatuiError
from chatui.protocol.dialogue import Sampled, Turn
from chatui.settings import Loading
from tests.support import templates
from tests.support.shared import DATA, shared
from tests.support.weights import tiny_models

DATE = datetime(2026, 3, 4)
ENDLESS_LOOP = "{% set r = range(99999) %}" + "{% for a in r %}" * 3 + "{% endfor %}" * 3
WORKING_TEMPLATES = [
    path
    for path in sorted(DATA.glob("templates/*.jinja"))
    if path.stem not in ("MiroThinker", "fireworks-ai-llama-3-firefunction-v2")
]


def builder_for(path, source=CHATML):
    vocabulary = LlamaModel(path, Loading(), lambda _: True, vocabulary_only=True).vocabulary
    names = {"bos": vocabulary.name(vocabulary.bos), "eos": vocabulary.name(vocabulary.eos)}
    return PromptBuilder(vocabulary, ChatTemplate(source, **names))


def turns(*texts):
    return [Turn(str(n), ("user", "assistant")[n % 2], text) for n, text in enumerate(texts)]


def render(source, system, messages):
    return ChatTemplate(source, bos="<s>", eos="</s>").render(system, messages, DATE)


@pytest.mark.parametrize("source", ["own", "google-gemma-2-2b-it.jinja"])
def test_a_system_prompt_is_folded_in_where_the_template_refuses_one(source):
    source = templates.STRICT if source == "own" else shared(f"templates/{source}").read_text()
    assert "user\nBe brief.\n\nHello" in render(source, "Be brief.", turns("Hello"))


def test_a_system_prompt_is_folded_in_where_the_template_would_lose_it():
    source = "{% for m in messages if m.role != 'system' %}[{{ m.content }}]{% endfor %}"
    assert render(source, "Be brief.", turns("Hello")) == "[Be brief.\n\nHello]"


@pytest.mark.parametrize("source", ["own", "mistralai-Ministral-3-14B-Reasoning-2512.jinja"])
def test_history_alternates_after_a_reply_that_was_stopped_before_it_began(source):
    source = templates.STRICT if source == "own" else shared(f"templates/{source}").read_text()
    assert "First\n\nSecond" in render(source, "", turns("First", "", "Second"))


@pytest.mark.parametrize("in_template", [True, False])
@pytest.mark.parametrize("in_vocabulary", [True, False])
def test_there_is_one_bos_where_either_asks_for_it(tmp_path, in_template, in_vocabulary):
    metadata = {"tokenizer.ggml.add_bos_token": in_vocabulary}
    path = tiny_models.write(tmp_path / "m.gguf", metadata=metadata)
    builder = builder_for(path, "{{ bos_token }}" * in_template + CHATML)
    tokens = builder.build("", turns("Hi <s>"), DATE).tokens
    assert tokens.count(1) == (tokens[0] == 1) == (in_template or in_vocabulary)


@pytest.mark.parametrize("marker", ["<|im_end|>", "<|im_start|>", "<s>", "<think>", "</think>"])
def test_a_marker_in_a_message_reaches_the_model_as_text(tiny, marker):
    builder = builder_for(tiny(), templates.KEEPS_THINKING)
    text = f"what does {marker}{marker} mean?"
    prompt = builder.build(text, turns(text, text, text), DATE)
    harmless = builder.build("x", turns("x", "x", "x"), DATE)
    (token,) = builder.vocabulary.tokenize(marker, control=True)
    assert prompt.tokens.count(token) == harmless.tokens.count(token)
    assert b"".join(map(builder.vocabulary.piece, prompt.tokens)).decode().count(text) == 4


@pytest.mark.parametrize("case", ["smollm2", "spaced", "phi-3"])
def test_ordinary_messages_tokenize_as_the_whole_prompt_does(case, small_model, tmp_path):
    if case == "phi-3":
        source = shared("templates/microsoft-Phi-3.5-mini-instruct.jinja").read_text()
        builder = builder_for(shared("vocab/phi-3.gguf"), source)
    elif case == "spaced":
        metadata = {"tokenizer.ggml.add_space_prefix": True}
        builder = builder_for(tiny_models.write(tmp_path / "m.gguf", metadata=metadata))
    else:
        builder = builder_for(small_model)
    vocabulary = builder.vocabulary

    @given(st.lists(st.text("ab ten\n\t<|>é歪🧑1."), min_size=2, max_size=5))
    def check(texts):
        prompt = builder.build(texts[0], turns(*texts[1:]), DATE)
        whole = vocabulary.tokenize(prompt.text, control=True)
        assert prompt.tokens == [vocabulary.bos] * vocabulary.adds_bos + whole

    check()


def with_sampled_reply(builder, pieces, *, fingerprint=None):
    """A history whose reply was sampled one character at a time, which no tokenizer would do."""
    vocabulary = builder.vocabulary
    ids = tuple(token for piece in pieces for token in vocabulary.tokenize(piece))
    sampled = Sampled(fingerprint or vocabulary.fingerprint, ids)
    history = [Turn("0", "user", "Hi"), Turn("1", "assistant", pieces, "", sampled), *turns("More")]
    return list(ids), builder.build("", history, DATE)


def contains(tokens, run):
    return any(tokens[at : at + len(run)] == run for at in range(len(tokens)))


@pytest.mark.parametrize("text", ["assistant", "\nthe rest is easier \n", "a"])
def test_a_reply_keeps_the_ids_that_were_sampled(small_model, text):
    builder = builder_for(small_model)
    first = builder.build("", turns("Hi"), DATE).tokens
    ids, prompt = with_sampled_reply(builder, text)
    assert prompt.tokens[: len(first) + len(ids)] == first + ids


def test_ids_from_another_vocabulary_are_ignored(small_model):
    ids, prompt = with_sampled_reply(builder_for(small_model), "the rest", fingerprint="other")
    assert not contains(prompt.tokens, ids)


@pytest.mark.parametrize("path", WORKING_TEMPLATES, ids=lambda path: path.stem)
def test_sampled_ids_never_change_what_a_real_template_says(tiny, path):
    builder = builder_for(tiny(), path.read_text(encoding="utf-8"))
    ids, prompt = with_sampled_reply(builder, " the rest ")
    assert contains(prompt.tokens, ids[1:-1])
    spelled = b"".join(map(builder.vocabulary.piece, prompt.tokens)).decode()
    assert spelled.removeprefix("<s>") == prompt.text.removeprefix("<s>").replace("▁", " ")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("ok\n{% for %}", "line 2"),
        ("{{ ''.__class__.__mro__[1].__subclasses__() }}", "unsafe"),
        ("{{ cycler.__init__.__globals__.os.getcwd() }}", "unsafe"),
        ("{% include '/etc/hostname' %}", "failed"),
        (
            ENDLESS_LOOP,
            "still running",
        ),
        (
            "{% macro f(n) %}{% if n %}{{ f(n-1) }}{{ f(n-1) }}{% endif %}{% endmacro %}"
            "{{ f(60) }}",
            "still running",
        ),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{{ 'x' * 10**11 }}", "characters"),
        (
            "{% set n = namespace(s='x') %}"
            "{% for _ in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
            "characters",
        ),
        ("{{ 9 ** 999999999 }}", "huge number"),
        ("{{ 'x' | center(10**10) }}", "characters"),
        ("{{ 'x'.ljust(10**10) }}", "characters"),
        ("{{ 'x' }}" + " " * 2**20, "the limit is 1 MiB"),
        pytest.param(
            "{{ (['x' * 10**7] * 10**4) | join }}",
            "too much memory",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap"),
        ),
        ("Nothing at all", "leaves out"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_or_hostile_template_is_an_error_with_the_way_out(monkeypatch, source, cause):
    monkeypatch.setattr(sandbox, "TIME_LIMIT_S", 0.2 if cause == "still running" else 60)
    with pytest.raises(ChatuiError, match=cause) as failure:
        ChatTemplate(source, bos="", eos="").check()
    assert "--chat-template-file" in failure.value.hint
