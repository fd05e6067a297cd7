"""A comparison on screen: a pane for each side, over one composer."""

from collections.abc import Callable
from functools import partial

from textual.app import ComposeResult
from textual.widget import AwaitMount

from chatui.conversation.layout import TabLayout
from chatui.errors import ChatuiError
from chatui.render.sanitise import one_line
from chatui.session.comparison import Comparison
from chatui.session.events import Changed, SessionEvent, TaskFailed
from chatui.session.session import Session
from chatui.settings import settings
from chatui.tui.widgets.pane import AppServices, Pane
from chatui.tui.widgets.tab import Tab


class CompareTab(Tab):
    """It stands in for the tab that it `covers` until it ends."""

    def __init__(self, covers: Tab, services: AppServices, leave: Callable[[], None]) -> None:
        self.covers, self.home = covers, covers.active
        rivals = self.home.rivals or [self.home.session.conversation.setup]
        self.comparison = Comparison(self.home.session, rivals)
        self._composer_area = services.composer_area(self.home.session.models)
        self._pane_for: Callable[[Session], Pane] = partial(
            Pane, services=services, composer_area=self._composer_area
        )
        super().__init__([self._pane_for(side) for side in self.comparison.sides], active=1)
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

    def pick(self, pane: Pane) -> None:
        pane.session.require_idle()
        if not self.comparison.replies[self.panes.index(pane)]:
            raise ChatuiError("This side has no reply to pick.")
        others = [other for other in self.panes if other is not pane]

        def go_on() -> None:
            self.comparison.pick(pane.session)
            self.home.session.progress = pane.session.progress
            self._end(others, f"Going on from {self._letter(pane)}; the rest are branches")

        self.comparison.stop_then(go_on)

    def abandon(self) -> None:
        def go_back() -> None:
            kept = any(self.comparison.replies)
            if question := self.comparison.end_round():
                self._composer_area.composer.put_back(question)
            self._end(self.panes[1:], "The replies stay as branches" * kept)

        self.comparison.stop_then(go_back)

    def add_side(self) -> AwaitMount:
        self.require_room()
        self.home.session.require_idle()
        return self.add(self._pane_for(self.comparison.add(self.active.session.conversation.setup)))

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
            pane.frame(" · ".join([self._letter(pane), *rarest]), "")
        replies = self.comparison.replies
        if self.home.session.busy:
            prompt = "Every side is answering"
        elif replies[self.panes.index(self.active)]:
            prompt = f"Enter picks {self._letter(self.active)}; Tab marks another"
        elif any(replies):
            prompt = "/regenerate has every side answer again, this one too"
        elif alike:
            prompt = "Change the marked side with /lora, /preset, /system or /set, then send"
        else:
            prompt = "A message for every side"
        self._composer_area.composer.placeholder = prompt

    def _traits(self, pane: Pane) -> list[str]:
        """Its values for whatever the sides differ in."""
        own, every = pane.session.conversation, [each.session.conversation for each in self.panes]
        traits = []
        if any(other.adapters != own.adapters for other in every):
            traits.append(pane.adapters_label or "no adapter")
        if own.preset.name and any(other.preset != own.preset for other in every):
            traits.append(own.preset.name)
        for name, value in self.comparison.differences(pane.session).items():
            traits.append(f"{name} {settings()[name].show(value)}")
        if any(other.system != own.system for other in every):
            traits.append(f"“{one_line(own.system[:40])}”" if own.system else "no system prompt")
        return traits

    def _letter(self, pane: Pane) -> str:
        return "ABCD"[self.panes.index(pane)]

    def _end(self, rivals: list[Pane], remark: str) -> None:
        self.home.rivals = [pane.session.conversation.setup for pane in rivals]
        self.home.composer.start_from(*self._composer_area.composer.unsent)
        self.home.draft.composer = self.home.composer
        self.home.session.listener = self.home.on_session_event
        self._leave()
        self.home.transcript.follow()
        self.home.changed()
        self.home.flash(remark)
