"""The manual's examples run as they are written."""

import re
import subprocess
import sys

import pytest

from chatui.conversation.store import ConversationStore
from chatui.files import folders
from tests.support.encodings import put
from tests.support.media import pdf
from tests.support.shared import ROOT
from tests.support.weights.adapters import write_lora

PAGE = (ROOT / "docs/python.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
PRINTS = [
    r"(?s).+ \d+\n",
    r"(happy|sad) [\d.]+\n",
    r"(?s).* \[\]\n",
    r"(?s).+\n",
    "no setting called tmep",
]


@pytest.fixture
def run(tiny, tmp_path):
    (tmp_path / "model.gguf").write_bytes(tiny().read_bytes())
    (tmp_path / "report.pdf").write_bytes(pdf("Sales rose."))
    (folders.data() / "adapters").mkdir(parents=True)
    write_lora(folders.data() / "adapters/pirate.gguf")
    put(folders.config() / "config.toml", "max_tokens = 48\nctx_size = 2048\nseed = 1\n")

    def run(program):
        command = [sys.executable, "-X", "utf8", "-W", "error", "-c", program]
        result = subprocess.run(command, capture_output=True, cwd=tmp_path, encoding="utf-8")
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return run


@pytest.mark.parametrize(("example", "printed"), list(zip(EXAMPLES, PRINTS, strict=True))[1:])
def test_an_example_runs(run, example, printed):
    assert re.search(printed, run(example))


def test_the_first_example_reads_only_its_new_message_when_it_is_run_again(run):
    assert re.search(PRINTS[0], run(EXAMPLES[0]))
    run(EXAMPLES[0])
    conversation = ConversationStore.on_disk().named("notes")
    assert [adapter.name for adapter in conversation.adapters] == ["pirate"]
    messages = conversation.messages
    earlier = messages[1].provenance.usage
    first_reply_of_the_second_run = messages.find(messages.children(messages[2].id)[0])
    usage = first_reply_of_the_second_run.provenance.usage
    assert usage.cached_tokens >= earlier.prompt_tokens + earlier.completion_tokens - 1


def test_a_chat_leaves_the_program_as_it_found_it(run):
    program = """
import signal, sys, threading, chatui
handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
with chatui.Chat("model.gguf", name="quiet", max_tokens=2) as chat:
    chat.send("Hi").text
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
assert not {"textual", "typer", "llama_cpp"} & set(sys.modules)
assert "chatui" not in [thread.name for thread in threading.enumerate()]
"""
    assert run(program) == ""


def test_a_chat_that_is_never_closed_is_saved_when_the_program_ends(run):
    run('import chatui; chatui.Chat("model.gguf", name="left", max_tokens=2).send("Hi").text')
    assert len(ConversationStore.on_disk().named("left").messages) == 2
