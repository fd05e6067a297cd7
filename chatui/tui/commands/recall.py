"""Commands about recalled passages, and the folders that they come from."""

import os
from functools import partial
from pathlib import Path

import typer

from chatui.chat.settings import knowledge_path
from chatui.conversation.parts import Recalled, recalled, with_passages
from chatui.errors import ChatuiError
from chatui.settings import find_setting
from chatui.settings.layers import Source
from chatui.tui.commands import messages
from chatui.tui.commands.context import Context
from chatui.tui.composer.completions import Values
from chatui.tui.typed import unquoted

_LOOK_BACK = 200


def knowledge(ui: Context, path: str) -> None:
    from chatui.tui.screens.recall import KnowledgeView

    settings, now = ui.session.settings, ui.session.settings.sampling().knowledge

    def choose(paths: tuple[str, ...] | None, remark: str = "") -> None:
        if paths is not None and paths != now:
            settings.change(find_setting("knowledge"), paths, Source.CONVERSATION)
            ui.pane.setup_changed(remark)

    if path == "none":
        choose((), "Only this chat is recalled from")
    elif path:
        added = knowledge_path(unquoted(path))
        choose(tuple(dict.fromkeys([*now, added])), f"Recalling from {os.path.basename(added)}")
        if not settings.sampling().recall:
            ui.pane.warn("Recall is off. /set recall -1 switches it on.")
    elif now:
        ui.app.push_screen(KnowledgeView(ui.session.recall.folders(settings)), choose)
    else:
        raise ChatuiError("This chat recalls from no folder.", "/knowledge PATH adds one.")


def knowledge_names(_: Context) -> Values:
    return {"none": "Recall only from this chat"}


def show_last(ui: Context) -> None:
    path = ui.conversation.messages
    latest = range(len(path))[:-_LOOK_BACK:-1]
    if (index := next((at for at in latest if recalled(path[at].parts)), None)) is None:
        raise ChatuiError("Nothing has been recalled lately.")
    show(ui, index)


def show(ui: Context, index: int) -> None:
    """For the question of the exchange that the message is in."""
    from chatui.tui.screens.recall import Choice, RecalledView

    path, session = ui.conversation.messages, ui.session
    while index and path[index].role != "user":
        index -= 1
    question = path[index]
    if not (passages := recalled(question.parts)):
        raise ChatuiError("Nothing was recalled for that message.")

    def act(choice: Choice) -> None:
        what, passage = choice
        source = path.position(passage.messages[0]) if passage.messages else None
        if what == "source" and passage.path:
            _open_file(ui, passage)
        elif what == "source" and source is not None:
            ui.pane.transcript.focus()
            ui.pane.transcript.point_at(source)
            ui.pane.transcript.show_passage(source, _opening(passage))
        elif what == "source":
            raise ChatuiError("Its source is not on this branch.")
        elif what == "pin":  # A document is too large to pin, but the copy of its passage isn't.
            ui.require_no_comparison()
            at = source if source is not None and passage.is_from_chat else index
            if not path[at].pinned:
                messages.pin(ui, at)
        else:
            ui.require_no_comparison()
            kept = [each for each in passages if each != passage and what == "without"]
            parts = with_passages(question.parts, kept)
            session.start(partial(session.send, parts, at=index, recall=False))
            ui.pane.composer.focus()

    def closed(choice: Choice | None) -> None:
        try:
            if choice:
                act(choice)
        except ChatuiError as error:
            ui.pane.fail(error)

    ui.app.push_screen(RecalledView(passages), closed)


def _opening(passage: Recalled) -> str:
    return (
        passage.text.partition(": ")[2].partition("\n")[0] if passage.is_from_chat else passage.text
    )


def _open_file(ui: Context, passage: Recalled) -> None:
    """An imported passage can name any file, so it must lie in a folder that the user has named."""
    from chatui.tui.external_editor import open_in_editor

    path, folders = (
        Path(os.path.abspath(passage.path)),
        ui.session.recall.folders(ui.session.settings),
    )
    if not (any(path.is_relative_to(folder.root) for folder in folders) and path.is_file()):
        raise ChatuiError(f"{path} is gone, or is in no folder that this chat recalls from.")
    if path.suffix.lower() not in (".pdf", ".docx"):
        open_in_editor(ui.app, path, passage.line)
    elif typer.launch(str(path)):
        raise ChatuiError(f"No program here opens {path}.")
