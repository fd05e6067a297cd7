"""Containers that only place other widgets."""

from textual import containers


class BlankContainer(containers.Container):
    """Textual redraws every container under a changed row. A blank one costs next to nothing."""

    BLANK = True


class Row(BlankContainer):
    DEFAULT_CSS = "Row { layout: horizontal; }"
