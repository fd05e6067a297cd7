"""A backend for interface tests, whose replies are written by the test."""

import asyncio

from chatui.errors import ChatuiError
from chatui.protocol import Accepted, Delta, Finished, Generate, ModelInfo, Usage, WindowMoved


class Scripted:
    """Each reply is the next of `replies`. With none left, it streams what is `put` until `end`."""

    def __init__(self, *replies, name="Tiny"):
        self.replies = list(replies)
        self.requests = []
        self.chores = []
        self.info = ModelInfo(name=name, quantisation="Q8_0", device="CPU", window=1024)
        self.ready = asyncio.Event()
        self.ready.set()
        self._steps = asyncio.Queue()

    def put(self, text="", reasoning=""):
        self._steps.put_nowait(Delta("", text, reasoning, 512, 1))

    def move(self, window):
        self._steps.put_nowait(WindowMoved("", window))

    def end(self, how="stop"):
        usage = Usage(tokens_per_second=31)
        self._steps.put_nowait(how if isinstance(how, ChatuiError) else Finished("", how, usage))

    async def load(self, on_progress=None):
        await self.ready.wait()
        return self.info

    async def request(self, request):
        if not isinstance(request, Generate):
            self.chores.append(request)
            yield Finished(request.id, "stop")
            return
        self.requests.append(request)
        if self.replies:
            reply = self.replies.pop(0)
            if isinstance(reply, ChatuiError):
                raise reply
            self.put(reply)
            self.end()
        yield Accepted(request.id, 100, 75)
        while not isinstance(step := await self._steps.get(), Finished):
            if isinstance(step, ChatuiError):
                raise step
            yield step
        yield step

    def cancel(self, request):
        self.end("cancelled")

    def cancel_load(self):
        pass
