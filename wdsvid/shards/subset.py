"""Some of a catalog's samples."""

import copy
import hashlib
from collections.abc import Callable, Container, Iterator, Sequence
from itertools import compress, pairwise

import numpy as np
from numpy.typing import NDArray

from wdsvid.errors import Error, about
from wdsvid.shards.catalog import Catalog
from wdsvid.shards.format.blocks import parsing
from wdsvid.shards.format.index import Index
from wdsvid.shards.joined import JoinedIndex, joined

Mask = NDArray[np.bool_]
Chooser = Callable[[JoinedIndex, Mask], Sequence[Mask]]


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

    def divide(self, choose: Chooser, parts: int) -> list["Subset"]:
        """Read every index once. `choose` turns some shards' present rows into each part's."""
        subsets = [Subset(self.catalog) for _ in range(parts)]
        for subset in subsets:
            subset.counts = np.zeros_like(self.counts)
            subset._bits = np.zeros(self._bit_starts[-1], np.uint8)
        for index in joined(self.catalog.indexes()):
            for subset, mask in zip(subsets, self._chosen(choose, index), strict=True):
                shards = slice(index.numbers.start, index.numbers.stop)
                subset.counts[shards] = np.add.reduceat(mask, index.starts[:-1], dtype=np.int32)
                bits = [np.packbits(mask[start:stop]) for start, stop in pairwise(index.starts)]
                first, last = self._bit_starts[[shards.start, shards.stop]]
                np.concatenate(bits, out=subset._bits[first:last])
        for subset in subsets:
            subset._ends = np.cumsum(subset.counts)
        return subsets

    def _chosen(self, choose: Chooser, index: JoinedIndex) -> Sequence[Mask]:
        is_whole = self.counts[index.numbers.start : index.numbers.stop].sum() == index.count
        present = np.ones(index.count, bool)
        present = present if is_whole else np.concatenate([*map(self.mask, index.numbers)])
        try:
            with parsing("index"):
                return choose(index, present)
        except Error:  # Find the shard that is at fault.
            for number, one in zip(index.numbers, index.indexes, strict=True):
                with about(one.shard), parsing("index"):
                    choose(JoinedIndex(number, [one]), self.mask(number))
            raise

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
