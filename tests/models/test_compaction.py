"""`/compact` on a real model, with a full window."""

import asyncio
from pydoc_data.topics import topics

from chatui.chat.writing.compaction import SUMMARY_REQUEST
from chatui.conversation.context_window import window_start
from chatui.conversation.store import ConversationStore
from chatui.library.models.locate import locate_model
from tests.support.chats import current_prompt, finish, loaded_chat
from tests.support.conversations import stored
from tests.support.rig import Rig

WINDOW = 2048


def test_it_reads_only_its_instruction_frees_half_the_window_and_survives_a_restart():
    model, flags = locate_model("HuggingFaceTB/SmolLM2-1.7B-Instruct"), {"temp": 0, "recall": 0}
    rig, words = Rig(model, ctx_size=WINDOW), topics["types"].split()
    lines = ["Our dog is called Biscuit.", "Thanks, I'll remember that."]
    while len(rig.vocabulary.tokenize("".join(lines))) + 6 * len(lines) < 0.85 * WINDOW:
        lines += ["Tell me more about Python.", " ".join(words[:40])]
        del words[:40]
    chat = loaded_chat(rig, model, flags | {"max_tokens": 8}, stored(*lines, name="long"))
    full = rig.say(chat, "Thanks.").provenance.usage.prompt_tokens
    assert (window_start(chat.conversation), full > 0.8 * WINDOW) == (0, True)
    finish(chat.compact)
    summary = chat.conversation.messages[-1]
    read = summary.provenance.usage.prompt_tokens - summary.provenance.usage.cached_tokens
    assert read <= len(rig.vocabulary.tokenize(SUMMARY_REQUEST)) + 16

    rig.engine.close()
    rig = Rig(model, ctx_size=WINDOW)
    chat = loaded_chat(
        rig, model, flags | {"max_tokens": 20}, ConversationStore.on_disk().named("long")
    )
    reply = rig.say(chat, "What is our dog called?")
    print(full, read, reply.provenance.usage, summary.text, reply.text, sep="\n")
    assert reply.provenance.usage.prompt_tokens <= full - WINDOW / 2
    assert summary.text.strip() in asyncio.run(current_prompt(chat)).prompt
