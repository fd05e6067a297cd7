"""Containers that only place other widgets."""

from textual import containers


class Backdrop(containers.Container):
    """Textual redraws every container under a changed row. A blank one costs next to nothing."""

    BLANK = True


class Row(Backdrop):
    DEFAULT_CSS = "Row { layout: horizontal; }"
