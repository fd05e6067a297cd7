"""What a pane shows under its transcript: notices, what is going on, and its controls."""

import time

from textual.containers import Vertical
from textual.widget import Widget

from chatui.chat.chat import Chat
from chatui.errors import ChatuiError
from chatui.render.sanitise import one_line
from chatui.tui.keymap import Keymap
from chatui.tui.widgets.activity import OneLine, activity
from chatui.tui.widgets.notice import NoticeBox


class PaneFooter(Vertical):
    DEFAULT_CSS = """
    PaneFooter { height: auto; }
    PaneFooter OneLine { padding: 0 2; }
    """

    def __init__(self, composer: Widget | None, *, storeless: bool) -> None:
        self.notice = NoticeBox()
        self._held_up = NoticeBox()
        self._activity = OneLine()
        widgets = (self.notice, self._held_up, self._activity, composer)
        super().__init__(*filter(None, widgets))
        self._storeless = storeless
        self._flash = ""
        self._flash_until = 0.0
        self._store_error: ChatuiError | None = None

    def flash(self, text: str, seconds: float = 0.0) -> None:
        self._flash = text
        self._flash_until = time.monotonic() + seconds

    def report_unsaved(self, store_error: ChatuiError) -> None:
        hint = f"The chat goes on in memory, and /export saves it elsewhere. {store_error.hint}"
        self.notice.fail(ChatuiError(f"Not saved. {store_error.cause}", hint))

    def show(self, chat: Chat, keymap: Keymap, *, hears_keys: bool, following: bool) -> None:
        """It may be called for every frame."""
        state = chat.progress
        store_error = chat.conversation.store_error
        if str(store_error) != str(self._store_error):
            self._store_error = store_error
            if store_error:
                self.report_unsaved(store_error)
            else:
                self.notice.dismiss()
        self._held_up.show(state.notice)
        self._activity.show(
            activity(
                state.doing,
                state.amount if state.doing else state.prefill,
                f"{keymap.label('stop')} stops" if state.doing and hears_keys else "",
                f"{keymap.label('answer')} answers now" if state.can_hurry else "",
                self._flash if time.monotonic() < self._flash_until else "",
                one_line(chat.recall.indexing),
                one_line(chat.app.training_progress),
                "Updating the summary" if chat.summary.is_writing else "",
                "not saved" if store_error or self._storeless else "",
                f"{len(chat.turns.queued)} queued" if chat.turns.queued else "",
                "" if following else "↓ End jumps to the latest",
            )
        )
