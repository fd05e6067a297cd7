"""What must hold for any input to each parser that is our own.

    make fuzz ARGS="TARGET [-max_total_time=600]"

The suite runs the same checks on seeded mutations of the samples.
"""

import functools
import json
import random
import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import fromstring

if __name__ == "__main__":
    import atheris

with atheris.instrument_imports(["chatui"]) if __name__ == "__main__" else nullcontext():
    from rich.cells import cell_len

    from chatui.attachments.formats.pdf_layout import lay_out
    from chatui.attachments.formats.pdf_tables import Span, Tables
    from chatui.conversation.legacy import parse_tags
    from chatui.conversation.parts import render
    from chatui.conversation.store import ConversationStore
    from chatui.engine.prompt.template import ChatTemplate
    from chatui.engine.sampling.detokenizer import Detokenizer
    from chatui.errors import ChatuiError
    from chatui.hardware import fitting
    from chatui.hardware.memory import Device, Memory
    from chatui.library.gguf.facts import facts_of
    from chatui.library.gguf.header import read_header
    from chatui.library.presets import parse_preset, preset_text
    from chatui.library.themes import load_themes
    from chatui.markdown.maths import to_mathml
    from chatui.protocol.tools import definition
    from chatui.render.markdown.layout import MarkdownLayout
    from chatui.render.markdown.stream import TextStream
    from chatui.render.maths import displayed, on_one_line
    from chatui.render.palette import Palette
    from chatui.render.transcript.pages import Pages
    from chatui.serve.apis.completions import ChatCompletions, Completions
    from chatui.serve.apis.messages import Messages
    from chatui.serve.apis.responses import Responses
    from chatui.serve.parameters import Defaults, read_request
    from chatui.settings import Loading
    from chatui.transfer.documents import WRITERS
    from chatui.transfer.reading import read_conversations
    from tests.support import templates, tiny_models
    from tests.support.calls import parsed
    from tests.support.chats import seen_in_window
    from tests.support.exports import chatgpt, gpt, run_import
    from tests.support.shared import DATA, ROOT

import msgspec

_PALETTE = Palette(load_themes().get("dusk"))
_PROPERTIES = {"a": {"type": "string"}, "n": {"type": "integer"}}
_TOOLS = [definition("f", "", {"properties": _PROPERTIES})]


def _pieces(data, sized_by):
    size = 1 + sum(sized_by[:2]) % 9
    return [data[at : at + size] for at in range(0, len(data), size)]


def gguf(data, path):
    path.write_bytes(data)
    with suppress(ChatuiError):
        model = facts_of(read_header(path)).footprint
        memory = Memory(2**33, 2**34, (Device("", "", 2**32, 2**32),))
        fitting.explain(model, Loading(), memory, fitting.choose(model, Loading(), memory))
        return True


def conversations(data, path):
    """What is taken can be shown, sent and exported, and its export is taken too."""
    path.write_bytes(data)
    with closing(ConversationStore.in_memory()) as store:
        try:
            added = store.add(read_conversations(path))
        except ChatuiError:
            assert not store.listings()
            return False
        for conversation in (store.open(each.id) for each in added):
            pages = Pages(conversation, _PALETTE)
            pages.begin_frame(40)
            assert all(len(pages.lines(entry)) for entry in pages.entries())
            msgspec.msgpack.encode(seen_in_window(conversation, 512))
            documents = {kind: write(conversation).encode() for kind, write in WRITERS.items()}
            path.write_bytes(documents["json"])
            assert not store.add(read_conversations(path))[0].messages
            assert not conversation.store_error
        return True


def front_matter(data, path):
    try:
        preset = parse_preset("", data.decode(errors="replace").replace("\r", ""), path)
    except ChatuiError as error:
        if not error.cause.startswith(f"{path}, line "):
            raise
        return False
    again = parse_preset("", preset_text(preset.system, preset.settings, ()), path)
    assert (again.system, again.settings) == (preset.system, preset.settings)
    return True


def markdown(data, _path):
    text, width = data.decode(errors="replace"), 12 + len(data) % 70
    streamed, whole = (TextStream(MarkdownLayout(width, _PALETTE)) for _ in range(2))
    for piece in _pieces(text, data):
        streamed.feed(piece)
    whole.feed(text)
    assert list(streamed.lines()) == list(whole.lines())
    for line in whole.lines():
        assert not re.search("[\x00-\x1f\x7f-\x9f]", line.text)
        assert sum(cell_len(part.text.rstrip(" ")) for part in line.segments) <= width
    assert render(parse_tags(text)) == text
    return True


def reasoning(data, _path):
    def split(pieces):
        stream, parts = Detokenizer("<think>" * (len(data) % 2), ["END"]), []
        for piece in pieces:
            parts += [] if stream.stopped else [stream.feed(piece)]
        return ["".join(texts) for texts in zip(*parts, stream.flush(), strict=True)]

    assert split(_pieces(data, data)) == split([data])
    assert "END" not in split([data])[0]
    return True


