"""Sees that a command's turns reach the store."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from chatui.chat.session import Session
from chatui.cli.console import complain
from chatui.conversation.store import ConversationStore
from chatui.transfer.rescue import rescue, rescued

_LAST_TRIES = 20


@contextmanager
def saving_on_exit(store: ConversationStore, session: Session) -> Iterator[None]:
    """However the command ends, its turn is stored or rescued."""
    if count := len(rescued()):
        complain(f"{count} unsaved chat{'s' * (count > 1)} can be recovered in `chatui run`.")
    for name in ("SIGTERM", "SIGHUP", "SIGQUIT"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    store.make_interactive()
    try:
        yield
        for _ in range(_LAST_TRIES):  # Other scripts may be writing just now.
            if not session.conversation.unwritten:
                break
            time.sleep(0.1)
            session.conversation.save()
        store.note_model(session.model.source, latest=False)
    finally:
        if session.conversation.unwritten:
            store.leave(session.conversation)
            rescue(store, complain)
