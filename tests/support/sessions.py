"""Sessions on a backend that the test provides."""

from itertools import chain, repeat
from pathlib import Path

from chatui.chat.session import Session
from chatui.conversation.conversation import Conversation
from chatui.models.pool import ModelPool
from chatui.settings.config import Config
from chatui.settings.shared import SharedSettings


def models_on(backend, model=None, flags=None, others=None, **options):
    """Every chosen file runs on this backend, unless `others` makes those after the first."""
    backends = chain([backend], iter(others, None) if others else repeat(backend))
    models = ModelPool(SharedSettings(Config(), flags or {}), backends.__next__, **options)
    if model:
        models.use(Path(model) if isinstance(model, str) else model)
    return models


def session_on(backend, model, flags=None, conversation=None):
    """The backend has its model already."""
    models = models_on(backend, flags=flags)
    models.chosen = models.get(model)
    return Session(models, conversation or Conversation())


async def watched(session, listener, turn):
    """Awaits one of the session's coroutines, with a listener for its events."""
    session.listener = listener
    try:
        return await turn
    finally:
        session.listener = lambda _: None
