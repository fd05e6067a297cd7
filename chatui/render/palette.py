"""A theme's colours as the styles that text is drawn in, and whether formulas are drawn."""

from rich.style import Style

from chatui.library.themes import Theme


class Palette:
    def __init__(self, theme: Theme, *, draws_maths: bool = True) -> None:
        self.draws_maths = draws_maths
        colours = theme.colours
        self.page = Style(color=colours.text, bgcolor=colours.background)
        self.text = Style(color=colours.text)
        self.muted = Style(color=colours.muted)
        self.border = Style(color=colours.border)
        self.warning = Style(color=colours.warning)
        self.accent = Style(color=colours.accent)
        self.user = Style(color=colours.primary, bold=True)
        self.assistant = Style(color=colours.secondary, bold=True)
        self.thought = Style(color=colours.muted, italic=True)
        self.selection = (
            Style(reverse=True) if theme.inverts_selection else Style(bgcolor=colours.selection)
        )
        self.title = theme.style(theme.markdown["title"])
        self.heading = theme.style(theme.markdown["heading"])
        self.bullet = theme.style(theme.markdown["bullet"])
        self.link = theme.style(theme.markdown["link"])
        self.inline_code = theme.style(theme.markdown["inline_code"])
        self.quote = theme.style(theme.markdown["quote"])
        self.code = Style(color=colours.text, bgcolor=colours.surface)
        self.code_edge = None if colours.surface == "default" else Style(color=colours.surface)
        """None where code has no ground of its own, and so is closed by a rule."""
        self.code_label = Style(color=colours.muted, bgcolor=colours.surface)
        self._tokens = {
            tuple(name.split(".")): self.code + theme.style(style)
            for name, style in theme.code.items()
        }

    def token(self, kind: tuple[str, ...]) -> Style:
        """The style of a Pygments token type, or of its nearest parent that has one."""
        while kind and kind not in self._tokens:
            kind = kind[:-1]
        return self._tokens.get(kind, self.code)
