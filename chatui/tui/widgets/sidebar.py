"""The saved conversations, and a search through them."""

import re
from dataclasses import dataclass
from datetime import date

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content
from textual.message import Message as Signal
from textual.widget import Widget
from textual.widgets import OptionList
from textual.widgets.option_list import Option

from chatui.conversation.database.connection import StoreError
from chatui.conversation.database.search import SearchHit, spans
from chatui.conversation.record import is_dated
from chatui.conversation.store import ConversationStore
from chatui.render.sanitise import one_line
from chatui.tui.actions import SIDEBAR_KEYS
from chatui.tui.patches.listing import Listing
from chatui.tui.text import plain
from chatui.tui.widgets.field import Field

WIDTH = 34
_PAGE = 100
_HITS = 40

_Row = tuple[Content, SearchHit | None]


def _period(updated: float) -> str:
    if not is_dated(updated):
        return "Undated"
    day = date.fromtimestamp(updated)
    today = date.today()
    age = (today - day).days
    if age < 2:
        return "Yesterday" if age == 1 else "Today"
    return "Last 7 days" if age < 7 else f"{day:%B %Y}"


class _List(Listing):
    BINDINGS = [Binding(k.keys, k.action) for k in SIDEBAR_KEYS if k.action]

    _doomed = False

    def on_key(self, event: events.Key) -> None:
        if event.key not in ("d", "delete"):
            self.on_blur()
        is_bound = any(event.key in key.keys.split(",") for key in SIDEBAR_KEYS)
        if event.character and event.is_printable and not is_bound:
            field = self.query_ancestor(Sidebar).field
            self.screen.set_focus(field)
            field.insert_text_at_cursor(event.character)
            event.stop()

    def on_blur(self) -> None:
        if self._doomed:
            self._doomed = False
            self.query_ancestor(Sidebar).border_subtitle = ""

    def action_ask(self, what: str) -> None:
        """Deleting is confirmed, since a word meant for the search field may start with a d."""
        sidebar = self.query_ancestor(Sidebar)
        self._doomed = what == "delete" and not self._doomed
        sidebar.border_subtitle = "Press d again to delete it" if self._doomed else ""
        if not self._doomed:
            sidebar.ask(what)


