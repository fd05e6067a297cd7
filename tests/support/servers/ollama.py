"""A real Ollama on a free loopback port, and stores in its layout for tests that need none."""

import hashlib
import json
import os
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support.program import wait_until

QUIET = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


class Ollama(NamedTuple):
    program: Path | str
    store: Path
    host: str

    @property
    def url(self):
        return f"http://{self.host}/v1"

    @property
    def env(self):
        folders = {"HOME": str(self.store), "OLLAMA_MODELS": str(self.store)}
        return os.environ | folders | {"OLLAMA_HOST": self.host, "OLLAMA_NO_CLOUD": "1"}

    def run(self, *arguments, check=True):
        command = [self.program, *map(str, arguments)]
        return subprocess.run(command, env=self.env, check=check, **QUIET)

    def create(self, name, modelfile):
        (self.store / "Modelfile").write_text(modelfile, encoding="utf-8")
        self.run("create", name, "-f", self.store / "Modelfile")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def running_ollama(store, program="ollama"):
    store.mkdir(exist_ok=True)
    ollama = Ollama(program, store, f"127.0.0.1:{free_port()}")
    with subprocess.Popen([program, "serve"], env=ollama.env, **QUIET) as server:
        try:
            wait_until(lambda: ollama.run("list", check=False).returncode == 0)
            yield ollama
        finally:
            server.terminate()


def write_manifest(store, name, *layers):
    """Each layer is a kind with a file, text or a JSON object. Gives the manifest's path."""
    entries = []
    (store / "blobs").mkdir(parents=True, exist_ok=True)
    for kind, content in layers:
        text = json.dumps(content) if isinstance(content, dict) else content
        data = text.read_bytes() if isinstance(text, Path) else text.encode()
        digest = hashlib.sha256(data).hexdigest()
        (store / "blobs" / f"sha256-{digest}").write_bytes(data)
        media_type = f"application/vnd.ollama.image.{kind}"
        entries.append({"mediaType": media_type, "digest": f"sha256:{digest}"})
    path = store / "manifests/registry.ollama.ai/library" / name / "latest"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"layers": entries}))
    return path
