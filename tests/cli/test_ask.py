import json
import shutil
import signal
import subprocess

import psutil
import pytest

from tests.support import templates
from tests.support.program import CHATUI, chatui, chatui_json, has_ended, posix_only, wait_until
from tests.support.weights import tiny_models

HELPFUL = ("-sys", "You are a helpful assistant.", "--temp", "0", "-c", "256")
ENDLESS = ("Hi", "--logit-bias", "2-inf", "--logit-bias", "4-inf", "-c", "256")


def test_the_reply_alone_goes_to_stdout(small_model):
    result = chatui("ask", small_model, "What is the capital of France?", *HELPFUL)
    assert (result.returncode, result.stdout, result.stderr) == (
        0,
        "The capital of France is Paris.\n",
        "",
    )


def test_a_stop_string_may_spell_a_line_break(small_model):
    question = (
        "ask",
        small_model,
        "List three fruits, one per line.",
        "--json",
        "-n",
        "40",
        *HELPFUL,
    )
    whole = chatui_json(*question)["text"]
    assert chatui_json(*question, "--stop", r"\n")["text"] == whole[: whole.index("\n")]


def test_json_has_the_reply_and_its_figures(small_model):
    reply = chatui_json(
        "ask", small_model, "--json", "-n", "3", *HELPFUL, stdin="What is the capital of France?\n"
    )
    assert reply.pop("first_token_ms") > 0 < reply.pop("tokens_per_second")
    assert reply.pop("seed") >= 0
    assert reply == {
        "model": "SmolLM2-135M-Instruct",
        "adapters": [],
        "text": "The capital of",
        "reasoning": "",
        "finish_reason": "length",
        "prompt_tokens": 27,
        "cached_tokens": 0,
        "completion_tokens": 3,
        "speculated_tokens": 0,
        "borrowed_tokens": 0,
        "dropped_messages": 0,
        "tool_calls": [],
        "recalled": [],
        "recalled_tokens": 0,
    }


@posix_only("turns the test's own line ends into others")
def test_a_dry_run_joins_earlier_turns_the_prompt_and_piped_input(tiny, tmp_path):
    earlier = [
        {"role": "system", "content": "S"},
        {"role": "user", "content": [{"type": "text", "text": "Q"}]},
        {"role": "assistant", "content": "Ä"},
    ]
    (tmp_path / "m.json").write_text(json.dumps(earlier, ensure_ascii=False), encoding="utf-16")
    run = chatui_json(
        "ask", tiny(), "Fix:", "--dry-run", "--messages", tmp_path / "m.json", stdin="a\r\nb\n"
    )
    turns = ("system\nS", "user\nQ", "assistant\nÄ", "user\nFix:\n\na\nb")
    assert (
        run["prompt"]
        == "".join(f"<|im_start|>{t}<|im_end|>\n" for t in turns) + "<|im_start|>assistant\n"
    )
    assert run["tokens"][:2] == [1, 3]


def test_a_long_history_is_cut_to_the_window_and_says_so(tiny, tmp_path):
    earlier = [
        {"role": ("user", "assistant")[n % 2], "content": f"Number {n}."} for n in range(5000)
    ]
    (tmp_path / "m.json").write_text(json.dumps(earlier))
    arguments = ("ask", tiny(), "Last", "--messages", tmp_path / "m.json", "-c", "256", "-n", "1")
    dropped = chatui_json(*arguments, "--json")["dropped_messages"]
    before_first_reply = chatui_json(*arguments, "--dry-run")["prompt"].partition("<|im_end|>")[0]
    assert before_first_reply.startswith("<|im_start|>user\nNumber 0.\n")
    assert before_first_reply.endswith(f"\nNumber {dropped}.")
    assert f"{dropped} earlier messages" in chatui(*arguments).stderr


