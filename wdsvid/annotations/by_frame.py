"""Boxes, masks or file names for any number of frames, of which few are in memory."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from wdsvid import watchdog
from wdsvid.storage.spool import Place, Spool

Row = TypeVar("Row", bound=tuple[Any, ...])

_STRETCH = 64


def stretches(rows: Iterable[Row], frames: int = _STRETCH) -> Iterator[tuple[int, list[Row]]]:
    """Neighbouring rows that lie in one stretch of so many `frames`, after its number."""
    for number, group in groupby(rows, lambda row: row[0] // frames):
        yield number, list(group)


class ByFrame(Generic[Row]):
    """Rows that begin with a frame number. They come back by frame, and within one as given."""

    def __init__(self, spool: Spool, rows: Iterable[Row] = ()) -> None:
        self._spool = spool
        self._places: dict[int, list[Place]] = {}
        self.extend(rows)

    def extend(self, rows: Iterable[Row]) -> None:
        for number, group in stretches(rows):
            self._places.setdefault(number, []).append(self._spool.put(group))

    def __iter__(self) -> Iterator[Row]:
        for number in sorted(self._places):
            yield from self._stretch(number)

    def frames(self) -> Iterator[int]:
        return (row[0] for row in self)

    def renumbered(self, kept: NDArray[np.int64]) -> Iterator[Any]:
        """The rows of each of the sorted `kept` frames, which are now numbered from 0."""
        for number in sorted(self._places):
            start, stop = kept.searchsorted([number * _STRETCH, (number + 1) * _STRETCH]).tolist()
            rows = dict(stretches(self._stretch(number), 1)) if start < stop else {}
            for now, was in enumerate(kept[start:stop].tolist(), start):
                yield from ((now, *row[1:]) for row in rows.get(was, ()))

    def _stretch(self, number: int) -> list[Row]:
        watchdog.note_progress()
        rows = (row for place in self._places[number] for row in self._spool.get(place))
        return sorted(rows, key=itemgetter(0))
