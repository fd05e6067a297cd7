"""The worker's entry point. Its log is on stderr.

It has one client, with requests on stdin and events on stdout. With `--shared`, it takes an
`EngineRecord` on stdin, closes stdout once it listens, and has any number.
"""

import faulthandler
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import IO

import msgspec

from chatui.engine.event_buffer import EventBuffer
from chatui.engine.request_queue import Client, RequestQueue
from chatui.hardware.gpu_build import missing_runtime
from chatui.hardware.installing import LIBRARY, pip_install, rebuild_command
from chatui.protocol.messages import Event, Failed, Load
from chatui.protocol.pipe import ABORTED, GPU_FAILED, read_requests, write_frame
from chatui.protocol.sharing import EngineRecord


def _serve_one(pipe: IO[bytes], events: IO[bytes], requests: RequestQueue) -> None:
    def write(event: Event) -> None:
        try:
            write_frame(events, event)
        except OSError:
            requests.close()

    client = Client(requests, EventBuffer(write).send)
    try:
        for request in read_requests(pipe):
            client.put(request)
    finally:
        requests.close()


def _refuse_all(requests: RequestQueue, error: Exception) -> None:
    cause = f"llama.cpp can't be imported: {error}"
    hint = f"Install it with: {pip_install(LIBRARY)}"
    if missing := missing_runtime():
        hint = f"Install {missing}, or compile it for the CPU: {rebuild_command()}"
    while not requests.closed:
        requests.wait()
        while taken := requests.take():
            client, request = taken
            if request:
                client.emit(Failed(request.id, cause, hint))


def _work(requests: RequestQueue, may_save: Callable[[], bool], started_for: Load | None) -> int:
    """Returns the exit status."""
    missing_runtime()
    try:
        from chatui.engine.engine import Engine
        from chatui.engine.native.library import DeviceFailed
    except (ImportError, OSError, RuntimeError) as error:  # The last two: a broken library file.
        _refuse_all(requests, error)
        return 0
    try:
        Engine(requests, may_save, started_for).run()
    except DeviceFailed:
        print(GPU_FAILED, file=sys.stderr)
        return ABORTED
    return 0


def main() -> None:
    faulthandler.enable()
    # OpenMP's threads spin while they wait for each other, by default for long enough to keep the
    # one that they wait for off a busy core. These are read when llama.cpp is imported.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
        os.environ.setdefault("KMP_BLOCKTIME", "1")
    # Native code may print, so the events get a descriptor that nothing else knows.
    events = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests = RequestQueue()
    pipe = os.fdopen(os.dup(0), "rb")
    # On Windows a library that loads looks at stdin, and would wait for the thread that reads it.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if "--shared" in sys.argv:
        from chatui.engine.hub import Hub

        record = msgspec.msgpack.decode(pipe.read(), type=EngineRecord)
        hub = Hub(record, requests)
        signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=hub.stop).start())
        events.close()
        status = _work(requests, hub.has_home, record.first_load)
        hub.close()
    else:
        threading.Thread(target=_serve_one, args=(pipe, events, requests), daemon=True).start()
        status = _work(requests, lambda: True, None)
    sys.stderr.flush()
    os._exit(status)  # The system frees a model far faster than llama.cpp does.


if __name__ == "__main__":
    main()
