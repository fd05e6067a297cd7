"""Commands that take a command's output in, and write text out."""

import os
import re
from pathlib import Path

from chatui import limits
from chatui.attachments.command import output_of
from chatui.attachments.mentions import exists, is_file, split_option
from chatui.attachments.reading import line_range
from chatui.errors import ChatuiError, UsageError
from chatui.files.text import read_text, write_text
from chatui.markdown.blocks import code_blocks
from chatui.tui.commands import messages
from chatui.tui.commands.context import Context
from chatui.tui.text import short_path
from chatui.tui.typed import unquoted

_PROSE = (".md", ".markdown", ".txt")


def shell(ui: Context, command: str) -> None:
    if not command:
        raise UsageError("/shell takes a command, whose output it attaches.")
    pane, composer = ui.pane, ui.pane.composer

    async def run() -> None:
        pane.flash("Running the command · Esc stops", seconds=limits.SHELL_SECONDS)
        try:
            if await composer.add_output(output_of(command)) and ui.pane is pane:
                composer.submit()
        finally:
            pane.flash("")

    ui.session.start_change(run)


def save_last(ui: Context, argument: str) -> None:
    index = messages.last(ui, "assistant")
    write(ui, *_chosen(ui, index, argument)) if argument else ask_where(ui, index)


def ask_where(ui: Context, index: int) -> None:
    from chatui.tui.screens.question import Question

    def answered(answer: tuple[tuple[Path, str, str]] | None) -> None:
        try:
            if answer:
                write(ui, *answer[0])
        except ChatuiError as error:
            ui.pane.fail(error)

    hint = "A file's name. For one code block, put its number first: 2 main.py"
    question = Question("Save to", "", lambda typed: _chosen(ui, index, typed.strip()), hint=hint)
    ui.app.push_screen(question, answered)


def _chosen(ui: Context, index: int, argument: str) -> tuple[Path, str, str]:
    """The file, its new text, and any warning.

    A file for code gets the message's code block, and one for prose all of the message.
    """
    if not (found := re.fullmatch(r"(?:(\d{1,5})\s+)?(?!\d+$)(.+)", argument, re.DOTALL)):
        raise UsageError("Give a file's name, after any code block's number.")
    typed = unquoted(found[2])
    if not exists(typed) and is_file(mentioned := unquoted(typed.removeprefix("@"))):
        typed = mentioned
    name, option = split_option(typed)
    path, message = target(name if option[:1] == ":" else typed), ui.conversation.messages[index]
    text = message.text
    blocks, number = code_blocks(text), int(found[1] or 1)
    if found[1] or (blocks and path.suffix.lower() not in _PROSE):
        if not found[1] and len(blocks) > 1:
            cause = f"That message has {len(blocks)} code blocks."
            raise UsageError(cause, f"Put the number of one first, as in: 1 {found[2]}")
        if not 1 <= number <= len(blocks):
            raise UsageError(f"There is no code block {number}: that message has {len(blocks)}.")
        text = blocks[number - 1].code
    text = text.rstrip("\n")
    if option[:1] == ":":
        lines, chosen = line_range(name, option[1:])
        lines[chosen] = [text]
        text = "\n".join(lines)
    warning = "That reply was cut off, so its end is missing. /continue finishes it."
    return path, f"{text}\n", warning * message.is_unfinished


def target(name: str) -> Path:
    return Path(os.path.expanduser(unquoted(name))).absolute()


def write(ui: Context, path: Path, text: str, warning: str = "") -> None:
    """A file that is there is replaced only once the user has seen the difference."""
    from chatui.tui.screens.replace import ConfirmReplace

    pane, name = ui.pane, short_path(path)

    def agreed(yes: bool | None) -> None:
        try:
            if yes and read_text(path, limits.DATA) != old:
                raise ChatuiError(f"{name} has changed meanwhile, so it was not replaced.")
            if yes:
                write_text(path, text)
            pane.flash(f"Wrote {name}" if yes else f"{name} is as it was")
        except ChatuiError as error:
            pane.fail(error)

    if not os.path.isdir(path.parent):
        raise ChatuiError(f"Can't write {name}: there is no such folder.")
    if not os.path.lexists(path):
        write_text(path, text)
        if warning:
            pane.warn(warning)
        pane.flash(f"Wrote {name}")
    elif not os.path.isfile(path):
        raise ChatuiError(f"Can't write {name}: it is not a file.")
    elif (old := read_text(path, limits.DATA)) == text:
        pane.flash(f"{name} has that already")
    else:
        ui.app.push_screen(ConfirmReplace(name, old, text, warning), agreed)
