"""`batch --each-lora`, and the files that people evaluate with."""

import json
import shutil

import pytest

from chatui.engine.prompt.template import CHATML
from tests.support.encodings import put
from tests.support.exports import as_lines
from tests.support.program import chatui, rows_of
from tests.support.shared import shared
from tests.support.voices import VOICES, examples
from tests.support.weights.adapters import write_lora


def test_each_checkpoint_has_the_lowest_loss_on_its_own_style(small_model, tmp_path):
    for step, voice in zip((20, 100), VOICES, strict=True):
        shutil.copytree(
            shared(f"adapters/smollm2-135m/{voice}"), tmp_path / f"run/checkpoint-{step}"
        )
    lines = [examples(voice)[0] for voice in VOICES]
    prompts, out = put(tmp_path / "in.jsonl", "\n".join(map(json.dumps, lines))), tmp_path / "out"
    each = ("--each-lora", "none", "--each-lora", tmp_path / "run")
    table = chatui("batch", small_model, prompts, "-o", out, "-n", "1", *each).stdout
    assert table.index("none") < table.index("checkpoint-20") < table.index("checkpoint-100")
    assert (table.count("best"), table.count("0/2"), "█" in table) == (1, 3, True)
    for place, voice in enumerate(VOICES, 1):
        losses = [row["expected_loss"] for row in rows_of(out) if row["extra"] == {"voice": voice}]
        assert losses.index(min(losses)) == place


def test_bad_checkpoints_are_skipped_and_a_later_run_answers_only_for_new_ones(tiny, tmp_path):
    run, out = tmp_path / "run", tmp_path / "out"
    first = write_lora(run / "step-1.gguf", seed=1)
    put(run / "step-2.gguf", first.read_bytes()[:-100])
    write_lora(run / "step-3.gguf", width=32)
    command = ("batch", tiny(), "-", "-o", out, "-n", "2", "--each-lora", run)
    line = '{"prompt": "Q", "expected": "A"}'
    said = chatui(*command, stdin=line).stderr
    assert [f"step-{n}.gguf" in said for n in (1, 2, 3)] == [False, True, True]
    (before,) = rows_of(out)
    first.unlink()
    write_lora(run / "step-10.gguf", seed=2)
    table = chatui(*command, stdin=line).stdout
    old, new = rows_of(out)
    assert (old, new["model"], new["adapters"][0]["name"]) == (before, "attention", "run/step-10")
    assert table.index("step-1 ") < table.index("step-10 ")


def test_a_text_file_has_a_prompt_on_each_line_and_the_first_failure_is_named(tiny, tmp_path):
    prompts, out = put(tmp_path / "in.txt", f"One?\n{'word ' * 999}\n{{three}}"), tmp_path / "out"
    result = chatui("batch", tiny(), prompts, "-o", out, "-n", "1", "-c", "256")
    assert "Line 2: " in result.stderr
    assert ["error" in row for row in rows_of(out)] == [False, True, False]


def test_a_deleted_checkpoint_that_lacks_the_newer_lines_is_never_the_best(tiny, tmp_path):
    files = [write_lora(tmp_path / f"runs/a/step-{n}/adapter.gguf", seed=n) for n in (1, 2)]
    command = ("batch", tiny(), "-", "-o", tmp_path / "out", "-n", "1")
    lines = [json.dumps({"prompt": "Q", "expected": answer}) for answer in "AB"]
    assert "best" in chatui(*command, "--each-lora", tmp_path / "runs", stdin=lines[0]).stdout
    shutil.rmtree(files[0].parent)
    table = chatui(*command, "--each-lora", tmp_path / "runs", stdin="\n".join(lines)).stdout
    _, deleted, kept = table.splitlines()
    assert ("not in this run" in deleted, "not in this run" in kept) == (True, False)
    assert ("step-1" in deleted, "fewer lines" in deleted, "0/2" in kept) == (True, True, True)
    assert "best" not in table


def test_a_training_example_is_scored_and_another_template_is_another_set_up(tiny, tmp_path):
    turns = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]
    lines = f'{{"prompt": "Q", "expected": "A"}}\n{json.dumps({"messages": turns})}'
    command = ("batch", tiny(), "-", "-o", tmp_path / "out", "-n", "1", "--parallel", "1")
    chatui(*command, stdin=lines)
    plain, example = rows_of(tmp_path / "out")
    assert example["expected_loss"] == pytest.approx(plain["expected_loss"], rel=0.01)
    template = put(tmp_path / "t.jinja", "{% for m in messages %}{{ m.content }}: {% endfor %}")
    said = chatui(*command, "--chat-template-file", template, stdin=lines).stderr
    assert "is there already" in said


def test_a_line_that_failed_is_tried_again(tiny, tmp_path):
    command = ("batch", tiny(), "-", "-o", tmp_path / "out", "-n", "1", "-c")
    for size, fails in (("256", True), ("1024", False)):
        chatui(*command, size, stdin="word " * 100)
        assert ["error" in row for row in rows_of(tmp_path / "out")] == [fails]


SWITCHED = CHATML + "{{ '<think></think>' if enable_thinking is false else '<think>' }}"


def losses(model, tmp_path, template, lines, *flags):
    """Each line's, or else its error."""
    (out := tmp_path / "out").unlink(missing_ok=True)
    flags += ("--chat-template-file", put(tmp_path / "t.jinja", template), "--parallel", "1")
    chatui("batch", model, "-", "-o", out, "-n", "1", *flags, stdin=as_lines(*lines))
    return [row.get("expected_loss") or row["error"] for row in rows_of(out)]


def test_a_thinking_models_answer_is_scored_with_its_thinking_off(tiny, tmp_path):
    line = {"prompt": "Q", "expected": "A"}
    usual, off = losses(tiny(), tmp_path, SWITCHED, [line, line | {"reasoning": "off"}])
    assert usual == pytest.approx(off, rel=0.001)


def test_a_loss_is_refused_if_the_model_cannot_skip_thinking(tiny, tmp_path):
    (error,) = losses(tiny(), tmp_path, CHATML + "<think>", [{"prompt": "Q", "expected": "A"}])
    assert "can't skip thinking" in error


def test_a_loss_is_refused_for_an_answer_that_thinks_or_calls(tiny, tmp_path):
    question = {"role": "user", "content": "Q"}
    call = {"function": {"name": "get", "arguments": "{}"}}
    lines = [
        {"prompt": "Q", "expected": "<think>So</think>A"},
        {"prompt": "Q", "expected": "A<|im_end|>"},
        {"prompt": "Q", "expected": '<tool_call>{"name": "get"}', "tools": [{"name": "get"}]},
        {"messages": [question, {"role": "assistant", "content": "A", "reasoning_content": "So"}]},
        {"messages": [question, {"role": "assistant", "content": None, "tool_calls": [call]}]},
    ]
    errors = losses(tiny(), tmp_path, CHATML, lines)
    assert [str(error).startswith("Only a plain answer") for error in errors] == [True] * 5
