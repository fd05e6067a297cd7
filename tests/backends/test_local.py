"""The real worker process."""

import asyncio
import os
from contextlib import closing

import psutil
import pytest

from chatui.backends.local.backend import LocalBackend
from chatui.errors import ChatuiError, LoadStopped
from chatui.protocol.messages import Delta, Load
from chatui.settings import Loading
from tests.support.chats import loaded_chat, watched
from tests.support.weights.tiny_models import NEVER_ENDING


def backend_for(path):
    backend = LocalBackend()
    backend.start(Load("load", os.fsencode(path), Loading(ctx_size=256)))
    return closing(backend)


async def test_a_killed_worker_costs_nothing_but_the_rest_of_the_reply(tiny):
    with backend_for(tiny()) as backend:
        chat = loaded_chat(backend, tiny(), {"logit_bias": NEVER_ENDING})
        await backend.load()
        pids = [backend.worker.pid]

        def kill(event):
            if isinstance(event, Delta) and event.text and pids:
                psutil.Process(pids.pop()).kill()

        with pytest.raises(ChatuiError, match="stopped unexpectedly"):
            await watched(chat, kill, chat.send("Hi"))
        assert chat.conversation.messages[-1].text

        chat.settings.shared.flags["max_tokens"] = 3
        reply = await chat.send("Again")
        assert reply.provenance.usage.completion_tokens == 3
        assert len(chat.conversation.messages) == 4


async def test_loading_reports_progress_and_can_be_cancelled_and_tried_again(small_model):
    with backend_for(small_model) as backend:
        loading = asyncio.ensure_future(backend.load())
        await asyncio.sleep(0)
        backend.cancel_load()
        with pytest.raises(LoadStopped):
            await loading

        progress = []
        model = await backend.load(progress.append)
        assert (model.device, model.window) == ("CPU", 256)
        assert progress[0].done < progress[-1].done == 100