def request(data, _path):
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        return False
    is_taken = False
    for kind in (ChatCompletions, Completions, Messages, Responses):
        with suppress(ChatuiError):
            if isinstance(document, dict):
                work = read_request(kind(document).request, Defaults(), chat=kind.is_chat)
                is_taken = bool(msgspec.msgpack.encode(work))
    return is_taken


@functools.cache
def _syntaxes():
    files = sorted(DATA.glob("templates/*.jinja"))
    sources = [
        templates.KEEPS_THINKING,
        templates.CALLS_IN_PYTHON,
        *(file.read_text("utf-8") for file in files),
    ]
    found = {}
    for source in sources:
        with suppress(ChatuiError):
            template = ChatTemplate(source, bos="<s>", eos="</s>")
            found[repr(template.calls.syntax)] = template
    return list(found.values())


def tool_calls(data, _path):
    """In every known syntax, the pieces give what the whole gives, and a call's JSON is sound."""
    text, is_taken = data.decode(errors="replace"), False
    for template in _syntaxes():
        results = [parsed(template, _TOOLS, text, size=size) for size in (3, 10**6)]
        streamed, whole = (
            (t, r, [(c.name, c.arguments) for c in calls]) for t, r, calls in results
        )
        assert streamed == whole
        assert msgspec.msgpack.encode(results[0])
        is_taken = is_taken or bool(whole[2])
    return is_taken


def maths(data, _path):
    source = f"$${data.decode(errors='replace')}$$"
    line, lines = on_one_line(source), displayed(source, 60)
    assert "\n" not in (line or "")
    assert len(lines or ()) <= 1 or max(map(cell_len, lines)) <= 60
    if markup := to_mathml(source):
        assert {node.tag.rpartition("}")[2][0] for node in fromstring(markup).iter()} <= {"m", "n"}
    return bool(line or lines)


def importers(data, path):
    path.write_bytes(data)
    with closing(ConversationStore.in_memory()) as store:
        try:
            conversations, _, _ = run_import(path, store)
        except ChatuiError:
            return False
        for conversation in conversations:
            assert all(write(conversation).encode() is not None for write in WRITERS.values())
            assert not conversation.store_error
        return bool(conversations)


def page_layout(data, _path):
    """Wherever a page's words stand, each is in its text."""
    spans = [
        Span(f"<{n}>", 2 * x, 2 * x + width, 3 * y, 4 + size % 12)
        for n, (x, y, width, size) in enumerate(zip(*[iter(data)] * 4, strict=False))
    ]
    words = {span.text for span in spans}
    tables = Tables()
    tables.begin_page([(30, 0, 30, 800), *((0, y, 600, y) for y in data[:9])])
    assert set(re.findall(r"<\d+>", lay_out(spans[2:], spans[:2], tables))) == words
    return bool(words)


def _exports(_folder):
    made = json.dumps([chatgpt("a", "Q", "A", gpt("tool", "R", name="python"))]).encode()
    real = (path.read_bytes() for path in sorted(DATA.glob("exports/*-[12].json*")))
    return [made, *(data for data in real if len(data) < 20_000)]


class Target(NamedTuple):
    """`check` is true if the input was taken. `words` are spliced into the samples."""

    check: Callable
    samples: Callable
    words: tuple[str, ...] = ()


def _small_gguf(folder):
    keys = {"block_count": 2, "embedding_length": 64, "attention.head_count_kv": [0, 1]}
    metadata = {f"llama.{key}": value for key, value in keys.items()}
    metadata |= {"tokenizer.ggml.tokens": ["a", "b"], "general.file_type": 7}
    tensors = {"blk.0.attn_k.weight": tiny_models.np.zeros((2, 2), "float32")}
    return [tiny_models.write_file(folder / "sample.gguf", "llama", metadata, tensors).read_bytes()]


def _texts(*texts):
    return lambda _: [text.encode() for text in texts]


