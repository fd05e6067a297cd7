"""What can be done to one message of a pane, given its index."""

from chatui.errors import ChatuiError
from chatui.render.blocks import code_blocks
from chatui.render.sanitise import one_line
from chatui.tui.screens.picker import Picker
from chatui.tui.widgets.pane import Pane


class MessageCommands:
    def __init__(self, pane: Pane) -> None:
        self._pane = pane

    def last_reply(self) -> int:
        path = self._pane.chat.conversation.path
        for index in reversed(range(len(path))):
            if path[index].role == "assistant" and path[index].text:
                return index
        raise ChatuiError("There is no reply yet.")

    def copy(self, index: int) -> None:
        self._pane.copy(self._pane.chat.conversation.path[index].text, "the message")

    def code(self, index: int, number: int = 0) -> None:
        """Copy the block with this number, or ask which if there are several."""
        blocks = code_blocks(self._pane.chat.conversation.path[index].text)
        if not blocks:
            raise ChatuiError("That message has no code block.")
        if number > len(blocks):
            raise ChatuiError(f"There is no code block {number}: that message has {len(blocks)}.")
        if number or len(blocks) == 1:
            self._pane.copy(blocks[number - 1].code, "the code block")
            return
        choices = {
            f"{n} {block.language}": one_line(block.code[:200]) for n, block in enumerate(blocks, 1)
        }

        def chosen(name: str | None) -> None:
            if name:
                self._pane.copy(blocks[list(choices).index(name)].code, "the code block")

        self._pane.app.push_screen(Picker("Copy a code block", choices), chosen)

    def branch(self, index: int, step: int) -> None:
        self._pane.require_idle()
        conversation = self._pane.chat.conversation
        message = conversation.path[index]
        siblings = conversation.siblings(message)
        position = next(n for n, sibling in enumerate(siblings) if sibling.id == message.id) + step
        if 0 <= position < len(siblings):
            conversation.show(index, siblings[position])
            self._pane.redraw()
            self._pane.transcript.viewport.reveal(index)
            self._pane.redraw()
