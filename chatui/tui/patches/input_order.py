"""Has keys take effect in the order that they were typed, however fast they arrive.

Textual hands a key to the widget in focus, and looks for its binding only once it has bubbled back
to the end of the app's queue. So in a burst, as from a slow link or an input method, Backspace
would act after the letters that follow it, and a priority binding before those that it follows.
"""

import asyncio
import contextlib
from collections import deque
from typing import cast

from textual import events
from textual.message import Message
from textual.widgets import Input, TextArea

from chatui.tui.patches.crashes import CrashSafeApp

_PATIENCE_S = 0.5
_ROUNDS = 4  # A binding posts a message, whose handler moves the focus, and so on.


class OrderedInputApp(CrashSafeApp, inherit_bindings=False):
    _settled = True
    _effects: deque[events.Event] | None = None

    async def take_input(self, event: events.Key | events.Paste) -> None:
        """Called once all earlier input has had its effect."""
        await self._pass_on(event)

    def was_not_typing(self) -> None:
        """For a letter that has done something, so that the next key waits for that."""
        self._settled = False

    async def on_event(self, event: events.Event) -> None:
        if not isinstance(event, events.Key | events.Paste) or event.is_forwarded:
            await self._pass_on(event)
            return
        if not (self._settled and self._is_typing(event)):
            await self._catch_up()
        if self._ending:
            return
        self._settled = self._is_typing(event)
        if self._settled:  # The field's own queue keeps these in order.
            await self.take_input(event)
            return
        effects = self._effects = deque[events.Event]()
        try:
            await self.take_input(event)
            for _ in range(_ROUNDS):
                await self._catch_up()
                if not effects:
                    break
                for _ in range(len(effects)):
                    await self._pass_on(effects.popleft())
        finally:
            self._effects = None
            for effect in effects:
                self.post_message(effect)

    def post_message(self, message: Message) -> bool:
        """A key that has bubbled back, or a change of focus, goes ahead of the keys that wait."""
        is_effect = isinstance(message, events.Callback) or (
            isinstance(message, events.Key) and message.is_forwarded
        )
        if is_effect and self._effects is not None:
            self._effects.append(cast("events.Event", message))
            return True
        return super().post_message(message)

    @property
    def _ending(self) -> bool:
        """The screens go while the keys that came after the one that quit are still waiting."""
        return self.return_code is not None or not self.screen_stack

    async def _pass_on(self, event: events.Event) -> None:
        if not (isinstance(event, events.InputEvent) and self._ending):
            await super().on_event(event)

    def _is_typing(self, event: events.Key | events.Paste) -> bool:
        is_text = isinstance(event, events.Paste) or event.is_printable
        return is_text and not self._ending and isinstance(self.focused, TextArea | Input)

    async def _catch_up(self) -> None:
        """Follow what is under way from the widget in focus up to its screen."""
        if self._ending:
            return
        for node in (self.focused or self.screen).ancestors_with_self[:-1]:
            done = asyncio.Event()
            if node.call_later(done.set):
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(done.wait(), _PATIENCE_S)
