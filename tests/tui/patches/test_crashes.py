"""The program on a bare pseudo-terminal, where the bytes that it writes can be seen."""

import base64
import os
import select
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from chatui.conversation.parts import content
from chatui.conversation.store import ConversationStore
from chatui.files import folders
from tests.support.conversations import stored
from tests.support.program import chatui, wait_until

termios = pytest.importorskip("termios")

HELP = """import asyncio, chatui.tui.commands.dialogs as dialogs
async def bug(): 1 / 0
dialogs.show_help = lambda ui: """
BUGS = {
    "an action": HELP + "1 / 0",
    "a timer": HELP + "asyncio.get_running_loop().call_soon(lambda: 1 / 0)",
    "a worker": HELP + "ui.workspace.run_worker(bug())",
    "a chat's task": HELP + "ui.chat.start_change(bug)",
}
F1, LEFT_THE_SCREEN = b"\x1bOP", b"\x1b[?1049l"


class Line:
    def __init__(self, process, ours):
        self.process, self._ours, self.seen = process, ours, b""

    def _read(self):
        while select.select([self._ours], [], [], 0)[0]:
            self.seen += os.read(self._ours, 65536)

    def sees(self, wanted):
        wait_until(lambda: self._read() or wanted in self.seen, lambda: self.seen[-2000:])

    def type(self, keys, *, shows=None):
        os.write(self._ours, keys)
        self.sees(shows or b"")

    def status(self):
        wait_until(lambda: self._read() or self.process.poll() is not None)
        self._read()
        return self.process.returncode


@contextmanager
def on_a_line(*arguments, before=""):
    ours, theirs = os.openpty()
    program = [sys.executable, "-c", f"{before}\nfrom chatui.cli import main; main()"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env = os.environ | {"TERM": "xterm-256color", "COLUMNS": "80", "LINES": "24"}
    with subprocess.Popen([*program, "run", *map(str, arguments)], env=env, **streams) as process:
        try:
            line = Line(process, ours)
            line.modes = lambda: termios.tcgetattr(theirs)
            line.modes_before = termios.tcgetattr(os.openpty()[1])
            line.sees(b"for files")
            yield line
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def only_draft():
    store = ConversationStore.on_disk()
    return content(store.open(store.listings()[0].id).draft)


@pytest.mark.parametrize("place", BUGS)
def test_a_crash_restores_the_terminal_saves_the_draft_and_names_the_log(tiny, place):
    with on_a_line(tiny(), before=BUGS[place]) as line:
        line.type(b"Dear words" + F1)
        assert line.status() == 1
        assert line.modes() == line.modes_before
    log, said = folders.logs() / "crash.log", line.seen.rpartition(LEFT_THE_SCREEN)[2]
    assert bytes(log) in said
    assert b"Traceback" not in said
    assert "ZeroDivisionError" in log.read_text()
    assert "Dear words" not in log.read_text()
    assert only_draft() == "Dear words"


def test_a_crash_in_incognito_prints_its_details_and_writes_nothing(tiny, home):
    with on_a_line(tiny(), "--incognito", before=BUGS["an action"]) as line:
        line.type(F1)
        assert line.status() == 1
    assert b"Traceback" in line.seen
    assert not home.exists()


def test_a_bug_in_any_other_command_is_logged_too(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import json; json.dumps = lambda *a, **k: 1 / 0")
    result = chatui("chats", "--json", env={"PYTHONPATH": str(tmp_path)})
    assert (result.returncode, "crash.log" in result.stderr) == (1, True)


@pytest.mark.parametrize(("name", "status"), [("SIGTERM", 143), ("SIGHUP", 129)])
def test_a_signal_saves_what_was_just_typed(tiny, name, status):
    never = "import chatui.tui.composer.autosave as draft; draft._SAVE_EVERY_S = 999"
    with on_a_line(tiny(), "--chat", "A", before=never) as line:
        line.type("¤".encode(), shows="¤".encode())
        line.process.send_signal(getattr(signal, name))
        assert line.status() == status
        assert line.modes() == line.modes_before
    assert only_draft() == "¤"


def test_input_methods_and_pastes_arrive_as_text_and_a_copy_goes_by_osc_52(tiny):
    stored("Question", "Answer", name="A")
    typed, pasted = "山田\u3000太郎 👩\u200d🚀\u00a0", "\x1b[31mred\r" + "and more " * 9 + "\r¤"
    with on_a_line(tiny(), "--chat", "A") as line:
        assert b"\x1b[>5u" in line.seen  # With more flags, a phrase comes as one escape sequence.
        line.type(f"{typed}\x1b[200~{pasted}\x1b[201~\x19".encode())
        line.sees(b"\x1b]52;c;" + base64.b64encode(b"Answer"))
        line.type(b"\x11")
        assert line.status() == 0
    assert only_draft() == typed + pasted.replace("\r", "\n")
    assert b"--continue" in line.seen.rpartition(LEFT_THE_SCREEN)[2]
