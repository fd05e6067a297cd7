"""Commands that rewrite the history, and keep the way back."""

from collections.abc import Callable
from functools import partial

from chatui.attachments.files import attach, detach, refreshed
from chatui.attachments.mentions import is_file
from chatui.attachments.reading import read_file
from chatui.chat import compaction
from chatui.conversation.parts import Document, Media, Parts, with_passages, with_recall_marks
from chatui.errors import ChatuiError
from chatui.render.sanitise import one_line
from chatui.tui.commands import conversations, messages
from chatui.tui.commands.context import Context, Undo
from chatui.tui.composer.labels import LABEL, Labels
from chatui.tui.typed import edited, spelled_out

_TITLES = {"user": "your message", "assistant": "the reply", "tool": "the tool's result"}


def edit_last(ui: Context) -> None:
    edit(ui, messages.last(ui, "user"))


def edit(ui: Context, index: int) -> None:
    """The edit becomes another version. Enter has a question answered afresh."""
    from chatui.tui.screens.editor import Editor

    pane, session, message = ui.pane, ui.session, ui.conversation.messages[index]
    session.require_idle()
    parts, is_question = with_passages(message.parts), message.role == "user"
    draft = detach(parts, even_if_gone=True)
    labels = Labels()
    files = {labels.shown((p,)): p for p in draft if isinstance(p, Document | Media) and p.name}

    def version(text: str) -> Parts:
        """A file that can't be attached keeps the dialog open."""
        removed = [file for label, file in files.items() if label not in text]
        text = "".join(piece for piece in LABEL.split(text) if piece not in files)
        new = edited(tuple(part for part in draft if part not in removed), text)
        return with_recall_marks(parts, attach(new, parts)) if is_question else new

    def accepted(text: str | None) -> None:
        if not (text and text.strip()) or (new := version(text)) == parts:
            return
        if is_question and not editor.took_other:
            session.start(partial(session.send, new, at=index), unsent=new)
            if later:
                undo = _way_back(ui)
                session.when_idle(partial(undo, f"{_later(later)} on the earlier version"))
            pane.composer.focus()
        else:
            _revise(ui, index, new, keep_later=is_question or not editor.took_other)

    later = len(ui.conversation.messages) - index - 1
    other = "saves it, and keeps" if is_question else "saves it, and leaves behind"
    editor = Editor(
        f"Edit {_TITLES[message.role]}",
        "".join(files) + spelled_out(draft),
        verb="sends" if is_question else "saves",
        accept=version,
        other=f"{other} the {later:,} later message{'s' * (later > 1)}" * bool(later),
    )
    ui.app.push_screen(editor, accepted)


def refresh(ui: Context) -> None:
    """Of the latest message that is marked."""
    ui.session.require_idle()
    path, changed = ui.conversation.messages, ui.pane.transcript.pages.changed_files
    places = [at for id in changed if changed[id] and (at := path.position(id)) is not None]
    if not places:
        for message in ui.pane.transcript.pages.attaching:
            for part in message.parts:
                if isinstance(part, Document) and is_file(part.name):
                    read_file(part.name)  # For its error, if it can no longer be attached.
        raise ChatuiError("No attachment in view has new text on disk.")
    message = path[index := max(places)]
    names = ", ".join(sorted(changed[message.id]))
    _revise(ui, index, refreshed(message.parts), keep_later=True)
    ui.pane.flash(f"Took the new text of {one_line(names)}")


def compact(ui: Context) -> None:
    pane, conversation = ui.pane, ui.conversation

    async def turn() -> None:
        if summary := await compaction.compact(pane.session):

            def take_back() -> None:
                conversations.switch(
                    ui, target := conversations.get_conversation(ui, conversation.id)
                )
                summary.undo(target)
                ui.pane.history_changed()

            holds = partial(conversations.shows, ui, conversation.id, summary.request.id)
            ui.undo.append(Undo(take_back, "The summary is taken back", holds))
            lacks = f" It lacks the oldest {summary.unseen:,}, for which there was no room."
            pane.warn(
                f"The summary stands in for {summary.replaced:,} messages, which stay in the chat "
                f"and in recall.{lacks * bool(summary.unseen)} You can edit it, and /undo takes "
                "it back."
            )

    pane.session.start(turn)


def _revise(ui: Context, index: int, parts: Parts, *, keep_later: bool) -> None:
    later, undo = len(ui.conversation.messages) - index - 1, _way_back(ui)
    ui.conversation.revise(index, parts, keep_later=keep_later)
    ui.pane.history_changed()
    ui.pane.composer.focus()
    fate = "after it, unchanged" if keep_later else "on the earlier version"
    undo(f"{_later(later)} {fate}" if later else "The earlier version stays as a branch")


def _later(count: int) -> str:
    return "The later message stays" if count == 1 else f"The {count:,} later messages stay"


def _way_back(ui: Context) -> Callable[[str], None]:
    """To the conversation as it is now. The result offers it, once the edit has been made."""
    pane, conversation = ui.pane, ui.conversation
    leaf, window = conversation.messages[-1].id, conversation.window

    def offer(remark: str) -> None:
        if not conversation.messages or (end := conversation.messages[-1].id) == leaf:
            return  # It was refused.

        def take_back() -> None:
            conversations.switch(ui, target := conversations.get_conversation(ui, conversation.id))
            target.messages.show(leaf, leaf=True)
            target.window = window
            ui.pane.history_changed()

        holds = partial(conversations.ends_with, ui, conversation.id, end)
        ui.undo.append(Undo(take_back, "The edit is taken back, and stays as a branch", holds))
        pane.warn(f"{remark}. /undo takes the edit back.")

    return offer
