"""A training run's two losses, as a chart in plain text."""

from collections.abc import Mapping, Sequence

_ROWS = 8
_TRAINING = "·"
_HELD_OUT = "o"
_BEST = "●"


def loss_chart(
    losses: Sequence[float], held_out: Mapping[int, float], best: int, steps: int, width: int
) -> str:
    columns = max(10, min(width - 8, 64))
    top = max([*losses, *held_out.values(), 0.01])
    grid = [[" "] * columns for _ in range(_ROWS)]
    points = [(step, loss, _TRAINING) for step, loss in enumerate(losses, 1)]
    points += [(step, loss, _HELD_OUT) for step, loss in held_out.items()]
    points += [(best, held_out[best], _BEST)] if best else []
    for step, loss, mark in points:
        grid[round((1 - loss / top) * (_ROWS - 1))][step * (columns - 1) // steps] = mark
    labels = [f"{top:.2f}", *[""] * (_ROWS - 2), "0"]
    rows = [f"{label:>5} │{''.join(row)}".rstrip() for label, row in zip(labels, grid, strict=True)]
    key = f"{_TRAINING} training  {_HELD_OUT} held out  {_BEST} best; steps 0 to {steps}"
    return "\n".join([*rows, f"      └{'─' * columns}", f"       {key}"])
