"""Feeds changed samples to the checks in `properties`.

    make fuzz ARGS="TARGET [-max_total_time=600]"

The suite runs the same checks on seeded mutations of the samples.
"""

import base64
import json
import random
import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from PIL.PngImagePlugin import PngInfo

if __name__ == "__main__":
    import atheris

with atheris.instrument_imports(["chatui"]) if __name__ == "__main__" else nullcontext():
    from tests.stress import features, properties
    from tests.support.exports import chatgpt, gpt
    from tests.support.shared import DATA, ROOT
    from tests.support.weights import tiny_models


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


def _cards(folder):
    text = json.dumps({"spec": "chara_card_v2", "data": features.CARD}).encode()
    chunks = PngInfo()
    chunks.add_text("chara", base64.b64encode(text).decode())
    Image.new("RGB", (1, 1)).save(folder / "card.png", pnginfo=chunks)
    return [text, (folder / "card.png").read_bytes()]


def _texts(*texts):
    return lambda _: [text.encode() for text in texts]


_JSON = ("null", "true", "-1", "1e999", "NaN", "9" * 30, "[]", "{}", '""', "\\ud800", "\\u0000")
_LIST = '[{"role": "system", "content": "S"}, {"role": "user", "content": [{"text": "Q"}]}]'
TARGETS = {
    "gguf": Target(
        properties.gguf, _small_gguf, ("\0\0\0\0", "\x7f\x7f\x7f\x7f", "\t\0\0\0", "ssm_")
    ),
    "conversations": Target(
        properties.conversations,
        lambda _: [
            _LIST.encode(),
            *map(Path.read_bytes, ROOT.glob("tests/releases/*/export.json")),
        ],
        _JSON,
    ),
    "front_matter": Target(
        properties.front_matter,
        _texts('---\ndescription: D\ntemp: 0.9\nstop: ["a", b]\nlora:\n  - x:0.5\n---\nText'),
        ("---\n", ": ", "&a ", "*a", "!!", "\\U9", "json_schema: ", "logit_bias: 1+", "nan"),
    ),
    "markdown": Target(
        properties.markdown,
        _texts(
            "# T\n> - **a** `b` [c](http://d)\n\n"
            "| a | b |\n|:-|-:|\n| 歪 | 2 |\n1. x\n   ```py\n   y",
            '<file name="a" lines="1">\nb\n</file>\n\n```js\n/* c\n*/\n```\n---',
        ),
        ("\n", "\t", "> ", "- ", "```", "|", "**", "🧑‍🚀", "\x1b", "x" * 90, "a " * 310),
    ),
    "reasoning": Target(
        properties.reasoning,
        _texts("<think> a \n</think>\nb EN", "<|START_THINKING|>a<|END_THINKING|><|START_TEXT|>b"),
        ("<think>", "</think>", "<|END_TEXT|>", "<|channel|>final<|message|>", "\n", "END", "歪"),
    ),
    "tool_calls": Target(
        properties.tool_calls,
        _texts(
            'So <tool_call>\n{"name": "f", "arguments": {"a": "x\\n", "n": 1}}\n</tool_call>',
            '<tool_call>{"name": "f", "arguments": {}}</tool_call><tool_call>\n<function=f>\n'
            "<parameter=n>\n1\n</parameter>\n</function>\n</tool_call>",
            """<|calls|>[f(a='it's', n=1), f(a="x\\n", o={'k': [True]})]<|end|>""",
        ),
        (*_JSON, "<tool_call>", "</tool_call>", "[TOOL_CALLS]f[ARGS]", '<|"|>', "[f(a=", "<think>"),
    ),
    "maths": Target(
        properties.maths,
        _texts(
            r"\frac{-b \pm \sqrt[3]{b^2}}{2a_i} + \sum_{i=0}^n \text{a b} \left(x\right)",
            r"\begin{pmatrix} 1 & \hat x \\ \mathbf{y}' & \binom n k \end{pmatrix}",
        ),
        ("{", "}", "^", "_", "&", "\\\\", "\\frac", "\\left", "\\over ", "<b>", "\\text{", "歪"),
    ),
    "page_layout": Target(
        properties.page_layout,
        lambda _: [bytes(n for y in range(9) for x in (9, 60, 120) for n in (x, 5 * y, 40, 6))],
        ("\0", "\x7f\x01", "<(\x09\x06"),
    ),
    "importers": Target(properties.importers, _exports, _JSON),
    "cards": Target(
        properties.cards, _cards, (*_JSON, "{{char}}", "<!-- lore ", " -->", "\\n", "@@")
    ),
    "examples": Target(
        properties.examples,
        _texts(
            '{"messages": [{"role": "user", "content": "Q"}, '
            '{"role": "assistant", "content": "A"}]}\n'
            '{"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]}',
            '{"system": "S", "prompt": "Q", "chosen": "A", "rejected": "B", "tools": []}',
            'Title\r\nprompt;completion\r\n"a ""b""\nc";A\r\nQ;B\r\n',
        ),
        (*_JSON, '"', ",", ";", "\t", "\n", "messages", "function_call"),
    ),
    "server_lines": Target(
        properties.server_lines,
        _texts(
            '{"message": {"content": "a", "thinking": "b"}, "logprobs": [{"token": "a", "logprob":'
            ' -1, "top_logprobs": []}]}\n{"message": {"tool_calls": [{"id": "c", "function":'
            ' {"name": "f", "arguments": {"a": 1}}}]}, "done": true, "eval_count": 2}',
            '{"id": "i", "choices": [{"delta": {"content": "<think>a", "tool_calls": [{"index": 0,'
            ' "function": {"name": "f", "arguments": "{"}}]}}], "usage": {"prompt_tokens": 3}}',
        ),
        _JSON,
    ),
    "adapter_config": Target(
        properties.adapter_config,
        _texts(
            '{"peft_type": "LORA", "r": 4, "lora_alpha": 8, "use_rslora": false, "alpha_pattern":'
            ' {"up_proj": 2}, "alora_invocation_tokens": [3, 5], "base_model_name_or_path": "a/b",'
            ' "init_lora_weights": true, "modules_to_save": null, "peft_version": "0.22.0"}'
        ),
        (*_JSON, ".*", "(", "1e38", "4294967296"),
    ),
    "request": Target(
        properties.request,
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
