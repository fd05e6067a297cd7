"""What can be done to whole conversations."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from chatui.backends import outcome
from chatui.conversation.conversation import Conversation
from chatui.conversation.database.search import SearchHit
from chatui.conversation.message import new_id
from chatui.conversation.record import ARCHIVED
from chatui.conversation.store import check_name
from chatui.errors import ChatuiError
from chatui.protocol.messages import Finished, Forget
from chatui.transfer import rescue
from chatui.tui.commands.context import Context, Undo
from chatui.tui.composer.completions import Values


def switch(ui: Context, conversation: Conversation) -> None:
    """Go to it, in order to change it."""
    if conversation is not ui.conversation:
        ui.workspace.open(conversation)
    _require_free(ui, conversation)


def get_conversation(ui: Context, conversation: str) -> Conversation:
    pane = ui.workspace.pane_of(conversation)
    return pane.session.conversation if pane else ui.workspace.store.open(conversation)


def open_hit(ui: Context, hit: SearchHit, query: str, *, where: str = "open") -> None:
    workspace, conversation = ui.workspace, get_conversation(ui, hit.conversation)
    ways = {"tab": workspace.open_in_tab, "split": workspace.open_beside}
    if where in ways and not (workspace.pane_of(conversation.id) or workspace.comparison):
        ways[where](conversation)
    else:
        workspace.open(conversation)
    pane, path = ui.pane, conversation.messages
    if path.position(hit.message) is None and (found := hit.message and path.find(hit.message)):
        copies = (m.id for m in path if (m.created, m.text) == (found.created, found.text))
        hit = hit._replace(message=next(copies, found.id))  # An edit copies what follows it.
    if hit.message and path and path.position(hit.message) is None and path.find(hit.message):
        _require_free(ui, conversation)
        back = partial(_show_branch, ui, conversation.id, path[-1].id)
        path.show(hit.message)
        pane.forget_figures()
        unchanged = partial(ends_with, ui, conversation.id, path[-1].id)
        _undoable(
            ui,
            "That match is on another branch, now shown. /undo goes back.",
            Undo(back, "Back on the earlier branch", unchanged),
        )
    if ui.conversation is conversation and (index := path.position(hit.message)) is not None:
        pane.transcript.show_match(index, query)


def ends_with(ui: Context, conversation: str, leaf: str) -> bool:
    with suppress(ChatuiError):
        return bool(path := get_conversation(ui, conversation).messages) and path[-1].id == leaf
    return False


def shows(ui: Context, conversation: str, message: str) -> bool:
    with suppress(ChatuiError):
        return get_conversation(ui, conversation).messages.position(message) is not None
    return False


def _show_branch(ui: Context, conversation: str, leaf: str) -> None:
    switch(ui, target := get_conversation(ui, conversation))
    if target.messages.find(leaf):
        target.messages.show(leaf, leaf=True)
        ui.pane.forget_figures()
        ui.pane.transcript.follow()


def _require_free(ui: Context, conversation: Conversation) -> None:
    if (pane := ui.workspace.pane_of(conversation.id)) and ui.workspace.is_occupied(pane):
        pane.session.require_idle()
        raise ChatuiError("That conversation is in a comparison.", "Pick a reply, or leave it.")


def fork(ui: Context, index: int | None = None) -> None:
    ui.session.require_idle()
    if not ui.conversation.messages:
        raise ChatuiError("There are no messages to fork yet.")
    last = len(ui.conversation.messages) - 1
    switch(ui, ui.workspace.store.fork(ui.conversation, last if index is None else index))
    ui.pane.flash(f'Now in "{ui.conversation.name}"')


def rename(ui: Context, name: str, conversation: Conversation | None = None) -> None:
    target = conversation or ui.conversation

    def apply(name: str) -> None:
        ui.workspace.store.rename(target, check_name(name))
        if target.store_error:
            raise target.store_error
        ui.pane.changed()
        ui.pane.flash(f'Renamed to "{target.name}"')

    if name:
        apply(name)
    else:
        from chatui.tui.screens.question import Question

        hint = "Also its name for --chat and export."
        ui.app.push_screen(Question("Rename", target.name, apply, hint=hint, select=True))


def tag(ui: Context, text: str) -> None:
    """Each word is added, or taken off if it starts with a minus."""
    conversation, names = ui.conversation, text.replace(",", " ").split()
    conversation.tag(name for name in names if not name.startswith("-"))
    conversation.tag((name for name in names if name.startswith("-")), remove=True)
    ui.pane.changed()
    tags = " ".join(f"#{each}" for each in conversation.tags)
    ui.pane.flash(f"Tagged {tags}" if tags else "It has no tags; /tag NAME adds one")


def tag_names(ui: Context) -> Values:
    with suppress(ChatuiError):
        known = {name: f"{count:,} have it" for name, count in ui.workspace.store.tags().items()}
        return known | {f"-{name}": "Take it off" for name in ui.conversation.tags}
    return {}


def toggle_archived(ui: Context, conversation: Conversation | None = None) -> None:
    target = conversation or ui.conversation
    target.tag([ARCHIVED], remove=(was_archived := ARCHIVED in target.tags))
    target.save()
    if target.store_error:
        raise target.store_error
    ui.pane.changed()
    ui.pane.flash("Back in the list" if was_archived else f"Archived; search for #{ARCHIVED}")


def delete(ui: Context, conversation: Conversation | None = None) -> None:
    target = conversation or ui.conversation
    _require_free(ui, target)
    was_shown = target is ui.conversation
    if pane := ui.workspace.pane_of(target.id):
        pane.save()
    if target.is_empty:
        raise ChatuiError("This conversation has nothing to delete.")
    tree = ui.workspace.store.delete(target)
    if pane:
        ui.workspace.open_in_pane(pane, ui.workspace.store.new())
    forget(ui, target.id)

    def bring_back() -> None:
        (added,) = ui.workspace.store.add([tree])
        if was_shown:
            switch(ui, ui.workspace.store.open(added.id))

    deleted(ui, f'"{target.name}"', bring_back)


def forget(ui: Context, conversation: str) -> None:
    """Have the engine drop a deleted conversation's cache, so that it can't save it again."""

    async def ask_the_engine() -> None:
        for model in ui.session.models.loaded:
            with suppress(ChatuiError):  # An engine that isn't running holds nothing.
                await outcome(model.backend, Forget(new_id(), conversation), Finished)

    ui.pane.run_worker(ask_the_engine())


def deleted(ui: Context, what: str, bring_back: Callable[[], str | None]) -> None:
    _undoable(ui, f"Deleted {what}. /undo brings it back, until you quit.", Undo(bring_back))


def _undoable(ui: Context, notice: str, step: Undo) -> None:
    ui.undo.append(step)
    ui.pane.changed()
    ui.pane.warn(notice)


def undo(ui: Context) -> None:
    if not ui.undo:
        raise ChatuiError("There is nothing to undo.")
    if not ui.undo[-1].holds():
        while ui.undo and not ui.undo[-1].holds():
            ui.undo.pop()
        hint = "/undo again takes back the change before it." * bool(ui.undo)
        raise ChatuiError("The last change can't be undone, since its chat has gone on.", hint)
    before = ui.conversation.id
    remark = ui.undo[-1].act() or ui.undo[-1].remark
    remark += f', in "{ui.conversation.name}"' * (ui.conversation.id != before)
    ui.undo.pop()
    ui.pane.notice.dismiss()
    ui.pane.changed()
    ui.pane.flash(remark)


def recover(ui: Context) -> None:
    workspace, store = ui.workspace, ui.workspace.store
    if store.incognito or not (paths := rescue.rescued()):
        raise ChatuiError("There is nothing to recover.")
    for pane in workspace.panes:
        pane.session.require_idle()
        pane.save()
    for path in paths:
        conversation = store.named(rescue.recover(store, path))
        if stale := workspace.pane_of(conversation.id):
            stale.open(conversation)
        workspace.open(conversation)
    ui.pane.flash("Recovered" if len(paths) == 1 else f"Recovered {len(paths)} chats")
