"""KV state across restarts, on real llama.cpp."""

import asyncio
import os
import shutil
from datetime import datetime

import pytest

from chatui.backends import outcome
from chatui.conversation.detached import ConversationTree
from chatui.conversation.parts import from_text
from chatui.conversation.record import Record
from chatui.conversation.store import ConversationStore
from chatui.files import kv_folder
from chatui.files.fingerprints import digest
from chatui.library.adapters.spec import AdapterSpec
from chatui.protocol.messages import Finished, Forget
from tests.support import templates
from tests.support.chats import finish
from tests.support.program import posix_only
from tests.support.rig import Rig, chatter
from tests.support.shared import shared
from tests.support.weights import tiny_models
from tests.support.weights.adapters import write_lora
from tests.support.weights.tiny_models import NEVER_ENDING, REPLY_OPENING

SAME = 0.01
LONG = "A long first question. " * 12


def start(path, name="chat", **loading):
    """A new engine and a new view of the store, as a new process has."""
    rig = Rig(path, **{"ctx_size": 1024} | loading)
    chat = rig.chat(temp=1, seed=1, max_tokens=12, logit_bias=NEVER_ENDING)
    return rig, chat.sibling(ConversationStore.on_disk().named(name, create=True))


def once(path, text, name="chat", **loading):
    """How many tokens were cached, checked against what was really decoded."""
    rig, chat = start(path, name, **loading)
    usage = rig.say(chat, text).provenance.usage
    assert rig.decoded == usage.prompt_tokens - usage.cached_tokens + 11
    assert rig.error_against_cold() < SAME
    rig.engine.close()
    return usage.cached_tokens


@pytest.mark.parametrize("template", [None, templates.STRIPS_THINKING], ids=["stable", "rewriting"])
def test_after_a_restart_each_way_on_reuses_every_kind_of_memory(any_memory, template):
    acts = (
        lambda chat: chat.send(LONG),
        lambda chat: chat.send("Next"),
        lambda chat: chat.regenerate(),
        lambda chat: chat.resend(2, from_text("An edit")),
    )
    history = None
    for act in acts:
        rig, chat = start(any_memory, template=template)
        rig.script(rig.vocabulary.tokenize("x</think>Yes" if template else "Yes"))
        asyncio.run(chat.read_ahead.prefill())
        ahead, rig.samples = rig.decoded, []
        usage = finish(act, chat).provenance.usage
        assert rig.error_against_cold() < SAME
        if history:
            assert ahead < 24
            assert usage.cached_tokens >= history - REPLY_OPENING
        history = history or usage.prompt_tokens
        rig.engine.close()


def test_a_long_system_prompt_is_read_once_for_all_conversations(any_memory):
    cached = []
    for name in ("one", "two"):
        rig, chat = start(any_memory, name)
        chat.conversation.set_setup(system=LONG)
        cached.append(rig.say(chat, f"Hello from {name}").provenance.usage.cached_tokens)
        assert rig.error_against_cold() < SAME
        rig.engine.close()
    assert cached[0] == 0
    assert cached[1] >= len(rig.vocabulary.tokenize(LONG))


@posix_only("lets no file be rewritten while it is mapped")
def test_a_model_is_known_by_its_content_not_its_name(tiny, tmp_path):
    path = shutil.copy(tiny(), tmp_path / "model.gguf")
    once(path, LONG)
    assert once(shutil.copy(path, tmp_path / "renamed.gguf"), "Next") > 200
    before = os.stat(path)
    tiny_models.write(path, seed=1)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert once(path, "Next") == 0


@pytest.mark.parametrize(
    "other", [{"cache_type_k": "f32"}, {"flash_attn": "on"}, {"cache_disk": 0}], ids=str
)
def test_state_from_another_set_up_is_neither_used_nor_lost(tiny, other):
    usual = {"flash_attn": "off"}
    once(tiny(), LONG, **usual)
    assert once(tiny(), "Next", **usual | other) == 0
    assert once(tiny(), "Next", ctx_size=2048, **usual) > 200


def test_state_is_not_restored_under_other_rope_factors(tmp_path):
    """LongRoPE has one set for pools up to the original length, and another for larger ones."""
    metadata = {"llama.rope.scaling.original_context_length": 1024}
    path = tiny_models.write(tmp_path / "m.gguf", metadata=metadata)
    once(path, LONG, ctx_size=1024)
    assert once(path, "Next", ctx_size=2048) == 0


