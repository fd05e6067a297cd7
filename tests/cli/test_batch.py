import json
import re
import shutil
import subprocess

import psutil

from tests.support.encodings import put
from tests.support.program import CHATUI, chatui, rows_of, wait_until
from tests.support.release import RELEASES
from tests.support.weights.adapters import write_faint_activated, write_lora

ENDLESS = ("--logit-bias", "2-inf", "--logit-bias", "4-inf", "--temp", "0", "--no-cache")


def test_rows_keep_their_order_bad_lines_get_errors_and_the_system_prompt_is_read_once(
    tiny, tmp_path
):
    lines = [
        json.dumps({"id": f"é{n}", "prompt": f"Q{n}", "max_tokens": 60 - 5 * n}) for n in range(10)
    ]
    lines[2:2] = [
        "{broken",
        "",
        '{"promt": "x"}',
        json.dumps("word " * 999),
        '{"prompt": "x", "temp": -1}',
    ]
    lines.append('{"messages": [{"role": "user", "content": "a\u2028b"}], "max_tokens": 1}')
    prompts, out = put(tmp_path / "in.jsonl", "\r\n".join(lines).encode("utf-16")), tmp_path / "out"
    result = chatui(
        "batch", tiny(), prompts, "-o", out, "-c", "1024", "-sys", "Be brief. " * 30, *ENDLESS
    )
    assert (result.returncode, "11 answered, 4 with an error" in result.stderr) == (0, True)
    rows = rows_of(out)
    assert [row["line"] for row in rows] == [1, 2, 3, *range(5, 17)]
    errors = [row["error"] for row in rows if "error" in row]
    for error, words in zip(
        errors, ("Not JSON", "mean prompt", "window", "temp must"), strict=True
    ):
        assert words in error
    good = [row for row in rows if "id" in row]
    assert [(r["id"], r["completion_tokens"]) for r in good] == [
        (f"é{n}", 60 - 5 * n) for n in range(10)
    ]
    assert sum(row["prompt_tokens"] - row["cached_tokens"] > 40 for row in good) == 1


def test_it_resumes_after_a_torn_row_and_never_overwrites_another_file(tiny, tmp_path):
    prompts, out = put(tmp_path / "in.jsonl", '"a"\n"b"\n"c"\n'), tmp_path / "out"
    command = ("batch", tiny(), prompts, "-n", "3", *ENDLESS, "-o")
    chatui(*command, out)
    first, second, _ = out.read_bytes().splitlines(keepends=True)
    out.write_bytes(first + second[:30])
    assert "1 of 3 lines are answered already" in chatui(*command, out).stderr
    assert out.read_bytes().startswith(first)
    assert [row["line"] for row in rows_of(out)] == [1, 2, 3]

    assert "other settings" in chatui(*command, out, "-sys", "Other").stderr
    put(prompts, '"changed"\n"b"\n"c"\n')
    for taken in (out, prompts, put(tmp_path / "notes", "my notes")):
        before = taken.read_bytes()
        assert "left as it is" in chatui(*command, taken).stderr
        assert taken.read_bytes() == before


def test_a_bad_grammar_stops_it_before_any_row(tiny, tmp_path):
    prompts, grammar = put(tmp_path / "in", '"a"'), put(tmp_path / "g", "root ::= (")
    result = chatui("batch", tiny(), prompts, "-o", tmp_path / "out", "--grammar-file", grammar)
    assert ("line 1" in result.stderr, (tmp_path / "out").exists()) == (True, False)


def test_a_json_list_gives_a_row_for_each_prompt_and_a_list_of_messages_only_one(tiny, tmp_path):
    messages = [{"role": role, "content": "x"} for role in ("user", "assistant", "user")]
    for count, document in ((3, ["a", {"prompt": "b"}, messages]), (1, messages)):
        prompts, out = put(tmp_path / "in", json.dumps(document, indent=2)), tmp_path / f"{count}"
        chatui("batch", tiny(), prompts, "-o", out, "-n", "2", *ENDLESS)
        assert [row["completion_tokens"] for row in rows_of(out)] == [2] * count
    result = chatui("batch", tiny(), put(prompts, '[\n"a",\n"b",\n]'), "-o", tmp_path / "none")
    assert result.returncode == 1
    assert re.search("line [34]", result.stderr)  # From Python 3.13 on, it is the comma's.
    result = chatui("batch", tiny(), put(prompts, '// Mine\n[\n"a"\n]'), "-o", tmp_path / "none")
    assert "not valid JSON" in result.stderr


