"""Some of a catalog's samples."""

import copy
import hashlib
from collections.abc import Callable, Container, Iterator, Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from wdsvid.errors import about
from wdsvid.shards.catalog import Catalog
from wdsvid.shards.format.blocks import parsing
from wdsvid.shards.format.index import Index

Mask = NDArray[np.bool_]


class Subset:
    """It takes a bit for each sample, or nothing if it is the whole catalog."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.counts = catalog.counts
        self.has_shard = np.ones(len(self.counts), bool)
        self._ends = np.cumsum(self.counts)
        self._bits = np.zeros(0, np.uint8)
        self._bit_starts = np.append(0, np.cumsum(-(-catalog.counts // 8)))

    def __len__(self) -> int:
        return int(self._ends[-1]) if len(self._ends) else 0

    def locate(self, position: int) -> tuple[int, int]:
        """Return the shard's number, and the row in it."""
        number = int(np.searchsorted(self._ends, position, "right"))
        row = position - int(self._ends[number] - self.counts[number])
        return number, int(np.flatnonzero(self.mask(number))[row])

    def masked_indexes(self) -> Iterator[tuple[Index, Mask]]:
        return ((index, self.mask(n)) for n, index in enumerate(self.catalog.indexes()))

    def divide(self, choose: Callable[[Index, Mask], Sequence[Mask]], parts: int) -> list["Subset"]:
        """Read every index once. `choose` turns a shard's present rows into those of each part."""
        subsets = [Subset(self.catalog) for _ in range(parts)]
        for subset in subsets:
            subset.counts = np.zeros_like(self.counts)
            subset._bits = np.zeros(self._bit_starts[-1], np.uint8)
        for number, (index, present) in enumerate(self.masked_indexes()):
            with about(index.shard), parsing("index"):
                masks = choose(index, present)
            for subset, mask in zip(subsets, masks, strict=True):
                subset.counts[number] = np.count_nonzero(mask)
                subset._shard_bits(number)[:] = np.packbits(mask)
        for subset in subsets:
            subset._ends = np.cumsum(subset.counts)
        return subsets

    def without_shards(self, locations: Container[str]) -> "Subset":
        """As it was before these were added, except that the other shards keep their numbers."""
        earlier = copy.copy(self)
        is_kept = np.array([one.location not in locations for one in self.catalog.shards], bool)
        earlier.has_shard, earlier.counts = self.has_shard & is_kept, self.counts * is_kept
        earlier._ends = np.cumsum(earlier.counts)
        return earlier

    def fingerprint(self) -> str:
        """Identifies the samples and their order by content, wherever the dataset is kept."""
        shards = compress(self.catalog.shards, self.has_shard.tolist())
        digest = hashlib.sha256("".join(shard.sha256 for shard in shards).encode())
        if not np.array_equal(self.counts, self.catalog.counts * self.has_shard):
            digest.update(self._bits[np.repeat(self.has_shard, np.diff(self._bit_starts))].data)
        return digest.hexdigest()

    def mask(self, number: int) -> Mask:
        """Which rows of a shard it has."""
        size = int(self.catalog.counts[number])
        if self.counts[number] in (0, size):
            return np.full(size, self.counts[number] > 0)
        return np.unpackbits(self._shard_bits(number), count=size).view(bool)

    def _shard_bits(self, number: int) -> NDArray[np.uint8]:
        return self._bits[self._bit_starts[number] : self._bit_starts[number + 1]]
