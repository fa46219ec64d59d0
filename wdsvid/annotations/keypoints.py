"""A frame's keypoints as bytes, so that rows compare and hash exactly, also with NaN in them."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float64]  # (K, 3). One that is missing is all NaN.
KeypointRow = tuple[int, bytes]
FlipPairs = tuple[tuple[int, int], ...]

MOST_KEYPOINTS = 10_000


def keypoint_rows(frames: Iterable[tuple[int, Points]]) -> list[KeypointRow]:
    """A frame whose points are all missing has no row."""
    found = ((frame, points) for frame, points in frames if not np.isnan(points).all())
    return [(frame, points.astype("<f8").tobytes()) for frame, points in found]


def points_in(data: bytes) -> Points:
    return np.frombuffer(data, "<f8").reshape(-1, 3)


def moved(rows: list[KeypointRow], move: Callable[[int, Points], Points]) -> list[KeypointRow]:
    return keypoint_rows((frame, move(frame, points_in(data))) for frame, data in rows)


def mirror_order(pairs: FlipPairs, count: int) -> tuple[int, ...]:
    order = list(range(count))
    for left, right in pairs:
        order[left], order[right] = right, left
    return tuple(order)


def swapped(points: Points, pairs: FlipPairs) -> Points:
    return points[list(mirror_order(pairs, len(points)))]


def box_around(points: Points) -> tuple[float, float, float, float] | None:
    """Points whose third number is 0 are not labelled, and often lie at the origin."""
    if not len(seen := points[points[:, 2] > 0, :2]):
        return None
    (x1, y1), (x2, y2) = seen.min(axis=0).tolist(), seen.max(axis=0).tolist()
    return x1, y1, x2, y2