_JSON = ("null", "true", "-1", "1e999", "NaN", "9" * 30, "[]", "{}", '""', "\\ud800", "\\u0000")
_LIST = '[{"role": "system", "content": "S"}, {"role": "user", "content": [{"text": "Q"}]}]'
TARGETS = {
    "gguf": Target(gguf, _small_gguf, ("\0\0\0\0", "\x7f\x7f\x7f\x7f", "\t\0\0\0", "ssm_")),
    "conversations": Target(
        conversations,
        lambda _: [
            _LIST.encode(),
            *map(Path.read_bytes, ROOT.glob("tests/releases/*/export.json")),
        ],
        _JSON,
    ),
    "front_matter": Target(
        front_matter,
        _texts('---\ndescription: D\ntemp: 0.9\nstop: ["a", b]\nlora:\n  - x:0.5\n---\nText'),
        ("---\n", ": ", "&a ", "*a", "!!", "\\U9", "json_schema: ", "logit_bias: 1+", "nan"),
    ),
    "markdown": Target(
        markdown,
        _texts(
            "# T\n> - **a** `b` [c](http://d)\n\n"
            "| a | b |\n|:-|-:|\n| 歪 | 2 |\n1. x\n   ```py\n   y",
            '<file name="a" lines="1">\nb\n</file>\n\n```js\n/* c\n*/\n```\n---',
        ),
        ("\n", "\t", "> ", "- ", "```", "|", "**", "🧑‍🚀", "\x1b", "x" * 90, "a " * 310),
    ),
    "reasoning": Target(
        reasoning,
        _texts("<think> a \n</think>\nb EN", "<|START_THINKING|>a<|END_THINKING|><|START_TEXT|>b"),
        ("<think>", "</think>", "<|END_TEXT|>", "<|channel|>final<|message|>", "\n", "END", "歪"),
    ),
    "tool_calls": Target(
        tool_calls,
        _texts(
            'So <tool_call>\n{"name": "f", "arguments": {"a": "x\\n", "n": 1}}\n</tool_call>',
            '<tool_call>{"name": "f", "arguments": {}}</tool_call><tool_call>\n<function=f>\n'
            "<parameter=n>\n1\n</parameter>\n</function>\n</tool_call>",
            """<|calls|>[f(a='it's', n=1), f(a="x\\n", o={'k': [True]})]<|end|>""",
        ),
        (*_JSON, "<tool_call>", "</tool_call>", "[TOOL_CALLS]f[ARGS]", '<|"|>', "[f(a=", "<think>"),
    ),
    "maths": Target(
        maths,
        _texts(
            r"\frac{-b \pm \sqrt[3]{b^2}}{2a_i} + \sum_{i=0}^n \text{a b} \left(x\right)",
            r"\begin{pmatrix} 1 & \hat x \\ \mathbf{y}' & \binom n k \end{pmatrix}",
        ),
        ("{", "}", "^", "_", "&", "\\\\", "\\frac", "\\left", "\\over ", "<b>", "\\text{", "歪"),
    ),
    "page_layout": Target(
        page_layout,
        lambda _: [bytes(n for y in range(9) for x in (9, 60, 120) for n in (x, 5 * y, 40, 6))],
        ("\0", "\x7f\x01", "<(\x09\x06"),
    ),
    "importers": Target(importers, _exports, _JSON),
    "request": Target(
        request,
        _texts(
            f'{{"messages": {_LIST}, "seed": 1, "logit_bias": {{"1": 2}}, "stop": ["a"], "n": 1,'
            ' "response_format": {"type": "json_object"}, "logprobs": true, "top_logprobs": 2}',
            '{"prompt": ["a"], "temperature": 0.5, "max_tokens": 3, "adapters": [], "model": "m"}',
            '{"system": [{"type": "text", "text": "S"}], "thinking": {"type": "enabled"},'
            ' "tools": [{"name": "f", "input_schema": {}}], "tool_choice": {"type": "any"},'
            ' "messages": [{"role": "assistant", "content": [{"type": "tool_use", "id": "c",'
            ' "name": "f", "input": {"a": 1}}]}, {"role": "user", "content": [{"type":'
            ' "tool_result", "tool_use_id": "c", "content": "R"}]}]}',
            '{"tools": [{"type": "namespace", "name": "n", "tools": [{"type": "custom", "name":'
            ' "f", "format": {"definition": "d"}}]}], "input": [{"role": "user", "content": "Hi"},'
            ' {"type": "custom_tool_call", "call_id": "c", "name": "f", "input": "x"},'
            ' {"type": "custom_tool_call_output", "call_id": "c", "output": "R"}]}',
        ),
        _JSON,
    ),
}


def mutated(sample, words, chance):
    data = bytearray(sample)
    for _ in range(chance.choice([1, 1, 2, 4])):
        at = chance.randrange(len(data) + 1)
        value = re.compile(rb'(?<=: )("[^"]*"|[\w.]+)').search(data, at)
        start, end = (
            value.span() if value and chance.random() < 0.5 else (at, at + chance.randrange(3))
        )
        data[start:end] = chance.choice(
            [chance.choice(words).encode(), chance.randbytes(end - start)]
        )
    return bytes(data)


if __name__ == "__main__":
    target = TARGETS[sys.argv[1]]
    with tempfile.TemporaryDirectory() as scratch:
        corpus, words = Path(scratch, "corpus"), Path(scratch, "words")
        corpus.mkdir()
        for number, sample in enumerate(target.samples(Path(scratch))):
            (corpus / str(number)).write_bytes(sample)
        escaped = ("".join(f"\\x{b:02x}" for b in word.encode()[:64]) for word in target.words)
        words.write_text("".join(f'"{word}"\n' for word in escaped))
        options = [str(corpus), f"-dict={words}", "-timeout=5", "-max_len=20000", *sys.argv[2:]]
        path = Path(scratch, "input")

        def mutate(data, size, seed):
            """Changing whole values gets further into JSON than changing bytes does."""
            if seed % 2:
                return atheris.Mutate(data, size)
            return mutated(data, target.words, random.Random(seed))[:size]

        arguments = [sys.argv[0], *options]
        atheris.Setup(arguments, lambda data: target.check(data, path), custom_mutator=mutate)
        atheris.Fuzz()
