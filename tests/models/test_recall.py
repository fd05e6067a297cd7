"""Whether a real model answers from what is recalled."""

import re
from pydoc_data.topics import topics

from chatui.conversation.parts import render
from chatui.conversation.store import ConversationStore
from chatui.library.models.locate import locate_model
from tests.support.chats import loaded_chat
from tests.support.conversations import stored
from tests.support.rig import Rig

WINDOW = 1024
FACTS = [
    ("Our dog is called Biscuit.", "What is the name of my dog?", "biscuit"),
    ("My sister moved to Tromsø last spring.", "Where does my sister live now?", "troms"),
    ("The code for the bike lock is 4711.", "How do I open my bike lock?", "4711"),
    ("I'm allergic to walnuts.", "Which food am I allergic to?", "walnut"),
    ("I drive a green Volvo.", "What car do I drive?", "volvo"),
    ("My dentist is Dr Okafor.", "Who is my dentist?", "okafor"),
    ("Our wedding anniversary is on 14 March.", "When is our anniversary?", "march"),
    ("I work as a beekeeper.", "What do I do for work?", "beekeep"),
    ("I've played the oboe since I was nine.", "Which instrument do I play?", "oboe"),
    ("The spare key is under the blue flowerpot.", "Where did I put the spare key?", "flowerpot"),
]


def test_ten_facts_are_remembered_five_windows_later():
    model = locate_model("HuggingFaceTB/SmolLM2-1.7B-Instruct")
    rig, store = Rig(model, ctx_size=WINDOW, cache_disk=0), ConversationStore.on_disk()
    # The model says them, since the user's own words would stay as notes.
    lines = [line for fact, _, _ in FACTS for line in ("Go on.", f'You once told me: "{fact}"')]
    words = " ".join(topics[name] for name in ("objects", "execmodel", "types")).split()
    while len(rig.vocabulary.tokenize("".join(lines))) < 5 * WINDOW:
        lines += ["Tell me more about Python.", " ".join(words[:70])]
        del words[:70]
    right = {}
    for recall in (0, -1):
        flags = {"temp": 0, "max_tokens": 32, "recall": recall}
        chat = loaded_chat(rig, model, flags, stored(*lines, store=store))
        replies = [rig.say(chat, question).text for _, question, _ in FACTS]
        for message in chat.conversation.messages[len(lines) :]:
            print(repr(render(message.parts)))
        assert not [r for r in replies if re.search("For background|The user said|in mind", r)]
        right[recall] = sum(f[2] in r.lower() for f, r in zip(FACTS, replies, strict=True))
    print(f"Right answers: {right[-1]} with recall, {right[0]} without")
    assert right[-1] >= 8 > right[0]
