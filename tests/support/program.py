"""Runs the installed program."""

import json
import os
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import psutil
import pytest

CHATUI = str(Path(sysconfig.get_path("scripts"), "chatui"))


def chatui(*arguments, stdin="", env=(), cwd=None):
    result = subprocess.run(
        [CHATUI, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        env=os.environ | dict(env),
        cwd=cwd,
        timeout=120,
        check=False,
    )
    assert "Traceback" not in result.stderr
    return result


def chatui_json(*arguments, **options):
    result = chatui(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def wait_until(condition, describe=lambda: "", seconds=60):
    """The limit only keeps a failure from hanging the suite."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, describe()
        time.sleep(0.05)
    return result


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def require(program, found):
    """CI installs every program that the tests drive, so there a missing one is a failure."""
    if not found:
        outcome = pytest.fail if os.environ.get("CI") else pytest.skip
        outcome(f"{program} is not installed; `.ci/run` installs it")


def posix_only(reason):
    return pytest.mark.skipif(sys.platform == "win32", reason=f"Windows {reason}")


def rows_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]
