"""A backend for interface tests, whose replies are written by the test."""

import asyncio

from chatui.errors import ChatuiError
from chatui.protocol.capabilities import Capability
from chatui.protocol.messages import (
    Accepted,
    Count,
    Counted,
    Delta,
    Finished,
    Fitted,
    FitWindow,
    Generate,
    ModelInfo,
    Usage,
    Waiting,
    WindowMoved,
)
from chatui.protocol.tools import ToolCall


class Scripted:
    """Each reply is the next of `replies`. With none left, it streams what is `put` until `end`.

    Both go to the request with the number `to`, or else to the earliest that hasn't been ended.
    """

    capabilities = frozenset(Capability)

    def __init__(self, *replies, name="Tiny", **info):
        self.replies = list(replies)
        self.requests = []
        self.chores = []
        self.loads = []
        self.load_failures = []
        self._failing = None
        self.info = ModelInfo(name=name, quantisation="Q8_0", device="CPU", window=1024, **info)
        self.ready = asyncio.Event()
        self.ready.set()
        self._steps = {}
        self._ended = set()

    def _push(self, step, to=None):
        if to is None:
            to = next(n for n in range(len(self._ended) + 1) if n not in self._ended)
        self._steps.setdefault(to, asyncio.Queue()).put_nowait(step)
        if isinstance(step, Finished | ChatuiError):
            self._ended.add(to)

    def put(self, text="", reasoning="", to=None):
        self._push(Delta("", text, reasoning, 512, 1), to)

    def move(self, window):
        self._push(WindowMoved("", window))

    def keep_waiting(self, to=None):
        self._push(Waiting(""), to)

    def end(self, how="stop", to=None):
        usage = Usage(tokens_per_second=31)
        self._push(how if isinstance(how, ChatuiError) else Finished("", how, usage), to)

    def start(self, load):
        self.loads.append(load)
        self._failing = self.load_failures.pop() if self.load_failures else None

    async def load(self, on_progress=None):
        await self.ready.wait()
        if self._failing:
            raise self._failing
        return self.info

    async def request(self, request):
        if isinstance(request, Count):
            yield Counted(
                request.id, (*(len(t.split()) for t in request.texts), *[7] * len(request.media))
            )
            return
        if isinstance(request, FitWindow):
            start = request.dialogue.window.start
            yield Fitted(request.id, start, start, request.extra)
            return
        if not isinstance(request, Generate):
            self.chores.append(request)
            yield Finished(request.id, "stop")
            return
        number = len(self.requests)
        self.requests.append(request)
        if self.replies:
            reply = self.replies.pop(0)
            if isinstance(reply, ChatuiError):
                self._ended.add(number)
                raise reply
            if isinstance(reply, ToolCall):
                self._push(Finished("", "tool_calls", calls=(reply,)), number)
            else:
                self.put(reply, to=number)
                self.end(to=number)
        yield Accepted(request.id, 100, 75)
        steps = self._steps.setdefault(number, asyncio.Queue())
        while not isinstance(step := await steps.get(), Finished):
            if isinstance(step, ChatuiError):
                raise step
            yield step
        yield step

    def cancel(self, request):
        for number, known in enumerate(self.requests):
            if known.id == request:
                self.end("cancelled", number)

    def unload(self):
        pass

    def close(self):
        pass

    def cancel_load(self):
        pass
