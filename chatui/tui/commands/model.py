"""Loads, reloads and switches the model under the open conversations."""

import asyncio
from contextlib import suppress
from pathlib import Path

from chatui.backends.endpoint import Endpoint
from chatui.errors import ChatuiError
from chatui.settings import Loading, schema
from chatui.settings.layers import Source
from chatui.tui.widgets.workspace import Workspace


class Loader:
    """A change waits until no reply is being written."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._host = workspace.pane.chat.host
        self._due = False
        self._next: Path | Endpoint | None = None
        self._named_at_start = False
        self._switched = False

    def begin(self, *, named: bool, trouble: ChatuiError | None) -> None:
        """`named` if the model was given on the command line; `trouble` is why there is none."""
        self._named_at_start = named
        if self._host.source:
            self._workspace.pane.work.load()
        else:
            self._pick(trouble)

    def do_model(self, name: str = "") -> None:
        self._pick(wanted=name)

    def reload_if_needed(self) -> None:
        try:
            self._due = self._host.needs_reload or self._next is not None
        except ChatuiError as error:
            self._workspace.pane.fail(error)
        if self._due and self._workspace.busy:
            self._workspace.pane.flash("The model reloads once no reply is being written")
        self.take_chance()

    def take_chance(self) -> None:
        if self._due and not self._workspace.busy:
            path, self._next, self._due = self._next, None, False
            try:
                self._host.switch(path) if path else self._host.start()
            except ChatuiError as error:
                self._pick(error)
                return
            self._named_at_start, self._switched = False, self._switched or bool(path)
            for pane in self._workspace.panes:
                pane.work.forget_figures()
                pane.notice.dismiss()
                pane.flash("")
            self._workspace.pane.work.load()

    def loaded(self) -> None:
        pane, host = self._workspace.pane, self._host
        self._named_at_start = False
        if host.info:
            self._workspace.archive.note_model(host.source)
            if not host.info.notices:
                pane.flash(host.info.fitting, seconds=8)
        if self._switched:
            self._switched = False
            pane.run_worker(self._drop_misfits())

    def failed(self, error: ChatuiError) -> None:
        pane, host = self._workspace.pane, self._host
        if not self._switched and host.fall_back():
            pane.fail(ChatuiError(error.cause, f"The earlier settings are back. {error.hint}"))
            pane.work.load()
            return
        layers = host.layers()
        if set(schema(Loading)) & {*layers[Source.MODEL], *layers[Source.EVERYTHING]}:
            hint = f"{error.hint} Some of its settings come from {host.config.path}."
            error = ChatuiError(error.cause, hint.strip())
        if self._named_at_start and not (pane.composer.text or pane.work.busy):
            pane.app.exit(error)  # The user hasn't begun, and can mend the command in the shell.
        else:
            self._pick(error)

    def _pick(self, reason: ChatuiError | None = None, wanted: str = "") -> None:
        from chatui.tui.screens.models import ModelPicker

        host, pane = self._host, self._workspace.pane
        current = host.source if host.info and not reason else ""

        def picked(path: Path | Endpoint | None) -> None:
            if path:
                self._next = None if str(path) == current else path
                self.reload_if_needed()
            elif reason and host.fall_back():
                self._workspace.pane.work.load()
            elif reason:
                self._workspace.pane.fail(reason)

        used = self._workspace.archive.models_used
        picker = ModelPicker(host.config, used, current, reason=reason, wanted=wanted)
        pane.app.push_screen(picker, picked)

    async def _drop_misfits(self) -> None:
        """Adapters that were made for the last model would keep a conversation from going on."""
        for pane in self._workspace.panes:
            conversation = pane.chat.conversation
            misfits = []
            with suppress(ChatuiError):
                misfits = await asyncio.to_thread(
                    self._host.adapters.misfits, conversation.adapters
                )
            if misfits:
                conversation.adapters = tuple(a for a in conversation.adapters if a not in misfits)
                names = ", ".join(adapter.name for adapter in misfits)
                pane.warn(f"Switched off, because this model can't take them: {names}.")
                pane.changed()
