"""A model as a row of a table, the same in the picker and on the command line."""

from chatui.hardware.fitting import Verdict
from chatui.hardware.footprint import gigabytes
from chatui.library.gguf.facts import ModelFacts, parameters_label

COLUMNS = {"Arch": 10, "Params": 7, "Quant": 8, "Context": 8, "Size": 9, "Fits": 6}
"""Each heading, and its width."""


def tokens_label(count: int) -> str:
    """In the binary thousands that windows are known by, so that 8,192 is 8k."""
    return str(count) if count < 1024 else f"{count / 1024:.1f}".removesuffix(".0") + "k"


def cells(facts: ModelFacts, fits: Verdict) -> list[str]:
    context = facts.footprint.trained_context
    return [
        facts.architecture,
        parameters_label(facts.parameters),
        facts.quantisation or "?",
        tokens_label(context) if context else "?",
        gigabytes(facts.footprint.weights),
        fits,
    ]
