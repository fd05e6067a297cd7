"""What the screen can do to any one message of the active pane, given its index."""

import atexit
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

import typer

from chatui.chat.scoring import Inspection
from chatui.commands import files
from chatui.commands.command import require_no_comparison
from chatui.commands.external_editor import open_in_editor
from chatui.commands.messages import as_draft, code_block, new_version
from chatui.commands.typed import spelled_out
from chatui.conversation.parts import Document, Media, Parts, Recalled, recalled, with_passages
from chatui.errors import ChatuiError
from chatui.files.pictures import for_the_web
from chatui.markdown.blocks import code_blocks
from chatui.phrases import plural
from chatui.protocol.capabilities import Capability
from chatui.protocol.media import sound_format
from chatui.protocol.messages import Candidate
from chatui.render.sanitise import one_line
from chatui.tui.commands.front import ScreenFront
from chatui.tui.composer.labels import LABEL, Labels

_TITLES = {"user": "your message", "assistant": "the reply", "tool": "the tool's result"}

_DOCUMENTS = (".pdf", ".docx", ".xlsx", ".pptx", ".odt", ".ods", ".odp", ".epub", ".eml")


def copy(ui: ScreenFront, index: int) -> None:
    ui.copy(ui.conversation.messages[index].text, "the message")


def code(ui: ScreenFront, index: int, number: int = 0) -> None:
    """Copy the block with this number, or ask which if there are several."""
    from chatui.tui.screens.picker import Picker

    message = ui.conversation.messages[index]
    blocks = code_blocks(message.text)
    if number or len(blocks) < 2:
        ui.copy(code_block(message, number), "the code block")
        return
    choices = {f"{n} {b.language}": one_line(b.code[:200]) for n, b in enumerate(blocks, 1)}

    def chosen(name: str | None) -> None:
        if name:
            ui.copy(blocks[list(choices).index(name)].code, "the code block")

    ui.app.push_screen(Picker("Copy a code block", choices), chosen)


def save(ui: ScreenFront, index: int) -> None:
    from chatui.tui.screens.question import Question

    def answered(answer: tuple[files.NewFile] | None) -> None:
        with ui.chat.events.reporting_failures():
            if answer:
                files.write(ui, answer[0])

    file_for = partial(files.file_for, ui.conversation.messages[index])
    hint = "A file's name. For one code block, put its number first: 2 main.py"
    question = Question("Save to", "", lambda typed: file_for(typed.strip()), hint=hint)
    ui.app.push_screen(question, answered)


def branch(ui: ScreenFront, index: int, step: int) -> None:
    require_no_comparison(ui.chat)
    ui.chat.require_idle()
    messages = ui.conversation.messages
    siblings = messages.children(messages[index].parent)
    position = siblings.index(messages[index].id) + step
    if 0 <= position < len(siblings):
        ui.chat.show(siblings[position])
        ui.pane.transcript.viewport.reveal(index)
        ui.pane.redraw()


def regenerate(ui: ScreenFront, index: int) -> None:
    ui.chat.regenerate(index)
    ui.composer.focus()


def pin(ui: ScreenFront, index: int) -> None:
    ui.chat.pin(index)


def delete(ui: ScreenFront, index: int) -> None:
    ui.chat.delete(index)
    if ui.conversation.messages:
        ui.pane.transcript.point_at(index)
    else:
        ui.composer.focus()


def edit(ui: ScreenFront, index: int) -> None:
    """The edit becomes another version. Enter has a question answered afresh."""
    from chatui.tui.screens.editor import Editor

    chat = ui.chat
    composer = ui.composer
    message = ui.conversation.messages[index]
    chat.require_idle()
    draft = as_draft(message)
    labels = Labels()
    is_question = message.role == "user"
    attached = {labels.shown((p,)): p for p in draft if isinstance(p, Document | Media) and p.name}

    def version(text: str) -> Parts:
        """A file that can't be attached keeps the dialog open."""
        removed = [file for label, file in attached.items() if label not in text]
        words = "".join(piece for piece in LABEL.split(text) if piece not in attached)
        return new_version(message, words, without=removed)

    def accepted(text: str | None) -> None:
        if not (text and text.strip()) or (parts := version(text)) == with_passages(message.parts):
            return
        if is_question and not editor.took_other:
            chat.resend(index, parts)
        else:
            chat.edit(index, parts, keep_later=is_question or not editor.took_other)
        composer.focus()

    later = len(ui.conversation.messages) - index - 1
    other = "saves it, and keeps" if is_question else "saves it, and leaves behind"
    editor = Editor(
        f"Edit {_TITLES[message.role]}",
        "".join(attached) + spelled_out(draft),
        verb="sends" if is_question else "saves",
        accept=version,
        other=f"{other} the {plural(later, 'later message')}" if later else "",
    )
    ui.app.push_screen(editor, accepted)


