"""The real engine and llama.cpp in the test's own process, where their workings can be watched."""

import asyncio
import os
from collections import deque
from itertools import pairwise
from unittest.mock import patch

import numpy as np

from chatui.conversation.conversation import Conversation
from chatui.engine.adapters import AdapterCache
from chatui.engine.engine import Engine
from chatui.engine.jobs.generation import GenerationJob
from chatui.engine.native.context import BatchSlice, Context
from chatui.engine.native.library import lib
from chatui.engine.native.sampler import Sampler
from chatui.engine.request_queue import Client, RequestQueue
from chatui.engine.tokens import unmarked
from chatui.hardware.cpus import usable_cores
from chatui.library.adapters.library import AdapterLibrary
from chatui.library.gguf.facts import facts_of
from chatui.library.gguf.model_file import read_whole_header
from chatui.library.models.projector import find_projector
from chatui.protocol.capabilities import Capability
from chatui.protocol.messages import Cancel, Failed, Final, Load
from chatui.settings import Loading
from tests.support.chats import finish, loaded_chat
from tests.support.weights.tiny_models import NEVER_ENDING


def logits_of(context, index):
    row = lib.llama_get_logits_ith(context.handle, index)
    return np.ctypeslib.as_array(row, (context.model.vocabulary.size,)).copy()


def distance(logits, reference):
    """The error's size, against the spread of the reference."""
    return float(np.std(logits - reference) / np.std(reference))


class Rig:
    """A backend. It records what was decoded, and can put words in the model's mouth."""

    capabilities = frozenset(Capability)

    def __init__(self, path, *, template=None, parallel=1, projector=None, draft=None, **loading):
        self.adapters = AdapterLibrary(path)
        self.events = deque()
        self.requests = RequestQueue()
        self.inbox = Client(self.requests, self.events.append)
        self.decoded = self.drafted = 0
        self.batches = []
        self.emitted = []
        self.samples = []
        """For each sampled token: the tokens before it, their logits, and if they were shifted."""
        self.during_decode = None
        self._script = deque()
        self._streams = {}
        self._loading = Loading(parallel=parallel, **loading)
        self._cold = None
        self.engine = Engine(self.requests)
        self.inbox.put(
            Load(
                "load",
                os.fsencode(path),
                self._loading,
                template,
                False,
                facts_of(read_whole_header(path)).footprint,
                projector=os.fsencode(projector or ""),
                takes=find_projector(path, str(projector)).takes if projector else (),
                draft=os.fsencode(draft or ""),
            )
        )
        self.engine.step()
        self.info = _checked(self.events.pop()).model
        self.events.clear()
        self.context = self.engine.model.fitted.context
        self.builder = self.engine.views[self.inbox].builder
        self.vocabulary = self.context.model.vocabulary

    @property
    def rounding(self):
        """How far apart two exact results can be. A GPU sums in half precision."""
        return 0.003 if self.context.model.on_gpu else 0.001

    def chat(self, system="", **flags):
        flags = {"temp": 0, "speculation": False} | flags
        return loaded_chat(self, self.adapters.model_path, flags, Conversation(system))

    def say(self, chat, text, observe=None):
        self.decoded, self.samples = 0, []
        with chat.events.listening(observe or (lambda _: None)):
            return finish(chat.send, text)

    def regenerate(self, chat):
        self.decoded, self.samples = 0, []
        return finish(chat.regenerate)

    def script(self, reply):
        """The next reply's text or tokens. They go through the model as sampled ones would."""
        if isinstance(reply, str):
            reply = [*self.vocabulary.tokenize(reply, control=True), self.vocabulary.eos]
        self._script = deque(reply)

    def text(self, tokens):
        return b"".join(map(self.vocabulary.piece, tokens)).decode(errors="ignore")

    def cold_logits(self, tokens, adapters=()):
        """From a context of its own that has seen nothing else."""
        if self._cold is None:
            window, model = self.info.window, self.context.model
            self._cold = Context(
                model, self._loading, cells=window, sequences=1, threads=usable_cores()
            )
        self._cold.truncate(0, 0)
        loadable = [self.adapters.loadable(adapter) for adapter in adapters]
        tokens = list(map(unmarked, tokens))
        activation = AdapterCache(self.context.model).load(loadable).activation(tokens)
        edges = sorted({*range(0, len(tokens), 200), *activation.starts, len(tokens)})
        for start, end in pairwise(edges):
            part = tokens[start:end]
            self._cold.use(activation.at(start))
            self._cold.decode([BatchSlice(0, start, part, 1)])
        return logits_of(self._cold, len(part) - 1)

    def error_against_cold(self, sample=0, adapters=()):
        tokens, logits, _ = self.samples[sample]
        return distance(logits, self.cold_logits(tokens, adapters))

    def step(self):
        decode, sample, arrive = Context.decode, Sampler.sample, GenerationJob._reached_target

        def counted_decode(context, runs, abort=None):
            if context is not self.context:
                self.drafted += sum(len(run.tokens) for run in runs)
                return decode(context, runs, abort)
            self.decoded += sum(len(run.tokens) for run in runs)
            self.batches.append([(run.sequence, len(run.tokens)) for run in runs])
            if abort and self.during_decode:
                return decode(context, runs, lambda: bool(self.during_decode()) or abort())
            return decode(context, runs, abort)

        def recorded_arrival(job, index):
            contents = job.sequence.contents
            shifted = contents.inexact_from is not None
            self.samples.append((list(contents.tokens), logits_of(self.context, index), shifted))
            arrive(job, index)

        def scripted_sample(sampler, index):
            return self._script.popleft() if self._script else sample(sampler, index)

        with (
            patch.object(Context, "decode", counted_decode),
            patch.object(GenerationJob, "_reached_target", recorded_arrival),
            patch.object(Sampler, "sample", scripted_sample),
        ):
            self.engine.step()
        while self.events:
            event = self.events.popleft()
            self.emitted.append(event)
            self._streams.setdefault(event.id, deque()).append(event)

    async def load(self, on_progress=None):
        return self.info

    async def request(self, request):
        stream = self._streams[request.id] = deque()
        self.inbox.put(request)
        while True:
            while not stream:
                await asyncio.sleep(0)
                if not stream:
                    self.step()
            yield (event := _checked(stream.popleft()))
            if isinstance(event, Final):
                return

    def start(self, load):
        pass

    def unload(self):
        pass

    def cancel_load(self):
        pass

    def cancel(self, request):
        self.inbox.put(Cancel(request))


def _checked(event):
    if isinstance(event, Failed):
        raise event.error()
    return event


def chatter(rig, max_tokens=12, system="Be brief.", **flags):
    """A chat with a tiny model, whose replies are seeded and all that long."""
    seeded = {"temp": 1, "seed": 1, "logit_bias": NEVER_ENDING}
    return rig.chat(system, max_tokens=max_tokens, **seeded | flags)
