"""What can be done to one message of a pane, given its index."""

from functools import partial

from chatui.attachments.files import attach, detach
from chatui.conversation.conversation import Conversation
from chatui.errors import ChatuiError
from chatui.protocol.messages import Candidate
from chatui.render.markdown.blocks import code_blocks
from chatui.render.sanitise import one_line
from chatui.session.inspection import Inspection
from chatui.tui.commands.conversations import ChatCommands
from chatui.tui.screens.editor import Editor
from chatui.tui.screens.inspector import Inspector
from chatui.tui.screens.picker import Picker
from chatui.tui.typed import edited, spelled_out
from chatui.tui.widgets.pane import Pane


class MessageCommands:
    def __init__(self, pane: Pane, chats: ChatCommands) -> None:
        self._pane = pane
        self._chats = chats

    @property
    def _conversation(self) -> Conversation:
        return self._pane.chat.conversation

    def last(self, role: str) -> int:
        path = self._conversation.path
        for index in reversed(range(len(path))):
            if path[index].role == role and path[index].text:
                return index
        raise ChatuiError(f"There is no {'message' if role == 'user' else 'reply'} yet.")

    def copy(self, index: int) -> None:
        self._pane.copy(self._conversation.path[index].text, "the message")

    def code(self, index: int, number: int = 0) -> None:
        """Copy the block with this number, or ask which if there are several."""
        blocks = code_blocks(self._conversation.path[index].text)
        if not blocks:
            raise ChatuiError("That message has no code block.")
        if number > len(blocks):
            raise ChatuiError(f"There is no code block {number}: that message has {len(blocks)}.")
        if number or len(blocks) == 1:
            self._pane.copy(blocks[number - 1].code, "the code block")
            return
        choices = {f"{n} {b.language}": one_line(b.code[:200]) for n, b in enumerate(blocks, 1)}

        def chosen(name: str | None) -> None:
            if name:
                self._pane.copy(blocks[list(choices).index(name)].code, "the code block")

        self._pane.app.push_screen(Picker("Copy a code block", choices), chosen)

    def branch(self, index: int, step: int) -> None:
        self._pane.work.require_idle()
        path = self._conversation.path
        siblings = path.children(path[index].parent)
        position = siblings.index(path[index].id) + step
        if 0 <= position < len(siblings):
            path.show(siblings[position])
            self._pane.work.forget_figures()
            self._pane.changed()
            self._pane.transcript.viewport.reveal(index)
            self._pane.redraw()

    def edit(self, index: int) -> None:
        """The edit becomes another version. An edited question is answered afresh."""
        pane, message = self._pane, self._conversation.path[index]
        pane.work.require_idle()
        is_question = message.role == "user"
        draft = detach(message.parts, even_if_gone=True)
        typed = spelled_out(draft)

        def check(text: str) -> None:
            if is_question:
                attach(edited(draft, text), message.parts)

        def accepted(text: str | None) -> None:
            if not text or not text.strip():
                return
            parts = (
                attach(edited(draft, text), message.parts) if is_question else edited(draft, text)
            )
            if parts == message.parts:
                return
            if is_question:
                pane.work.begin(partial(pane.chat.send, parts, at=index), unsent=parts)
            else:
                pane.chat.rewrite_reply(index, text)
                pane.changed()
            pane.composer.focus()

        title, verb = (
            ("your message", "sends") if message.role == "user" else ("the reply", "saves")
        )
        pane.app.push_screen(Editor(f"Edit {title}", typed, verb=verb, accept=check), accepted)

    def regenerate(self, index: int) -> None:
        self._pane.work.begin(partial(self._pane.chat.regenerate, at=index))
        self._pane.composer.focus()

    def inspect(self, index: int) -> None:
        pane, message = self._pane, self._conversation.path[index]
        pane.chat.host.require_local("Inspecting")
        pane.work.require_idle()
        if message.role == "user" or not (message.text or message.reasoning):
            raise ChatuiError("Only a reply with some words can be inspected.")
        inspection = Inspection(pane.chat, index)

        def closed(choice: tuple[int, Candidate] | None) -> None:
            if choice:
                pane.work.begin(partial(inspection.branch, *choice))
                pane.composer.focus()
            else:
                pane.work.read_ahead()

        pane.app.push_screen(Inspector(inspection), closed)

    def pin(self, index: int) -> None:
        pane, message = self._pane, self._conversation.path[index]
        pane.work.require_idle()

        async def toggle() -> None:
            try:
                pinned = await pane.chat.toggle_pin(message)
            except ChatuiError as error:
                pane.fail(error)
            else:
                pane.flash(
                    "Pinned: this exchange stays in the model's context" if pinned else "Unpinned"
                )
                pane.work.read_ahead()

        pane.work.prepare(toggle)

    def fork(self, index: int) -> None:
        self._chats.do_fork(index)

    def delete(self, index: int) -> None:
        pane, conversation = self._pane, self._conversation
        pane.work.require_idle()
        removal = conversation.delete(index)

        def bring_back() -> None:
            # Without its last message, a conversation is no longer in the store.
            target = conversation if conversation.is_empty else self._chats.at_hand(conversation.id)
            self._chats.switch(target)
            target.undelete(removal)

        count = len(removal.messages)
        self._chats.deleted(
            f"a branch of {count} messages" if count > 1 else "the message", bring_back
        )
        if conversation.path:
            pane.transcript.point_at(index)
            pane.work.read_ahead()
        else:
            self._chats.forget(conversation.id)
            pane.composer.focus()