def inspect(ui: ScreenFront, index: int) -> None:
    from chatui.tui.screens.inspector import Inspector

    chat = ui.chat
    composer = ui.composer
    message = ui.conversation.messages[index]
    chat.model.require(Capability.SCORE, "Inspecting")
    chat.require_idle()
    if message.role != "assistant" or not (message.text or message.reasoning):
        raise ChatuiError("Only a reply that has text can be inspected.")
    inspection = Inspection(chat, index)

    def closed(choice: tuple[int, Candidate] | None) -> None:
        if choice:
            inspection.branch(*choice)
            composer.focus()
        else:
            chat.read_ahead.start()

    ui.app.push_screen(Inspector(inspection), closed)


def open_media(ui: ScreenFront, index: int) -> None:
    """In the system's own program, from copies that last until chatui ends."""
    if not (found := [p for p in ui.conversation.messages[index].parts if isinstance(p, Media)]):
        raise ChatuiError("That message has no picture or sound.")
    if ui.workspace.store.incognito:
        raise ChatuiError("An incognito chat can't open it, because that would write a file.")
    try:
        folder = tempfile.mkdtemp(prefix="chatui-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        for number, media in enumerate(found, 1):
            sound = (sound_format(media.data) or "wav", media.data)
            kind, data = for_the_web(media.data, media.name) if media.kind == "image" else sound
            path = Path(folder, f"{number}.{kind}")
            path.write_bytes(data)
            if typer.launch(str(path)):
                raise ChatuiError(f"No program here opens it. There is a copy in {path}")
    except OSError as error:
        raise ChatuiError(f"Can't open it: {error.strerror}.") from None


def show_recalled(ui: ScreenFront, index: int) -> None:
    """For the question of the exchange that the message is in."""
    from chatui.tui.screens.recall import Choice, RecalledView

    messages = ui.conversation.messages
    chat = ui.chat
    while index and messages[index].role != "user":
        index -= 1
    question = messages[index]
    if not (passages := recalled(question.parts)):
        raise ChatuiError("Nothing was recalled for that message.")

    def act(what: str, passage: Recalled) -> None:
        source = messages.position(passage.messages[0]) if passage.messages else None
        if what == "source":
            return _go_to_source(ui, passage, source)
        require_no_comparison(chat)
        if what == "pin":  # A document is too large to pin, but the copy of its passage isn't.
            at = source if source is not None and passage.is_from_chat else index
            return None if messages[at].pinned else chat.pin(at)
        kept = [each for each in passages if each != passage and what == "without"]
        chat.resend(index, with_passages(question.parts, kept), recall=False)
        ui.composer.focus()
        return None

    def closed(choice: Choice | None) -> None:
        with chat.events.reporting_failures():
            if choice:
                act(*choice)

    ui.app.push_screen(RecalledView(passages), closed)


def _go_to_source(ui: ScreenFront, passage: Recalled, index: int | None) -> None:
    if passage.path:
        _open_file(ui, passage)
    elif not passage.messages and passage.source.endswith("'s lore"):
        raise ChatuiError("Lore is in the character's preset.", "/preset lets you edit it.")
    elif index is None:
        raise ChatuiError(
            "Its source is in another version of this chat, or wasn't imported with it."
        )
    else:
        first_line = passage.text.partition(": ")[2].partition("\n")[0]
        ui.pane.transcript.focus()
        ui.pane.transcript.point_at(index)
        ui.pane.transcript.show_passage(index, first_line if passage.is_from_chat else passage.text)


def _open_file(ui: ScreenFront, passage: Recalled) -> None:
    """An imported passage can name any file, so it must lie in a folder that the user has named."""
    path = Path(os.path.abspath(passage.path))
    is_known = any(path.is_relative_to(folder.root) for folder in ui.chat.recall.folders)
    if not (is_known and path.is_file()):
        raise ChatuiError(f"{path} is gone, or is in no folder that this chat recalls from.")
    if path.suffix.lower() not in _DOCUMENTS:
        open_in_editor(ui.suspended, path, passage.line)
    elif typer.launch(str(path)):
        raise ChatuiError(f"No program here opens {path}.")
