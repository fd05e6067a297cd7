"""Loads, reloads and switches the model under the open conversations."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from chatui.backends.endpoint import Endpoint
from chatui.errors import ChatuiError
from chatui.files import folders
from chatui.files.shards import model_name
from chatui.hardware.gpus import gpu_vendors, remedy
from chatui.models.pool import Model, ModelPool
from chatui.render.sanitise import one_line
from chatui.settings import Loading, schema
from chatui.settings.layers import Source
from chatui.settings.schema import find_setting
from chatui.tui.widgets.pane import Pane
from chatui.tui.widgets.workspace import Workspace


class ModelLoader:
    """A change waits until no reply is being written."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._followers: list[ModelPool] = []
        """The choices of the panes that switch together."""
        self._due = False
        self._next: Path | Endpoint | None = None
        self._named_at_start = False
        self._switched = False

    @property
    def _models(self) -> ModelPool:
        return self._workspace.pane.session.models

    def _kept(self, without: Collection[ModelPool] = ()) -> set[Model]:
        """Those that a pane uses, or would use in its next comparison."""
        panes = self._workspace.panes
        chosen = {p.session.models.chosen for p in panes if p.session.models not in without}
        return set(filter(None, chosen | {rival.model for p in panes for rival in p.rivals}))

    def _alike(self) -> list[ModelPool]:
        every = (pane.session.models for pane in self._workspace.panes)
        return [models for models in every if models.chosen is self._models.chosen]

    def _switch(self, source: Path | Endpoint) -> None:
        if len(self._workspace.tab.panes) == 1:  # Its rivals with the same model follow it.
            pane, old = self._workspace.pane, self._models.chosen
            pane.rivals = [r._replace(model=None) if r.model is old else r for r in pane.rivals]
        first = self._followers[0]
        try:
            first.use(source, self._kept(self._followers))
        finally:
            for models in self._followers:
                models.chosen = first.chosen

    def _fall_back(self) -> bool:
        alike = self._alike()
        worked = self._models.fall_back(self._kept(alike))
        for models in alike:
            models.chosen = self._models.chosen
        return worked

    def begin(self, *, named: bool, trouble: ChatuiError | None) -> None:
        """`named` if the model was given on the command line; `trouble` is why there is none."""
        self._named_at_start = named
        if self._models.chosen:
            self._workspace.pane.session.start_load()
        else:
            self.pick(trouble)

    def reload_if_needed(self) -> None:
        try:
            model = self._models.chosen
            self._due = self._next is not None or bool(model and model.needs_reload)
        except ChatuiError as error:
            self._workspace.pane.fail(error)
        if self._due and self._workspace.busy:
            self._workspace.pane.flash("The model reloads once no reply is being written")
        self.reload_if_idle()

    def reload(self) -> None:
        """At once, whatever that interrupts."""
        self._due = True
        self.reload_if_idle(even_if_busy=True)

    def reload_if_idle(self, *, even_if_busy: bool = False) -> None:
        if self._due and (even_if_busy or not self._workspace.busy):
            path, self._next, self._due = self._next, None, False
            try:
                self._switch(path) if path else self._models.current.start()
            except ChatuiError as error:
                self._switched = self._switched or bool(path)
                self.failed(error)
                return
            self._named_at_start, self._switched = False, self._switched or bool(path)
            for pane in self._workspace.panes:
                pane.forget_figures()
                pane.notice.dismiss()
                pane.flash("")
            self._workspace.pane.session.start_load()
            self._workspace.pane.post_message(Pane.Changed())  # Titles may name the model.
        elif len(self._models.loaded) > 1:
            self._models.keep_only(self._kept())

    def loaded(self) -> None:
        pane, model = self._workspace.pane, self._models.current
        if model.info:
            self._workspace.store.note_model(model.source)
            if not model.info.notices:
                remark = "" if self._switched else pane.other_model_remark
                if draft := model.loading().draft:
                    remark = remark or f"{one_line(model_name(Path(draft)))} drafts for it"
                pane.flash(remark or model.info.fitting, seconds=8)
                if model.info.finds_no_gpu:
                    pane.run_worker(_mention_gpu(pane))
            for each in self._workspace.panes:
                each.session.start_change(each.session.match_adapters)
        self._named_at_start = self._switched = False

    def failed(self, error: ChatuiError) -> None:
        pane, models = self._workspace.pane, self._models
        if not self._switched and self._fall_back():
            pane.fail(ChatuiError(error.cause, f"The earlier settings are back. {error.hint}"))
            pane.session.start_load()
            return
        layers = models.current.layers()
        if set(schema(Loading)) & {*layers[Source.MODEL], *layers[Source.EVERYTHING]}:
            hint = f"{error.hint} Some of its settings come from {models.settings.config.path}."
            error = ChatuiError(error.cause, hint.strip())
        if self._named_at_start and not (pane.composer.text or pane.session.busy):
            pane.app.exit(error)  # The user hasn't begun, and can mend the command in the shell.
        else:
            self.pick(error)

    def pick(self, reason: ChatuiError | None = None, wanted: str = "") -> None:
        from chatui.tui.screens.models import Draft, ModelPicker

        models, pane = self._models, self._workspace.pane
        is_in_use = models.chosen and (models.info or pane.session.loading) and not reason
        current = models.current.source if is_in_use else ""

        def picked(path: Path | Endpoint | Draft | None) -> None:
            if isinstance(path, Draft):
                pane.session.settings.change(find_setting("model_draft"), path.source, Source.MODEL)
                self.reload_if_needed()
            elif path:
                self._next = None if str(path) == current else path
                is_shared = len(self._workspace.tab.panes) > 1 and models.chosen and not reason
                self._followers = [models] if is_shared else self._alike()
                self.reload_if_needed()
            elif reason and self._fall_back():
                self._workspace.pane.session.start_load()
            elif reason:
                self._workspace.pane.fail(reason)

        used = self._workspace.store.models_used
        picker = ModelPicker(models.settings.config, used, current, reason=reason, wanted=wanted)
        pane.app.push_screen(picker, picked)


async def _mention_gpu(pane: Pane) -> None:
    """Once for each machine, and never over another notice."""
    told = folders.cache() / "gpu-mentioned"
    with suppress(OSError):
        fix = None if told.exists() else remedy(await asyncio.to_thread(gpu_vendors))
        if fix and not pane.notice.display:
            pane.warn(
                f"This build can't use the machine's {fix.vendor} GPU. "
                "`chatui doctor` gives the command for one that can."
            )
            told.parent.mkdir(parents=True, exist_ok=True)
            told.touch()
