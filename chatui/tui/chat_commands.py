"""What can be done to whole conversations."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from chatui.chat.archive import Archive, check_name
from chatui.chat.conversation import Conversation
from chatui.chat.store.search import Hit
from chatui.errors import ChatuiError, UsageError
from chatui.tui.screens.question import Question
from chatui.tui.text import short_path
from chatui.tui.widgets.pane import Pane


class ChatCommands:
    def __init__(self, pane: Pane, archive: Archive) -> None:
        self._pane = pane
        self.archive = archive
        self._undo: list[Callable[[], None]] = []

    @property
    def _current(self) -> Conversation:
        return self._pane.chat.conversation

    def switch(self, conversation: Conversation) -> None:
        if conversation is not self._current:
            self._pane.work.require_idle()
            self.save()
            self._pane.switch_to(self._pane.chat.about(conversation))

    def save(self) -> None:
        self._pane.save()
        self.archive.leave(self._current)

    def at_hand(self, conversation: str) -> Conversation:
        return (
            self._current if conversation == self._current.id else self.archive.open(conversation)
        )

    def open(self, hit: Hit, query: str = "") -> None:
        self.switch(self.at_hand(hit.conversation))
        path = self._current.path
        if hit.message and path.position(hit.message) is None and path.find(hit.message):
            self._pane.work.require_idle()
            path.show(hit.message)
            self._pane.changed()
        if (index := path.position(hit.message)) is not None:
            self._pane.transcript.show_match(index, query)
        self._pane.composer.focus()

    def new(self) -> None:
        """It starts with this one's system prompt, settings and adapters."""
        old, conversation = self._current, self.archive.new()
        conversation.system, conversation.adapters = old.system, old.adapters
        conversation.settings.update(old.settings)
        self.switch(conversation)
        self._pane.composer.focus()

    def fork(self, index: int | None = None) -> None:
        self._pane.work.require_idle()
        if not self._current.path:
            raise ChatuiError("There are no messages to fork yet.")
        last = len(self._current.path) - 1
        self.switch(self.archive.fork(self._current, last if index is None else index))
        self._pane.composer.focus()
        self._pane.flash(f'Now in "{self._current.name}"')

    def rename(self, name: str = "", conversation: Conversation | None = None) -> None:
        target = conversation or self._current

        def apply(name: str) -> None:
            self.archive.rename(target, check_name(name))
            if target.trouble:
                raise target.trouble
            self._pane.changed()
            self._pane.flash(f'Renamed to "{target.name}"')

        if name:
            apply(name)
        else:
            hint = "Also its name for --chat and export."
            self._pane.app.push_screen(
                Question("Rename", target.name, apply, hint=hint, select=True)
            )

    def delete(self, conversation: Conversation | None = None) -> None:
        target = conversation or self._current
        was_open = target is self._current
        if was_open:
            self._pane.work.require_idle()
            self._pane.save()
        if target.is_empty:
            raise ChatuiError("This conversation has nothing to delete.")
        whole = self.archive.delete(target)
        if was_open:
            self.switch(self.archive.new())
        self.forget(target.id)

        def bring_back() -> None:
            (added,) = self.archive.add([whole])
            if was_open:
                self.switch(self.archive.open(added.id))

        self.deleted(f'"{target.name}"', bring_back)

    def forget(self, conversation: str) -> None:
        async def ask_the_engine() -> None:
            with suppress(ChatuiError):  # An engine that isn't running holds nothing.
                await self._pane.chat.forget(conversation)

        self._pane.run_worker(ask_the_engine())

    def deleted(self, what: str, bring_back: Callable[[], None]) -> None:
        self._undo.append(bring_back)
        self._pane.changed()
        self._pane.warn(f"Deleted {what}. /undo brings it back, until you quit.")

    def undo(self) -> None:
        if not self._undo:
            raise ChatuiError("Nothing has been deleted.")
        self._pane.work.require_idle()
        self._undo[-1]()
        self._undo.pop()
        self._pane.notice.dismiss()
        self._pane.changed()
        self._pane.flash("Brought back")

    def export(self, file: str = "") -> None:
        from chatui.chat.exchange.documents import SUFFIXES, WRITERS

        if not self._current.path:
            raise ChatuiError("There are no messages to export yet.")
        stem = re.sub(r"\W+", "-", self._current.name).strip("-")[:60] or "chat"
        path = Path(os.path.expanduser(file or f"{stem}.md")).absolute()
        if (kind := SUFFIXES.get(path.suffix.lower())) is None:
            raise UsageError(f"The file's name must end in {', '.join(SUFFIXES)}.")
        document = WRITERS[kind](self._current)
        try:
            with path.open("x", encoding="utf-8") as target:
                target.write(document)
        except OSError as error:
            cause = f"Can't write {short_path(path)}: {error.strerror}."
            raise ChatuiError(cause, "Name another file after /export.") from None
        self._pane.flash(f"Wrote {short_path(path)}")
