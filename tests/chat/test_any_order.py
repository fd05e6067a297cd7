"""Whatever a user does to a chat, in whatever order, among stops, failures and restarts."""

import asyncio
import re
import tempfile
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from msgspec.structs import replace

from chatui.chat.events import DraftReturned
from chatui.chat.inspection import next_prompt
from chatui.conversation.database.connection import Database
from chatui.conversation.parts import Document, Text, from_text, with_passages, words
from chatui.conversation.store import ConversationStore
from chatui.errors import ChatuiError
from chatui.protocol.messages import (
    Accepted,
    Delta,
    Finished,
    Fitted,
    FitWindow,
    Generate,
    Preview,
    Previewed,
    WindowMoved,
)
from tests.support.chats import chat_on, until
from tests.support.scripted import Scripted

_TURNS_THAT_FIT = 5


class Held(Scripted):
    """Writes a word of each reply, and holds it until `end`. Its window takes a few turns."""

    def __init__(self):
        super().__init__()
        self.refuses_next = False
        self.holding = None
        self.asked = []

    async def request(self, request):
        if isinstance(request, Generate):
            async for event in self._generate(request):
                yield event
        elif isinstance(request, FitWindow):
            turns, start = request.dialogue.turns, request.dialogue.window.start
            yield Fitted(request.id, start, turns[-1].id if request.extra else start, request.extra)
        elif isinstance(request, Preview):
            yield Previewed(request.id, "", ())
        else:
            async for event in super().request(request):
                yield event

    async def _generate(self, request):
        turns, window = request.dialogue.turns, request.dialogue.window
        if self.refuses_next:
            self.refuses_next = False
            raise ChatuiError("Refused.")
        self.asked += turns[-1:]
        yield Accepted(request.id, 10, 0)
        if len(turns) > _TURNS_THAT_FIT:
            yield WindowMoved(request.id, replace(window, start=turns[-3].id, due=None))
        yield Delta(request.id, "Word", "", 1, 1)
        self.holding = asyncio.Future()
        try:
            yield Finished(request.id, await self.holding)
        finally:
            self.holding = None

    @property
    def is_holding(self):
        return bool(self.holding and not self.holding.done())

    def end(self, how="stop"):
        if self.is_holding and isinstance(how, ChatuiError):
            self.holding.set_exception(how)
        elif self.is_holding:
            self.holding.set_result(how)

    def cancel(self, request):
        asyncio.get_running_loop().call_soon(self.end, "cancelled")


def number_of(text):
    found = re.search(r"topic(\d+)", text)
    return int(found[1]) if found else None


def state_of(conversation):
    shown = [(m.id, m.parts, m.pinned, m.kind) for m in conversation.messages]
    return shown, conversation.setup, conversation.window


def is_idle(machine):
    return not machine.chat.turns


def has_messages(machine):
    return is_idle(machine) and len(machine.chat.conversation.messages) > 0


