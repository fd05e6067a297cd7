"""The open conversations, in tabs of panes, and which of them the keys go to."""

import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from textual import events
from textual.app import ComposeResult
from textual.message import Message as Signal

from chatui.backends.endpoint import parse_endpoint
from chatui.chat.chat import Chat
from chatui.chat.comparison import Comparison
from chatui.conversation.conversation import Conversation
from chatui.conversation.layout import MOST_PANES, WorkspaceLayout
from chatui.conversation.parts import from_text, join_drafts
from chatui.errors import ChatuiError
from chatui.tui.widgets.compare_tab import CompareTab
from chatui.tui.widgets.containers import BlankContainer
from chatui.tui.widgets.pane import AppServices, Pane
from chatui.tui.widgets.tab import Tab
from chatui.tui.widgets.tab_bar import TabBar

_CATCH_UP_S = 1.0


class Workspace(BlankContainer):
    """A conversation is open in one pane at most."""

    @dataclass
    class Moved(Signal):
        """Another pane is active, or the panes are laid out anew."""

    def __init__(
        self,
        first: Chat,
        services: AppServices,
        *,
        asked_for: bool,
        one_model: bool,
    ) -> None:
        """The last layout comes back if it had several panes; `first` joins it if `asked_for`.

        Panes that had different models get them back, unless they are to share `one_model`.
        """
        super().__init__()
        self.store = store = first.app.store
        self._services = services
        self._bar = TabBar()
        self._mounting: list[Awaitable[None]] = []
        self._stored = layout = store.layout
        self.tabs = list(self._restore(layout, first)) if len(layout.panes) > 1 else []
        if not one_model and len({state.model for state in layout.panes}) > 1:
            self._restore_models(layout, first)
        if not self.tabs or (asked_for and not self.pane_of(first.conversation.id)):
            self.tabs.append(Tab([Pane(first, services)]))
        self.tab = self.tabs[max(0, min(layout.active, len(self.tabs) - 1))]
        if pane := asked_for and self.pane_of(first.conversation.id):
            self.tab = self._tab_of(pane)
            self.tab.active = pane
        if not self.pane_of(first.conversation.id):
            first.close()

    def _restore(self, layout: WorkspaceLayout, first: Chat) -> Iterator[Tab]:
        for tab in layout.tabs:
            chats = []
            for state in tab.panes[:MOST_PANES]:
                if state.conversation == first.conversation.id:
                    chats.append(first)
                elif conversation := self.store.reopen(state):
                    chats.append(first.sibling(conversation))
            if chats:
                yield Tab([Pane(chat, self._services) for chat in chats], tab.active)

    def _restore_models(self, layout: WorkspaceLayout, first: Chat) -> None:
        kept = set(filter(None, [first.models.chosen]))
        for state in layout.panes:
            with suppress(ChatuiError):  # It then shares the others' model.
                source = parse_endpoint(state.model) or Path(state.model)
                is_there = not isinstance(source, Path) or os.path.isfile(source)
                if is_there and (pane := self.pane_of(state.conversation)):
                    kept.add(pane.chat.models.use(source, kept))

    def compose(self) -> ComposeResult:
        yield self._bar
        yield self.tab

    def on_mount(self) -> None:
        self._show(self.tab)
        self.set_interval(_CATCH_UP_S, self._catch_up)

    @property
    def pane(self) -> Pane:
        return self.tab.active

    @property
    def comparison(self) -> CompareTab | None:
        return self.tab if isinstance(self.tab, CompareTab) else None

    @property
    def panes(self) -> list[Pane]:
        return [pane for tab in self.tabs for pane in dict.fromkeys([*tab.open_panes, *tab.panes])]

    @property
    def busy(self) -> bool:
        return any(tab.busy for tab in self.tabs)

    def pane_of(self, conversation: str) -> Pane | None:
        open_panes = (pane for tab in self.tabs for pane in tab.open_panes)
        return next(
            (pane for pane in open_panes if pane.chat.conversation.id == conversation), None
        )

    def is_occupied(self, pane: Pane) -> bool:
        """Whether its conversation has to stay where it is."""
        tab = self._tab_of(pane)
        compared = isinstance(tab, CompareTab) and pane in (tab.home, *tab.panes)
        return compared or pane.chat.busy

    def open(self, conversation: Conversation) -> None:
        """Go to it if it is open. Else it takes the active pane, or a tab if that is in use."""
        if pane := self.pane_of(conversation.id):
            if pane.chat.conversation is not conversation:  # It has been read again.
                pane.open(conversation)
            self.go_to(pane)
        elif self.is_occupied(self.pane):
            self.open_in_tab(conversation)
        else:
            self.pane.open(conversation)
            self._show(self.tab)

    def open_in_tab(self, conversation: Conversation) -> None:
        self.tabs.append(Tab([self._pane_for(conversation)]))
        self._show(self.tabs[-1])

    def open_beside(self, conversation: Conversation) -> None:
        self.tab.require_room()
        self._mounting.append(self.tab.add(self._pane_for(conversation)))
        self._show(self.tab)

    def add_side(self, comparison: CompareTab) -> None:
        self._mounting.append(comparison.add_side())
        self._show(self.tab)

    def go_to(self, pane: Pane) -> None:
        tab = self._tab_of(pane)
        if pane in tab.panes:
            tab.active = pane
        self._show(tab)

    def go_to_tab(self, index: int) -> None:
        self._show(self.tabs[index % len(self.tabs)])

    def close_pane(self, replacement: Callable[[], Conversation]) -> None:
        """The last pane of all stays, with another conversation."""
        pane = self.pane
        tab = self.tab
        pane.chat.require_idle()
        if len(tab.panes) == len(self.tabs) == 1:
            pane.open(replacement())
            return
        if not self.comparison:
            self._put_away(pane)
        if len(tab.panes) > 1:
            tab.drop(pane)
            self._show(tab)
        else:
            at = self.tabs.index(tab)
            del self.tabs[at]
            self._show(self.tabs[min(at, len(self.tabs) - 1)])
            pane.chat.close()
            tab.remove()

    def compare(self) -> CompareTab:
        if self.pane.composer.awaits_output:
            raise ChatuiError("A command is still running.", "Esc stops it.")
        comparison = Comparison(self.pane.chat, self._services.tally)
        return self._show_comparison(comparison, comparison.sides)

    def _reopen_comparison(self, ended: CompareTab) -> None:
        self.go_to(ended.home)
        if self.comparison:  # Another pane of its tab has begun one.
            ended.comparison.abandon(lambda *_: None)
        else:
            self._show_comparison(ended.comparison, [pane.chat for pane in ended.panes])

    def _show_comparison(self, comparison: Comparison, sides: list[Chat]) -> CompareTab:
        covered = self.tab

        def leave() -> None:
            self.tabs[self.tabs.index(tab)] = covered
            self._show(covered if self.tab is tab else self.tab)
            tab.remove()

        tab = CompareTab(comparison, sides, covered, self._services, leave)
        comparison.on_reopened = lambda: self._reopen_comparison(tab)
        self.tabs[self.tabs.index(covered)] = tab
        self._show(tab)
        return tab

    def close(self, unfinished: str) -> None:
        """Save everything. `unfinished` joins the draft of the conversation that is in use."""
        for chat in (pane.chat for pane in self.panes):
            if chat.writing:  # When the terminal has gone, no reply gets to end and save itself.
                chat.conversation.update(chat.writing)
        for tab in self.tabs:
            if isinstance(tab, CompareTab):
                draft = tab.home.draft
                draft.unfinished = join_drafts(tab.comparison.unsaved_question, draft.unfinished)
            for pane in tab.open_panes:
                if tab is self.tab and pane is tab.in_use:
                    pane.draft.unfinished = join_drafts(
                        pane.draft.unfinished, from_text(unfinished)
                    )
                    pane.chat.conversation.mark_used()  # For --continue.
                self._put_away(pane)
        self._store_layout()

    async def settle(self) -> None:
        """Wait until new panes are there, so that the next key reaches them."""
        while self._mounting:
            await self._mounting.pop(0)
            self._focus()

    def _catch_up(self) -> None:
        self.store.catch_up()
        for pane in self.panes:
            if pane.chat.conversation.unwritten:
                pane.save()
                pane.redraw()
            elif pane in self.tab.panes and not self.is_occupied(pane):
                pane.catch_up()

    def _pane_for(self, conversation: Conversation) -> Pane:
        return Pane(self.pane.chat.sibling(conversation), self._services)

    def _tab_of(self, pane: Pane) -> Tab:
        return next(tab for tab in self.tabs if pane in (*tab.panes, *tab.open_panes))

    def _put_away(self, pane: Pane) -> None:
        pane.save()
        self.store.leave(pane.chat.conversation)

    def _show(self, tab: Tab, *, focus: bool = True) -> None:
        self.tab = tab
        for child in self.query_children(Tab):
            child.display = child is tab
        if tab.parent is None:
            self._mounting.append(self.mount(tab))
        tab.place_panes()
        for pane in self.panes:
            pane.set_in_view(pane in tab.panes)
        if focus:
            self._focus()
        if self._mounting:
            self.call_later(self.settle)
        self.pane.activated()
        self.on_pane_changed()
        self.post_message(self.Moved())

    def _focus(self) -> None:
        if self.pane.composer.is_mounted:
            self.screen.set_focus(self.pane.composer, scroll_visible=False)

    def _store_layout(self) -> None:
        layout = WorkspaceLayout(
            tuple(tab.layout_now for tab in self.tabs), self.tabs.index(self.tab)
        )
        if layout != self._stored:
            self.store.layout = self._stored = layout

    def on_pane_changed(self) -> None:
        self._bar.list_tabs([tab.label for tab in self.tabs], self.tabs.index(self.tab))
        self.tab.name_panes()
        self._store_layout()

    def on_pane_touched(self, event: Pane.Touched) -> None:
        if event.pane is not self.pane and event.pane in self.tab.panes:
            self.go_to(event.pane)

    def on_descendant_focus(self, _: events.DescendantFocus) -> None:
        for pane in self.tab.panes:
            focused = self.screen.focused
            if (
                pane is not self.pane
                and focused
                and pane in focused.ancestors
                and not self._mounting
            ):
                self.tab.active = pane
                self._show(self.tab, focus=False)