def test_a_model_without_a_template_gets_chatml_and_a_notice(tmp_path):
    path = tiny_models.write(tmp_path / "m.gguf", metadata={"tokenizer.chat_template": None})
    result = chatui("ask", path, "Hi", "--dry-run")
    assert "ChatML" in result.stderr
    assert json.loads(result.stdout)["prompt"].startswith("<|im_start|>user\nHi")


@posix_only("allows no colon in a name")
def test_odd_paths_work_and_files_beside_the_user_are_not_imported(tiny, tmp_path):
    name = "my módels/a:b [bold].gguf"
    (tmp_path / "my módels").mkdir()
    shutil.copy(tiny(), tmp_path / name)
    (tmp_path / "jinja2.py").write_text("raise SystemExit")
    options = {"env": {"HOME": str(tmp_path)}, "cwd": tmp_path}
    assert chatui("ask", f"~/{name}", "Hi", "-n", "1", **options).returncode == 0
    assert "a:b [bold].gguf2␛" in chatui("ask", f"~/{name}2\x1b", "Hi", **options).stderr


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ((), 2, "nothing to answer"),
        (("Hi", "--temp", "nan"), 2, "temp must be a number from 0 to 100"),
        (("Hi", "--top-k", "x"), 2, "top_k must be a whole number"),
        (("Hi", "-c", "8"), 2, "too small"),
        (("Hi", "-ctv", "q8_0", "--flash-attn", "off"), 2, "needs flash attention"),
        (("Hi", "-ctk", "q7"), 2, "one of auto, f32"),
        (("Hi", "--logit-bias", "word"), 2, "not a logit bias"),
        (("Hi", "--preset", "nope"), 2, "concise"),
        (("Hi", "--system-prompt-file", "missing.txt"), 1, "missing.txt"),
        (("Hi " * 200, "-c", "64"), 1, "too long"),
    ],
)
def test_bad_input_gets_a_short_error(tiny, arguments, status, cause):
    result = chatui("ask", tiny(), *arguments)
    assert (result.returncode, result.stdout) == (status, "")
    assert cause in result.stderr
    assert len(result.stderr.splitlines()) <= 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('[{"role":\n}]', "line 2"),
        ('{"a": 1}', "no list"),
        ('[{"role": "tool", "content": ""}]', "answers no call"),
        ('[{"role": "user", "content": [{"type": "image_url"}]}]', "not text"),
    ],
)
def test_a_bad_message_list_is_refused_with_the_place(tiny, tmp_path, content, cause):
    (tmp_path / "m.json").write_text(content)
    result = chatui("ask", tiny(), "Hi", "--messages", tmp_path / "m.json")
    assert result.returncode == 1
    assert cause in result.stderr


def test_an_unknown_architecture_is_named(tmp_path):
    result = chatui("ask", tiny_models.write(tmp_path / "m.gguf", architecture="warp9"), "Hi")
    assert result.returncode == 1
    assert "doesn't know ('warp9')" in result.stderr


def test_without_llama_cpp_help_works_and_the_error_says_how_to_install_it(tiny, tmp_path):
    (tmp_path / "llama_cpp.py").write_text("raise ImportError('it is gone')")
    env = {"PYTHONPATH": str(tmp_path)}
    assert "--ctx-size" in chatui("ask", "--help", env=env | {"COLUMNS": "120"}).stdout
    assert "pip install llama-cpp-python" in chatui("ask", tiny(), "Hi", env=env).stderr


HANG_UP = getattr(signal, "SIGHUP", 1)


@posix_only("has no such signals")
@pytest.mark.parametrize(
    ("end", "status"),
    [
        (lambda process: process.stdout.close(), 0),
        (lambda process: process.send_signal(signal.SIGINT), 130),
        (lambda process: process.send_signal(HANG_UP), -HANG_UP),
        (lambda process: process.kill(), -9),
    ],
    ids=["closed pipe", "ctrl+c", "closed terminal", "killed"],
)
@pytest.mark.parametrize("keep_alive", ["0", "0.1s"])
def test_every_way_out_is_quiet_and_lets_the_engine_go(tiny, end, status, keep_alive):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [CHATUI, "ask", tiny(), *ENDLESS, "--keep-alive", keep_alive]
    with subprocess.Popen(command, **pipes) as process:
        assert process.stdout.read(1)
        (worker,) = psutil.Process(process.pid).children()
        end(process)
        assert (process.stderr.read(), process.wait()) == (b"", status)
    wait_until(lambda: has_ended(worker))


