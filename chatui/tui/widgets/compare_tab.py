"""A comparison on screen: a pane for each side, over one composer."""

import random
from collections.abc import Callable
from functools import partial

from textual.app import ComposeResult
from textual.widget import AwaitMount

from chatui.chat.comparison import Comparison, Rival
from chatui.chat.events import Changed, SessionEvent, TaskFailed
from chatui.chat.session import Session
from chatui.conversation.layout import TabLayout
from chatui.errors import ChatuiError
from chatui.render.sanitise import one_line
from chatui.settings import settings
from chatui.tui.widgets.pane import AppServices, Pane
from chatui.tui.widgets.tab import Tab


class CompareTab(Tab):
    """It stands in for the tab that it `covers` until it ends."""

    def __init__(
        self,
        covers: Tab,
        services: AppServices,
        leave: Callable[[], None],
        resumed: "CompareTab | None",
    ) -> None:
        self.covers, self.home = covers, covers.active
        rivals = self.home.rivals or [Rival(self.home.session.conversation.setup)]
        self.comparison: Comparison = (
            resumed.comparison if resumed else Comparison(self.home.session, rivals)
        )
        sides = [pane.session for pane in resumed.panes] if resumed else self.comparison.sides
        self.is_blind = False
        self._tally = services.tally
        self._composer_area = services.composer_area(self.home.session.models)
        self._pane_for: Callable[[Session], Pane] = partial(
            Pane, services=services, composer_area=self._composer_area
        )
        super().__init__([self._pane_for(side) for side in sides], active=1)
        self.add_class("-has-composer")
        self._leave = leave
        self.home.session.listener = self._on_round_event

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
        if self.home.session.busy or any(self.comparison.replies):
            raise ChatuiError("These replies have been seen.", "Pick one, then /compare blind.")
        self.is_blind = True
        random.shuffle(self.panes)
        self.active = self.panes[0]
        self._grid.sort_children(key=self.panes.index)  # type: ignore[arg-type]
        for pane in self.panes:
            pane.transcript.pages.anonymous = True
            pane.flash("")

    def pick(self, pane: Pane | None, then: Callable[[Callable[[], None]], None]) -> None:
        """None is a tie, which goes on from the first reply. `then` is given the way to undo it."""
        comparison, tally = self.comparison, self._tally
        for each in [pane] if pane else self.panes:
            each.session.require_idle()
        answered = [side for side in comparison.sides if comparison.reply_of(side)]
        if not answered or (pane and pane.session not in answered):
            raise ChatuiError("This side has no reply to pick.")
        winner = pane.session if pane else None
        kept = next(each for each in self.panes if each.session is (winner or answered[0]))

        def undo() -> None:
            comparison.unpick()
            tally.add(answered, winner, -1)

        def go_on() -> None:
            comparison.pick(kept.session, tie=not pane)
            tally.add(answered, winner)
            self.home.session.progress = kept.session.progress
            letter = self._letter(kept)
            remark = f"Going on from {letter}" if pane else f"A tie; going on from {letter}"
            self._end(kept.session, f"{remark}; the rest are branches")
            then(undo)

        comparison.stop_then(go_on)

    def abandon(self) -> None:
        def go_back() -> None:
            kept = any(self.comparison.replies)
            if question := self.comparison.end_round():
                self._composer_area.composer.put_back(question)
            self._end(self.comparison.sides[0], "The replies stay as branches" * kept)

        self.comparison.stop_then(go_back)

    def add_side(self) -> AwaitMount:
        self.require_room()
        self.home.session.require_idle()
        pane = self._pane_for(self.comparison.add(_as_rival(self.active.session)))
        pane.transcript.pages.anonymous = self.is_blind
        return self.add(pane)

    def drop(self, pane: Pane) -> None:
        self.comparison.sides.remove(pane.session)
        super().drop(pane)

    def _on_round_event(self, event: SessionEvent) -> None:
        """The pane of the conversation itself is out of view."""
        (self.active if isinstance(event, TaskFailed) else self.home).on_session_event(event)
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
                    self._tally.of(pane.session) * (not alike),
                )
        replies = self.comparison.replies
        self._composer_area.models = self.active.session.models
        if self.home.session.busy:
            prompt = "Every side is answering"
        elif self.comparison.reply_of(self.active.session):
            prompt = (
                f"Enter picks {self._letter(self.active)}; Tab marks another; a message goes on"
            )
        elif any(replies):
            prompt = "/regenerate has every side answer again, this one too"
        elif alike:
            prompt = "Change the marked side with /lora, /model, /preset or /set, then send"
        else:
            prompt = "A message for every side"
        self._composer_area.composer.placeholder = prompt

    def _traits(self, pane: Pane) -> list[str]:
        """Its values for whatever the sides differ in."""
        own, every = pane.session.conversation, [each.session.conversation for each in self.panes]
        traits = list(filter(None, [self.model_label(pane)]))
        if any(other.adapters != own.adapters for other in every):
            traits.append(pane.adapters_label or "no adapter")
        if own.preset.name and any(other.preset != own.preset for other in every):
            traits.append(own.preset.name)
        for name, value in self.comparison.differences(pane.session).items():
            traits.append(f"{name} {settings()[name].show(value)}")
        if any(other.system != own.system for other in every):
            traits.append(f"“{one_line(own.system[:40])}”" if own.system else "no system prompt")
        return traits

    def _revealed(self, pane: Pane) -> str:
        setup = " · ".join(self._traits(pane)) or "the same set-up"
        tally = self._tally.of(pane.session)
        return f"{self._letter(pane)} was {setup}" + f" ({tally})" * bool(tally)

    def _letter(self, pane: Pane) -> str:
        return "ABCD"[self.panes.index(pane)]

    def _end(self, kept: Session, remark: str) -> None:
        self.home.rivals = [_as_rival(side) for side in self.comparison.sides if side is not kept]
        self.home.notice.dismiss()  # It came while the conversation had another set-up.
        if self.is_blind:
            self.home.warn("\n".join(map(self._revealed, self.panes)))
        self.home.composer.start_from(*self._composer_area.composer.unsent)
        self.home.draft.composer = self.home.composer
        self.home.session.listener = self.home.on_session_event
        self._leave()
        self.home.transcript.follow()
        self.home.changed()
        self.home.flash(remark)


def _as_rival(side: Session) -> Rival:
    return Rival(side.conversation.setup, side.models.chosen)
