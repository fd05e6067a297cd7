"""Asks a short-lived worker what its build of llama.cpp can do."""

import contextlib
import importlib.util
from functools import lru_cache
from pathlib import Path

import msgspec

from chatui.backends.local.worker import PrivateWorker
from chatui.errors import ChatuiError
from chatui.files import folders
from chatui.files.fingerprints import digest, file_version
from chatui.files.text import write_text
from chatui.hardware import memory
from chatui.hardware.memory import Device, Memory
from chatui.protocol.messages import Build, Constraint, Failed, Probe


@lru_cache(maxsize=4)
def probe(grammar: Constraint | None = None) -> Build:
    worker = PrivateWorker(logged=False)
    worker.send(Probe("probe", grammar))
    events = worker.events()
    answer = next(events, None) or worker.exit_failure("probe")
    worker.close()
    if isinstance(answer, Failed):
        raise answer.error()
    assert isinstance(answer, Build)
    return answer


def usable_memory() -> Memory:
    """The GPUs are remembered for each build, since starting one up takes a second.

    They count as empty: whatever model is on them now leaves before another comes.
    """
    gpus: tuple[Device, ...] = ()
    with contextlib.suppress(ChatuiError, OSError):
        gpus = _remembered_gpus()
    return memory.measure(Memory(0, 0, gpus).emptied().gpus)


def _remembered_gpus() -> tuple[Device, ...]:
    spec = importlib.util.find_spec("llama_cpp")
    if not (spec and spec.origin):
        return ()
    memo = folders.cache() / "devices" / digest(file_version(Path(spec.origin)))
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(memo.read_bytes(), type=tuple[Device, ...])
    gpus = probe().gpus
    with contextlib.suppress(ChatuiError):
        write_text(memo, msgspec.json.encode(gpus).decode())
    return gpus
