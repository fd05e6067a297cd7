"""What can be done to whole conversations."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from chatui.conversation.archive import check_name
from chatui.conversation.conversation import Conversation
from chatui.conversation.store.search import Hit
from chatui.errors import ChatuiError, UsageError
from chatui.tui.screens.question import Question
from chatui.tui.text import short_path
from chatui.tui.typed import unquoted
from chatui.tui.widgets.pane import Pane
from chatui.tui.widgets.workspace import Workspace


class _Undo(NamedTuple):
    act: Callable[[], None]
    remark: str = "Brought back"
    holds: Callable[[], bool] = lambda: True


class ChatCommands:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.archive = workspace.archive
        self._undo: list[_Undo] = []

    @property
    def _pane(self) -> Pane:
        return self._workspace.pane

    @property
    def _current(self) -> Conversation:
        return self._pane.chat.conversation

    def switch(self, conversation: Conversation) -> None:
        """Go to it, in order to change it."""
        if conversation is not self._current:
            self._workspace.open(conversation)
        self._require_free(conversation)

    def at_hand(self, conversation: str) -> Conversation:
        pane = self._workspace.pane_of(conversation)
        return pane.chat.conversation if pane else self.archive.open(conversation)

    def open(self, hit: Hit, query: str = "", *, where: str = "open") -> None:
        workspace, conversation = self._workspace, self.at_hand(hit.conversation)
        ways = {"tab": workspace.open_in_tab, "split": workspace.open_beside}
        if where in ways and not (workspace.pane_of(conversation.id) or workspace.comparison):
            ways[where](conversation)
        else:
            workspace.open(conversation)
        pane, path = self._pane, conversation.path
        if hit.message and path and path.position(hit.message) is None and path.find(hit.message):
            self._require_free(conversation)
            back = partial(self._show_branch, conversation.id, path[-1].id)
            path.show(hit.message)
            pane.work.forget_figures()
            unchanged = partial(self._ends_with, conversation.id, path[-1].id)
            self._undoable(
                "That match is on another branch, now shown. /undo goes back.",
                _Undo(back, "Back on the earlier branch", unchanged),
            )
        if self._current is conversation and (index := path.position(hit.message)) is not None:
            pane.transcript.show_match(index, query)

    def _ends_with(self, conversation: str, leaf: str) -> bool:
        with suppress(ChatuiError):
            return bool(path := self.at_hand(conversation).path) and path[-1].id == leaf
        return False

    def _show_branch(self, conversation: str, leaf: str) -> None:
        self.switch(target := self.at_hand(conversation))
        if target.path.find(leaf):
            target.path.show(leaf, leaf=True)
            self._pane.work.forget_figures()
            self._pane.transcript.follow()

    def _require_free(self, conversation: Conversation) -> None:
        if (pane := self._workspace.pane_of(conversation.id)) and self._workspace.is_occupied(pane):
            pane.work.require_idle()
            raise ChatuiError("That conversation is in a comparison.", "Pick a reply, or leave it.")

    def do_fork(self, index: int | None = None) -> None:
        self._pane.work.require_idle()
        if not self._current.path:
            raise ChatuiError("There are no messages to fork yet.")
        last = len(self._current.path) - 1
        self.switch(self.archive.fork(self._current, last if index is None else index))
        self._pane.flash(f'Now in "{self._current.name}"')

    def do_rename(self, name: str = "", conversation: Conversation | None = None) -> None:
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

    def do_delete(self, conversation: Conversation | None = None) -> None:
        target = conversation or self._current
        self._require_free(target)
        was_shown = target is self._current
        if pane := self._workspace.pane_of(target.id):
            pane.save()
        if target.is_empty:
            raise ChatuiError("This conversation has nothing to delete.")
        tree = self.archive.delete(target)
        if pane:
            self._workspace.open_in_pane(pane, self.archive.new())
        self.forget(target.id)

        def bring_back() -> None:
            (added,) = self.archive.add([tree])
            if was_shown:
                self.switch(self.archive.open(added.id))

        self.deleted(f'"{target.name}"', bring_back)

    def forget(self, conversation: str) -> None:
        async def ask_the_engine() -> None:
            with suppress(ChatuiError):  # An engine that isn't running holds nothing.
                await self._pane.chat.forget(conversation)

        self._pane.run_worker(ask_the_engine())

    def deleted(self, what: str, bring_back: Callable[[], None]) -> None:
        self._undoable(f"Deleted {what}. /undo brings it back, until you quit.", _Undo(bring_back))

    def _undoable(self, notice: str, undo: _Undo) -> None:
        self._undo.append(undo)
        self._pane.changed()
        self._pane.warn(notice)

    def do_undo(self) -> None:
        while self._undo and not self._undo[-1].holds():
            self._undo.pop()
        if not self._undo:
            raise ChatuiError("There is nothing to undo.")
        self._undo[-1].act()
        remark = self._undo.pop().remark
        self._pane.notice.dismiss()
        self._pane.changed()
        self._pane.flash(remark)

    def do_export(self, file: str = "") -> None:
        from chatui.transfer.documents import SUFFIXES, WRITERS

        if not self._current.path:
            raise ChatuiError("There are no messages to export yet.")
        stem = re.sub(r"\W+", "-", self._current.name).strip("-")[:60] or "chat"
        path = Path(os.path.expanduser(unquoted(file) or f"{stem}.md")).absolute()
        if (kind := SUFFIXES.get(path.suffix.lower())) is None:
            raise UsageError(f"The file's name must end in {', '.join(SUFFIXES)}.")
        if not (document := WRITERS[kind](self._current)):
            raise ChatuiError("This conversation has no picks yet.", "/compare makes them.")
        try:
            with path.open("x", encoding="utf-8") as target:
                target.write(document)
        except OSError as error:
            cause = f"Can't write {short_path(path)}: {error.strerror}."
            raise ChatuiError(cause, "Name another file after /export.") from None
        self._pane.flash(f"Wrote {short_path(path)}")
