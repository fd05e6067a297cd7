"""Converts a PEFT or MLX adapter to a GGUF for one base model."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gguf
import numpy as np

from chatui.errors import ChatuiError
from chatui.library.convert import INVOCATION_KEY, PEFT_WEIGHTS, lora_layout
from chatui.library.convert.lora import BadConfig, Pair, mismatched
from chatui.library.convert.lora_layout import EMBEDDING, Destination
from chatui.library.convert.mlx import read_mlx
from chatui.library.convert.output import PlannedTensor, write_gguf
from chatui.library.convert.peft import read_peft
from chatui.library.convert.sources import Floats, Unsupported, read_object
from chatui.library.gguf.header import Header
from chatui.library.progress import Report

_F16 = gguf.GGMLQuantizationType.F16


@dataclass(frozen=True)
class _Piece:
    """What one pair adds to one tensor."""

    pair: Pair
    place: Destination
    experts: range
    ranks: slice
    """Its rows of the tensor's A, and its columns of B."""


class AdapterConversion:
    """Whatever can't be converted faithfully is refused on construction. No weights are read."""

    def __init__(self, config: Path, weights: Path, model: Header) -> None:
        self._model = model
        is_peft = weights.name == PEFT_WEIGHTS
        try:
            if is_peft:
                self.lora = read_peft(read_object(config), weights, model.number("expert_count"))
            else:
                self.lora = read_mlx(read_object(config), weights)
            if model.architecture not in lora_layout.INTERLEAVED:
                raise Unsupported(f"chatui doesn't know the layout of {model.architecture} models")
            top = max(self.lora.pairs, key=lambda pair: pair.rank)
            self._alpha = float(top.scale * top.rank)
            self._planned = [
                half for name, pieces in self._pieces().items() for half in self._plan(name, pieces)
            ]
        except BadConfig as rule:
            raise ChatuiError(f"In {config}, {rule}.") from None
        except Unsupported as reason:
            tool = "PEFT" if is_peft else "mlx_lm.fuse --dequantize"
            raise ChatuiError(
                f"{weights.parent} can't be converted: {reason}.",
                f"Merge it into its base model with {tool}, and run the result as a model.",
            ) from None

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Its tensors' names and shapes, as a GGUF would list them."""
        return {each.name: each.shape[::-1] for each in self._planned}

    def write(self, target: Path, report: Report) -> None:
        writer = gguf.GGUFWriter(None, self._model.architecture)
        writer.add_type("adapter")
        writer.add_string("adapter.type", "lora")
        writer.add_float32("adapter.lora.alpha", self._alpha)
        if self.lora.invocation:
            kinds = (gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.UINT32)
            writer.add_key_value(INVOCATION_KEY, list(self.lora.invocation), *kinds)
        write_gguf(writer, self._planned, target, report)

    def _pieces(self) -> dict[str, list[_Piece]]:
        """By tensor. Pairs that adapt the same matrix become one, with the sum of their ranks."""
        pieces: dict[str, list[_Piece]] = {}
        ranks_used: Counter[tuple[str, int]] = Counter()
        for pair in self.lora.pairs:
            count, rows, rank = pair.b.shape
            if pair.a.shape[:2] != (count, rank):
                raise mismatched(pair.module)
            for place in lora_layout.places(self._model, pair.module, rows):
                first = place.expert or 0
                experts = range(first, first + count)
                start = max(ranks_used[place.tensor, expert] for expert in experts)
                for expert in experts:
                    ranks_used[place.tensor, expert] = start + rank
                piece = _Piece(pair, place, experts, slice(start, start + rank))
                pieces.setdefault(place.tensor, []).append(piece)
        return pieces

    def _plan(self, name: str, pieces: list[_Piece]) -> list[PlannedTensor]:
        sizes = {(piece.place.tensor_rows, piece.pair.a.shape[2]) for piece in pieces}
        if len(sizes) > 1:
            raise Unsupported(f"its modules for {name.removesuffix('.weight')} differ in size")
        rows, inputs = sizes.pop()
        rank = max(piece.ranks.stop for piece in pieces)
        experts = max(piece.experts.stop for piece in pieces)
        if pieces[0].place.expert is not None:  # Experts that weren't adapted get zeros.
            experts = max(experts, self._model.number("expert_count"))
        read_a = partial(self._read_a, pieces, (experts, rank, inputs))
        read_b = partial(self._read_b, pieces, (experts, rows, rank))
        stack = (experts,) if experts > 1 else ()
        shape_a = (inputs, rank) if name == EMBEDDING else (rank, inputs)
        return [
            PlannedTensor(f"{name}.lora_a", (*stack, *shape_a), _F16, read_a),
            PlannedTensor(f"{name}.lora_b", (*stack, rows, rank), _F16, read_b),
        ]

    def _read_a(self, pieces: list[_Piece], shape: tuple[int, int, int]) -> Floats:
        whole = np.zeros(shape, np.float32)
        for piece in pieces:
            for expert, a in zip(piece.experts, piece.pair.a.read(), strict=True):
                ordered = lora_layout.ordered_a(self._model, piece.place.matrix, a)
                whole[expert, piece.ranks] = ordered
        if pieces[0].place.tensor == EMBEDDING:  # llama.cpp looks up a row for each token.
            return np.ascontiguousarray(whole.swapaxes(1, 2))
        return whole

    def _read_b(self, pieces: list[_Piece], shape: tuple[int, int, int]) -> Floats:
        whole = np.zeros(shape, np.float32)
        for piece in pieces:
            place = piece.place
            rows = slice(place.first_row, place.first_row + len(place.rows))
            # llama.cpp scales each pair by one alpha over its rank, so other scales go in here.
            factor = piece.pair.scale * shape[2] / self._alpha
            for expert, b in zip(piece.experts, piece.pair.b.read(), strict=True):
                ordered = lora_layout.ordered_b(self._model, place.matrix, b[place.rows])
                whole[expert, rows, piece.ranks] = factor * ordered
        return whole
