"""Where in a prompt each set of adapters applies. An activated LoRA starts at its invocation."""

import zlib
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace

from chatui.engine.cache.plan import CacheTarget
from chatui.engine.cache.shift import Shift
from chatui.engine.native.context import AdapterSet
from chatui.engine.tokens import marked


@dataclass(frozen=True)
class Activation:
    """`sets[0]` has those that always apply, and `sets[n + 1]` applies from `starts[n]` on.

    The cache records a token that was read under a later set with that set's mark. So such cells
    match nothing else, and all that comes before them is shared whatever is activated.
    """

    sets: Sequence[AdapterSet]
    starts: Sequence[int] = ()
    dormant: tuple[str, ...] = ()
    """The names of the adapters whose invocation the prompt lacks."""

    def at(self, index: int) -> AdapterSet:
        return self.sets[bisect_right(self.starts, index)]

    def recorded(self, tokens: Sequence[int], first: int = 0) -> Sequence[int]:
        """As the cache has them, if they stand from index `first` on."""
        result = tokens
        for start, adapters in zip(self.starts, self.sets[1:], strict=True):
            mark = zlib.crc32(adapters.key.encode())
            plain = max(0, start - first)
            result = [*result[:plain], *(marked(token, mark) for token in tokens[plain:])]
        return result

    def recorded_target(self, target: CacheTarget) -> CacheTarget:
        shift = target.shift
        if shift:
            earlier = replace(self, starts=[_before(shift, start) for start in self.starts])
            shift = Shift(earlier.recorded(shift.before), shift.removals)
        return replace(target, tokens=self.recorded(target.tokens), shift=shift)


def _before(shift: Shift, index: int) -> int:
    """Where a token stood before the window moved."""
    for start, end in shift.removals:
        if start <= index:
            index += end - start
    return index
