"""A training run as a front sees it: a folder of its own, and the trainer's process."""

import asyncio
import os
import re
import shlex
import subprocess
import sys
from collections.abc import AsyncGenerator
from contextlib import suppress
from importlib.metadata import requires
from importlib.util import find_spec
from pathlib import Path

import msgspec

from chatui.errors import ChatuiError
from chatui.files import folders
from chatui.hardware.installing import pip_install
from chatui.training.job import RESUME, Report, RunState, TrainingJob

_TRAINER = (sys.executable, "-P", "-m", "chatui.training")
_LONGEST_REPORT = 2**24


def require_extra() -> None:
    needs = [n.partition(";")[0] for n in requires("chatui") or () if re.search("== .train.", n)]
    if not all(map(find_spec, ("accelerate", "peft", "torch", "transformers", "trl"))):
        raise ChatuiError(
            "Training needs PyTorch and a few more packages. This adds them:",
            pip_install(shlex.join(need.strip() for need in needs)),
        )


def is_free_for(job: TrainingJob, folder: Path) -> bool:
    """Whether it is new, is empty, or has this very run."""
    if state := RunState.of(folder):
        return state.run == job.run
    try:
        return set(os.listdir(folder)) <= {RESUME}
    except FileNotFoundError:
        return not os.path.lexists(folder)
    except OSError:
        return False


class TrainingRun:
    """The trainer saves and leaves when its input closes, and so also if this process dies."""

    def __init__(self, job: TrainingJob, folder: Path, *, background: bool = False) -> None:
        if not is_free_for(job, folder):
            cause = f"{folder} is there already, with another run or other files."
            raise ChatuiError(cause, "It has been left as it is. Name another folder.")
        self.folder = folder
        self.state = RunState.of(folder) or RunState(run=job.run, steps=job.steps)
        self._job = job
        self._background = background
        self._process: asyncio.subprocess.Process | None = None
        self._is_stopped = False

    async def remarks(self) -> AsyncGenerator[str, None]:
        """Run it. An empty remark says that `state` has changed."""
        if self.state.is_finished or self._is_stopped:
            return
        log = folders.logs() / "train.log"
        process = self._process = await self._start(log)
        assert process.stdin
        assert process.stdout
        try:
            process.stdin.write(msgspec.json.encode(self._job) + b"\n")
            async for line in process.stdout:
                report = msgspec.json.decode(line, type=Report)
                if report.failure:
                    raise ChatuiError(*report.failure)
                self.state = report.state or self.state
                yield report.remark
        finally:
            process.stdin.close()
        if await process.wait() and not self._is_stopped:
            why = ", perhaps for lack of memory" if process.returncode == -9 else ""
            hint = f"What it had saved is kept. The details are in {log}."
            raise ChatuiError(f"The trainer ended unexpectedly{why}.", hint)

    def stop(self) -> None:
        """After the current step. A second time, at once."""
        if (process := self._process) and process.stdin:
            process.stdin.close()
            with suppress(ProcessLookupError):
                if self._is_stopped:
                    process.kill()
        self._is_stopped = True

    async def _start(self, log: Path) -> asyncio.subprocess.Process:
        # Threads that spin would stall the chat's, and each other on a busy machine.
        variables = {"OMP_WAIT_POLICY": "passive", "HF_HUB_DISABLE_TELEMETRY": "1"}
        arguments = [
            "background" if self._background else "foreground",
            os.path.abspath(self.folder),
        ]
        try:
            log.parent.mkdir(parents=True, exist_ok=True)
            with log.open("wb") as errors:
                return await asyncio.create_subprocess_exec(
                    *_TRAINER,
                    *arguments,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    env=os.environ | variables,
                    start_new_session=True,  # Ctrl+C is for the front.
                    limit=_LONGEST_REPORT,
                )
        except OSError as error:
            raise ChatuiError(f"Can't start the trainer: {error}.") from None
