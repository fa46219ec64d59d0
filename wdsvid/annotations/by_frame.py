"""Boxes, masks or file names, as rows that begin with a frame number."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any, TypeVar

Row = TypeVar("Row", bound=tuple[Any, ...])


def by_frame(rows: Iterable[Row]) -> list[Row]:
    """Within a frame they stay as given."""
    return sorted(rows, key=itemgetter(0))


def frames_of(rows: Iterable[Row]) -> Iterator[int]:
    return map(itemgetter(0), rows)


def stretches(rows: Iterable[Row], frames: int) -> Iterator[tuple[int, list[Row]]]:
    """Neighbouring rows that lie in one stretch of so many `frames`, after its number."""
    for number, group in groupby(rows, lambda row: row[0] // frames):
        yield number, list(group)


def rows_of(rows: list[Row], kept: list[int]) -> list[Any]:
    """The rows of each of the `kept` frames, which are now numbered from 0."""
    found = dict(stretches(rows, 1))
    return [(now, *row[1:]) for now, was in enumerate(kept) for row in found.get(was, ())]
