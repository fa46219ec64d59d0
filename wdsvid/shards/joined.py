"""Neighbouring shards' indexes as one table, as most of a small one's cost is Python's."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np

from wdsvid.shards.format.index import Index

_ENOUGH_SAMPLES, _MOST_SHARDS = 32_000, 64  # More would no longer fit the processor's cache.


class JoinedIndex:
    """`first` is the number of the first of its shards."""

    def __init__(self, first: int, indexes: Sequence[Index]) -> None:
        self.numbers, self.indexes = range(first, first + len(indexes)), indexes
        self.starts = [0, *accumulate(index.count for index in indexes)]
        self.count = self.starts[-1]
        self._columns: dict[str, Any] = {}

    def column(self, name: str) -> Any:
        """As `Index.column`."""
        if name not in self._columns:
            parts = [index.column(name) for index in self.indexes]
            self._columns[name] = self._joined(parts)
        return self._columns[name]

    def locate(self, row: int) -> tuple[int, int]:
        """Return the shard's number, and the row in it."""
        place = bisect_right(self.starts, row) - 1
        return self.numbers[place], row - self.starts[place]

    def _joined(self, parts: list[Any]) -> Any:
        if isinstance(parts[0], np.ndarray):
            return np.concatenate(parts)
        if all(part is None for part in parts):
            return None
        pairs = zip(parts, self.indexes, strict=True)
        return [*chain.from_iterable(part or [None] * index.count for part, index in pairs)]


def joined(indexes: Iterable[Index]) -> Iterator[JoinedIndex]:
    """Indexes of different releases are kept apart, as they have different columns."""
    first, count = 0, 0
    run: list[Index] = []
    for index in indexes:
        is_full = count >= _ENOUGH_SAMPLES or len(run) == _MOST_SHARDS
        if run and (is_full or index.has("coverage") != run[0].has("coverage")):
            yield JoinedIndex(first, run)
            first, count, run = first + len(run), 0, []
        run.append(index)
        count += index.count
    if run:
        yield JoinedIndex(first, run)
