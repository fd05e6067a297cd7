"""How a setting states its range, its flags and its line of help."""

from msgspec import Meta

LIMIT = 2**24

SAMPLING = "Sampling"
REASONING = "Reasoning"
MODEL = "Model loading"
CONTEXT = "Context and cache"


def about(
    text: str,
    *flags: str,
    low: float | None = None,
    high: float | None = None,
    group: str = "",
    metavar: str = "N",
) -> Meta:
    """Help, short flags, range, and a screen other than its section's."""
    return Meta(
        description=text,
        ge=low,
        le=high,
        extra={"flags": flags, "group": group, "metavar": metavar},
    )
