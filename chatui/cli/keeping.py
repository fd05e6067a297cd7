"""Sees that a command's turns reach the store."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from chatui.cli.console import complain
from chatui.conversation.archive import Archive
from chatui.session.session import Session
from chatui.transfer.rescue import rescue, rescued

_LAST_TRIES = 20


@contextmanager
def kept(archive: Archive, session: Session) -> Iterator[None]:
    """However the command ends, its turn is stored or rescued."""
    if count := len(rescued()):
        complain(f"{count} unsaved chat{'s' * (count > 1)} can be recovered in `chatui run`.")
    for name in ("SIGTERM", "SIGHUP", "SIGQUIT"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    archive.make_interactive()
    try:
        yield
        for _ in range(_LAST_TRIES):  # Other scripts may be writing just now.
            if not session.conversation.unwritten:
                break
            time.sleep(0.1)
            session.conversation.save()
        archive.note_model(session.model.source, latest=False)
    finally:
        if session.conversation.unwritten:
            archive.leave(session.conversation)
            rescue(archive, complain)