class AnyOrder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.runner = asyncio.Runner()
        self.drafts = []
        self.returned = []
        self.deleted = set()
        self.earlier_states = []
        """What each `undo` should bring back, the latest last."""
        self.answered = []
        self.open()

    def new_store(self):
        return ConversationStore(Database(Path(self.folder.name, "conversations.db")))

    def open(self):
        self.backend = Held()
        store = self.new_store()
        conversation = store.named("Chat", create=True)
        flags = {"read_ahead": False, "cache_disk": 0}
        self.chat = chat_on(self.backend, "m.gguf", flags, conversation, store, interactive=True)
        self.chat.events.subscribe(self.hear)

    def hear(self, event):
        if isinstance(event, DraftReturned):
            self.returned.append(event.draft)

    def do(self, action, *arguments, pause=True, **options):
        """Without a `pause`, the next thing happens before the chat has had any time."""

        async def run():
            action(*arguments, **options)
            if pause:
                await asyncio.sleep(0)
                await until(lambda: is_idle(self) or self.backend.is_holding)

        self.runner.run(run())

    def close(self):
        self.do(self.chat.close, pause=False)
        self.runner.run(self.chat.wait())
        self.returned += self.chat.turns.unsent
        self.answered += self.backend.asked
        self.chat.app.store.leave(self.chat.conversation)
        self.chat.app.store.close()

    def teardown(self):
        self.close()
        self.runner.close()
        self.folder.cleanup()

    def undoable(self, action, *arguments, **options):
        before, steps = state_of(self.chat.conversation), len(self.chat.app.undo_steps)
        self.do(action, *arguments, **options)
        if len(self.chat.app.undo_steps) > steps:
            self.earlier_states.append(before)

    def stored_numbers(self):
        messages = self.chat.conversation.messages.everything()
        return {number_of(words(m.parts)) for m in messages if m.role == "user"}

    @rule(attached=st.booleans(), pause=st.booleans())
    def send(self, attached, pause):
        number = len(self.drafts)
        files = (Document(f"file{number}.txt", f"Text {number}"),) if attached else ()
        self.drafts.append(draft := (*files, Text(f"About topic{number}, and herons")))
        self.earlier_states.clear()
        self.do(self.chat.submit, draft, pause=pause)

    @rule(attached=st.lists(st.booleans(), min_size=2, max_size=4))
    def send_several(self, attached):
        for each in attached:
            self.send(each, pause=False)

    @rule(count=st.integers(1, 4))
    def talk(self, count):
        for _ in range(count):
            self.send(attached=False, pause=True)
            self.end_reply("stop")

    @rule(how=st.sampled_from(["stop", "length", "failure"]))
    def end_reply(self, how):
        self.do(self.backend.end, ChatuiError("It broke.") if how == "failure" else how)

    @rule()
    def refuse_the_next(self):
        self.backend.refuses_next = True

    @rule(pause=st.booleans())
    def stop(self, pause):
        self.do(self.chat.stop, pause=pause)

    @rule(pause=st.booleans())
    def regenerate(self, pause):
        self.earlier_states.clear()
        self.do(self.chat.regenerate, pause=pause)

    @rule()
    def restart(self):
        self.close()
        self.earlier_states.clear()
        self.open()

    @precondition(has_messages)
    @rule(place=st.integers(0, 99), keep_later=st.booleans())
    def edit(self, place, keep_later):
        messages = self.chat.conversation.messages
        index = place % len(messages)
        parts = (*with_passages(messages[index].parts), Text("!"))
        self.undoable(self.chat.edit, index, parts, keep_later=keep_later)

    @precondition(has_messages)
    @rule(place=st.integers(0, 99))
    def delete(self, place):
        before = self.stored_numbers()
        self.undoable(self.chat.delete, place % len(self.chat.conversation.messages))
        self.deleted |= before - self.stored_numbers()

    @precondition(has_messages)
    @rule(place=st.integers(0, 99))
    def pin(self, place):
        self.undoable(self.chat.pin, place % len(self.chat.conversation.messages))

    @precondition(has_messages)
    @rule(how=st.sampled_from(["stop", "cancelled"]))
    def compact(self, how):
        before, steps = state_of(self.chat.conversation), len(self.chat.app.undo_steps)
        self.do(self.chat.compact)
        self.do(self.backend.end, how)
        if len(self.chat.app.undo_steps) > steps:
            self.earlier_states.append(before)
        else:
            assert state_of(self.chat.conversation) == before

    @precondition(is_idle)
    @rule(text=st.sampled_from(["", "Be brief.", "Be odd."]))
    def set_system(self, text):
        self.undoable(self.chat.set_system, text)

    @precondition(lambda self: is_idle(self) and self.earlier_states)
    @rule()
    def undo_restores_the_state(self):
        self.do(self.chat.undo)
        assert state_of(self.chat.conversation) == self.earlier_states.pop()

    @precondition(is_idle)
    @rule(number=st.integers(0, 3))
    def a_preview_changes_nothing(self, number):
        before = state_of(self.chat.conversation)
        self.runner.run(next_prompt(self.chat, from_text(f"What was topic{number}?")))
        assert state_of(self.chat.conversation) == before

    @invariant()
    def messages_go_in_the_order_sent(self):
        shown = [number_of(words(m.parts)) for m in self.chat.conversation.messages]
        shown = [number for number in shown if number is not None]
        assert shown == sorted(set(shown))
        asked = [number_of(turn.text) for turn in (*self.answered, *self.backend.asked)]
        first_asked = list(dict.fromkeys(number for number in asked if number is not None))
        assert first_asked == sorted(first_asked)

    @invariant()
    def each_draft_is_in_one_place_with_its_attachment(self):
        sent = [with_passages(m.parts) for m in self.chat.conversation.messages.everything()]
        unsent = [*self.returned, *self.chat.turns.unsent]
        for number, draft in enumerate(self.drafts):
            if number not in self.deleted:
                is_sent = any(parts[: len(draft)] == draft for parts in sent)
                assert unsent.count(draft) + is_sent == 1, draft

    @precondition(has_messages)
    @invariant()
    def the_store_has_what_is_shown(self):
        store = self.new_store()
        assert state_of(store.named("Chat")) == state_of(self.chat.conversation)
        store.close()


TestAnyOrder = AnyOrder.TestCase
TestAnyOrder.settings = settings(max_examples=60, stateful_step_count=25)
