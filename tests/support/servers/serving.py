"""A real `chatui serve` on loopback."""

import os
import re
import signal
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass

import anthropic
import openai

from tests.support.program import CHATUI, wait_until


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    """With `/v1`."""
    log: list[str]

    @property
    def root(self):
        return self.url.removesuffix("/v1")

    def openai(self, kind=openai.OpenAI, key="none"):
        return kind(base_url=self.url, api_key=key, max_retries=0)

    def anthropic(self, key="none"):
        return anthropic.Anthropic(base_url=self.root, api_key=key, max_retries=0, timeout=600)

    def line_with(self, words):
        found = wait_until(lambda: [line for line in self.log if words in line], lambda: self.log)
        return found[-1]


def counts_in(log):
    """Each request's tokens: reused, read and written."""
    rows = re.findall(r"(\d+) tokens reused (\d+) read (\d+) written", log.replace(",", ""))
    return [tuple(map(int, row)) for row in rows]


@contextmanager
def serving(*arguments, env=(), stdout=None):
    command = list(map(str, [CHATUI, "serve", "--port", 0, *arguments]))
    options = {"stdout": stdout, "stderr": subprocess.PIPE, "env": os.environ | dict(env)}
    with subprocess.Popen(command, text=True, **options) as process:
        log = []
        reader = threading.Thread(target=lambda: [log.append(line) for line in process.stderr])
        reader.start()

        def announcement():
            assert reader.is_alive(), log
            return next((line for line in log if line.startswith("Serving")), None)

        try:
            yield Server(process, wait_until(announcement).split()[-1], log)
        finally:
            process.send_signal(signal.SIGINT)
            reader.join()
        assert "Traceback" not in "".join(log), "".join(log)
