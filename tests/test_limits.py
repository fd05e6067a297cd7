"""Past a limit, input is refused by name and without being read whole."""

import os
import subprocess
import sys
import zipfile

import pytest
from PIL import Image

from chatui import limits
from chatui.conversation.parts import from_text
from chatui.errors import ReplyNotStarted
from tests.support.driver import running
from tests.support.encodings import put
from tests.support.media import encoded, pdf, picture
from tests.support.program import CHATUI
from tests.support.rig import Rig
from tests.support.scripted import Scripted

_CAPPED = 'ulimit -v 1500000 && ulimit -t 30 && exec "$@"'


@pytest.fixture(scope="module")
def files(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("huge")
    found = {"MODEL": tiny(), "MANY": folder / "many", "GLOB": folder / "many/*.txt"}
    for name, start in {"HUGE": b"", "PICTURE": picture().data, "PDF": pdf("A")}.items():
        found[name] = put(folder / name, start)
        os.truncate(found[name], 2**32)
    found["DEEP"] = put(folder / "deep", "[" * 1_000_000)
    found["PIXELS"] = put(folder / "wide.png", encoded(Image.new("1", (12_000, 12_000))))
    found["DOCX"] = folder / "packed.docx"
    with zipfile.ZipFile(found["DOCX"], "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed:
        packed.writestr("word/document.xml", bytes(limits.UNPACKED + 1))
    for number in range(limits.FOLDER_FILES + 1):
        put(folder / f"many/{number}.txt", "A")
    return found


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
        ("batch MODEL - -o out", "the limit is 256 MiB"),
        ("ask MODEL Hi -a PICTURE", "the limit is 64 MiB"),
        ("ask MODEL Hi -a PIXELS", "pixels"),
        ("ask MODEL Hi -a PDF", "the limit is 64 MiB"),
        ("ask MODEL Hi -a DOCX", "the limit of 256 MiB"),
        ("ask MODEL Hi -a MANY", "1,000"),
        ("ask MODEL Hi -a GLOB", "1,000"),
        ("ask MODEL Hi --tools HUGE", "the limit is 8 MiB"),
        ("ask MODEL Hi --mcp-config HUGE", "the limit is 8 MiB"),
    ],
)
def test_a_huge_input_is_refused_under_a_cap_on_memory_and_time(files, arguments, cause):
    command = ["sh", "-c", _CAPPED, "sh", CHATUI, *(files.get(a, a) for a in arguments.split())]
    with open("/dev/zero", "rb") as endless:
        result = subprocess.run(command, stdin=endless, capture_output=True, text=True, check=False)
    assert (result.returncode in (1, 2), cause in result.stderr) == (True, True), result.stderr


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
    with pytest.raises(ReplyNotStarted, match=r"about 5,0\d\d,000 tokens, and the window 256"):
        rig.say(rig.chat(), "z" * 5_000_000)
    assert sum(counted) < 100_000
