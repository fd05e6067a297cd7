"""markdown-it, cut down to what is drawn within a line."""

from markdown_it import MarkdownIt


class _Inline(MarkdownIt):
    """No HTML and no entities, so that `List<int>` and `&amp;` are shown as written."""

    def __init__(self) -> None:
        super().__init__("zero")
        self.enable(["escape", "backticks", "emphasis", "strikethrough", "link"])
        self.disable("text_join")

    def validateLink(self, url: str) -> bool:
        return url.startswith(("http://", "https://", "mailto:"))  # `table[i](x)` is no link.

    def normalizeLink(self, url: str) -> str:
        return url


PARSER = _Inline()
