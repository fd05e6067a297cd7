"""Commands that add to the next message."""

import asyncio
from collections.abc import Callable

from chatui.attachments.command import output_of
from chatui.chat.events import Remarked
from chatui.commands.clipboard import clipboard_picture
from chatui.commands.command import Front
from chatui.commands.external_editor import edit_externally
from chatui.commands.typed import edited, spelled_out, unquoted
from chatui.conversation.parts import Media
from chatui.errors import ChatuiError, UsageError


def attach(front: Front, path: str) -> None:
    front.composer.mention(unquoted(path))


def shell(front: Front, command: str) -> None:
    if not command:
        raise UsageError("/shell takes a command, whose output it attaches.")
    chat = front.chat
    composer = front.composer

    async def run() -> None:
        chat.events.emit(Remarked("Running the command · Esc stops", is_progress=True))
        try:
            if await composer.add_output(output_of(command)) and front.composer is composer:
                composer.submit()
        finally:
            chat.events.emit(Remarked("", is_progress=True))

    chat.start_errand(run)


def paste(front: Front, _: str, otherwise: Callable[[], None] | None = None) -> None:
    """`otherwise` is for when the clipboard has no picture."""
    composer = front.composer

    async def add_picture() -> None:
        if picture := await asyncio.to_thread(clipboard_picture):
            composer.add(Media("image", "clipboard.png", picture))
        elif otherwise:
            otherwise()
        else:
            hint = "On Linux this needs wl-paste or xclip. Over SSH, attach the file with @."
            raise ChatuiError("There is no picture on the clipboard.", hint)

    front.chat.start_errand(add_picture)


def editor(front: Front, _: str) -> None:
    draft = front.composer.draft
    front.composer.rewrite(edited(draft, edit_externally(front.suspended, spelled_out(draft))))
