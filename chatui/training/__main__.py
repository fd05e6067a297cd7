"""The trainer's process. It reads a `TrainingJob`, and writes a `Report` on each line."""

import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from chatui.errors import ChatuiError
from chatui.training.job import Report, TrainingJob


def main() -> None:
    reports = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # The libraries print what they like.
    priority, folder = sys.argv[1:]
    if priority == "background":
        psutil.Process().nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 15))
    if not (line := sys.stdin.buffer.readline()).endswith(b"\n"):
        return
    job = msgspec.json.decode(line, type=TrainingJob)
    has_begun = threading.Event()
    must_stop = threading.Event()

    def wait_for_the_front() -> None:
        os.read(sys.stdin.fileno(), 1)
        must_stop.set()
        if not has_begun.is_set():  # There is nothing to save yet.
            os._exit(0)

    def tell(report: Report) -> None:
        if report.state:
            has_begun.set()
        with suppress(OSError), open(reports, "wb", closefd=False) as pipe:  # It may have left.
            pipe.write(msgspec.json.encode(report) + b"\n")

    threading.Thread(target=wait_for_the_front, daemon=True).start()
    tell(Report(remark="Starting PyTorch…"))
    from chatui.training.trainer import train

    try:
        train(job, Path(folder), tell, must_stop)
    except ChatuiError as error:
        tell(Report(failure=(error.cause, error.hint)))


main()
