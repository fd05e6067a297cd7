"""The installed program in a real terminal."""

import shlex
import shutil
import subprocess
from contextlib import contextmanager, suppress
from uuid import uuid4

import psutil

from tests.support.program import CHATUI, require, wait_until


class Terminal:
    def __init__(self):
        self._socket = f"chatui-{uuid4().hex}"

    def tmux(self, *arguments):
        command = ["tmux", "-u", "-f", "/dev/null", "-L", self._socket, *arguments]
        return subprocess.run(command, capture_output=True, encoding="utf-8", check=False).stdout

    @property
    def screen(self):
        return self.tmux("capture-pane", "-p")

    def process(self, argument="chatui.engine"):
        """Waits for one under this terminal that has the argument: by default, the worker."""
        shell = psutil.Process(int(self.tmux("display", "-p", "#{pane_pid}")))

        def find():
            with suppress(psutil.NoSuchProcess):
                family = shell.children(recursive=True)
                return next((each for each in family if argument in each.cmdline()), None)

        return wait_until(find, lambda: self.screen)

    def sees(self, *texts):
        wait_until(lambda: all(text in self.screen for text in texts), lambda: self.screen)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def say(self, text):
        self.press("-l", text)
        self.press("Enter")


@contextmanager
def terminal(*arguments, size=(80, 24)):
    require("tmux", shutil.which("tmux"))
    session = Terminal()
    command = shlex.join([CHATUI, *map(str, arguments)]) + '; echo "exit $?"; sleep 600'
    session.tmux("new", "-d", "-x", str(size[0]), "-y", str(size[1]), "sh", "-c", command)
    try:
        yield session
    finally:
        session.tmux("kill-server")
