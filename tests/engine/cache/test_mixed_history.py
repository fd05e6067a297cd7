"""Tools, pictures, recall, summaries, edits and a second model, in any order."""

import asyncio
from collections import Counter

from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from chatui.backends import outcome
from chatui.conversation.parts import Media, Text, from_text, recalled
from chatui.conversation.store import ConversationStore
from chatui.errors import ReplyNotStarted
from chatui.protocol.messages import Finished, Generate
from chatui.tools.toolbox import ToolFlags
from tests.stress.features import CALL
from tests.support.chats import finish, loaded_chat
from tests.support.media import picture, write_projector
from tests.support.rig import Rig, distance

ACTS = ["send", "send", "picture", "tool", "recall", "edit", "summary", "other model"]
FLAGS = {"temp": 1, "seed": 1, "max_tokens": 200, "recall": 200, "speculation": False}


class Watched(Rig):
    asked = None

    def request(self, request):
        self.asked = request if isinstance(request, Generate) else self.asked
        return super().request(request)


def test_the_logits_after_any_mixture_are_those_of_an_engine_that_saw_none_of_it(tiny, tmp_path):
    eyes, seen = write_projector(tmp_path / "eyes.gguf"), Counter()

    def start(kind):
        options = {"ctx_size": 2048, "window_move": "reread", "cache_disk": 0}
        return Watched(tiny(kind), projector=eyes, **options)

    def act(rig, chat, what, number):
        path, words = (
            chat.conversation.messages,
            f"Fact {number} is that topic{number} is long. " * 5,
        )
        chat.app.toolbox.flags = ToolFlags(allowed=["calculate"])
        rig.script(CALL if what == "tool" else f"Reply {number}")
        if what == "edit" and path:
            chat.conversation.revise(number % len(path), from_text("Mended"), keep_later=True)
        if what == "summary":
            rig.samples = []
            finish(chat.compact)
        elif what == "picture":
            rig.say(chat, (picture(("red", "blue")[number % 2]), Text(words)))
        else:
            rig.say(chat, f"And {path[0].text[:30]}?" if what == "recall" and path else words)

    @settings(max_examples=2, phases=[Phase.generate])
    @given(st.permutations(ACTS * 2))
    def check(acts):
        kinds, conversation = ["attention", "hybrid"], ConversationStore.on_disk().new()
        rigs = {kind: start(kind) for kind in kinds}
        conversation.set_setup(tools=("builtin/calculate",))
        for number, what in enumerate(acts):
            kinds = kinds[::-1] if what == "other model" else kinds
            rig, fresh = rigs[kinds[0]], start(kinds[0])
            window = conversation.window
            try:
                act(rig, loaded_chat(rig, tiny(kinds[0]), FLAGS, conversation), what, number)
            except ReplyNotStarted:
                assert (what, conversation.window) == ("summary", window)
                continue
            again = replace(rig.asked, id="again")
            asyncio.run(outcome(fresh, again, Finished))
            tokens, logits, _ = fresh.samples[0]
            (ours,) = (sample[1] for sample in rig.samples if sample[0] == tokens)
            assert distance(ours, logits) < 0.02
            seen[what] += 1
        for message in conversation.messages:
            seen["tool results"] += message.role == "tool"
            seen["passages"] += len(recalled(message.parts))
            seen["pictures"] += any(isinstance(part, Media) for part in message.parts)

    check()
    assert all(seen[what] for what in (*ACTS, "tool results", "passages", "pictures")), seen
