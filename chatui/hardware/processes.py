"""What the system says of another process."""

from contextlib import suppress


def is_suspended(pid: int) -> bool:
    """By Ctrl+Z or a signal."""
    import psutil

    with suppress(psutil.Error):
        return bool(pid) and psutil.Process(pid).status() == psutil.STATUS_STOPPED
    return False
