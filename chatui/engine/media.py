"""Pictures and sounds as items of a prompt.

Each cell of a tile stands in a list of tokens as a negative id, made from the content. So the cache
matches, moves and saves pictures as it does words, and never takes one picture for another.
"""

import hashlib
import os
from collections import OrderedDict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from chatui.engine.cache.sequence import Sequence
from chatui.engine.native.context import Context
from chatui.engine.native.model import LlamaModel
from chatui.files.fingerprints import Weights, digest
from chatui.hardware.footprint import BATCH_SIZE
from chatui.protocol.media import Embedded
from chatui.protocol.messages import Load

if TYPE_CHECKING:
    from chatui.engine.native.projector import Chunks, Embeddings, Projector

_KEPT_LAYOUTS = 32
_KEPT_BYTES = 256 * 2**20


@dataclass(eq=False)
class MediaLayout:
    """A picture's or a sound's place in a prompt."""

    media: Embedded
    chunks: "Chunks"
    tokens: list[int]
    tiles: dict[int, int]
    """For each negative id, the index of its chunk."""


class MediaReader:
    """The projector is loaded on first use."""

    def __init__(self, request: Load, model: LlamaModel, threads: int) -> None:
        self.takes = request.takes
        self._request = request
        self._model = model
        self._threads = threads
        self._path = Path(os.fsdecode(request.projector))
        self._in_use: WeakValueDictionary[str, MediaLayout] = WeakValueDictionary()
        self._recent: OrderedDict[str, MediaLayout] = OrderedDict()
        self._embeddings: OrderedDict[int, Embeddings] = OrderedDict()
        self._encoding: tuple[MediaLayout, Chunks] | None = None

    def layout(self, media: Embedded) -> MediaLayout:
        key = media.kind + hashlib.sha256(media.data).hexdigest()
        if not (layout := self._in_use.get(key)):
            layout = MediaLayout(media, self._projector.split(media, only_sizes=True), [], {})
            for index, chunk in enumerate(layout.chunks):
                if chunk.tokens is None:
                    tile = -1 - int(digest(self._identity, key, index)[:15], 16)
                    layout.tiles[tile] = index
                layout.tokens += [tile] * chunk.cells if chunk.tokens is None else chunk.tokens
        self._in_use[key] = self._recent[key] = layout
        self._recent.move_to_end(key)
        if len(self._recent) > _KEPT_LAYOUTS:
            self._recent.popitem(last=False)
        return layout

    def cells(self, tile: int) -> int:
        layout = self._layout_of(tile)
        return layout.chunks[layout.tiles[tile]].cells

    def read(self, tile: int, context: Context, sequence: Sequence) -> None:
        """Add a tile to a sequence. Its embeddings are kept, for when only the adapters change."""
        layout = self._layout_of(tile)
        chunk = layout.chunks[layout.tiles[tile]]
        position = sequence.contents.next_position
        self._projector.decode(
            context, chunk, self._encoded(layout, tile), sequence.number, position
        )
        sequence.extend([tile] * chunk.cells, chunk.positions)

    @cached_property
    def _projector(self) -> "Projector":
        from chatui.engine.native.projector import Projector

        settings = self._request.settings
        return Projector(
            self._path,
            self._model,
            threads=self._threads,
            max_tokens=settings.image_max_tokens,
            batch_size=max(BATCH_SIZE, settings.batch_size),
        )

    @cached_property
    def _identity(self) -> object:
        weights = Weights(self._path)
        settings = self._request.settings
        # The content matters only to saved state, and its digest is kept in a file.
        return (
            weights.digest() if settings.cache_disk else weights.versions,
            self._projector.max_tokens,
        )

    def _layout_of(self, tile: int) -> MediaLayout:
        """A prompt that has the tile holds on to its layout."""
        return next(layout for layout in self._in_use.values() if tile in layout.tiles)

    def _encoded(self, layout: MediaLayout, tile: int) -> "Embeddings":
        if (embeddings := self._embeddings.pop(tile, None)) is None:
            if not (self._encoding and self._encoding[0] is layout):
                self._encoding = (layout, self._projector.split(layout.media, only_sizes=False))
            embeddings = self._projector.encode(self._encoding[1][layout.tiles[tile]])
            if tile == next(reversed(layout.tiles)):
                self._encoding = None
        self._embeddings[tile] = embeddings
        while sum(each.nbytes for each in self._embeddings.values()) > _KEPT_BYTES:
            self._embeddings.popitem(last=False)
        return embeddings
