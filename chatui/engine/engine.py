"""Answers requests for one model."""

import time
from collections.abc import Callable
from functools import partial

from chatui.engine.adapters import AdapterShelf
from chatui.engine.benchmark import Stopwatch
from chatui.engine.cache.disk import DiskCache
from chatui.engine.cache.fingerprint import Identity
from chatui.engine.cache.plan import Goal, find_shift
from chatui.engine.cache.pool import Pool
from chatui.engine.jobs.job import Workshop, owner_of
from chatui.engine.loading import load
from chatui.engine.model_info import describe, describe_build
from chatui.engine.native.grammar import check_grammar
from chatui.engine.native.model import LoadCancelled, Model
from chatui.engine.prompt.builder import PromptBuilder
from chatui.engine.prompt.preview import preview
from chatui.engine.prompt.template import CHATML, ChatTemplate
from chatui.engine.request_queue import Inbox
from chatui.engine.scheduler import Scheduler, failure
from chatui.engine.window.prompt_window import Framing
from chatui.errors import ChatuiError
from chatui.protocol.messages import (
    Cancel,
    Census,
    Count,
    Counted,
    Event,
    Finished,
    Forget,
    Generate,
    Load,
    LoadAdapters,
    Loaded,
    Measure,
    Preview,
    Probe,
    Progress,
    ReadAhead,
    Request,
    Score,
)
from chatui.settings import Loading

_IDLE_CHECK_S = 1.0


class Engine:
    """Takes requests from `inbox` and reports through `emit`, one `step` at a time."""

    def __init__(self, inbox: Inbox, emit: Callable[[Event], None]) -> None:
        self._inbox = inbox
        self._emit = emit
        self._builder: PromptBuilder | None = None
        self._scheduler: Scheduler | None = None
        self._shelf: AdapterShelf | None = None
        self._pool: Pool | None = None
        self._weights: tuple[Model, Loading] | None = None
        self._window = 0

    def run(self) -> None:
        """Work until the inbox closes, saving KV state in the pauses and at the end."""
        worked_at = time.monotonic()
        while not self._inbox.closed:
            if self._scheduler and self._scheduler.busy:
                worked_at = time.monotonic()
            elif self._pool and self._pool.unsaved:
                self._pool.save(time.monotonic() - worked_at)
                self._inbox.wait(_IDLE_CHECK_S)
            else:
                self._inbox.wait()
                worked_at = time.monotonic()
            self.step()
        self.close()

    def close(self) -> None:
        self._take_requests()  # A last `Forget` must not be missed.
        if self._scheduler and self._pool:
            self._scheduler.cancel_where(lambda _: True)
            self._pool.close()

    def step(self) -> None:
        """Take what has arrived, then decode one batch if there is work."""
        self._take_requests()
        if self._scheduler:
            self._scheduler.step(self._inbox.overtakes)

    def _take_requests(self) -> None:
        while request := self._inbox.take():
            try:
                self._handle(request)
            except LoadCancelled:
                self._emit(Finished(request.id, "cancelled"))
            except Exception as error:
                self._emit(failure(request.id, error))

    def _handle(self, request: Request) -> None:
        match request:
            case Load():
                self._load(request)
            case Probe():
                if request.grammar:
                    check_grammar(request.grammar)
                self._emit(describe_build(request.id))
            case Cancel():
                if self._scheduler:
                    self._scheduler.cancel(request.id)
            case Preview() if self._builder:
                self._preview(request, self._builder)
            case Census() if self._scheduler:
                self._emit(self._scheduler.census(request.id))
            case Count() if self._builder:
                tokenize = self._builder.vocabulary.tokenize
                self._emit(Counted(request.id, tuple(len(tokenize(t)) for t in request.texts)))
            case Measure() if self._weights:
                unwanted = partial(self._inbox.overtakes, request)
                self._emit(Stopwatch(*self._weights, request, self._emit, unwanted).run())
            case Generate() | ReadAhead() | Score() if self._scheduler:
                self._scheduler.submit(request)
            case LoadAdapters() if self._shelf:
                for path in request.unload:
                    self._shelf.unload(path)
                self._shelf.combine(request.adapters)
                self._emit(Finished(request.id, "stop"))
            case Forget(conversation=conversation) if self._scheduler and self._pool:
                self._scheduler.cancel_where(lambda job: job.dialogue.conversation == conversation)
                self._pool.forget(conversation)
                self._emit(Finished(request.id, "stop"))
            case _:
                raise ChatuiError("No model is loaded.")

    def _preview(self, request: Preview, builder: PromptBuilder) -> None:
        dialogue, cached = request.dialogue, 0
        framing = Framing(builder, dialogue, self._window)
        stages = framing.fit() if request.fit else []
        if request.detail and self._pool and self._shelf:
            owner = owner_of(dialogue, self._shelf.combine(dialogue.adapters))
            goal = Goal(framing.prompt.tokens, find_shift(stages), framing.frame)
            cached = self._pool.cached(owner, goal)
        self._emit(preview(request, framing, builder.vocabulary, cached))

    def _load(self, request: Load) -> None:
        reported = -1

        def progress(share: float) -> bool:
            nonlocal reported
            if (percent := int(share * 100)) > reported:
                reported = percent
                self._emit(Progress(request.id, "loading", percent, 100))
            return not self._inbox.overtakes(request)

        settings = request.settings
        fitted = load(request, progress)
        model = fitted.model
        vocabulary = model.vocabulary
        source = model.chat_template if request.template is None else request.template
        template = ChatTemplate(
            CHATML if source is None else source,
            bos=vocabulary.name(vocabulary.bos),
            eos=vocabulary.name(vocabulary.eos),
        )
        template.check()
        info = describe(fitted, request, template)
        builder = PromptBuilder(vocabulary, template)

        if context := fitted.context:
            identity = Identity(context, settings)
            disk = DiskCache(identity, settings.cache_disk * 2**20) if settings.cache_disk else None
            pool = self._pool = Pool(context, settings, disk)
            self._shelf = AdapterShelf(model)
            shop = Workshop(
                context, pool, builder, self._shelf, info.window, info.batch_size, self._emit
            )
            self._scheduler, self._weights = Scheduler(shop), (model, settings)
        self._builder, self._window = builder, info.window
        self._emit(Loaded(request.id, info))
