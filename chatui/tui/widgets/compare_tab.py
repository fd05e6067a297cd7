"""A comparison on screen: a pane for each side, over one composer."""

from collections.abc import Callable
from functools import partial

from textual.app import ComposeResult
from textual.widget import AwaitMount

from chatui.conversation.layout import TabLayout
from chatui.conversation.parts import Parts
from chatui.errors import ChatuiError
from chatui.render.sanitise import one_line
from chatui.session.chat import Chat
from chatui.session.comparison import Comparison
from chatui.settings import settings
from chatui.tui.composer.area import ComposerArea
from chatui.tui.widgets.pane import AppServices, Pane
from chatui.tui.widgets.tab import Tab


class CompareTab(Tab):
    """It stands in for the tab that it `covers` until it ends."""

    def __init__(self, covers: Tab, services: AppServices, leave: Callable[[], None]) -> None:
        self.covers, self.home = covers, covers.active
        rivals = self.home.rivals or [self.home.chat.conversation.setup]
        self._comparison = Comparison(self.home.chat, rivals)
        self._composer_area = ComposerArea(lambda: self.active.chat, services.arguments)
        self._pane_for: Callable[[Chat], Pane] = partial(
            Pane, services=services, composer_area=self._composer_area
        )
        super().__init__([self._pane_for(side) for side in self._comparison.sides], active=1)
        self.add_class("-has-composer")
        self._leave = leave
        self._once_idle: Callable[[], None] | None = None
        self._answering = False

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

    def send(self, text: Parts) -> None:
        self._require_idle()
        self._comparison.ask(text)
        self._answer()

    def regenerate(self) -> None:
        def again() -> None:
            self._comparison.ask_again()
            self._answer()

        self._stop_then(again)

    def stop(self) -> bool:
        return any([pane.work.stop() for pane in self.panes])  # noqa: C419

    def pick(self, pane: Pane) -> None:
        pane.work.require_idle()
        if not self._comparison.replies[self.panes.index(pane)]:
            raise ChatuiError("This side has no reply to pick.")
        others = [other for other in self.panes if other is not pane]

        def go_on() -> None:
            self._comparison.pick(pane.chat)
            self.home.work.state = pane.work.state
            self._end(others, f"Going on from {self._letter(pane)}; the rest are branches")

        self._stop_then(go_on)

    def abandon(self) -> None:
        def go_back() -> None:
            kept = any(self._comparison.replies)
            self._hand_back(self._comparison.end_round())
            self._end(self.panes[1:], "The replies stay as branches" * kept)

        self._stop_then(go_back)

    def add_side(self) -> AwaitMount:
        self.require_room()
        self._require_idle()
        return self.add(self._pane_for(self._comparison.add(self.active.chat.conversation.setup)))

    def drop(self, pane: Pane) -> None:
        self._comparison.sides.remove(pane.chat)
        super().drop(pane)

    def on_pane_changed(self) -> None:
        if not any(pane.work.busy for pane in self.panes):
            if self._answering and not any(self._comparison.replies):
                self._hand_back(self._comparison.end_round())
                for pane in self.panes:
                    pane.redraw()
            self._answering = False
            if then := self._once_idle:
                self._once_idle = None
                try:
                    then()
                except ChatuiError as error:
                    self.active.fail(error)

    def name_panes(self) -> None:
        traits = [self._traits(pane) for pane in self.panes]
        alike = not any(traits)
        for pane, own in zip(self.panes, traits, strict=True):
            # A narrow title is cut short, so what is rarest comes first.
            rarest = sorted(own, key=lambda trait: sum(trait in other for other in traits))
            pane.frame(" · ".join([self._letter(pane), *rarest]), "")
        replies = self._comparison.replies
        if self._answering:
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
        own, every = pane.chat.conversation, [each.chat.conversation for each in self.panes]
        traits = []
        if any(other.adapters != own.adapters for other in every):
            traits.append(pane.adapters_label or "no adapter")
        if own.preset.name and any(other.preset != own.preset for other in every):
            traits.append(own.preset.name)
        for name, value in self._comparison.differences(pane.chat).items():
            traits.append(f"{name} {settings()[name].show(value)}")
        if any(other.system != own.system for other in every):
            traits.append(f"“{one_line(own.system[:40])}”" if own.system else "no system prompt")
        return traits

    def _letter(self, pane: Pane) -> str:
        return "ABCD"[self.panes.index(pane)]

    def _require_idle(self) -> None:
        for pane in self.panes:
            pane.work.require_idle()

    def _answer(self) -> None:
        self._answering = True
        for pane in self.panes:
            pane.work.begin(pane.chat.answer)

    def _stop_then(self, then: Callable[[], None]) -> None:
        if any(pane.work.busy for pane in self.panes):
            self._once_idle = then
            self.stop()
        else:
            then()

    def _hand_back(self, question: Parts) -> None:
        if question:
            self._composer_area.composer.put_back(question)

    def _end(self, rivals: list[Pane], remark: str) -> None:
        self.home.rivals = [pane.chat.conversation.setup for pane in rivals]
        self.home.composer.start_from(*self._composer_area.composer.unsent)
        self.home.draft.composer = self.home.composer
        self._leave()
        self.home.transcript.follow()
        self.home.changed()
        self.home.flash(remark)
