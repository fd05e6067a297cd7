"""A comparison on screen: a pane for each side, over one composer."""

import random
from collections.abc import Callable
from functools import partial

from textual.app import ComposeResult
from textual.widget import AwaitMount

from chatui.chat.chat import Chat
from chatui.chat.comparison import Comparison
from chatui.chat.events import Changed, ChatEvent, TaskFailed
from chatui.chat.switcher import Rival
from chatui.conversation.layout import TabLayout
from chatui.conversation.parts import Parts
from chatui.errors import ChatuiError
from chatui.render.sanitise import one_line
from chatui.settings import settings
from chatui.tui.widgets.pane import AppServices, Pane
from chatui.tui.widgets.tab import Tab


class CompareTab(Tab):
    """It stands in for the tab that it `covers` until it ends. `sides` are in the order shown."""

    def __init__(
        self,
        comparison: Comparison,
        sides: list[Chat],
        covers: Tab,
        services: AppServices,
        leave: Callable[[], None],
    ) -> None:
        self.comparison = comparison
        self.covers = covers
        self.home = covers.active
        self.is_blind = False
        self._composer_area = services.composer_area(self.home.chat.models)
        self._pane_for: Callable[[Chat], Pane] = partial(
            Pane, services=services, composer_area=self._composer_area
        )
        super().__init__([self._pane_for(side) for side in sides], active=1)
        self.add_class("-has-composer")
        self._leave = leave
        self.home.chat.events.unsubscribe(self.home.on_chat_event)
        self.home.chat.events.subscribe(self._on_round_event)

    def compose(self) -> ComposeResult:
        yield from super().compose()
        yield self._composer_area

    def on_mount(self) -> None:
        self._composer_area.composer.start_from(*self.home.composer.unsent)
        self.home.draft.composer = self._composer_area.composer

    @property
    def open_panes(self) -> list[Pane]:
        return self.covers.panes

    @property
    def in_use(self) -> Pane:
        return self.home

    @property
    def responder(self) -> Comparison:
        return self.comparison

    @property
    def busy(self) -> bool:
        return super().busy or self.covers.busy

    @property
    def title(self) -> str:
        return f"⇄ {self.home.title}"

    @property
    def layout_now(self) -> TabLayout:
        return self.covers.layout_now

    def on_text_area_changed(self) -> None:
        self.home.draft.changed()

    def hide_sides(self) -> None:
        """Shuffle them, and say which is which only at the end."""
        if self.home.chat.busy or any(self.comparison.replies):
            raise ChatuiError(
                "You have seen which side wrote these replies.", "Pick one, then /compare blind."
            )
        self.is_blind = True
        random.shuffle(self.panes)
        self.active = self.panes[0]
        self._grid.sort_children(key=self.panes.index)  # type: ignore[arg-type]
        for pane in self.panes:
            pane.transcript.pages.anonymous = True
            pane.flash("")

    def pick(self, pane: Pane | None) -> None:
        """None is a tie."""

        def go_on(kept: Chat) -> None:
            letter = self._letter(next(each for each in self.panes if each.chat is kept))
            remark = f"Going on from {letter}" if pane else f"A tie; going on from {letter}"
            self._end(f"{remark}; the others stay as versions")

        self.comparison.pick(pane.chat if pane else None, go_on)

    def abandon(self) -> None:
        def go_back(question: Parts, had_replies: bool) -> None:
            if question:
                self._composer_area.composer.put_back(question)
            self._end("The replies stay, as versions of that message" if had_replies else "")

        self.comparison.abandon(go_back)

    def add_side(self) -> AwaitMount:
        self.require_room()
        active = self.active.chat
        rival = Rival(active.conversation.setup, active.models.chosen)
        pane = self._pane_for(self.comparison.add(rival))
        pane.transcript.pages.anonymous = self.is_blind
        return self.add(pane)

    def drop(self, pane: Pane) -> None:
        self.comparison.remove(pane.chat)
        super().drop(pane)

    def _on_round_event(self, event: ChatEvent) -> None:
        """The pane of the conversation itself is out of view."""
        (self.active if isinstance(event, TaskFailed) else self.home).on_chat_event(event)
        if isinstance(event, Changed):
            for pane in self.panes:
                pane.redraw()

    def name_panes(self) -> None:
        traits = [self._traits(pane) for pane in self.panes]
        alike = not any(traits)
        for pane, own in zip(self.panes, traits, strict=True):
            # A narrow title is cut short, so what is rarest comes first.
            rarest = sorted(own, key=lambda trait: sum(trait in other for other in traits))
            if self.is_blind:
                pane.frame(self._letter(pane), "")
            else:
                pane.frame(
                    " · ".join([self._letter(pane), *rarest]),
                    "" if alike else self.comparison.tally.of(pane.chat),
                )
        replies = self.comparison.replies
        self._composer_area.models = self.active.chat.models
        if self.home.chat.busy:
            prompt = "Every side is answering"
        elif self.comparison.reply_of(self.active.chat):
            letter = self._letter(self.active)
            prompt = f"Enter picks {letter}; Tab marks another; or type the next message"
        elif any(replies):
            prompt = "/regenerate has every side answer again, this one too"
        elif alike:
            prompt = "Change the marked side with /lora, /model, /preset or /set, then send"
        else:
            prompt = "A message for every side"
        self._composer_area.composer.placeholder = prompt

    def _traits(self, pane: Pane) -> list[str]:
        """Its values for whatever the sides differ in."""
        own = pane.chat.conversation
        every = [each.chat.conversation for each in self.panes]
        traits = list(filter(None, [self.model_label(pane)]))
        if any(other.adapters != own.adapters for other in every):
            traits.append(pane.adapters_label or "no adapter")
        if own.preset.name and any(other.preset != own.preset for other in every):
            traits.append(own.preset.name)
        for name, value in self.comparison.differences(pane.chat).items():
            traits.append(f"{name} {settings()[name].show(value)}")
        if any(other.system != own.system for other in every):
            traits.append(f"“{one_line(own.system[:40])}”" if own.system else "no system prompt")
        return traits

    def _revealed(self, pane: Pane) -> str:
        setup = " · ".join(self._traits(pane)) or "the same set-up"
        tally = self.comparison.tally.of(pane.chat)
        return f"{self._letter(pane)} was {setup}" + (f" ({tally})" if tally else "")

    def _letter(self, pane: Pane) -> str:
        return "ABCD"[self.panes.index(pane)]

    def _end(self, remark: str) -> None:
        self.home.notice.dismiss()  # It came while the conversation had another set-up.
        if self.is_blind:
            self.home.warn("\n".join(map(self._revealed, self.panes)))
        self.home.composer.start_from(*self._composer_area.composer.unsent)
        self.home.draft.composer = self.home.composer
        self.home.chat.events.unsubscribe(self._on_round_event)
        self.home.chat.events.subscribe(self.home.on_chat_event)
        for pane in self.panes:
            pane.chat.events.unsubscribe(pane.on_chat_event)
        self._leave()
        self.home.transcript.follow()
        self.home.changed()
        self.home.flash(remark)
