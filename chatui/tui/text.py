"""Text for widgets. A plain string would be read as markup, and would pass escape codes on."""

from textual.content import Content

from chatui.render.sanitise import sanitise


def plain(text: str, style: str = "") -> Content:
    content = Content(sanitise(text).expandtabs(4))
    return content.stylize(style) if style else content
