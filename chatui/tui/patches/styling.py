"""Textual would parse every style a second time for the theme that it started with."""

from chatui.tui.patches.input_order import OrderedInputApp


class StyledOnceApp(OrderedInputApp, inherit_bindings=False):
    def take_first_theme(self) -> None:
        self._styled_with = self.get_css_variables()
        self.stylesheet.set_variables(self._styled_with)

    def refresh_css(self, animate: bool = True) -> None:
        if (variables := self.get_css_variables()) != self._styled_with:
            self._styled_with = variables
            super().refresh_css(animate)