@pytest.mark.parametrize("source", ["own", "meta-llama-Llama-3.2-3B-Instruct.jinja"])
def test_a_conversation_that_is_reopened_on_another_day_keeps_its_cache(tiny, source):
    source = templates.DATED if source == "own" else shared(f"templates/{source}").read_text()
    store = ConversationStore.on_disk()
    record = Record(name="Dated", named=True, created=datetime(2025, 3, 4))
    conversation = store.open(store.add([ConversationTree(record, [])])[0].id)
    for text in (LONG, "Next"):
        rig = Rig(tiny(), template=source)
        reply = rig.say(chatter(rig, 4).sibling(conversation), text)
        rig.engine.close()
        conversation = ConversationStore.on_disk().named("Dated")
    assert "04 Mar 2025" in rig.text(rig.samples[0][0])
    assert reply.provenance.usage.cached_tokens > 200


def test_state_is_filed_under_its_adapters(tiny, tmp_path):
    cached = []
    for seed in (1, 2, 1):
        rig, chat = start(tiny())
        adapters = [
            chat.model.adapters.choose(AdapterSpec(str(write_lora(tmp_path / "a.gguf", seed))))
        ]
        asyncio.run(chat.adapters.set(adapters))
        cached.append(rig.say(chat, LONG[:150]).provenance.usage.cached_tokens > 100)
        assert rig.error_against_cold(adapters=adapters) < SAME
        rig.engine.close()
    assert cached == [False, False, True]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:200] + bytes([data[200] ^ 1]) + data[201:],
        lambda data: data[:-999] + bytes([data[-999] ^ 1]) + data[-998:],
        lambda data: b"Some other file. " * 99,
    ],
    ids=["empty", "half", "a bit of the header", "a bit of the cells", "foreign"],
)
def test_a_damaged_snapshot_costs_a_read_and_is_replaced(tiny, spoil):
    once(tiny(), LONG)
    (state,) = kv_folder.listing()
    state.path.write_bytes(spoil(state.path.read_bytes()))
    assert once(tiny(), "Next") == 0
    assert once(tiny(), "Next") > 200


def test_a_cache_folder_that_cannot_be_written_costs_only_the_cache(tiny, home):
    home.mkdir()
    (home / "cache").write_text("a file in its place")
    assert [once(tiny(), LONG), once(tiny(), "Next")] == [0, 0]


def test_the_least_recently_used_snapshot_is_evicted(tiny):
    def names():
        ids = {digest(s.id): s.name for s in ConversationStore.on_disk().listings()}
        return {ids[state.conversation] for state in kv_folder.listing()}

    for name in "ab":
        once(tiny(), name + LONG * 4, name, cache_disk=1)  # About 0.4 MiB each.
    rig, chat = start(tiny(), "a")
    asyncio.run(chat.read_ahead.prefill())
    assert rig.decoded < 24
    once(tiny(), "c" + LONG * 4, "c", cache_disk=1)
    assert names() == {"a", "c"}


def test_state_is_saved_in_a_pause_and_never_on_the_way_to_a_reply(tiny):
    rig, chat = start(tiny())
    pool = rig.engine.model.pool
    rig.say(chat, LONG)
    rig.say(
        chat.sibling(ConversationStore.on_disk().new()),
        "Another conversation, which parks the first",
    )
    pool.save(idle_s=0.1)
    pool._disk.drain()
    assert not kv_folder.listing()
    pool.save(idle_s=1)
    pool._disk.drain()
    assert (len(kv_folder.listing()), pool.unsaved) == (2, False)


def test_a_deleted_message_leaves_the_saved_state_and_the_rest_is_saved_again(tiny):
    once(tiny(), LONG)
    once(tiny(), "A secret")
    rig, chat = start(tiny())
    asyncio.run(chat.read_ahead.prefill())
    for _ in range(2):
        chat.conversation.delete(2)
    assert not kv_folder.listing()
    asyncio.run(chat.read_ahead.prefill())
    rig.engine.close()
    (contents,) = rig.engine.model.pool._disk.catalogue("").values()
    assert LONG in rig.text(contents.tokens)
    assert "secret" not in rig.text(contents.tokens)


def test_a_deleted_conversations_state_is_gone_and_is_not_saved_again(tiny):
    once(tiny(), LONG)
    rig, chat = start(tiny())
    rig.say(chat, "More")
    store = ConversationStore.on_disk()
    store.delete(store.named("chat"))
    assert not kv_folder.listing()
    asyncio.run(outcome(rig, Forget("f", chat.conversation.id), Finished))
    rig.engine.close()
    assert not kv_folder.listing()
