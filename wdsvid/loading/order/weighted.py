"""Samples laid end to end, each as long as its weight. docs/order.md specifies it."""

import math
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from wdsvid.loading.order.shuffles import Feistel, Integers, permutation
from wdsvid.samples.randomness import derive_seed

_BLOCK = 256  # Items are shuffled in blocks, so that no epoch needs a table of its own.
_CHUNK = 4096 * _BLOCK
_BITS = 32  # Of the longest item. Lengths are whole numbers, whose sums are exact.


class WeightLine:
    """An item is one sample. Or it is several, which `members` lists, up to each item's end."""

    def __init__(
        self,
        weights: NDArray[np.float32],
        members: tuple[NDArray[np.uint32], NDArray[np.uint32]] | None = None,
    ) -> None:
        self._weights, self._members = weights, members
        self._shift = _BITS - math.frexp(weights.max(initial=0))[1]
        chunks = (self._lengths(slice(n, n + _CHUNK)) for n in range(0, len(weights), _CHUNK))
        sums = [np.add.reduceat(one, np.arange(0, len(one), _BLOCK)) for one in chunks]
        self._starts = np.cumsum(np.concatenate([[0], *sums]))
        self.weight = int(self._starts[-1]) / Fraction(2) ** self._shift
        self.samples = len(members[0]) if members else int(np.count_nonzero(weights))

    def sample_at(self, fraction: Fraction, seed: int) -> int:
        """The sample that lies this far along, from 0 to below 1."""
        point = fraction * int(self._starts[-1])
        block = int(np.searchsorted(self._starts, int(point), "right")) - 1
        first = block * _BLOCK
        count = min(_BLOCK, len(self._weights) - first)
        items = first + permutation(count, derive_seed("block", block, seed))
        lengths = self._lengths(items)
        starts = self._starts[block] + np.cumsum(lengths) - lengths
        place = int(np.searchsorted(starts, int(point), "right")) - 1
        item = int(items[place])
        if not self._members:
            return item
        samples, ends = self._members
        its = samples[ends[item - 1] if item else 0 : ends[item]]
        part = (point - int(starts[place])) * len(its) // int(lengths[place])
        return int(its[Feistel(len(its), derive_seed("item", item, seed))[part]])

    def _lengths(self, items: slice | Integers) -> Integers:
        scaled = np.ldexp(self._weights[items].astype(np.float64), self._shift)
        lengths: Integers = np.ceil(scaled).astype(np.int64)
        return lengths
