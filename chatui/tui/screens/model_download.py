"""Gets a model ready in the background, and says how far that has got."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from textual.content import Content

from chatui.errors import ChatuiError
from chatui.hardware.footprint import gigabytes
from chatui.library.gguf.model_file import check_chat_model
from chatui.library.models.locate import locate_source
from chatui.library.models.ollama import weights_of
from chatui.render.sanitise import one_line
from chatui.tui.text import plain
from chatui.tui.widgets.activity import meter

_EVERY_S = 0.2
_RATE_OVER = 25


class _Abandoned(Exception):
    pass


async def fetch(name: str, folders: Sequence[str], show: Callable[[Content], None]) -> Path:
    """Cancelling this returns at once. The thread stops at its next chunk, and keeps its bytes."""
    loop = asyncio.get_running_loop()
    result: asyncio.Future[Path] = loop.create_future()
    samples: deque[tuple[str, float, int]] = deque(maxlen=_RATE_OVER)

    def in_loop(call: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # The app has ended.
            loop.call_soon_threadsafe(lambda: None if result.done() else call())

    def report(task: str, done: int, total: int) -> None:
        if result.done():
            raise _Abandoned
        if samples and samples[-1][0] != task:
            samples.clear()
        if not samples or time.monotonic() - samples[-1][1] > _EVERY_S:
            samples.append((task, time.monotonic(), done))
            line = _progress(
                task, done, total, done - samples[0][2], samples[-1][1] - samples[0][1]
            )
            in_loop(lambda: show(line))

    def work() -> None:
        try:
            path = locate_source(name, report, folders=folders)
            check_chat_model(weights_of(path))
            in_loop(lambda: result.set_result(path))
        except Exception as error:
            failure = error if isinstance(error, ChatuiError) else ChatuiError(f"{name}: {error!r}")
            in_loop(lambda: result.set_exception(failure))

    threading.Thread(target=work, daemon=True).start()
    return await result


def _progress(task: str, done: int, total: int, gained: int, seconds: float) -> Content:
    figures = f" {gigabytes(done)} of {gigabytes(total)}"
    if gained > 0 and seconds:
        minutes, rest = divmod(round((total - done) * seconds / gained), 60)
        figures += f" · {gained / seconds / 1e6:.1f} MB/s · {minutes}:{rest:02} left"
    bar = meter(done / max(total, 1), 24, "$primary")
    return plain(f"{one_line(task)}\n", "$primary") + bar + plain(figures, "$text-muted")
