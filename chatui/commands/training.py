"""`/train`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from chatui.commands.command import Front, Values, listing
from chatui.errors import ChatuiError, UsageError
from chatui.phrases import plural

if TYPE_CHECKING:
    from chatui.training.examples import Example

Ask = Callable[[Values, Callable[[str], None]], None]
_ABOUT = {"chat": "of this chat", "edits": "that you edited", "picks": "from your comparisons"}


def train(front: Front, source: str, ask: Ask | None = None) -> None:
    """Without a source it takes the only one, or else has the user choose."""
    from chatui.chat.training import sources_for, start_training

    chat = front.chat
    if source == "stop":
        if not chat.app.training:
            raise ChatuiError("No adapter is being trained.")
        chat.app.training.cancel()
        chat.events.warn("Training has stopped. With the same examples, /train goes on from there.")
        return

    async def start() -> None:
        found = await sources_for(chat)
        choices = {name: _about(name, examples) for name, examples in found.items()}

        def chosen(name: str) -> None:
            with chat.events.reporting_failures():
                start_training(chat, name, found[name])

        names = [name for name in (source, f"#{source}") if name in found] if source else [*found]
        if not names:
            raise UsageError(f"{source} has too few replies to train on.", listing(choices))
        if source or len(names) == 1:
            chosen(names[0])
        elif ask:
            ask(choices, chosen)
        else:
            front.show(f"Give /train one of these:\n{listing(choices)}")

    chat.start_errand(start)


def _about(name: str, examples: "list[Example]") -> str:
    return f"{plural(len(examples), 'example')} {_ABOUT.get(name, 'from chats with this tag')}"
