"""`chatui run --plain`: a chat that only adds lines, for screen readers and editors' shells."""

import asyncio
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from chatui.chat import events
from chatui.chat.adapter_changes import AdapterChanges
from chatui.chat.compaction import compact
from chatui.chat.session import Session
from chatui.chat.tool_use import Verdict
from chatui.cli.console import complain, load_model, output, started, warn
from chatui.cli.keeping import saving_on_exit
from chatui.cli.printing import Printer, stop_on_interrupt
from chatui.conversation.parts import from_text, join_drafts, render, words
from chatui.conversation.store import ConversationStore
from chatui.errors import ChatuiError
from chatui.files.text import argument_text
from chatui.library.adapters.spec import parse_spec
from chatui.settings.layers import SCOPES
from chatui.settings.schema import find_setting
from chatui.tools import Tool
from chatui.tui.actions import Action
from chatui.tui.typed import as_message, parse_command

_HOW = "End a line with \\ to go on in another. @file attaches. Ctrl+C stops a reply."


@dataclass(frozen=True, kw_only=True)
class _Command(Action):
    run: Callable[["_Chat", str], Awaitable[object]]


def chat(session: Session, store: ConversationStore, remark: str) -> None:
    if sys.platform != "win32" and os.environ.get("TERM") != "dumb":
        with suppress(ImportError):
            import readline  # Gives `input` the arrow keys.

            readline.parse_and_bind("set enable-bracketed-paste on")
    os.environ["TERM"] = "dumb"  # No line is written over.
    started()
    warn(remark)
    with saving_on_exit(store, session), asyncio.Runner() as runner:
        front = _Chat(session, store)
        runner.run(front.begin())
        try:
            while not front.has_ended and (line := _read_message()) is not None:
                runner.run(front.take(line))
        finally:
            runner.run(session.tools.toolbox.close())


def _read_line(prompt: str) -> str:
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return argument_text(input(prompt))
    finally:
        signal.signal(signal.SIGINT, handler)


def _read_message() -> str | None:
    """None at the end of the input."""
    lines: list[str] = []
    with suppress(EOFError):
        lines.append(_read_line("You: "))
        while lines[-1].endswith("\\"):
            lines[-1] = lines[-1][:-1]
            lines.append(_read_line(""))
    output("\n" * (not (lines and sys.stdin.isatty())))
    return "\n".join(lines) if lines else None


def _needs_the_screen(command: str) -> bool:
    from chatui.tui.commands.table import COMMANDS

    return command in COMMANDS.keys() - _COMMANDS.keys()


class _Chat:
    def __init__(self, session: Session, store: ConversationStore) -> None:
        self.session, self._store, self.has_ended = session, store, False
        self._printer = Printer(session, quiet=False)
        session.listener, session.tools.approve = self._show, self._approve
        session.recall.interactive = True

    async def begin(self) -> None:
        await load_model(model := self.session.model)
        self._store.note_model(model.source)
        output(f"{(await model.load()).name} is ready. /help lists the commands.\n")
        for message in self.session.conversation.messages[-2:]:
            output(f"{'You' if message.role == 'user' else 'Reply'}: {words(message.parts)}\n")
        if draft := self.session.conversation.draft:
            output(f"Your next message begins with: {render(draft)[:200]}\n")

    async def take(self, line: str) -> None:
        session, draft = self.session, from_text(line)
        stop_on_interrupt(session)
        try:
            if (name := line.partition(" ")[0])[:1] == "/" and _needs_the_screen(name[1:]):
                complain(f"{name} works only in the full chat. /help lists what works here.")
            elif command := parse_command(draft, _COMMANDS):
                await command[0].run(self, command[1])
            elif message := join_drafts(session.conversation.draft, as_message(draft)):
                session.conversation.draft = ()
                session.submit(message)
        except ChatuiError as error:
            complain(str(error))
        await session.changes.wait()
        await session.turns.wait()
        session.conversation.save()
        if trouble := session.conversation.store_error:
            complain(f"Not saved. {trouble}")

    def _show(self, event: events.SessionEvent) -> None:
        if isinstance(event, events.ReplyStarted | events.ReplyEnded | events.TaskFailed):
            self._printer.end()
            self._printer = Printer(self.session, quiet=False)
        if isinstance(event, events.TaskFailed):
            complain(str(event.error))
        elif (
            isinstance(event, events.ReplyEnded)
            and self.session.conversation.messages[-1].is_unfinished
        ):
            complain("It was cut off. /continue goes on.")
        else:
            self._printer.show(event)

    async def _approve(self, tool: Tool) -> Verdict:
        run = self.session.tools.result and self.session.tools.result.run
        output(f"It asks to run {tool.path} with {run.arguments if run else ''}\n")
        try:
            answer = _read_line("Run it? Answer yes, always or no: ").strip().lower()
        except EOFError:
            return Verdict(False)
        except KeyboardInterrupt:
            self.session.stop()
            raise asyncio.CancelledError from None
        return Verdict(answer in ("y", "yes", "always"), always=answer == "always")

    async def help(self, _: str) -> None:
        output("".join(f"{c.usage}: {c.help}\n" for c in _COMMANDS.values()) + f"{_HOW}\n")

    async def quit(self, _: str) -> None:
        self.has_ended = True

    async def new(self, _: str) -> None:
        conversation = self._store.new()
        conversation.setup = self.session.conversation.setup
        self._store.leave(self.session.conversation)
        self.session.open(conversation)
        output("This is a new conversation.\n")

    async def regenerate(self, _: str) -> None:
        self.session.start(self.session.regenerate)

    async def go_on(self, _: str) -> None:
        self.session.start(self.session.continue_reply)

    async def compact(self, _: str) -> None:
        self.session.start(lambda: compact(self.session))

    async def system(self, text: str) -> None:
        self.session.conversation.system = text or self.session.conversation.system
        output(f"The system prompt is: {self.session.conversation.system or 'none'}\n")

    async def set(self, line: str) -> None:
        name, _, value = line.partition(" ")
        setting, settings, model = find_setting(name), self.session.settings, self.session.model
        if value:
            read = None if value == "default" else setting.read(value)
            settings.change(setting, read, SCOPES[setting.section][0])
        output(f"{setting.name} is {setting.show(settings.value(setting))}\n")
        if model.needs_reload:
            model.start()

    async def lora(self, name: str) -> None:
        changes = AdapterChanges(
            self.session, lambda n: None if isinstance(n, str) else warn(str(n))
        )
        if name == "none":
            changes.clear()
        elif name:
            spec = parse_spec(name.removeprefix("+"))
            changes.use(lambda: spec, alone=not name.startswith("+"))
        await self.session.changes.wait()
        output(f"Adapters: {', '.join(each.name for each in changes.active) or 'none'}\n")


_COMMANDS = {
    name: _Command(name=name, argument=argument, run=run, help=help)
    for name, argument, run, help in (
        ("help", "", _Chat.help, "List the commands"),
        ("quit", "", _Chat.quit, "Leave, as Ctrl+D does"),
        ("new", "", _Chat.new, "Start a new conversation"),
        ("regenerate", "", _Chat.regenerate, "Write the last reply again"),
        ("continue", "", _Chat.go_on, "Go on with a reply that was cut off"),
        ("compact", "", _Chat.compact, "Make room with a summary of the chat"),
        ("system", "[TEXT]", _Chat.system, "Show or set the system prompt"),
        ("set", "NAME [VALUE]", _Chat.set, "Show or change one setting"),
        ("lora", "[NAME|none]", _Chat.lora, "Show or choose the adapter"),
    )
}
