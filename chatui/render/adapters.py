"""How a set of adapters is written."""

from collections.abc import Sequence

from chatui.protocol import Adapter
from chatui.render.sanitise import one_line


def scale_label(scale: float) -> str:
    return f"×{scale:.1f}" if round(scale, 1) == scale else f"×{scale:g}"


def layers_label(layers: tuple[int, int] | None) -> str:
    return f"{layers[0]}-{layers[1]}" if layers else "all"


def set_label(adapters: Sequence[Adapter]) -> str:
    return " + ".join(
        f"{one_line(adapter.name)} {scale_label(adapter.scale)}"
        + (f" in {layers_label(adapter.layers)}" if adapter.layers else "")
        for adapter in adapters
    )
