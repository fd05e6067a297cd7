"""The adapter menu."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from rich.cells import cell_len
from rich.filesize import decimal
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import Static

from chatui.chat.chat import Chat
from chatui.chat.events import ChatEvent, Remarked
from chatui.errors import ChatuiError
from chatui.library.adapters.file import AdapterFile
from chatui.library.adapters.runs import checkpoint_of
from chatui.library.adapters.spec import MAX_SCALE, AdapterSpec, parse_layers, parse_scale
from chatui.library.convert import ADAPTER_CONFIG, MLX_CHECKPOINT
from chatui.library.hub.references import REPOSITORY
from chatui.phrases import plural, short_path
from chatui.protocol.capabilities import Capability
from chatui.render.adapters import layers_label, scale_label, shortened
from chatui.render.sanitise import one_line
from chatui.tui.patches.listing import Listing
from chatui.tui.screens.dialog import Dialog, framed
from chatui.tui.screens.file_picker import FilePicker
from chatui.tui.screens.picker import Picker
from chatui.tui.screens.question import Question
from chatui.tui.text import cell, failure, hints, plain

T = TypeVar("T")

_RESCAN_S = 1.0
_STEP = {"lora": 0.1, "control": 0.5}
_KEYS = (
    (("Enter", "use this"), ("Space", "on/off"), ("←→ 0-9", "scale"), ("r", "regenerate")),
    (
        ("n", "none"),
        ("t", "train"),
        ("s", "search"),
        ("a", "add"),
        ("u", "unload"),
        ("l", "layers"),
        ("f", "follow"),
        ("Esc", "close"),
    ),
)
_ON_FILES = ("train", "search", "add", "unload", "layers", "follow")


class _List(Listing, can_focus=True):
    """Enter belongs to the menu, so that only a click selects, and toggles."""

    BINDINGS = [
        Binding("enter", "screen.only"),
        Binding("left", "screen.nudge(-1)"),
        Binding("right", "screen.nudge(1)"),
    ]


class AdapterMenu(Dialog[bool]):
    """Changes apply at once. The result says whether to regenerate the last reply."""

    DEFAULT_CSS = """
    AdapterMenu #columns { color: $text-muted; text-wrap: nowrap; text-overflow: clip; }
    AdapterMenu _List { max-height: 40vh; text-wrap: nowrap; text-overflow: ellipsis; }
    AdapterMenu #detail { min-height: 2; max-height: 5; margin: 1 0; }
    """
    BINDINGS = [
        Binding("escape,f3,ctrl+c", "dismiss(False)"),
        Binding("r,ctrl+r", "dismiss(True)"),
        Binding("space", "switch"),
        Binding("n", "none"),
        Binding("f", "follow"),
        Binding("a", "add"),
        Binding("t", "train"),
        Binding("s", "search"),
        Binding("u,delete", "unload"),
        Binding("l", "layers", priority=True),
        *(Binding(key, f"type_scale({key!r})", priority=True) for key in "0123456789-."),
    ]

    def __init__(self, chat: Chat, train: Callable[[], None]) -> None:
        super().__init__()
        self._train = train
        self._chat = chat
        self._model = chat.model
        self._library = chat.model.adapters
        self._adapters = chat.adapters
        self._files: list[AdapterFile] = []
        self._scanned = False
        self._news: str | ChatuiError = ""
        self._columns = Static(id="columns")
        self._list = _List()
        self._detail = Static(id="detail")

    def compose(self) -> ComposeResult:
        with framed(Vertical(), "Adapters"):
            yield self._columns
            yield self._list
            yield self._detail
            rows = ([key for key in row if self.check_action(key[1], ())] for row in _KEYS)
            yield Static(Content("\n").join(hints(*row) for row in rows))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action not in _ON_FILES or self._model.can(Capability.ADAPTER_FILES)

    async def on_mount(self) -> None:
        self._chat.events.subscribe(self._show_progress)
        self._draw()
        self.set_interval(_RESCAN_S, self._scan)
        await self._scan()

    def on_unmount(self) -> None:
        self._chat.events.unsubscribe(self._show_progress)

    def _show_progress(self, event: ChatEvent) -> None:
        if isinstance(event, Remarked) and event.is_progress:
            self._receive(event.text)

    def _change(self, change: Callable[[], Awaitable[object]]) -> None:
        """Each starts from the set that the one before it left, however fast keys come."""

        async def run() -> None:
            news: str | ChatuiError = ""
            try:
                await change()
            except ChatuiError as error:
                if not self.is_running:
                    raise
                news = error
            if self.is_running:
                self._receive(news)

        self._chat.start_change(run)

    def _use(self, spec: Callable[[], AdapterSpec], *, alone: bool = False) -> None:
        self._change(lambda: self._adapters.use(spec(), alone=alone))

    async def _scan(self) -> None:
        try:
            before = self._adapters.active
            if any(adapter.follows for adapter in before):
                await self._adapters.refresh()
                self._scanned &= self._adapters.active == before
            files = await asyncio.to_thread(self._library.scan, self._adapters.active)
        except ChatuiError as error:
            files = []
            self._news = error
        if files != self._files or not self._scanned:
            current = self._current
            listed = [file.path for file in self._files]
            self._files = files
            self._scanned = True
            paths = [file.path for file in files]
            in_use = [path for path in paths if self._adapters.find(path)]
            self._list.set_options(plain("") for _ in files)
            if files:
                kept = [current.path] if current and current.path in paths else []
                wanted = [p for p in in_use if p not in listed] or kept or paths
                self._list.highlighted = paths.index(wanted[0])
            self._draw()

    def _point_at(self, path: Path) -> None:
        """One that isn't listed yet gets the cursor from the scan that finds it."""
        paths = [file.path for file in self._files]
        if self.is_attached and path in paths:
            self._list.highlighted = paths.index(path)

    def _receive(self, news: str | ChatuiError) -> None:
        self._news = news
        self._draw()
        if not news:
            self.call_later(self._scan)

    @property
    def _current(self) -> AdapterFile | None:
        index = self._list.highlighted
        return self._files[index] if index is not None and index < len(self._files) else None

    def _draw(self) -> None:
        most = max(12, min(self.app.size.width, 116) - 60)
        width = min(most, max([8, *(cell_len(one_line(file.name)) for file in self._files)])) + 2
        self._columns.display = self._list.display = bool(self._files)
        self._columns.update(
            plain(f"    {'Name':<{width}}{'Scale':<8}{'Kind':<16}{'Size':<10}Base model")
        )
        for index, file in enumerate(self._files):
            self._list.replace_option_prompt_at_index(index, self._row(file, width))
        if self._files:
            self._list.focus()
        self._detail.update(self._details())

    def _row(self, file: AdapterFile, width: int) -> Content:
        active = self._adapters.find(file.path)
        name = shortened(file.name, width - 2)
        if file.kind == "control":
            kind = (
                f"vector {layers_label(active.layers)}"
                if active and active.layers
                else "control vector"
            )
        else:
            name_of_kind = "instant," if self._is_instant(file) else "LoRA"
            kind = f"{name_of_kind} rank {file.rank}" if file.rank else ""
        kind = "follows its run" if active and active.follows else kind
        about = (
            cell(kind, 16)
            + cell(decimal(file.size) if file.size else "", 10)
            + plain(one_line(file.base))
        )
        if file.problem and not active:
            return (plain(" –  ") + cell(name, width + 8) + about).stylize("$text-muted dim")
        if not active:
            return plain("[ ] ") + cell(name, width + 8) + about.stylize("$text-muted")
        chosen = plain("[x] ") + cell(name, width) + cell(scale_label(active.scale), 8)
        return chosen.stylize("bold $error" if file.problem else "bold $secondary") + about.stylize(
            "$text-muted"
        )

    def _is_instant(self, file: AdapterFile) -> bool:
        return bool(self._model.info and file.swaps_instantly(self._model.info.invocation))

    def _details(self) -> Content:
        news = self._news
        file = self._current
        if isinstance(news, ChatuiError):
            return failure(news)
        if news:
            return plain(news, "$primary")
        if file and file.problem:
            return plain(file.problem.cause, "$warning") + plain(
                f" {file.problem.hint}", "$text-muted"
            )
        if file:
            about = ""
            if self._is_instant(file):
                about = "It swaps instantly: the chat isn't read again.\n"
            elif file.invocation:
                about = "It applies only after the words that it was trained to wait for.\n"
            return plain(about) + plain(short_path(file.path), "$text-muted")
        if not self._scanned:
            return plain("Looking for adapters…", "$text-muted")
        return plain(self._library.when_empty)

    def on_option_list_option_highlighted(self) -> None:
        self._detail.update(self._details())

    def on_option_list_option_selected(self) -> None:
        self.action_switch()

    def on_key(self) -> None:
        if isinstance(self._news, ChatuiError):
            self._news = ""
            self._detail.update(self._details())

    async def action_type_scale(self, start: str) -> None:
        if (file := self._current) and not file.problem:
            hint = "1 is as trained; below 0 reverses it."
            question = Question(f"Scale of {file.name}", start, parse_scale, hint=hint)
            await self._ask(question, file, lambda spec, scale: spec._replace(scale=scale))

    def _spec(self, path: Path) -> AdapterSpec:
        active = self._adapters.find(path)
        return (
            AdapterSpec(str(path), active.scale, active.layers, active.follows)
            if active
            else AdapterSpec(str(path))
        )

    async def _ask(
        self,
        question: Question[T],
        file: AdapterFile,
        apply: Callable[[AdapterSpec, T], AdapterSpec],
    ) -> None:
        """Awaited under a priority binding, so that the keys that follow wait for its field."""

        def answered(answer: tuple[T] | None) -> None:
            if answer:
                self._use(lambda: apply(self._spec(file.path), answer[0]))

        await self.app.push_screen(question, answered)

    def action_switch(self) -> None:
        if file := self._current:
            self._change(partial(self._adapters.toggle, file.path))

    def action_only(self) -> None:
        if not (file := self._current):
            return
        if file.problem:
            self._receive(file.problem)
            return

        async def use() -> None:
            await self._adapters.use(self._spec(file.path), alone=True)

        self._chat.start_change(use)
        self.dismiss(False)

    def action_nudge(self, direction: int) -> None:
        if file := self._current:

            def nudged() -> AdapterSpec:
                spec = self._spec(file.path)
                scale = round(spec.scale + direction * _STEP[file.kind], 4)
                return spec._replace(scale=max(-MAX_SCALE, min(scale, MAX_SCALE)) or 0.0)

            self._use(nudged)

    async def action_layers(self) -> None:
        file = self._current
        if file and file.kind == "control":
            hint = f"A range within 1-{self._library.last_layer}, as FIRST-LAST, or all."
            start = layers_label(self._spec(file.path).layers)
            question = Question(
                f"Layers of {file.name}", start, parse_layers, hint=hint, select=True
            )
            await self._ask(question, file, lambda spec, layers: spec._replace(layers=layers))
        else:
            self._receive(ChatuiError("Only a control vector has a range of layers."))

    def action_follow(self) -> None:
        if (file := self._current) and checkpoint_of(file.path):
            spec = self._spec(file.path)
            self._use(lambda: spec._replace(follows=not spec.follows), alone=True)
        else:
            self._receive(ChatuiError("Only a checkpoint of a training run can be followed."))

    def action_none(self) -> None:
        self._change(lambda: self._adapters.replace(()))

    def action_unload(self) -> None:
        if file := self._current:
            self._change(partial(self._adapters.unload, file.path))

    def action_train(self) -> None:
        self.dismiss(False)
        self._train()

    def action_search(self) -> None:
        from chatui.library.adapters.search import adapters_for

        async def search() -> None:
            try:
                found = await asyncio.to_thread(adapters_for, self._model.weights)
            except ChatuiError as error:
                self._receive(error)
                return
            self._receive("")
            choices = {name: plural(count, "download") for name, count in found.items()}
            self.app.push_screen(Picker("Adapters on Hugging Face", choices), self._add)

        self._receive("Searching Hugging Face…")
        self.run_worker(search(), exclusive=True)

    def _add(self, source: str | None) -> None:
        async def add(source: str) -> None:
            adapter = await self._adapters.use(AdapterSpec(source))
            self._point_at(Path(adapter.path))

        if source:
            self._receive(f"Looking for {source}…")
            self._change(partial(add, source))

    def action_add(self) -> None:
        picker = FilePicker(
            "Add an adapter",
            "A path, or a Hugging Face name as owner/name",
            wanted=_may_be_adapter,
            is_name=lambda text: bool(REPOSITORY.fullmatch(text)) and not text.endswith(".gguf"),
        )
        self.app.push_screen(picker, self._add)


def _may_be_adapter(path: Path) -> bool:
    is_file = path.suffix == ".gguf" or bool(MLX_CHECKPOINT.fullmatch(path.name))
    return is_file or (path / ADAPTER_CONFIG).exists()
