"""Sees that a command's turns reach the store."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from chatui.chat.app import App
from chatui.cli.console import complain
from chatui.phrases import plural
from chatui.transfer.rescue import rescue, rescued

_LAST_TRIES = 20


@contextmanager
def saving_on_exit(app: App) -> Iterator[None]:
    """However the command ends, the turns of its one chat are stored or rescued."""
    store = app.store
    if count := len(rescued()):
        complain(f"{plural(count, 'unsaved chat')} can be recovered in `chatui run`.")
    for name in ("SIGTERM", "SIGHUP", "SIGQUIT"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    store.make_interactive()
    try:
        yield
        store.note_model(app.chats[-1].models.current.source, latest=False)
        for _ in range(_LAST_TRIES):  # Other scripts may be writing just now.
            store.leave(app.chats[-1].conversation)
            if not store.has_unwritten:
                break
            time.sleep(0.1)
    finally:
        store.leave(app.chats[-1].conversation)
        rescue(store, complain)