def test_attached_files_go_before_the_prompt_in_which_a_mention_is_only_text(tiny, tmp_path):
    for name in "abc":
        (tmp_path / name).write_text(f"Text {name}\n", encoding="utf-16")
    files = (
        '<file name="a" lines="1">\nText a\n</file>\n\n<file name="b" lines="1">\nText b\n</file>'
    )
    arguments = ("ask", tiny(), "See @c", "-a", "a", "--attach", "b", "--chat", "c", "-n", "1")
    assert f"{files}\n\nSee @c<" in chatui_json(*arguments, "--dry-run", cwd=tmp_path)["prompt"]
    assert chatui(*arguments, cwd=tmp_path).returncode == 0
    parts = chatui_json("export", "c", "--format", "json")["tree"][0]["parts"]
    assert [part["type"] for part in parts] == ["document", "document", "text"]
    alone = chatui_json("ask", tiny(), "-a", "a", "-a", "b", "--dry-run", cwd=tmp_path)
    assert f"{files}<" in alone["prompt"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("", "is empty"), ("gone", "Can't read gone"), (".", "no file that can be attached")],
)
def test_a_file_that_cannot_be_attached_is_named(tiny, tmp_path, name, cause):
    result = chatui("ask", tiny(), "Hi", "-a", name, cwd=tmp_path)
    assert (result.returncode, result.stdout, cause in result.stderr) == (1, "", True)


def test_a_reply_that_ends_inside_its_thinking_is_warned_of(tiny, tmp_path):
    (tmp_path / "t").write_text(templates.STRIPS_THINKING)
    arguments = ("ask", tiny(), "Hi", "--chat-template-file", tmp_path / "t", "-n", "5")
    result = chatui(*arguments, "--logit-bias", "300+99")
    assert (result.returncode, result.stdout, "inside its thinking" in result.stderr) == (
        0,
        "",
        True,
    )
    result = chatui(*arguments, "--logit-bias", "300+99", "--reasoning-budget", "1")
    assert (bool(result.stdout), result.stderr) == (True, "")


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--reasoning-budget", "-2"),
        ("--chat-template-kwargs", "[1]"),
        ("--chat-template-kwargs", "{"),
    ],
)
def test_a_bad_thinking_option_is_named(tiny, flag, value):
    result = chatui("ask", tiny(), "Hi", flag, value)
    assert (result.returncode, flag[2:].replace("-", "_") in result.stderr) == (2, True)


def test_piped_text_can_be_attached_as_a_file(tiny):
    arguments = ("ask", tiny(), "Hi", "-a", "/dev/stdin", "--dry-run")
    shown = chatui_json(*arguments, stdin="piped\n")["prompt"]
    assert 'lines="1">\npiped\n</file>' in shown
    assert shown.count("piped") == 1


def test_a_stray_byte_in_piped_input_is_replaced_with_a_warning_that_names_its_line(tiny):
    command = [CHATUI, "ask", tiny(), "--dry-run"]
    result = subprocess.run(
        command, input=b"ok\n" * 39 + b"caf\xe9", capture_output=True, check=True
    )
    assert "caf\ufffd" in json.loads(result.stdout)["prompt"]
    assert b"line 40" in result.stderr


def test_arguments_keep_their_accents_in_the_c_locale(tiny):
    env = {"LC_ALL": "C", "PYTHONUTF8": "0"}
    prompt = chatui_json("ask", tiny(), "¿Qué tal?", "-sys", "Sé", "--dry-run", env=env)["prompt"]
    assert ("¿Qué tal?" in prompt, "Sé" in prompt) == (True, True)
