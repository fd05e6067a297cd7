"""A theme's colours as the styles that text is drawn in."""

from rich.style import Style

from chatui.library.themes import Theme


class Palette:
    def __init__(self, theme: Theme) -> None:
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
        self.selection = Style(bgcolor=colours.selection)
        self.title = Style(color=colours.primary, bold=True)
        self.heading = Style(color=colours.text, bold=True)
        self.bullet = Style(color=colours.primary)
        self.link = Style(color=colours.primary, underline=True)
        self.inline_code = Style(color=colours.accent, bgcolor=colours.surface)
        self.code = Style(color=colours.text, bgcolor=colours.surface)
        self.code_edge = Style(color=colours.surface)
        self.code_label = Style(color=colours.muted, bgcolor=colours.surface)
        self._tokens = {
            tuple(name.split(".")): self.code + Style.parse(style)
            for name, style in theme.code.items()
        }

    def token(self, kind: tuple[str, ...]) -> Style:
        """The style of a Pygments token type, or of its nearest parent that has one."""
        while kind and kind not in self._tokens:
            kind = kind[:-1]
        return self._tokens.get(kind, self.code)
