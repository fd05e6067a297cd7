"""The worker's entry point: requests on stdin, events on stdout, the log on stderr."""

import faulthandler
import os
import sys
import threading
from typing import IO

from chatui.engine.event_buffer import EventBuffer
from chatui.engine.request_queue import RequestQueue
from chatui.hardware.gpu_build import missing_runtime
from chatui.hardware.installing import LIBRARY, pip_install, rebuild_command
from chatui.protocol.messages import Event, Failed
from chatui.protocol.pipe import ABORTED, read_requests, write_frame


def _listen(pipe: IO[bytes], requests: RequestQueue) -> None:
    try:
        for request in read_requests(pipe):
            requests.put(request)
    finally:
        requests.close()


def _refuse_all(requests: RequestQueue, events: IO[bytes], error: Exception) -> None:
    while not requests.closed:
        requests.wait()
        while request := requests.take():
            cause = f"llama.cpp can't be imported: {error}"
            hint = f"Install it with: {pip_install(LIBRARY)}"
            if missing := missing_runtime():
                hint = f"Install {missing}, or compile it for the CPU: {rebuild_command()}"
            write_frame(events, Failed(request.id, cause, hint))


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
    threading.Thread(target=_listen, args=(pipe, requests), daemon=True).start()

    missing_runtime()
    try:
        from chatui.engine.engine import Engine
        from chatui.engine.native.library import DeviceFailed
    except (ImportError, OSError, RuntimeError) as error:  # The last two: a broken library file.
        _refuse_all(requests, events, error)
        return

    def write(event: Event) -> None:
        try:
            write_frame(events, event)
        except OSError:
            requests.close()

    try:
        Engine(requests, EventBuffer(write).send).run()
    except DeviceFailed:
        sys.stderr.flush()
        os._exit(ABORTED)


if __name__ == "__main__":
    main()
    sys.stderr.flush()
    os._exit(0)  # The system frees a model far faster than llama.cpp does.
