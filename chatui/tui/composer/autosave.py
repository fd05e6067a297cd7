"""Keeps a conversation's stored draft in step with what the user has yet to send."""

from collections.abc import Callable

from textual.widget import Widget

from chatui.chat.chat import Chat
from chatui.commands.typed import is_command
from chatui.conversation.parts import Parts, content, join_drafts
from chatui.tui.composer.composer import Composer

_SAVE_EVERY_S = 0.7
_LONGEST_COMMAND = 24  # Half of a command isn't worth keeping, or naming a conversation after.


class DraftAutosave:
    """Messages that are waiting their turn count as part of it. `save` is called as it changes."""

    def __init__(self, owner: Widget, save: Callable[[], None]) -> None:
        self._owner = owner
        self._save = save
        self._due = False
        self.composer: Composer | None = None
        """Where it is being written, once it has been shown."""
        self.unfinished: Parts = ()
        """What was on its way, or in a dialog, when the app ended."""

    def changed(self) -> None:
        if not self._due:
            self._due = True
            self._owner.set_timer(_SAVE_EVERY_S, self._save_now)

    def note(self, chat: Chat) -> None:
        """Put it into the chat's conversation, to be written with whatever else has changed."""
        if self.composer is None:
            return
        typed = [
            t
            for t in self.composer.unsent
            if not is_command(t) or len(content(t)) >= _LONGEST_COMMAND
        ]
        chat.conversation.set_draft(join_drafts(self.unfinished, *chat.turns.unsent, *typed))

    def _save_now(self) -> None:
        self._due = False
        self._save()
