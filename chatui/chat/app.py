"""What all of the open chats share: the store, the models, the tools, and what can be undone."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

from chatui.backends import outcome
from chatui.chat.events import Events
from chatui.chat.queue import Tasks
from chatui.chat.settings import ChatSettings
from chatui.chat.switcher import ModelSwitcher, ModelUser
from chatui.conversation.changes import Change, Deletion
from chatui.conversation.conversation import Conversation
from chatui.conversation.detached import ConversationTree
from chatui.conversation.message import new_id
from chatui.conversation.reverting import can_revert, revert
from chatui.conversation.store import ConversationStore
from chatui.errors import ChatuiError
from chatui.models.pool import ModelPool
from chatui.protocol.messages import Finished, Forget
from chatui.tools.toolbox import Toolbox
from chatui.transfer.rescue import erase_rescued


class OpenChat(ModelUser, Protocol):
    """What the app uses of a chat."""

    conversation: Conversation
    settings: ChatSettings
    events: Events

    @property
    def sides(self) -> Sequence[ModelUser]: ...

    def require_free(self) -> None: ...

    def history_changed(self) -> None: ...


class Undone(NamedTuple):
    remark: str
    conversation: Conversation | None
    """The one that the front should show now."""


class UndoStep(NamedTuple):
    holds: Callable[[], bool]
    """Whether it can still be taken."""
    take: Callable[[], Undone]


class App:
    """If it is `interactive`, a user is there: chats read ahead, and ask before they run a tool.

    If it `recalls`, chats do so without a setting that asks for it.
    """

    def __init__(
        self,
        pool: ModelPool,
        store: ConversationStore | None = None,
        toolbox: Toolbox | None = None,
        *,
        interactive: bool = False,
        recalls: bool = False,
    ) -> None:
        self.pool = pool
        self.toolbox = toolbox or Toolbox(pool.settings.config)
        self.interactive = interactive
        self.recalls = recalls or interactive
        self.chats: list[OpenChat] = []
        self.switcher = ModelSwitcher(pool, self._model_users)
        self.undo_steps: list[UndoStep] = []
        self.chores = Tasks()
        """Work in the background that belongs to no chat."""
        self.training = Tasks()
        self.training_progress = ""
        self._store = store

    @property
    def store(self) -> ConversationStore:
        if self._store is None:
            self._store = ConversationStore.in_memory()
        return self._store

    def chat_of(self, conversation: str) -> OpenChat | None:
        return next((chat for chat in self.chats if chat.conversation.id == conversation), None)

    def get_conversation(self, conversation: str) -> Conversation:
        """The object that a chat has, if one has it open."""
        chat = self.chat_of(conversation)
        return chat.conversation if chat else self.store.open(conversation)

    def delete(self, conversation: Conversation, *, is_shown: bool) -> None:
        """The front then opens another in its place. If it `is_shown`, undo shows it again."""
        if chat := self.chat_of(conversation.id):
            chat.require_free()
        if conversation.is_empty:
            raise ChatuiError("This conversation has nothing to delete.")
        tree = self.store.delete(conversation)
        self.forget_cache(conversation.id)
        if conversation.is_persistent:
            erase_rescued(conversation.id)
        self.undo_steps.append(UndoStep(lambda: True, lambda: self._restore(tree, is_shown)))

    def forget_cache(self, conversation: str, *, only_on_disk: bool = False) -> None:
        """So that no engine saves deleted text again."""

        async def ask_the_engines() -> None:
            for model in self.pool.loaded:
                with suppress(ChatuiError):  # An engine that isn't running holds nothing.
                    await outcome(
                        model.backend, Forget(new_id(), conversation, only_on_disk), Finished
                    )

        self.chores.start(ask_the_engines())

    def record(
        self,
        conversation: Conversation,
        change: Change,
        remark: str,
        overridden_flags: frozenset[str] | None = None,
    ) -> None:
        """Let `undo` revert a change, and say `remark`. It can restore a chat's flags too."""

        def current() -> Conversation:
            # Without its last message, a conversation is no longer in the store.
            is_gone = conversation.is_empty and not conversation.read_only
            if is_gone and not self.chat_of(conversation.id):
                return conversation
            return self.get_conversation(conversation.id)

        def holds() -> bool:
            with suppress(ChatuiError):
                return can_revert(current(), change)
            return False

        def take() -> Undone:
            target = current()
            chat = self.chat_of(conversation.id)
            if chat:
                chat.require_free()
            revert(target, change)
            if chat:
                if overridden_flags is not None:
                    chat.settings.overridden_flags = overridden_flags
                chat.history_changed()
            first = change.removal.messages[0] if isinstance(change, Deletion) else None
            if first and target.messages.position(first.id) is None:
                return Undone(f"{remark}, on another branch", target)
            return Undone(remark, target)

        self.undo_steps.append(UndoStep(holds, take))

    def undo(self) -> Undone:
        """Take back the latest change, whichever chat it was made in."""
        steps = self.undo_steps
        if not steps:
            raise ChatuiError("There is nothing to undo.")
        if not steps[-1].holds():
            while steps and not steps[-1].holds():
                steps.pop()
            hint = "/undo again takes back the change before it." if steps else ""
            raise ChatuiError(
                "The last change can't be undone, because its chat has changed since.", hint
            )
        undone = steps[-1].take()
        steps.pop()
        return undone

    def _restore(self, tree: ConversationTree, is_shown: bool) -> Undone:
        (added,) = self.store.add([tree])
        return Undone("Brought back", self.store.open(added.id) if is_shown else None)

    def _model_users(self) -> list[ModelUser]:
        return [user for chat in self.chats for user in (chat, *chat.sides)]
