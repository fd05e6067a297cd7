"""What can be done to one message of a pane, given its index."""

from functools import partial

from chatui.chat.inspection import Inspection, toggle_pin
from chatui.errors import ChatuiError
from chatui.markdown.blocks import code_blocks
from chatui.protocol.capabilities import Capability
from chatui.protocol.messages import Candidate
from chatui.render.sanitise import one_line
from chatui.tui.commands import conversations
from chatui.tui.commands.context import Context


def last(ui: Context, role: str) -> int:
    path = ui.conversation.messages
    for index in reversed(range(len(path))):
        if path[index].role == role and path[index].text:
            return index
    raise ChatuiError(f"There is no {'message' if role == 'user' else 'reply'} yet.")


def copy(ui: Context, index: int) -> None:
    ui.pane.copy(ui.conversation.messages[index].text, "the message")


def code(ui: Context, index: int, number: int = 0) -> None:
    """Copy the block with this number, or ask which if there are several."""
    from chatui.tui.screens.picker import Picker

    blocks = code_blocks(ui.conversation.messages[index].text)
    if not blocks:
        raise ChatuiError("That message has no code block.")
    if number > len(blocks):
        raise ChatuiError(f"There is no code block {number}: that message has {len(blocks)}.")
    if number or len(blocks) == 1:
        ui.pane.copy(blocks[number - 1].code, "the code block")
        return
    choices = {f"{n} {b.language}": one_line(b.code[:200]) for n, b in enumerate(blocks, 1)}

    def chosen(name: str | None) -> None:
        if name:
            ui.pane.copy(blocks[list(choices).index(name)].code, "the code block")

    ui.app.push_screen(Picker("Copy a code block", choices), chosen)


def branch(ui: Context, index: int, step: int) -> None:
    ui.require_no_comparison()
    ui.session.require_idle()
    path = ui.conversation.messages
    siblings = path.children(path[index].parent)
    position = siblings.index(path[index].id) + step
    if 0 <= position < len(siblings):
        path.show(siblings[position])
        ui.pane.forget_figures()
        ui.pane.changed()
        ui.pane.transcript.viewport.reveal(index)
        ui.pane.redraw()


def regenerate(ui: Context, index: int) -> None:
    ui.session.start(partial(ui.session.regenerate, at=index))
    ui.pane.composer.focus()


def inspect(ui: Context, index: int) -> None:
    from chatui.tui.screens.inspector import Inspector

    pane, message = ui.pane, ui.conversation.messages[index]
    pane.session.model.require(Capability.SCORE, "Inspecting")
    pane.session.require_idle()
    if message.role != "assistant" or not (message.text or message.reasoning):
        raise ChatuiError("Only a reply with some words can be inspected.")
    inspection = Inspection(pane.session, index)

    def closed(choice: tuple[int, Candidate] | None) -> None:
        if choice:
            pane.session.start(partial(inspection.branch, *choice))
            pane.composer.focus()
        else:
            pane.session.start_prefill()

    pane.app.push_screen(Inspector(inspection), closed)


def pin(ui: Context, index: int) -> None:
    pane, message = ui.pane, ui.conversation.messages[index]
    pane.session.require_idle()

    async def toggle() -> None:
        pinned = await toggle_pin(pane.session, message)
        pane.flash("Pinned: this exchange stays in the model's context" if pinned else "Unpinned")
        pane.session.start_prefill()

    pane.session.start_change(toggle)


def delete(ui: Context, index: int) -> None:
    pane, conversation = ui.pane, ui.conversation
    pane.session.require_idle()
    removal = conversation.delete(index)
    end = [message.id for message in conversation.messages[-1:]]

    def bring_back() -> str | None:
        # Without its last message, a conversation is no longer in the store.
        target = (
            conversation
            if conversation.is_empty
            else conversations.get_conversation(ui, conversation.id)
        )
        conversations.switch(ui, target)
        leaf = target.messages[-1].id if target.messages else None
        target.undelete(removal)
        if leaf and leaf not in end and target.messages.position(leaf) is None:
            target.messages.show(leaf, leaf=True)  # What has been written since stays in view.
            return "Brought back, on another branch"
        return None

    count = len(removal.messages)
    conversations.deleted(ui, f"{count} messages" if count > 1 else "the message", bring_back)
    if conversation.messages:
        pane.transcript.point_at(index)
        pane.history_changed()
    else:
        conversations.forget(ui, conversation.id)
        pane.composer.focus()