class Sidebar(Vertical):
    DEFAULT_CSS = f"""
    Sidebar {{
        width: {WIDTH};
        max-width: 70%;
        border: round $border-blurred;
        border-title-color: $text-muted;
        border-subtitle-color: $warning;
        &:focus-within {{ border: round $primary; border-title-color: $primary; }}
        _List, _List:focus {{
            height: 1fr;
            max-height: 100%;
            padding: 0;
            border: none;
            background: $background;
            background-tint: transparent;
            scrollbar-size-vertical: 1;
            text-wrap: nowrap;
            text-overflow: ellipsis;
        }}
        _List > .option-list--option-disabled {{ color: $text-muted; }}
        _List > .option-list--option-highlighted {{ background: transparent; }}
        &:focus-within _List > .option-list--option-highlighted {{
            background: $block-cursor-background;
        }}
    }}
    """
    BINDINGS = [Binding("up", "step(-1)"), Binding("down", "step(1)")]

    @dataclass
    class Asked(Signal):
        what: str
        hit: SearchHit | None

    def __init__(self, store: ConversationStore) -> None:
        super().__init__()
        self.border_title = "Incognito: nothing is saved" if store.incognito else "Chats"
        self._store = store
        self.field = Field(placeholder="/ to search", select_on_focus=False)
        self.list = _List()
        self._current = ""
        self._limit = _PAGE
        self._rows: list[_Row] = []
        self._searched = ""
        self.wanted = True
        """Whether it stays open where there is room."""

    def compose(self) -> ComposeResult:
        yield self.field
        yield self.list

    def open(self, focus: Widget, query: str, current: str) -> None:
        self.wanted = self.display = True
        self.field.value = query
        self.catch_up(current)
        self.screen.set_focus(focus)

    def catch_up(self, current: str | None = None) -> None:
        """Show the store as it is now, with `current` as the conversation that is open."""
        moved = current not in (None, self._current) or self._searched != self.field.value
        self._current = current or self._current
        self._searched = self.field.value
        self.set_class(bool(self._searched.strip()), "-searching")
        if not self.display:
            return
        try:
            rows = self._listed()
        except StoreError as error:
            rows = [(plain(" Can't be read", "$error"), None)]
            self.post_message(self.Failed(error))
        if rows == self._rows and not moved:
            return
        at = self.list.highlighted or 0
        hit = self._hit
        self._rows = rows
        self.list.set_options(Option(text, disabled=hit is None) for text, hit in rows)
        choices = {index: hit for index, (_, hit) in enumerate(rows) if hit}
        if self._searched.strip():
            at = 0 if moved else at
        else:
            wanted = hit.conversation if hit and not moved else self._current
            at = next((i for i, choice in choices.items() if choice.conversation == wanted), at)
        self.list.highlighted = min(choices, key=lambda index: abs(index - at), default=None)

    @dataclass
    class Failed(Signal):
        error: StoreError

    def ask(self, what: str) -> None:
        self.post_message(self.Asked(what, self._hit))

    def on_descendant_focus(self) -> None:
        self.field.placeholder = "Search, or # for tags" if self.field.has_focus else "/ to search"

    @property
    def _hit(self) -> SearchHit | None:
        index = self.list.highlighted
        return self._rows[index][1] if index is not None and index < len(self._rows) else None

    def _listed(self) -> list[_Row]:
        """`#tag` narrows the list or the search. A `#` that starts no tag is searched for."""
        typed = re.search(r"(?<!\S)#(\S*)", self._searched)
        known = self._store.tags() if typed else {}
        tags = {t: n for t, n in known.items() if typed and t.startswith(typed[1].casefold())}
        if not (typed and tags):
            return self._found(self._searched) if self._searched.strip() else self._recent()
        if (tag := typed[1].casefold()) not in tags and (len(tags) > 1 or not tag):
            return [(plain(f" #{each}  {count:,}"), None) for each, count in tags.items()]
        tag = tag if tag in tags else next(iter(tags))
        words = self._searched.replace(typed[0], "", 1)
        return self._found(words, tag) if words.strip() else self._recent(tag)

    def _recent(self, tag: str = "") -> list[_Row]:
        rows: list[_Row] = []
        period = ""
        for listing in self._store.listings(self._limit, tag, archived=bool(tag)):
            if period != (period := _period(listing.updated)):
                rows.append((plain(f" {period}"), None))
            is_open = listing.id == self._current
            title = plain(
                f" {'▸' if is_open else ' '} {one_line(listing.name)}",
                "$primary" if is_open else "",
            )
            title += plain("".join(f" #{each}" for each in listing.tags), "$text-muted")
            rows.append((title, SearchHit(listing.id, listing.name)))
        return rows or [(plain(" None yet"), None)]

    def _found(self, words: str, tag: str = "") -> list[_Row]:
        rows: list[_Row] = []
        heading = ""
        for hit in self._store.search(words, _HITS, tag):
            if hit.message is None:
                rows.append((plain(f" {one_line(hit.name)}", "bold"), hit))
            else:
                if heading != hit.conversation:
                    rows.append((plain(f" {one_line(hit.name)}"), None))
                rows.append((self._marked(f"   {one_line(hit.excerpt)}"), hit))
            heading = hit.conversation
        return rows or [(plain(" Nothing matches"), None)]

    def _marked(self, text: str) -> Content:
        content = plain(text)
        for start, end in spans(text, self._searched):
            content = content.stylize("bold $accent", start, end)
        return content

    def action_step(self, step: int) -> None:
        """From the search field, the arrows go into the list."""
        self.list.focus()
        if step > 0 and self._searched.strip():
            self.list.action_cursor_down()

    def on_input_changed(self) -> None:
        self.catch_up()

    def on_input_submitted(self) -> None:
        self.catch_up()
        self.ask("open")

    def on_option_list_option_selected(self) -> None:
        self.ask("open")

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        if event.option_index == len(self._rows) - 1 >= self._limit:
            self._limit *= 2
            self.catch_up()
