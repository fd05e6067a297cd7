"""A list with a cursor."""

from typing import Literal

from textual import events
from textual.style import Style
from textual.widgets import OptionList

_CURSOR = "option-list--option-highlighted"


class Listing(OptionList):
    def get_visual_style(self, *component_classes: str, partial: bool = False) -> Style:
        """Textual leaves `reverse` out, which is all the cursor has where there is no colour."""
        style = super().get_visual_style(*component_classes, partial=partial)
        if _CURSOR in component_classes and self.get_component_styles(_CURSOR).text_style.reverse:
            return style + Style(reverse=True)
        return style

    def on_click(self, event: events.Click) -> None:
        """A filter may have taken the row away since it was drawn, which Textual doesn't check."""
        if event.style.meta.get("option", -1) >= self.option_count:
            event.prevent_default()

    def _move_page(self, direction: Literal[-1, 1]) -> None:
        """While the list has no room, or isn't laid out, Textual would look up a line it lacks."""
        if self.scrollable_content_region:
            super()._move_page(direction)
