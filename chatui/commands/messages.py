"""Commands about the last message or reply."""

from collections.abc import Collection

from chatui.attachments.files import attach, changed_files, detach, refreshed
from chatui.attachments.mentions import is_file
from chatui.attachments.reading import read_file
from chatui.chat.inspection import next_prompt
from chatui.chat.recall import large_documents
from chatui.commands.command import Front
from chatui.commands.external_editor import edit_externally
from chatui.commands.typed import edited, spelled_out
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message
from chatui.conversation.parts import (
    Document,
    Part,
    Parts,
    from_text,
    marked_for_recall,
    recalled,
    with_passages,
)
from chatui.errors import ChatuiError, UsageError
from chatui.markdown.blocks import code_blocks
from chatui.protocol.capabilities import Capability
from chatui.render.sanitise import one_line

_LOOK_BACK = 200


def stop(front: Front, _: str) -> None:
    front.chat.stop()


def answer_now(front: Front, _: str) -> None:
    front.chat.answer_now()


def regenerate(front: Front, _: str) -> None:
    front.chat.require_idle()
    front.chat.regenerate()


def go_on(front: Front, _: str) -> None:
    chat = front.chat
    messages = front.chat.conversation.messages
    if messages and messages[-1].role == "assistant" and not messages[-1].calls:
        chat.model.require(Capability.CONTINUE, "/continue")
    chat.require_idle()
    chat.continue_reply()


def begin(front: Front, words: str) -> None:
    if not words:
        raise UsageError("/begin takes the reply's first words.")
    front.chat.require_idle()
    front.chat.begin_reply_with(words, from_text(f"/begin {words}"))


def compact(front: Front, _: str) -> None:
    front.chat.require_idle()
    front.chat.compact()


def pin(front: Front, _: str) -> None:
    front.chat.pin(front.chat.last("user"))


def edit(front: Front, text: str) -> None:
    """Without the new words, they are asked for in $EDITOR."""
    chat = front.chat
    chat.require_idle()
    index = chat.last("user")
    message = chat.conversation.messages[index]
    text = text or edit_externally(front.suspended, spelled_out(as_draft(message)))
    if text.strip() and (parts := new_version(message, text)) != with_passages(message.parts):
        chat.resend(index, parts)
    else:
        chat.events.remark("Your message is unchanged")


def as_draft(message: Message) -> Parts:
    """Without its passages, and without the files that its words mention."""
    return detach(with_passages(message.parts), even_if_gone=True)


def new_version(message: Message, text: str, without: Collection[Part] = ()) -> Parts:
    """With `text` in place of its words. A question gets the files that those mention."""
    parts = edited(tuple(part for part in as_draft(message) if part not in without), text)
    if message.role != "user":
        return parts
    parts = attach(parts, with_passages(message.parts))
    large = {document.name for document in large_documents(message)}
    return marked_for_recall(
        parts, (p for p in parts if isinstance(p, Document) and p.name in large)
    )


def refresh(front: Front, _: str) -> None:
    """Of the latest message in view that has a changed file."""
    chat = front.chat
    messages = front.chat.conversation.messages
    chat.require_idle()
    shown = sorted(
        at for m in front.messages_in_view if (at := messages.position(m.id)) is not None
    )
    for index in reversed(shown):
        if names := changed_files(messages[index].parts):
            chat.edit(index, refreshed(messages[index].parts))
            chat.events.remark(f"Updated {one_line(', '.join(sorted(names)))}")
            return
    for part in (part for index in shown for part in messages[index].parts):
        if isinstance(part, Document) and is_file(part.name):
            read_file(part.name)  # For its error, if it can no longer be attached.
    raise ChatuiError("None of the attached files on screen has changed.")


def copy(front: Front, _: str) -> None:
    front.copy(_last_reply(front).text, "the message")


def code(front: Front, number: str) -> None:
    if number and not (number.isdecimal() and len(number) < 6):
        raise UsageError(f"/code takes a block's number, not {number}.")
    front.copy(code_block(_last_reply(front), int(number or 0)), "the code block")


def code_block(message: Message, number: int) -> str:
    """0 is for its only one."""
    blocks = code_blocks(message.text)
    if not blocks:
        raise ChatuiError("That message has no code block.")
    if number > len(blocks):
        raise ChatuiError(f"There is no code block {number}: that message has {len(blocks)}.")
    if not number and len(blocks) > 1:
        raise UsageError(f"That message has {len(blocks)} code blocks.", "/code 1 takes the first.")
    return blocks[number - 1].code


def thoughts(front: Front, _: str) -> None:
    replies = (
        m
        for m in front.chat.conversation.messages[:-_LOOK_BACK:-1]
        if m.role == "assistant" and m.kind == "message"
    )
    last = next(replies, None)
    front.show(last.reasoning if last and last.reasoning else "The last reply has no thinking.")


def context(front: Front, _: str) -> None:
    chat = front.chat

    async def show() -> None:
        _, prompt = await next_prompt(chat, front.composer.draft)
        total = len(prompt.tokens)
        window = (await chat.model.load()).window
        figures = f"{total:,} of {window:,} tokens, of which {prompt.cached:,} are cached."
        front.show(f"{prompt.prompt}\n{figures}")

    chat.start_errand(show)


def show_recalled(front: Front, _: str) -> None:
    conversation = front.chat.conversation
    passages = recalled(conversation.messages[last_recalling(conversation)].parts)
    front.show("\n\n".join(f"[{passage.source}]\n{passage.text}" for passage in passages))


def last_recalling(conversation: Conversation) -> int:
    """The index of the latest message with passages."""
    messages = conversation.messages
    for index in range(len(messages))[:-_LOOK_BACK:-1]:
        if recalled(messages[index].parts):
            return index
    raise ChatuiError("Nothing has been recalled lately.")


def _last_reply(front: Front) -> Message:
    return front.chat.conversation.messages[front.chat.last("assistant")]
