"""What the model sees."""

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Static

from chatui.chat.chat import Chat
from chatui.chat.inspection import DRAFT, next_prompt
from chatui.conversation.context_window import characters_lost, pinned_indices, window_start
from chatui.conversation.message import Message
from chatui.conversation.parts import Parts, recalled, words
from chatui.conversation.summaries import is_withdrawn
from chatui.conversation.tree import MessageTree
from chatui.errors import ChatuiError
from chatui.phrases import plural
from chatui.protocol.messages import NOTES, Piece, Previewed
from chatui.render.sanitise import one_line
from chatui.tui.screens.dialog import Dialog, framed
from chatui.tui.text import cell, failure, plain

_MOVES = {
    "shift": "old messages leave and the cache shifts: nothing is read again",
    "gap": "old messages leave a gap in the cache: nothing is read again",
    "reread": "old messages leave and the rest is read again, for exact results",
}


class ContextView(Dialog[None]):
    DEFAULT_CSS = (
        "ContextView #messages { margin: 1 0; text-wrap: nowrap; text-overflow: ellipsis; }"
    )
    BINDINGS = [Binding("escape,q,ctrl+c", "dismiss")]

    def __init__(self, chat: Chat, draft: Parts) -> None:
        super().__init__()
        self._chat = chat
        self._draft = draft
        self._summary = Static(plain("Rendering the prompt…", "$text-muted"))
        self._messages = Static(id="messages")
        self._prompt = Static()

    def compose(self) -> ComposeResult:
        with framed(VerticalScroll(), "What the model reads next", "↑ ↓ scroll · Esc closes"):
            yield from (self._summary, self._messages, self._prompt)

    def on_mount(self) -> None:
        self.run_worker(self._fill())

    async def _fill(self) -> None:
        try:
            question, prompt = await next_prompt(self._chat, self._draft)
            info = await self._chat.model.load()
        except ChatuiError as error:
            self._summary.update(failure(error))
            return
        total = len(prompt.tokens)
        messages = self._chat.conversation.messages
        in_window = range(window_start(self._chat.conversation), len(messages))
        leaving = _count_left_out(messages, in_window, prompt)
        remark = f"\nTo make room for your next message, {leaving:,} more will be dropped."
        self._summary.update(
            plain(f"{total:,} of {info.window:,} tokens", "bold")
            + plain(
                f", of which {prompt.cached:,} are cached and {total - prompt.cached:,} to be read."
            )
            + plain(f"\nWhen it is full, {_MOVES[info.window_move]}.", "$text-muted")
            + plain(remark if leaving > 0 else "", "$warning")
        )
        self._messages.update(Content("\n").join(self._rows(prompt, question)))
        legend = [
            plain("control token", "bold $accent"),
            plain("cached"),
            plain("to be read", "underline"),
        ]
        pieces = (plain(piece.text, _style_of(piece)) for piece in prompt.pieces)
        heading = (
            plain("The prompt  ", "bold $primary") + Content("  ").join(legend) + plain("\n\n")
        )
        self._prompt.update(heading + Content().join(pieces))

    def _rows(self, prompt: Previewed, question: Message) -> list[Content]:
        conversation = self._chat.conversation
        counts = prompt.counts
        messages = conversation.messages
        pinned = pinned_indices(conversation.messages)
        rows = [plain(" Tokens  From", "$text-muted")]
        info = self._chat.models.info
        if system := conversation.system or (info and info.system):
            rows.append(_row(counts[""], "System", "", system))
        if counts.get(NOTES):
            count = len(prompt.window.noted) + len(prompt.window.partly_noted)
            about = f"What you wrote in {plural(count, 'message')} that left the window"
            rows.append(_row(counts[NOTES], "You", "notes", about))
        shown = 0
        for index in sorted(at for name in counts if (at := messages.position(name)) is not None):
            rows += _dropped(_count_left_out(messages, range(shown, index), prompt))
            message = messages[index]
            shown = index + 1
            is_cut = characters_lost(messages, prompt.window, index) is not None
            state = "pinned" if index in pinned else "cut" if is_cut else ""
            who = {"user": "You", "tool": "Tool"}.get(message.role, "Model")
            state = "summary" if message.kind != "message" else state
            rows.append(_row(counts[message.id], who, state, words(message.parts)))
            rows += _passages(message)
        rows += _dropped(_count_left_out(messages, range(shown, len(messages)), prompt))
        if counts[DRAFT]:
            rows.append(_row(counts[DRAFT], "You", "draft", words(self._draft)))
            rows += _passages(question)
        rest = max(0, len(prompt.tokens) - sum(counts.values()))
        about = "With the tools and their calls" if self._chat.tools.patterns else ""
        return [*rows, _row(rest, "Template", "", about)]


def _row(tokens: int, who: str, state: str, text: str) -> Content:
    start = plain(one_line(text[:200]), "$text-muted")
    return plain(f"{tokens:>7,}  ") + cell(who, 9) + cell(state, 9).stylize("$warning") + start


def _passages(message: Message) -> list[Content]:
    """Their tokens are counted with the message's."""
    return [
        plain(" " * 18) + cell("recalled", 9).stylize("$accent") + plain(about, "$text-muted")
        for part in recalled(message.parts)
        for about in [one_line(f"{part.source}: {part.text[:200]}")]
    ]


def _count_left_out(messages: MessageTree, indices: range, prompt: Previewed) -> int:
    """A withdrawn summary is in no prompt, however much room there is."""
    return sum(
        messages[at].id not in prompt.counts and not is_withdrawn(messages, at) for at in indices
    )


def _dropped(count: int) -> list[Content]:
    label = f"{'':9}{plural(count, 'message')} dropped"
    return [plain(label, "$warning")] if count else []


def _style_of(piece: Piece) -> str:
    style = "bold $accent" if piece.control else ""
    return style if piece.cached else f"{style} underline".strip()