def test_it_resumes_after_failed_lines_were_mended_or_deleted(tiny, tmp_path):
    prompts, out = put(tmp_path / "in", '{bad\n"a"\n{worse\n"b"\n'), tmp_path / "out"
    command = ("batch", tiny(), prompts, "-n", "2", *ENDLESS, "-o", out)
    chatui(*command)
    _, a, _, b = rows_of(out)
    put(prompts, '"a"\n"mended"\n"b"\n')
    assert "3 answered, 0 with an error" in chatui(*command).stderr
    first, mended, last = rows_of(out)
    assert (first, mended["line"], last) == (a | {"line": 1}, 2, b | {"line": 3})
    assert {path.name for path in tmp_path.iterdir() if path.is_file()} == {"in", "out"}


def test_a_second_run_into_the_same_file_is_refused(tiny, tmp_path):
    prompts, out = put(tmp_path / "in", '"a"'), tmp_path / "out"
    command = ["batch", tiny(), prompts, "-o", out, "-c", "16384", *ENDLESS]
    with subprocess.Popen([CHATUI, *map(str, command)], stderr=subprocess.DEVNULL) as first:
        try:
            wait_until(out.exists)
            psutil.Process(first.pid).suspend()
            assert "Another chatui is writing" in chatui(*command).stderr
        finally:
            first.kill()
    assert chatui(*command, "-n", "1").returncode == 0


def test_a_resume_knows_the_model_and_its_adapters_by_content(tiny, tmp_path):
    prompts, adapter = put(tmp_path / "in", '"a"'), tmp_path / "latest.gguf"
    write_lora(adapter, seed=1)
    rest = (prompts, "-o", tmp_path / "out", "-n", "1", "--lora", adapter)
    chatui("batch", tiny(), *rest)
    renamed = shutil.copy(tiny(), tmp_path / "renamed.gguf")
    assert "1 of 1 lines are answered already" in chatui("batch", renamed, *rest).stderr
    write_lora(adapter, seed=2)
    assert "left as it is" in chatui("batch", tiny(), *rest).stderr


def test_an_output_file_of_the_first_release_still_resumes(tiny, tmp_path):
    shutil.copytree(RELEASES / "0.1.0" / "batch", tmp_path, dirs_exist_ok=True)
    shutil.copy(tiny(), tmp_path / "tiny.gguf")
    write_lora(tmp_path / "voice.gguf")
    before = rows_of(out := tmp_path / "out.jsonl")
    put(prompts := tmp_path / "in.jsonl", prompts.read_text("utf-8").replace("{broken", '"Mended"'))
    flags = ("-o", out, "-n", "2", "-sys", "Brief", "--lora", "voice.gguf")
    assert "3 answered" in chatui("batch", "tiny.gguf", prompts, *flags, cwd=tmp_path).stderr
    assert rows_of(out)[:2] == before[:2]


def test_an_empty_input_gives_an_empty_output(tiny, tmp_path):
    assert not chatui("batch", tiny(), put(tmp_path / "in", ""), "-o", tmp_path / "out").returncode
    assert (tmp_path / "out").read_text() == ""


def test_an_activated_adapter_that_never_applies_is_named_once(tiny, tmp_path):
    adapter = write_faint_activated(tmp_path / "foreign.gguf", tiny(), [5, 5, 5])
    prompts = put(tmp_path / "in.txt", "One\nTwo\n")
    result = chatui("batch", tiny(), prompts, "-o", tmp_path / "out", "-n1", "--lora", adapter)
    assert result.stderr.count("written without foreign") == 1
