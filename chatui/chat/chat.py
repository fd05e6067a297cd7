"""All that a user can do to a conversation. Every front is written on this."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from chatui.backends.endpoint import Endpoint
from chatui.chat import inspection
from chatui.chat.adapters import ChatAdapters
from chatui.chat.app import App, Undone
from chatui.chat.events import Changed, Events, Progressed
from chatui.chat.progress import ReplyProgress
from chatui.chat.prompt import PromptPlanner
from chatui.chat.queue import QueuedTurn, State, Tasks, TurnQueue
from chatui.chat.read_ahead import ReadAhead
from chatui.chat.recall import Recall
from chatui.chat.settings import ChatSettings
from chatui.chat.switcher import Rival
from chatui.chat.tool_use import ToolUse
from chatui.chat.writing import compaction
from chatui.chat.writing.exchange import Exchange
from chatui.chat.writing.reply import Reply
from chatui.chat.writing.running_summary import RunningSummary
from chatui.conversation.changes import BranchChange, SetupChange
from chatui.conversation.conversation import Conversation
from chatui.conversation.lock import locked
from chatui.conversation.message import Message
from chatui.conversation.parts import Parts, from_text
from chatui.errors import ChatuiError, LoadStopped
from chatui.library.presets import Preset
from chatui.models.pool import Model, ModelChoice
from chatui.protocol.dialogue import Adapter, Turn
from chatui.settings import Setting
from chatui.settings.layers import SCOPES, Source
from chatui.transfer.rescue import erase_rescued

Work = Callable[[], Awaitable[object]]

_EDIT_UNDONE = "Edit undone. It stays as another version"


class Chat:
    """One conversation with its model. What takes time runs in the background, and is told of in
    `events`. A method that has the model write returns a `Reply`, which can also be awaited.
    """

    def __init__(self, app: App, conversation: Conversation, model: Model | None = None) -> None:
        self.app = app
        self.conversation = conversation
        self.models = ModelChoice(app.pool, model)
        self.events = Events()
        self.settings = ChatSettings(self.models, conversation)
        self.adapters = ChatAdapters(self.models, conversation, self.events)
        self.tools = ToolUse(app.toolbox, conversation, self.events, can_be_asked=app.interactive)
        self.recall = Recall(
            conversation,
            self.settings,
            self.events,
            by_default=app.recalls,
            interactive=app.interactive,
        )
        self.planner = PromptPlanner(
            conversation, self.models, self.settings, self.adapters, self.tools, self.recall
        )
        self.turns = TurnQueue(self.events, self._turn_started, self._turn_ended)
        self.progress = ReplyProgress()
        self.read_ahead = ReadAhead(self)
        self.summary = RunningSummary(self, self.changed, interactive=app.interactive)
        self.loading = False
        self.sides: list[Chat] = []
        """Those of the comparison that it is in."""
        self.rivals: list[Rival] = []
        """What it was last compared with."""
        self._exchange: Exchange | None = None
        self._loads = Tasks()
        self._errands = Tasks()
        self.events.subscribe(lambda event: self.progress.take(event))
        if conversation.comparison_entry() is None:
            app.chats.append(self)

    @property
    def model(self) -> Model:
        return self.models.current

    @property
    def busy(self) -> bool:
        return self.turns.state is not State.IDLE

    @property
    def writing(self) -> Message | None:
        """The reply that is being written."""
        return self._exchange.writing if self._exchange else None

    def last(self, role: str) -> int:
        """The index of the latest message that someone has said. A summary doesn't count."""
        messages = self.conversation.messages
        for index in reversed(range(len(messages))):
            message = messages[index]
            if message.role == role and message.kind == "message" and message.text:
                return index
        raise ChatuiError(f"There is no {'message' if role == 'user' else 'reply'} yet.")

    # Replies

    def send(
        self, message: str | Parts, attach: Sequence[str] = (), *, logprobs: int | None = None
    ) -> Reply:
        """Answer a message, after the turns before it. An @ in it is only text."""
        parts = from_text(message) if isinstance(message, str) else message
        return self.start_reply(
            lambda exchange: exchange.send(parts, attach), parts, logprobs=logprobs
        )

    def submit(self, draft: Parts) -> Reply:
        """As `send`, for what a user has typed: with the files that it mentions."""
        return self.start_reply(lambda exchange: exchange.submit(draft), draft)

    def regenerate(
        self, at: int | None = None, opening: Turn | None = None, *, logprobs: int | None = None
    ) -> Reply:
        """Write the last reply again, or the one at or after `at`, from an `opening` if given."""
        if at is not None:
            self.require_idle()  # The index may be another message's by the end of the turn.
        return self.start_reply(
            lambda exchange: exchange.regenerate(at=at, opening=opening), logprobs=logprobs
        )

    def restart_reply(self) -> Reply:
        """As `regenerate`, in place of any reply that is being written."""
        self.stop_reply()
        return self.start_reply(lambda exchange: exchange.regenerate(), first=True)

    def begin_reply_with(self, text: str, draft: Parts = ()) -> Reply:
        opening = Turn("", "assistant", text)
        return self.start_reply(lambda exchange: exchange.regenerate(opening=opening), draft)

    def continue_reply(self) -> Reply:
        return self.start_reply(Exchange.continue_reply)

    def answer_now(self) -> Reply | None:
        """End the thinking of the reply that is being written, or of one that ended inside it."""
        if self._exchange and self.writing and not self.writing.text:
            self.start_errand(self._exchange.answer_now)
            return None
        if self.busy:
            raise ChatuiError("The model isn't thinking.")
        return self.start_reply(Exchange.answer_from_thinking)

    def compact(self) -> Reply:
        async def summarise(exchange: Exchange) -> Message:
            done = await compaction.compact(exchange)
            self.app.record(self.conversation, done.change, "Summary undone")
            self.events.warn(done.notice)
            return done.summary

        return self.start_reply(summarise)

    def stop(self) -> bool:
        """Stop all that it is doing or waiting to do. False if there was nothing to stop."""
        was_active = self.busy or self.loading or bool(self.progress.prefill or self._errands)
        was_active = was_active or self.summary.is_writing
        self.summary.stop()
        self._errands.cancel()
        if self.progress.prefill and not self.busy:
            self.read_ahead.stop()
        if (self.busy or self.loading) and self.models.chosen:
            self.model.backend.cancel_load()
        self.turns.stop()
        return was_active

    def stop_reply(self) -> None:
        """Stop only the reply that is being written. The queue goes on."""
        if self._exchange:
            self._exchange.stop_reply()

    # The history

    def edit(self, index: int, parts: Parts, *, keep_later: bool = True) -> None:
        """Put the user's own version of a message beside it."""
        self.require_idle()
        later = len(self.conversation.messages) - index - 1
        change = self.conversation.revise(index, parts, keep_later=keep_later)
        self.history_changed()
        self._offer_undo(change, later, keep_later=keep_later)

    def resend(self, index: int, parts: Parts, *, recall: bool = True) -> Reply:
        """Put another version of a question beside it, and answer that."""
        self.require_idle()
        conversation = self.conversation
        before = conversation.place
        later = len(conversation.messages) - index - 1

        async def ask_again(exchange: Exchange) -> Message:
            try:
                return await exchange.ask(parts, at=index, recall=recall)
            finally:
                if conversation.messages.leaf != before.leaf:
                    self._offer_undo(BranchChange(before, conversation.place), later)

        return self.start_reply(ask_again, parts if recall else ())

    def delete(self, index: int) -> None:
        self.require_idle()
        deletion = self.conversation.delete(index)
        self.app.record(self.conversation, deletion, "Brought back")
        gone = deletion.removal.messages
        self.app.forget_cache(self.conversation.id, only_on_disk=bool(self.conversation.messages))
        if self.conversation.is_persistent:
            erase_rescued(self.conversation.id, {message.id for message in gone})
        self.history_changed()
        count = len({message.original for message in gone})
        what = f"{count} messages" if count > 1 else "the message"
        if not deletion.removal.adopted and len(self.conversation.messages) > index:
            what += ". Another version stays, and is shown now"
        self.events.warn(f"Deleted {what}. /undo brings it back, until you quit.")

    def pin(self, index: int) -> None:
        """Keep its exchange in the window, or stop doing so."""
        self.require_idle()
        messages = self.conversation.messages
        # A summary's pin is on its request.
        message = messages[index - 1 if messages[index].kind == "summary" else index]

        async def toggle() -> None:
            if not message.pinned:
                await inspection.check_room_for_pin(self, message)
            if (at := messages.position(message.id)) is None:
                return  # It was deleted while this waited for the model.
            change = self.conversation.pin(at, not message.pinned)
            self.app.record(self.conversation, change, "Pin undone")
            pinned = "Pinned: this exchange stays in the model's context"
            self.events.remark(pinned if message.pinned else "Unpinned")

        self.start_change(toggle)

    def show(self, message: str) -> BranchChange:
        """Switch to the latest branch through a message."""
        self.require_free()
        change = self.conversation.show(message)
        self.history_changed()
        return change

    def undo(self) -> Undone:
        self.require_idle()  # The turn may be an edit's, which is recorded when it ends.
        return self.app.undo()

    # The set-up

    def set(self, setting: Setting, value: object, scope: Source | None = None) -> None:
        """By default for the narrowest scope that it can have. None removes that scope's value."""
        self.settings.change(setting, value, scope or SCOPES[setting.section][0])
        self.setup_changed()

    def set_system(self, text: str) -> None:
        change = self.conversation.set_setup(system=text.strip())
        if change.before != change.after:
            self.app.record(self.conversation, change, "The earlier system prompt is back")
        self.setup_changed()

    def use_preset(self, preset: Preset, then: Callable[[SetupChange], None]) -> None:
        """`then` follows if it has worked, which takes a while if the preset has adapters."""

        def adopt(adapters_before: tuple[Adapter, ...]) -> None:
            flags = self.settings.overridden_flags
            change = self.settings.adopt(preset)
            change = change._replace(before=replace(change.before, adapters=adapters_before))
            self.app.record(self.conversation, change, "Preset undone", flags)
            self.setup_changed()
            then(change)

        async def adopt_with_adapters() -> None:
            await self.adapters.match_model()
            before = self.adapters.active
            await self.adapters.replace(preset.adapters or ())
            adopt(before)

        if preset.adapters is None:
            adopt(self.adapters.active)
        else:
            self.start_change(adopt_with_adapters)

    def use_model(self, source: Path | Endpoint, *, alone: bool = False) -> None:
        """Unless it switches `alone`, the chats that share its model go with it."""
        self.app.switcher.switch(self, source, alone=alone)

    def start_load(self) -> None:
        self.loading = True
        self.progress.doing = "Loading the model"
        self._loads.cancel()
        self._loads.start(self._load())

    def match_adapters(self) -> None:
        if self.models.chosen:
            self.turns.add_change(self.adapters.match_model)

    # Work in the background

    def start_reply(
        self,
        work: Callable[[Exchange], Awaitable[Message]],
        draft: Parts = (),
        *,
        first: bool = False,
        logprobs: int | None = None,
    ) -> Reply:
        """`draft` goes back to the front if the reply never begins."""

        async def run(reply: Reply) -> Message:
            async with AsyncExitStack() as stack:
                lock = locked(
                    self.conversation,
                    self.events.warn,
                    lambda: reply.is_cancelled,
                    interactive=self.app.interactive,
                )
                await stack.enter_async_context(lock)
                stack.enter_context(self.events.listening(reply.take))
                exchange = self._exchange = Exchange(self, reply, logprobs)
                message = await work(exchange)
                if not self.app.interactive:
                    await reply.note_figures(self.conversation, exchange.first_index, self.model)
                return message

        reply = Reply(run, draft)
        self.turns.add(reply, first=first)
        if self.turns.queued:
            self.events.emit(Changed())
        return reply

    def start_change(self, change: Work) -> None:
        """Change the set-up, after any change before it and before the next turn."""

        async def run() -> None:
            self.summary.stop()
            await change()
            self.changed()

        self.turns.add_change(run)

    def start_errand(self, errand: Work) -> None:
        """Run something that nothing waits for, and that `stop` ends."""

        async def run() -> None:
            with self.events.reporting_failures():
                await errand()

        self._errands.start(run())

    async def wait(self) -> None:
        """Until it has nothing left to do, apart from reading ahead."""
        while self._errands or self._loads or self.turns:
            for work in (self._errands, self._loads, self.turns):
                await work.wait()

    def require_idle(self) -> None:
        if self.busy:
            raise ChatuiError("A reply is still being written.", "Esc stops it.")

    def require_free(self) -> None:
        self.require_idle()
        if self.sides:
            raise ChatuiError("That conversation is in a comparison.", "Pick a reply, or leave it.")

    # After a change

    def changed(self) -> None:
        """Tell the front, and bring the cache up to date."""
        self.events.emit(Changed())
        if self.app.interactive:
            self.read_ahead.start()

    def setup_changed(self) -> None:
        self.summary.stop()
        self.changed()
        self.app.switcher.reload_if_needed(self)

    def history_changed(self) -> None:
        self.summary.stop()
        self.forget_figures()
        self.changed()

    def forget_figures(self) -> None:
        self.progress = ReplyProgress()

    # Other chats

    def sibling(self, conversation: Conversation) -> "Chat":
        """A chat for another conversation, with this one's model and the flags that still apply."""
        chat = Chat(self.app, conversation, self.models.chosen)
        chat.settings.overridden_flags = self.settings.overridden_flags
        chat.tools.flagged = self.tools.flagged
        return chat

    def replace_with(self, conversation: Conversation) -> "Chat":
        """Put this one away, and go on with another conversation."""
        self.require_free()
        self.app.store.leave(self.conversation)
        chat = self.sibling(conversation)
        if self.loading:
            chat.start_load()
        self.close()
        return chat

    def close(self) -> None:
        """End its background work. Drafts that were waiting stay in `turns.unsent`."""
        self.turns.close()
        self.read_ahead.close()
        self.summary.stop()
        self._loads.cancel()
        self._errands.cancel()
        self.loading = False
        if self in self.app.chats:
            self.app.chats.remove(self)

    def _offer_undo(self, change: BranchChange, later: int, *, keep_later: bool = False) -> None:
        self.app.record(self.conversation, change, _EDIT_UNDONE)
        stay = "The later message stays" if later == 1 else f"The {later:,} later messages stay"
        where = "after it, unchanged" if keep_later else "on the earlier version"
        fate = f"{stay} {where}" if later else "The earlier version stays as a branch"
        self.events.warn(f"{fate}. /undo reverses the edit.")

    def _turn_started(self) -> None:
        self.summary.stop()
        self.read_ahead.make_way()
        self.progress.doing = "Starting"
        self.events.emit(Progressed())

    def _turn_ended(self, turn: QueuedTurn[Any]) -> None:
        self.recall.read = None
        if not self.busy:
            self._exchange = None
            self.progress.rest()
            self.app.switcher.reload_if_idle()
        if turn.error or turn.is_cancelled:
            self.events.emit(Changed())
        else:
            self.changed()
            if isinstance(turn, Reply) and not self.busy:
                self.summary.start()

    async def _load(self) -> None:
        failure = None
        try:
            if notices := (await self.model.load(self.events.emit)).notices:
                self.events.warn("\n".join(notices))
            self.app.store.note_model(self.model.source)
            self.app.switcher.loaded(self)
            if self.app.interactive:
                self.read_ahead.start()
        except LoadStopped:
            self.events.warn("Loading was stopped. Sending a message starts it again.")
        except ChatuiError as error:
            failure = error
        self.loading = False
        if not self.busy:
            self.progress.rest()
        self.events.emit(Progressed())
        if failure:
            self.app.switcher.failed(self, failure)
