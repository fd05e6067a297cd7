"""Answers requests for one model."""

import time
from collections.abc import Callable
from functools import partial

from chatui.engine.benchmark import Benchmark
from chatui.engine.jobs.job import owner_of
from chatui.engine.loaded_model import LoadedModel, View
from chatui.engine.model_info import describe_build
from chatui.engine.native.grammar import check_grammar
from chatui.engine.native.model import LoadCancelled
from chatui.engine.preview import preview
from chatui.engine.prompt.replies import encode
from chatui.engine.prompt.window import PromptWindow
from chatui.engine.request_queue import Client, RequestQueue
from chatui.engine.scheduler import failure
from chatui.errors import ChatuiError
from chatui.protocol.messages import (
    AnswerNow,
    Cancel,
    Count,
    Counted,
    Encode,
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
    Previewed,
    Probe,
    Progress,
    Request,
    Save,
    Score,
    StatusRequest,
)

_IDLE_CHECK_S = 1.0


class Engine:
    """Takes its clients' requests from `requests`, one `step` at a time.

    With `started_for`, it loads the model as that says, whichever client asks first.
    """

    def __init__(
        self,
        requests: RequestQueue,
        may_save: Callable[[], bool] = lambda: True,
        started_for: Load | None = None,
    ) -> None:
        self._started_for = started_for
        self._requests = requests
        self._may_save = may_save
        self.model: LoadedModel | None = None
        self.views: dict[Client, View] = {}

    def run(self) -> None:
        """Work until the queue closes, saving KV state in the pauses and at the end."""
        worked_at = time.monotonic()
        while not self._requests.closed:
            model = self.model
            if model and model.scheduler and model.scheduler.busy:
                worked_at = time.monotonic()
            elif model and model.pool and model.pool.unsaved and self._may_save():
                model.pool.save(time.monotonic() - worked_at)
                self._requests.wait(_IDLE_CHECK_S)
            else:
                self._requests.wait()
                worked_at = time.monotonic()
            self.step()
        self.close()

    def close(self) -> None:
        self._take_requests()  # A last `Forget` must not be missed.
        if (model := self.model) and model.scheduler and model.pool:
            model.scheduler.cancel_where(lambda _: True)
            if self._may_save():
                model.pool.flush()

    def step(self) -> None:
        """Take what has arrived, then decode one batch if there is work."""
        self._take_requests()
        if self.model and self.model.scheduler:
            self.model.scheduler.step()

    def _take_requests(self) -> None:
        while taken := self._requests.take():
            client, request = taken
            if request is None:
                self._dismiss(client)
                continue
            try:
                self._handle(client, request)
            except LoadCancelled:
                client.emit(Finished(request.id, "cancelled"))
            except Exception as error:
                client.emit(failure(request.id, error))

    def _dismiss(self, client: Client) -> None:
        """Cells with deleted text are kept only for a client that will cut it out of them."""
        self.views.pop(client, None)
        if (model := self.model) and model.scheduler and model.pool:
            model.scheduler.cancel_where(lambda _: True, client)
            in_use = (each.conversations for each in self.views)
            for conversation in model.pool.withheld.difference(*in_use):
                model.forget(conversation)

    def _handle(self, client: Client, request: Request) -> None:
        model = self.model
        match request:
            case Load():
                self._load(client, request)
            case Probe():
                if request.grammar:
                    check_grammar(request.grammar)
                client.emit(describe_build(request.id))
            case Cancel():
                if model and model.scheduler:
                    model.scheduler.cancel_where(lambda work: work.id == request.id, client)
            case Pause():
                client.paused = request.paused
                client.emit(Finished(request.id, "stop"))
            case Save() if model and model.pool:
                model.pool.flush()
                client.emit(Finished(request.id, "stop"))
            case Forget() if model and model.pool:
                if request.only_on_disk:
                    model.pool.withhold(request.conversation)
                    client.conversations.add(request.conversation)
                else:
                    model.forget(request.conversation)
                client.emit(Finished(request.id, "stop"))
            case _ if model and client in self.views:
                self._answer(client, request, model)
            case _:
                raise ChatuiError("No model is loaded.")

    def _answer(self, client: Client, request: Request, model: LoadedModel) -> None:
        view = self.views[client]
        scheduler = model.scheduler
        match request:
            case Preview():
                client.emit(_preview(request, view))
            case FitWindow():
                prompt_window = PromptWindow(view.builder, request.dialogue, view.info.window)
                prompt_window.fit()
                rate = scheduler.full_batch_rate if scheduler else None
                client.emit(prompt_window.fitter.fitted(request, rate))
            case Count():
                counts = [len(view.builder.vocabulary.tokenize(text)) for text in request.texts]
                if media := view.builder.media:
                    counts += (len(media.layout(each).tokens) for each in request.media)
                client.emit(Counted(request.id, tuple(counts)))
            case Encode():
                client.emit(encode(request, view.builder))
            case StatusRequest() if scheduler:
                client.emit(scheduler.status(request.id))
            case Measure() if context := model.fitted.context:
                unwanted = partial(client.no_longer_wants, request)
                cases = Benchmark(context.model, context.settings, request, client.emit, unwanted)
                client.emit(cases.run())
            case Generate() | Prefill() | Score() if scheduler and view.runtime:
                if request.dialogue.is_persistent:
                    client.conversations.add(request.dialogue.conversation)
                scheduler.submit(request, view.runtime)
            case AnswerNow() if scheduler:
                scheduler.answer_now(request.reply, client)
                client.emit(Finished(request.id, "stop"))
            case LoadAdapters() if scheduler:
                for path in request.unload:
                    model.adapter_cache.unload(path)
                model.adapter_cache.load(request.adapters)
                client.emit(Finished(request.id, "stop"))
            case _:
                raise ChatuiError("No model is loaded.")

    def _load(self, client: Client, request: Load) -> None:
        reported = -1

        def progress(share: float) -> bool:
            nonlocal reported
            if (percent := int(share * 100)) > reported:
                reported = percent
                client.emit(Progress(request.id, "loading", percent, 100))
            return not client.no_longer_wants(request)

        self.model = self.model or LoadedModel(self._started_for or request, progress)
        client.background = request.background
        self.views[client] = self.model.view(request, client)
        client.emit(Loaded(request.id, self.views[client].info))


def _preview(request: Preview, view: View) -> Previewed:
    dialogue = request.dialogue
    cached = 0
    prompt_window = PromptWindow(view.builder, dialogue, view.info.window)
    shift = prompt_window.fit() if request.fit else None
    if request.detail and (runtime := view.runtime):
        owner = owner_of(dialogue, runtime.adapter_cache.load(dialogue.adapters).always_on)
        target = prompt_window.cache_target(prompt_window.prompt.tokens, shift, runtime.max_skipped)
        cached = runtime.pool.cached(owner, target)
    return preview(request, prompt_window, view.builder, cached)
