"""The composer, under what helps to write in it: completions, and the cost of attachments."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import Static

from chatui.attachments.files import read_mentioned
from chatui.attachments.mentions import mentions
from chatui.chat.recall import count_tokens
from chatui.commands.typed import is_command
from chatui.conversation.parts import Document, Media, Parts
from chatui.errors import ChatuiError
from chatui.models.pool import ModelChoice
from chatui.protocol.capabilities import Capability
from chatui.protocol.dialogue import MOST_CHARACTERS_PER_TOKEN
from chatui.render.adapters import shortened
from chatui.render.transcript.message import document_label
from chatui.tui.composer.completions import Completions
from chatui.tui.composer.composer import Composer
from chatui.tui.text import plain

_SETTLE_S = 0.2
_MOST_LINES = 5

Attachment = Document | Media


class ComposerArea(Vertical):
    DEFAULT_CSS = """
    ComposerArea { height: auto; }
    ComposerArea > #attached { display: none; max-height: 6; padding: 0 2; }
    """

    def __init__(self, models: ModelChoice, completions: Completions) -> None:
        super().__init__()
        self.models = models
        self._attached = Static(id="attached")
        self._counts: dict[Attachment, int] = {}
        self.already_told: Callable[[], str] = str
        """Gives the failure that is on screen already."""
        self._may_have_some = False
        self.completions = completions
        self.composer = Composer(self.completions)

    def compose(self) -> ComposeResult:
        yield self._attached
        yield self.completions
        yield self.composer

    def on_text_area_changed(self) -> None:
        text = self.composer.text
        had_some = self._may_have_some
        self._may_have_some = "@" in text or "[" in text
        if had_some or self._may_have_some:
            self.run_worker(self._list_attachments, exclusive=True)  # type: ignore[arg-type]

    async def _list_attachments(self) -> None:
        await asyncio.sleep(_SETTLE_S if self.composer.text else 0)
        draft = () if is_command(self.composer.draft) else self.composer.draft
        found, remarks = await asyncio.to_thread(_gather, draft, self.completions.completing)
        self._show([*remarks, *self._lines(found)])
        self._counts = {each: self._counts[each] for each in found if each in self._counts}
        with suppress(ChatuiError):  # Sending meets the same failure, and reports it.
            new = [each for each in found if each not in self._counts]
            model = self.models.current
            if new and model.is_in_memory and model.can(Capability.TOKENIZE):
                await model.load()
                new = [each for each in new if not self._cannot_fit(each)]
                texts = [each for each in new if isinstance(each, Document)]
                media = tuple(each for each in new if isinstance(each, Media))
                counts = await count_tokens(model, [each.rendered for each in texts], media)
                self._counts.update(zip([*texts, *media], counts, strict=True))
                self._show([*remarks, *self._lines(found)])

    def _cannot_fit(self, attachment: Attachment) -> bool:
        """Counting takes the engine from its replies, so these aren't counted."""
        model = self.models.info
        if isinstance(attachment, Media):
            return bool(model and attachment.kind not in model.takes)
        return bool(model and 0 < model.window * MOST_CHARACTERS_PER_TOKEN < len(attachment.text))

    def _lines(self, found: list[Attachment]) -> list[Content]:
        if len(found) <= _MOST_LINES:
            return list(map(self._line, found))
        total = sum(self._counts.get(each, 0) for each in found)
        rest = f"+ {len(found) - _MOST_LINES + 1:,} more"
        if total:
            rest += f" · {total:,} tokens in all"
        return [*map(self._line, found[: _MOST_LINES - 1]), plain(rest, "$text-muted")]

    def _line(self, attachment: Attachment) -> Content:
        model = self.models.info
        count = self._counts.get(attachment)
        cost = document_label(attachment) if isinstance(attachment, Document) else attachment.kind
        cost += "" if count is None else f" · {count:,} tokens"
        line = plain(f"+ {shortened(attachment.name, 40) or 'Paste'}", "$accent")
        line += plain(f" · {cost}", "$text-muted")
        if isinstance(attachment, Media) and self._cannot_fit(attachment):
            line += plain(" · this model can't take it", "$warning")
        elif (
            model and model.window and (self._cannot_fit(attachment) or (count or 0) > model.window)
        ):
            excess = f" · more than the {model.window:,}-token window"
            if isinstance(attachment, Media):
                line += plain(excess, "$error")
            else:
                line += plain(f"{excess}, so it is read in parts", "$warning")
        return line

    def _show(self, lines: list[Content]) -> None:
        lines = [line for line in lines if line.plain != self.already_told()]
        self._attached.update(Content("\n").join(lines))
        self._attached.display = bool(lines)


def _gather(draft: Parts, unfinished: str | None) -> tuple[list[Attachment], list[Content]]:
    """What would be attached, and a line for each mention that wouldn't."""
    found = [part for part in draft if isinstance(part, Attachment)]
    remarks = []
    for name in mentions(draft):
        try:
            if name == unfinished and name.endswith("/"):  # It is probably on the way to a file.
                continue
            if files := read_mentioned(name):
                found += (part for part in files if isinstance(part, Attachment))
            elif name != unfinished:
                remarks.append(
                    plain(f"There is no file {name}, so it goes as text.", "$text-muted")
                )
        except ChatuiError as error:
            remarks.append(plain(error.cause, "$error"))
    return found, remarks
