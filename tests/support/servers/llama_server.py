"""A real llama-server on loopback."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress

import httpx2

from chatui.hardware.cpus import usable_cores
from tests.support.program import require, wait_until
from tests.support.shared import ROOT

MISSING = "llama-server is not installed; `.ci/run` gets it from conda-forge"


def program():
    return shutil.which(
        "llama-server", path=f"{ROOT / '.tools/bin'}{os.pathsep}{os.environ['PATH']}"
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def llama_server(model, *arguments):
    """Gives its address, and its process."""
    require("llama-server", program())
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [program(), "-m", model, "--port", port, "-t", usable_cores(), *arguments]
    quiet = subprocess.DEVNULL

    def ready():
        assert process.poll() is None, "llama-server ended"
        with suppress(httpx2.TransportError):
            return httpx2.get(f"{url}/health", trust_env=False).status_code == 200

    with subprocess.Popen(list(map(str, command)), stdout=quiet, stderr=quiet) as process:
        try:
            wait_until(ready)
            yield url, process
        finally:
            process.kill()
