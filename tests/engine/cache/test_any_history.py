"""Whatever a user does, the engine holds the window and nothing else."""

import asyncio
import contextlib
import itertools
from functools import partial

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from chatui.conversation.context_window import characters_lost, pinned_indices, window_start
from chatui.conversation.parts import from_text
from chatui.conversation.store import ConversationStore
from chatui.errors import ChatuiError, ReplyNotStarted
from chatui.library.adapters.spec import AdapterSpec
from chatui.protocol.messages import Delta, Progress, WindowMoved
from tests.support import templates
from tests.support.chats import finish, toggle_pin
from tests.support.rig import Rig
from tests.support.weights import tiny_models
from tests.support.weights.adapters import write_lora

WINDOW = 320
ARCHITECTURES = {"attention": "llama", "sliding": "gemma3", "hybrid": "lfm2"}
# Only letters are sampled, so that the text of the tokens can be compared exactly.
LETTERS_ONLY = [f"{token}-inf" for token in range(263)]
ACTS = ["send"] * 6 + [
    "long",
    "stop",
    "edit",
    "regenerate",
    "pin",
    "swap",
    "delete",
    "delete old",
    "other",
    "restart",
]
steps = st.lists(st.tuples(st.sampled_from(ACTS), st.integers(0, 99)), min_size=15, max_size=40)


def rendered_window(conversation, ending):
    """Written out here, without the engine's template, window or tokenizer."""
    messages, window = conversation.messages, conversation.window
    turns = [["system", conversation.system], ["user", ""]]
    notes = []
    for index, message in enumerate(messages[:-1]):
        if index < window_start(conversation) and index not in pinned_indices(messages):
            if message.id in window.noted:
                notes.append(message.text)
            continue
        text = message.text[characters_lost(messages, window, index) :]
        said = [(message.role, text)]
        if notes and message.role == "user":
            said = [("user", "\n".join([*notes, text]))]
        elif notes:
            said.insert(0, ("user", "\n".join(notes)))
        notes = []
        for role, text in said:
            if role == "assistant" and not text.strip():
                continue
            if turns[-1][0] == role:
                turns[-1][1] += f"\n\n{text}" if turns[-1][1] else text
            else:
                turns.append([role, text])
    body = "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in turns)
    return f"<s>{body}<|im_start|>assistant\n{ending}"


class User:
    def __init__(self, model, template, adapters, name, move):
        self.model, self.template, self.adapters, self.name = model, template, adapters, name
        self.move, self.checked, self.shifted = move, 0, 0
        self.must_be_exact = False
        self.rig = None
        self.restart(0)

    def restart(self, number):
        if self.rig and number % 3:  # Otherwise it is as if it had been killed.
            self.rig.engine.close()
        self.rig = Rig(
            self.model,
            ctx_size=WINDOW,
            template=self.template,
            cache_ram=number % 2,
            window_move=self.move,
        )
        chat = self.rig.chat(temp=1, logit_bias=LETTERS_ONLY)
        self.chat = chat.sibling(ConversationStore.on_disk().named(self.name, create=True))
        self.chat.conversation.set_setup(system="Be brief.")

    def reply(self, start, number, *, tokens=10, stop_at=None):
        rig, chat, expected = self.rig, self.chat, []
        chat.settings.shared.flags |= {"seed": number, "max_tokens": tokens}
        rig.samples, events = [], itertools.count()
        rig.script(rig.vocabulary.tokenize("hm</think>A") if self.template else [])

        def observe(event):
            if isinstance(event, WindowMoved) and not expected:
                expected.append(
                    rendered_window(chat.conversation, "<think>\n" if self.template else "")
                )
            if isinstance(event, Delta | Progress | WindowMoved) and next(events) == stop_at:
                chat.stop_reply()

        with contextlib.suppress(ReplyNotStarted), chat.events.listening(observe):
            finish(start)
        if rig.samples:
            assert rig.text(rig.samples[0][0]) == expected[0]
            # Nothing is left of a deleted message, even if it had left the window before.
            assert not (self.must_be_exact and rig.samples[0][2])
            self.must_be_exact = False
        for index in (0, -1) if rig.samples else ():
            tokens, _, shifted = rig.samples[index]
            assert len(tokens) <= WINDOW
            assert shifted or rig.error_against_cold(index, chat.conversation.adapters) < 0.01
            self.checked += not shifted
            self.shifted += shifted

    def act(self, what, number):
        chat, path = self.chat, self.chat.conversation.messages
        questions = [index for index, message in enumerate(path) if message.role == "user"]
        at = questions[-1 - number % min(3, len(questions))] if questions else None
        words = f"Note {number}" + " and on" * (number % 7)
        if what in ("send", "long", "stop") or at is None:
            options = {"long": {"tokens": 4 * number + 12}, "stop": {"stop_at": number % 6}}
            self.reply(partial(chat.send, words), number, **options.get(what, {}))
        elif what == "edit":
            self.reply(partial(chat.resend, at, from_text(words)), number)
        elif what == "regenerate":
            self.reply(partial(chat.regenerate, at), number)
        elif what == "pin":
            with contextlib.suppress(ChatuiError):
                toggle_pin(chat, questions[number % len(questions)])
        elif what == "swap":
            chosen = [
                chat.model.adapters.choose(AdapterSpec(str(a))) for a in self.adapters[: number % 3]
            ]
            asyncio.run(chat.adapters.set(chosen))
            if number % 2:
                asyncio.run(chat.read_ahead.prefill())
        elif what == "delete":
            chat.conversation.delete(len(path) - 1 - number % min(4, len(path)))
        elif what == "delete old" and (start := window_start(chat.conversation)):
            chat.conversation.delete(number % start)
            self.must_be_exact = True
            self.reply(partial(chat.send, words), number)
            self.must_be_exact = False
        elif what in ("other", "delete old"):
            self.rig.say(self.rig.chat("Be brief.", max_tokens=2), words)
        else:
            self.restart(number)


@pytest.mark.parametrize("template", [None, templates.STRIPS_THINKING], ids=["stable", "rewriting"])
@pytest.mark.parametrize(
    ("kind", "move"),
    [
        *((kind, "auto") for kind in tiny_models.KINDS),
        pytest.param("attention", "gap", marks=pytest.mark.exhaustive),
        pytest.param("sliding", "gap", marks=pytest.mark.exhaustive),
    ],
)
def test_the_engine_holds_the_rendered_window_after_any_history(
    tiny, tmp_path, kind, move, template
):
    adapters = [
        write_lora(tmp_path / f"{seed}.gguf", seed, architecture=ARCHITECTURES[kind])
        for seed in ((1, 2) if kind in ARCHITECTURES else ())
    ]
    users = []

    @settings(max_examples=6, phases=[Phase.generate])  # Shrinking would take many minutes.
    @given(steps)
    def check(acts):
        users.append(User(tiny(kind), template, adapters, f"chat {len(users)}", move))
        for what, number in acts:
            users[-1].act(what, number)

    check()
    assert sum(user.checked for user in users) > 30
    assert any(user.shifted for user in users)
