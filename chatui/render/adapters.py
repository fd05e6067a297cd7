"""How a set of adapters is written."""

from collections.abc import Sequence

from chatui.protocol.dialogue import Adapter
from chatui.render.sanitise import one_line


def scale_label(scale: float) -> str:
    return f"×{scale:.1f}" if round(scale, 1) == scale else f"×{scale:g}"


def layers_label(layers: tuple[int, int] | None) -> str:
    return f"{layers[0]}-{layers[1]}" if layers else "all"


def shortened(name: str, width: int) -> str:
    """Cut in the middle, since checkpoints differ at the end."""
    name = one_line(name)
    if len(name) <= width:
        return name
    head = (width - 1) // 3
    return f"{name[:head]}…{name[len(name) - (width - 1 - head) :]}"


def set_label(adapters: Sequence[Adapter], width: int = 60, *, versions: bool = False) -> str:
    """Names are shortened towards a total of `width`."""
    name_width = max(8, width // max(1, len(adapters)) - 6)
    return " + ".join(
        f"{shortened(adapter.name, name_width)} {scale_label(adapter.scale)}"
        + (f" in {layers_label(adapter.layers)}" if adapter.layers else "")
        + (f" #{adapter.digest[:6]}" if versions and adapter.digest else "")
        for adapter in adapters
    )
