"""`chatui run --plain`: a chat that only adds lines, for screen readers and editors' shells."""

import asyncio
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from chatui.attachments.files import attach, read_files
from chatui.chat import events
from chatui.chat.chat import Chat
from chatui.chat.tool_use import Verdict
from chatui.cli.console import complain, load_model, output, started, warn
from chatui.cli.keeping import saving_on_exit
from chatui.cli.printing import Printer, stop_on_interrupt
from chatui.commands.clipboard import copy_locally
from chatui.commands.files import differences
from chatui.commands.table import COMMANDS
from chatui.commands.typed import as_message, is_command, parse_command
from chatui.conversation.context_window import window_start
from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message
from chatui.conversation.parts import (
    Document,
    Media,
    Part,
    Parts,
    Text,
    basis_of,
    from_text,
    is_inline,
    join_drafts,
    words,
)
from chatui.conversation.summaries import end_of_talk
from chatui.errors import ChatuiError, UsageError
from chatui.files.text import argument_text
from chatui.models.draft_offer import draft_offer
from chatui.render.sanitise import one_line

_MOMENT_S = 0.05
"""The event loop stands still while a line is typed. So a summary gets this long to be asked for,
and as long again to be collected."""
_NOT_SENT = (
    "It was not sent. Enter sends it again, new words keep its attachments, and /attach none "
    "discards it."
)


def run_plain(chat: Chat, remark: str) -> None:
    if sys.platform != "win32" and os.environ.get("TERM") != "dumb":
        with suppress(ImportError):
            import readline  # Gives `input` the arrow keys.

            readline.parse_and_bind("set enable-bracketed-paste on")
    os.environ["TERM"] = "dumb"  # No line is written over.
    started()
    warn(remark)
    with saving_on_exit(chat.app), asyncio.Runner() as runner:
        front = PlainFront(chat)
        runner.run(front.begin())
        try:
            while not front.has_ended and (line := _read_message()) is not None:
                stop_on_interrupt(runner.get_loop(), front.stop)
                runner.run(front.take(line))
        finally:
            runner.run(chat.app.toolbox.close())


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
    if not (lines and sys.stdin.isatty()):
        output("\n")
    return "\n".join(lines) if lines else None


class _Draft:
    """What the next line is added to. It is the conversation's own, so it outlasts the program."""

    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._was_refused = False

    @property
    def draft(self) -> Parts:
        return self._chat.conversation.draft

    def rewrite(self, draft: Parts) -> None:
        self._chat.conversation.set_draft(draft)
        self.describe()

    def add(self, part: Part) -> None:
        self.rewrite((*self.draft, part))

    def mention(self, path: str) -> None:
        if not path:
            raise UsageError("/attach takes the name of a file.")
        if path == "none":
            self.rewrite(())
        else:
            self.rewrite((*self.draft, *read_files([path])))

    async def add_output(self, running: Awaitable[Part]) -> bool:
        self.add(await running)
        return False

    def submit(self, typed: Parts = ()) -> None:
        """New words take the place of a refused message's. Its attachments stay."""
        draft = self.draft
        if self._was_refused and typed:
            with suppress(ChatuiError):  # The refusal has said why that file can't be attached.
                draft = attach(draft)
            draft = tuple(part for part in draft if not isinstance(part, Text))
        attached = [part for part in draft if not is_inline(part)]
        written = tuple(part for part in draft if is_inline(part))
        if message := (*attached, *join_drafts(written, typed)):
            self._was_refused = False
            self._chat.conversation.set_draft(())
            self._chat.submit(message)

    def put_back(self, draft: Parts) -> None:
        self._chat.conversation.set_draft(draft)
        self._was_refused = True
        complain(_NOT_SENT)

    def describe(self) -> None:
        if names := [p.name or "a paste" for p in self.draft if isinstance(p, Document | Media)]:
            output(f"Attached to your next message: {', '.join(names)}\n")
        if text := words(self.draft):
            output(f"Your next message begins with: {text[:200]}\n")


