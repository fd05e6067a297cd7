"""Answers requests for one model."""

import time
from collections.abc import Callable
from functools import partial

from chatui.engine.adapters import AdapterCache
from chatui.engine.benchmark import Benchmark
from chatui.engine.cache.disk import DiskCache
from chatui.engine.cache.fingerprint import ModelFingerprint
from chatui.engine.cache.pool import SequencePool
from chatui.engine.jobs.job import ModelRuntime, owner_of
from chatui.engine.loading import load
from chatui.engine.media import MediaReader
from chatui.engine.model_info import describe, describe_build
from chatui.engine.native.grammar import check_grammar
from chatui.engine.native.model import LlamaModel, LoadCancelled
from chatui.engine.preview import preview
from chatui.engine.prompt.builder import PromptBuilder
from chatui.engine.prompt.template import CHATML, ChatTemplate
from chatui.engine.prompt.window import PromptWindow
from chatui.engine.request_queue import RequestQueue
from chatui.engine.sampling.draft_model import DraftModel
from chatui.engine.sampling.prediction_head import PredictionHead
from chatui.engine.sampling.speculation import SpeculationCost
from chatui.engine.scheduler import Scheduler, failure
from chatui.engine.threads import thread_counts
from chatui.errors import ChatuiError
from chatui.protocol.messages import (
    AnswerNow,
    Cancel,
    Count,
    Counted,
    Event,
    Finished,
    FitWindow,
    Forget,
    Generate,
    Load,
    LoadAdapters,
    Loaded,
    Measure,
    Pause,
    Prefill,
    Preview,
    Probe,
    Progress,
    Request,
    Score,
    StatusRequest,
)
from chatui.settings import Loading

_IDLE_CHECK_S = 1.0


class Engine:
    """Takes requests from `requests` and reports through `emit`, one `step` at a time."""

    def __init__(self, requests: RequestQueue, emit: Callable[[Event], None]) -> None:
        self._requests = requests
        self._emit = emit
        self._builder: PromptBuilder | None = None
        self._scheduler: Scheduler | None = None
        self._adapter_cache: AdapterCache | None = None
        self._pool: SequencePool | None = None
        self._weights: tuple[LlamaModel, Loading] | None = None
        self._draft: DraftModel | None = None
        self._head: PredictionHead | None = None
        self._window = self._max_skipped = 0
        self._paused = False

    def run(self) -> None:
        """Work until the inbox closes, saving KV state in the pauses and at the end."""
        worked_at = time.monotonic()
        while not self._requests.closed:
            if self._scheduler and self._scheduler.busy and not self._paused:
                worked_at = time.monotonic()
            elif self._pool and self._pool.unsaved:
                self._pool.save(time.monotonic() - worked_at)
                self._requests.wait(_IDLE_CHECK_S)
            else:
                self._requests.wait()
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
        if self._scheduler and not self._paused:
            self._scheduler.step(self._requests.overtakes)

    def _take_requests(self) -> None:
        while request := self._requests.take():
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
            case Pause():
                self._paused = request.paused
                self._emit(Finished(request.id, "stop"))
            case Preview() if self._builder:
                self._preview(request, self._builder)
            case FitWindow() if self._builder:
                self._fit(request, self._builder)
            case StatusRequest() if self._scheduler:
                self._emit(self._scheduler.status(request.id))
            case Count() if self._builder:
                tokenize = self._builder.vocabulary.tokenize
                counts = [len(tokenize(text)) for text in request.texts]
                if media := self._builder.media:
                    counts += (len(media.layout(each).tokens) for each in request.media)
                self._emit(Counted(request.id, tuple(counts)))
            case Measure() if self._weights:
                unwanted = partial(self._requests.overtakes, request)
                self._emit(Benchmark(*self._weights, request, self._emit, unwanted).run())
            case Generate() | Prefill() | Score() if self._scheduler:
                self._scheduler.submit(request)
            case AnswerNow() if self._scheduler:
                self._scheduler.answer_now(request.reply)
                self._emit(Finished(request.id, "stop"))
            case LoadAdapters() if self._adapter_cache:
                for path in request.unload:
                    self._adapter_cache.unload(path)
                self._adapter_cache.combine(request.adapters)
                self._emit(Finished(request.id, "stop"))
            case Forget(conversation=conversation, only_on_disk=True) if self._pool:
                self._pool.withhold(conversation)
                self._emit(Finished(request.id, "stop"))
            case Forget(conversation=conversation) if self._scheduler and self._pool:
                self._scheduler.cancel_where(lambda job: job.dialogue.conversation == conversation)
                self._pool.forget(conversation)
                if self._draft:
                    self._draft.forget(conversation)
                if self._head:
                    self._head.forget()
                self._emit(Finished(request.id, "stop"))
            case _:
                raise ChatuiError("No model is loaded.")

    def _fit(self, request: FitWindow, builder: PromptBuilder) -> None:
        prompt_window = PromptWindow(builder, request.dialogue, self._window)
        prompt_window.fit()
        rate = self._scheduler.full_batch_rate if self._scheduler else None
        self._emit(prompt_window.fitter.fitted(request, rate))

    def _preview(self, request: Preview, builder: PromptBuilder) -> None:
        dialogue = request.dialogue
        cached = 0
        prompt_window = PromptWindow(builder, dialogue, self._window)
        shift = prompt_window.fit() if request.fit else None
        if request.detail and self._pool and self._adapter_cache:
            owner = owner_of(dialogue, self._adapter_cache.combine(dialogue.adapters))
            target = prompt_window.cache_target(
                prompt_window.prompt.tokens, shift, self._max_skipped
            )
            cached = self._pool.cached(owner, target)
        self._emit(preview(request, prompt_window, builder, cached))

    def _load(self, request: Load) -> None:
        reported = -1

        def progress(share: float) -> bool:
            nonlocal reported
            if (percent := int(share * 100)) > reported:
                reported = percent
                self._emit(Progress(request.id, "loading", percent, 100))
            return not self._requests.overtakes(request)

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
        media = MediaReader(request, model, info.threads) if request.takes else None
        builder = PromptBuilder(vocabulary, template, media)

        if context := fitted.context:
            settings = context.settings
            fingerprint = ModelFingerprint(context, settings)
            disk = (
                DiskCache(fingerprint, settings.cache_disk * 2**20) if settings.cache_disk else None
            )
            pool = self._pool = SequencePool(context, settings, disk)
            self._adapter_cache = AdapterCache(model)
            self._draft = DraftModel(fitted.draft, vocabulary.size) if fitted.draft else None
            self._head = PredictionHead(fitted.head, context) if fitted.head else None
            runtime = ModelRuntime(
                context,
                pool,
                builder,
                self._adapter_cache,
                info.window,
                info.batch_size,
                self._emit,
                SpeculationCost(on_gpu=model.on_gpu, measured=bool(fitted.draft)),
                self._draft,
                self._head,
            )
            decode, prefill = thread_counts(request, info.threads)
            self._max_skipped = runtime.max_skipped
            self._scheduler = Scheduler(runtime, decode, prefill)
            self._weights = (model, settings)
        self._builder = builder
        self._window = info.window
        self._emit(Loaded(request.id, info))
