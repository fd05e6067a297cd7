"""A model in memory, with all that its clients share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from msgspec.structs import replace

from chatui.engine.adapters import AdapterCache
from chatui.engine.cache.disk import DiskCache
from chatui.engine.cache.fingerprint import ModelFingerprint
from chatui.engine.cache.pool import SequencePool
from chatui.engine.jobs.job import ModelRuntime
from chatui.engine.loading import FittedModel, load
from chatui.engine.media import MediaReader
from chatui.engine.model_info import describe
from chatui.engine.prompt.builder import PromptBuilder
from chatui.engine.prompt.replies import invocation
from chatui.engine.prompt.template import CHATML, ChatTemplate
from chatui.engine.request_queue import Client
from chatui.engine.sampling.draft_model import DraftModel
from chatui.engine.sampling.prediction_head import PredictionHead
from chatui.engine.sampling.speculation import SpeculationCost
from chatui.engine.scheduler import Scheduler
from chatui.engine.threads import thread_counts
from chatui.errors import EngineUnavailable
from chatui.hardware.cpus import usable_cores
from chatui.hardware.fitting import full_window
from chatui.protocol.messages import Load, ModelInfo


@dataclass(frozen=True)
class View:
    """The model as one client has it. With only a vocabulary there is no `runtime`."""

    info: ModelInfo
    builder: PromptBuilder
    runtime: ModelRuntime | None


class LoadedModel:
    def __init__(self, request: Load, progress: Callable[[float], bool]) -> None:
        self._first = request
        self.fitted = fitted = load(request, progress)
        model = fitted.model
        self._threads = request.settings.threads or usable_cores()
        self._media = MediaReader(request, model, self._threads) if request.takes else None
        self._template = lru_cache(maxsize=4)(self._checked_template)
        self.adapter_cache = AdapterCache(model)
        self._cost = SpeculationCost(on_gpu=model.on_gpu, measured=bool(fitted.draft))
        self.draft = DraftModel(fitted.draft, model.vocabulary.size) if fitted.draft else None
        self.head: PredictionHead | None = None
        self.pool: SequencePool | None = None
        self.scheduler: Scheduler | None = None
        if context := fitted.context:
            settings = context.settings
            limit = settings.cache_disk * 2**20
            disk = DiskCache(ModelFingerprint(context, settings), limit) if limit else None
            self.pool = SequencePool(context, settings, disk)
            self.head = PredictionHead(fitted.head, context) if fitted.head else None

    def view(self, request: Load, client: Client) -> View:
        fitted = self._with_window(request)
        source = fitted.model.chat_template if request.template is None else request.template
        template = self._template(CHATML if source is None else source)
        builder = PromptBuilder(fitted.model.vocabulary, template, self._media)
        info = replace(describe(fitted, request, template), invocation=invocation(builder))
        if not (fitted.context and self.pool):
            return View(info, builder, None)
        runtime = ModelRuntime(
            fitted.context,
            self.pool,
            builder,
            self.adapter_cache,
            info.window,
            info.batch_size,
            client,
            self._cost,
            self.draft,
            self.head,
        )
        if self.scheduler is None:
            self.scheduler = Scheduler(runtime, *thread_counts(self._first, self._threads))
        return View(info, builder, runtime)

    def forget(self, conversation: str) -> None:
        if self.scheduler and self.pool:
            self.scheduler.cancel_where(lambda work: work.dialogue.conversation == conversation)
            self.pool.forget(conversation)
        if self.draft:
            self.draft.forget(conversation)
        if self.head:
            self.head.forget()

    def _with_window(self, request: Load) -> FittedModel:
        if request.settings.ctx_size == self._first.settings.ctx_size:
            return self.fitted
        window = full_window(request.settings, self.fitted.model.trained_context)
        if window > self.fitted.window:
            cause = f"The engine that is running has no room for a window of {window:,}."
            raise EngineUnavailable(cause, "Try again, which starts another.")
        explanation = f"Window {window:,}, in an engine that was running already."
        return self.fitted._replace(window=window, explanation=explanation, squeezed=False)

    def _checked_template(self, source: str) -> ChatTemplate:
        vocabulary = self.fitted.model.vocabulary
        names = {"bos": vocabulary.name(vocabulary.bos), "eos": vocabulary.name(vocabulary.eos)}
        template = ChatTemplate(source, **names)
        template.check()
        return template
