"""One preallocated cache, of which each conversation has a run of slots to itself."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch

from splitveil.errors import BadInput
from splitveil.model.kv_cache import KVCache
from splitveil.wire.transport import OverLimit

GRAIN = 128
# The first takes what a padded batch's spare rows write. With the rest, 32 floats can be read at any head's last slot.
SPARE_SLOTS = 17


@dataclass
class Extent:
    start: int
    size: int
    needed: int  # The rest is room to grow, which another conversation may claim.


class Pool:
    def __init__(self, layers: int, heads: int, head_width: int, like: torch.Tensor, slots: int) -> None:
        """`heads` counts those of keys and of values. On a CPU, pages take memory only once they are written."""
        self.slots = slots
        self.cache = like.new_empty(layers, heads, self.slots + SPARE_SLOTS, head_width)
        self._extents: WeakKeyDictionary[KVCache, Extent] = WeakKeyDictionary()

    def start(self, kv_cache: KVCache) -> int:
        return self._extents[kv_cache].start

    def reserve(self, kv_cache: KVCache, length: int) -> None:
        """Make room for `length` positions. Any conversation's slots may move."""
        own = self._extents.get(kv_cache)
        if own and own.size >= length:
            own.needed = length
            return
        if length > self.slots:
            raise BadInput(f"{length} positions can never fit in a cache of {self.slots}")
        for closed in [each for each in self._extents if each.closed]:
            del self._extents[closed]
        others = sorted((extent for extent in self._extents.values() if extent is not own), key=lambda each: each.start)
        free = self.slots - sum(extent.size for extent in others)
        if length > free:
            for extent in others:
                extent.size = extent.needed
            free = self.slots - sum(extent.size for extent in others)
        if length > free:
            raise OverLimit("the cache is full of other conversations; try again when some have ended")
        size = min(-(-(length + length // 4) // GRAIN) * GRAIN, free)
        kept = self.cache[:, :, own.start : own.start + len(kv_cache)].clone() if own else self.cache[:, :, :0]
        start = self._gap(others, size)
        self.cache[:, :, start : start + kept.shape[2]] = kept
        self._extents[kv_cache] = Extent(start, size, length)

    def _gap(self, others: list[Extent], size: int) -> int:
        ends = [0, *(extent.start + extent.size for extent in others)]
        for end, following in zip(ends, [*(extent.start for extent in others), self.slots], strict=True):
            if following - end >= size:
                return end
        end = 0
        for extent in others:
            moved = self.cache[:, :, extent.start : extent.start + extent.size].clone()
            self.cache[:, :, end : end + extent.size] = moved
            extent.start, end = end, end + extent.size
        return end
