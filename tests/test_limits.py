"""Past a limit, input is refused by name and without being read whole."""

import os
import subprocess
import sys

import pytest

from chatui import limits
from chatui.conversation.parts import from_text
from chatui.errors import Refused
from tests.support.driver import running
from tests.support.program import CHATUI
from tests.support.rig import Rig
from tests.support.scripted import Scripted

_CAPPED = 'ulimit -v 1500000 && exec "$@"'


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("ask MODEL", "The piped input is too large: the limit is 8 MiB"),
        ("ask MODEL Hi --system-prompt-file HUGE", "it has 4,096.0 MiB, and the limit is 8 MiB"),
        ("import HUGE", "the limit is 256 MiB"),
        ("import /dev/zero", "the limit is 256 MiB"),
        ("import DEEP", "nested too deeply"),
        ("batch MODEL HUGE -o out", "the limit is 256 MiB"),
    ],
)
def test_a_huge_input_is_refused_under_a_cap_on_memory(tiny, tmp_path, arguments, cause):
    files = {"MODEL": tiny(), "HUGE": tmp_path / "huge", "DEEP": tmp_path / "deep"}
    files["DEEP"].write_text("[" * 1_000_000)
    files["HUGE"].touch()
    os.truncate(files["HUGE"], 2**32)
    command = ["sh", "-c", _CAPPED, "sh", CHATUI, *(files.get(a, a) for a in arguments.split())]
    with open("/dev/zero", "rb") as endless:
        result = subprocess.run(command, stdin=endless, capture_output=True, text=True, check=False)
    assert (result.returncode, cause in result.stderr) == (1, True), result.stderr


async def test_a_paste_past_the_limit_is_refused_and_the_draft_stays():
    async with running(Scripted()) as user:
        await user.paste("Mine")
        await user.paste("x" * (limits.TEXT + 1))
        await user.sees("That paste is too large")
        assert user.pane.composer.draft == from_text("Mine")


def test_a_message_of_megabytes_is_refused_from_its_start(tiny, monkeypatch):
    rig, counted = Rig(tiny(), ctx_size=256), []
    tokenize = rig.vocabulary.tokenize
    monkeypatch.setattr(rig.vocabulary, "tokenize", lambda t: counted.append(len(t)) or tokenize(t))
    with pytest.raises(Refused, match=r"about 5,0\d\d,000 tokens, and the window 256"):
        rig.say(rig.chat(), "z" * 5_000_000)
    assert sum(counted) < 100_000
