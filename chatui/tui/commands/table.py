"""Where the screen does more for a command than its own handler would."""

from collections.abc import Callable

from chatui.commands import conversations, draft
from chatui.commands.command import Command
from chatui.commands.messages import last_recalling
from chatui.errors import ChatuiError
from chatui.tui.commands import dialogs, layout, messages, models
from chatui.tui.commands.front import ScreenFront


def run(command: Command, ui: ScreenFront, argument: str = "") -> None:
    command.check(ui.chat)
    if command.name in _SHOWING_THE_SETUP and ui.pane.transcript.pages.anonymous:
        raise ChatuiError(
            "That would reveal the sides of this blind comparison.", "Pick one first."
        )
    if not argument and command.name in _WITHOUT_AN_ARGUMENT:
        _WITHOUT_AN_ARGUMENT[command.name](ui)
    elif command.name in _WITH_ANY_ARGUMENT:
        _WITH_ANY_ARGUMENT[command.name](ui, argument)
    else:
        command.run(ui, argument)


def _paste(ui: ScreenFront) -> None:
    draft.paste(ui, "", otherwise=ui.composer.action_paste if ui.app.clipboard else None)


def _undo(ui: ScreenFront) -> None:
    ui.pane.notice.dismiss()
    conversations.undo(ui, "")


_SHOWING_THE_SETUP = (
    "lora", "model", "preset", "system", "set", "settings", "thinking", "context", "inspect",
)  # fmt: skip

_WITHOUT_AN_ARGUMENT: dict[str, Callable[[ScreenFront], None]] = {
    "help": dialogs.show_help,
    "palette": dialogs.palette,
    "settings": dialogs.settings,
    "set": dialogs.settings,
    "lora": dialogs.adapters,
    "train": dialogs.train,
    "preset": dialogs.presets,
    "system": dialogs.system,
    "tools": dialogs.tools,
    "knowledge": dialogs.knowledge,
    "context": dialogs.context,
    "begin": dialogs.begin,
    "rename": dialogs.rename,
    "edit": lambda ui: messages.edit(ui, ui.chat.last("user")),
    "inspect": lambda ui: messages.inspect(ui, ui.chat.last("assistant")),
    "code": lambda ui: messages.code(ui, ui.chat.last("assistant")),
    "save": lambda ui: messages.save(ui, ui.chat.last("assistant")),
    "recalled": lambda ui: messages.show_recalled(ui, last_recalling(ui.conversation)),
    "paste": _paste,
    "undo": _undo,
    "stop": layout.stop,
    "regenerate": layout.regenerate,
    "answer": layout.answer_now,
    "thoughts": layout.toggle_thoughts,
    "browse": layout.browse,
    "suspend": layout.suspend,
    "chats": layout.show_chats,
    "delete": layout.delete,
    "previous": layout.previous_tab,
    "next": layout.next_tab,
    "split": layout.split,
    "pane": layout.next_pane,
    "close": layout.close,
}

_WITH_ANY_ARGUMENT: dict[str, Callable[[ScreenFront, str], None]] = {
    "model": models.pick,
    "set": dialogs.set_value,
    "theme": dialogs.theme,
    "search": layout.search,
    "tab": layout.tab,
    "compare": layout.compare,
    "pick": layout.pick,
}

ON_A_MESSAGE: dict[str, Callable[[ScreenFront, int], None]] = {
    "edit": messages.edit,
    "regenerate": messages.regenerate,
    "inspect": messages.inspect,
    "pin": messages.pin,
    "fork": conversations.fork_at,
    "delete": messages.delete,
}
"""What the transcript's keys can change, given the index of the message under its cursor."""
