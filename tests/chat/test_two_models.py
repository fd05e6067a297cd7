"""Two local models in one run, each in its real worker."""

import asyncio
import itertools
import shutil
from contextlib import closing

import pytest

from chatui.chat.app import App
from chatui.chat.chat import Chat
from chatui.chat.events import Warned
from chatui.chat.opening import local_pool
from chatui.conversation.conversation import Conversation
from chatui.protocol.messages import Delta
from chatui.settings.config import Config
from chatui.settings.shared import SharedSettings
from tests.support.weights.tiny_models import NEVER_ENDING


@pytest.fixture
def pair(tiny, tmp_path):
    flags = {"temp": 0, "max_tokens": 20, "logit_bias": NEVER_ENDING, "ctx_size": 4096}
    with closing(local_pool(SharedSettings(Config(), flags))) as pool:
        one = Chat(App(pool), Conversation())
        other = one.sibling(Conversation())
        second = shutil.copy(tiny("hybrid"), tmp_path / "other.gguf")
        other.models.use(second, {one.models.use(tiny())})
        yield one, other


async def test_two_models_take_turns_and_each_writes_what_it_would_alone(pair):
    pair[0].settings.shared.flags |= {"max_tokens": 2000, "speculation": False}
    alone, writers = [(await chat.send("Hi")).text for chat in pair], []
    for chat in pair:
        chat.events.subscribe(lambda e, s=chat: isinstance(e, Delta) and writers.append(s))
    together = await asyncio.gather(*(chat.regenerate() for chat in pair))
    assert [reply.text[:40] for reply in together] == [text[:40] for text in alone]
    turns = len(list(itertools.groupby(writers)))
    assert 2 < turns < len(writers) / 2


async def test_where_both_do_not_fit_one_is_unloaded_and_comes_back_with_its_cache(
    pair, monkeypatch
):
    monkeypatch.setattr("chatui.models.loaded.fit_together", lambda *_: False)
    (first, second), told = pair, []
    second.events.subscribe(lambda event: isinstance(event, Warned) and told.append(event.text))
    await first.send("A question of some length. " * 30)
    await second.send("Hi")
    assert "don't both fit in memory, so attention is unloaded" in told[0]
    assert first.app.pool.loaded == [second.model]
    usage = (await first.send("More")).provenance.usage
    assert first.app.pool.loaded == [first.model]
    assert usage.cached_tokens > 0.9 * usage.prompt_tokens