class PlainFront:
    """It is a `Front`."""

    def __init__(self, chat: Chat) -> None:
        self.has_ended = False
        self._bug: BaseException | None = None
        self._attend(chat)

    async def begin(self) -> None:
        asyncio.get_running_loop().set_exception_handler(self._note_bug)
        await load_model(self.chat.model)
        self.chat.app.store.note_model(self.chat.model.source)
        self.show(f"{(await self.chat.model.load()).name} is ready. /help lists the commands.")
        if offer := draft_offer(self.chat.model, self.chat.settings.shared.config):
            self.show(offer)
        self._show_conversation()

    async def take(self, line: str) -> None:
        """Returns once all that the line has started is done."""
        await self.chat.summary.wait(_MOMENT_S)
        conversation = self.chat.conversation
        leaf = conversation.messages.leaf
        with self.chat.events.reporting_failures():
            if command := parse_command(from_text(line), COMMANDS):
                command[0].run(self, command[1])
            else:
                self.composer.submit(as_message(from_text(line)))
        await self.chat.app.chores.wait()
        await self.chat.wait()
        await self.chat.summary.wait(_MOMENT_S)
        if self._bug:
            raise self._bug
        if conversation.has_only_greeting and conversation.messages.leaf != leaf:
            self._show_conversation()
        self.chat.conversation.save()
        if store_error := self.chat.conversation.store_error:
            complain(f"Not saved. {store_error}")

    def stop(self) -> None:
        self.chat.app.chores.cancel()
        self.chat.stop()

    @property
    def messages_in_view(self) -> Sequence[Message]:
        return self.chat.conversation.messages[window_start(self.chat.conversation) :]

    def open(self, conversation: Conversation) -> None:
        if conversation is not self.chat.conversation:
            self._attend(self.chat.replace_with(conversation))
        is_new = conversation.is_empty
        self.show("This is a new conversation." if is_new else f'This is "{conversation.name}".')
        self._show_conversation()

    def show(self, text: str) -> None:
        output(f"{text}\n")

    def copy(self, text: str, what: str) -> None:
        if not copy_locally(text):
            raise ChatuiError("This machine has no clipboard to copy to.", "/save writes a file.")
        self.show(f"Copied {what}")

    def confirm_replacing(
        self, name: str, old: str, new: str, warning: str, then: Callable[[bool], None]
    ) -> None:
        summary, lines = differences(old, new)
        self.show("\n".join(filter(None, [warning, summary, *lines])))
        answer = ""
        with suppress(EOFError, KeyboardInterrupt):
            answer = _read_line(f"Replace {one_line(name)}? Answer yes or no: ")
        then(answer.strip().lower() in ("y", "yes"))

    def suspended(self) -> AbstractContextManager[None]:
        return nullcontext()

    def quit(self) -> None:
        self.has_ended = True

    def _attend(self, chat: Chat) -> None:
        self.chat = chat
        self.composer = _Draft(chat)
        self._printer = Printer(chat, quiet=False)
        chat.events.subscribe(self._on_event)

    def _show_conversation(self) -> None:
        messages = self.chat.conversation.messages
        end = end_of_talk(messages)
        for message in messages[max(0, end - 2) : end]:
            self.show(f"{'You' if message.role == 'user' else 'Reply'}: {words(message.parts)}")
        self.composer.describe()

    def _on_event(self, event: events.ChatEvent) -> None:
        chat = self.chat
        match event:
            case events.ReplyEnded():
                self._printer.end()
                *earlier, reply = chat.conversation.messages[-2:]
                if earlier and (basis := basis_of(earlier[0].parts)):
                    complain(f"Answered {basis}.")
                if reply.provenance and reply.provenance.finish_reason == "loop":
                    complain("It was ended, since it kept repeating itself. /continue goes on.")
                elif reply.is_unfinished:
                    complain("It was cut off. /continue goes on.")
            case events.TaskFailed(error):
                self._printer.end()
                complain(str(error))
            case events.DraftReturned(draft) if not is_command(draft):
                self.composer.put_back(draft)
            case events.Remarked(text, is_progress=False):
                self.show(text)
            case events.ModelLoaded() if chat.models.info:
                self.show(f"{chat.models.info.name} is ready.")
            case events.LoadFailed(error):
                complain(str(error))
                chat.app.switcher.fall_back(chat)
            case events.ToolChanged(result) if chat.tools.asking and result.run:
                self.show(f"It asks to run {result.run.tool} with {result.run.arguments}")
                self._ask_for_verdict()
            case _:
                self._printer.show(event)

    def _ask_for_verdict(self) -> None:
        try:
            typed = _read_line("Run it? Answer yes, always or no: ")
        except EOFError:
            typed = "no"
        except KeyboardInterrupt:
            self.chat.stop()
            return
        answer, _, reason = typed.strip().removeprefix("/").partition(" ")
        answer = answer.lower()
        always = answer in ("a", "always")
        is_allowed = (always or answer in ("y", "yes", "allow")) and not reason
        self.chat.tools.decide(Verdict(is_allowed, always=always, reason=reason))

    def _note_bug(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """What a task in the background has raised ends the program, as it would anywhere else."""
        self._bug = self._bug or context.get("exception")
