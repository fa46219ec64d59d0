"""A track's `keypoints` and `flip_pairs`, from JSON or from arrays."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from wdsvid.annotations.by_frame import by_frame
from wdsvid.annotations.drafts import Draft
from wdsvid.annotations.keypoints import (
    MOST_KEYPOINTS,
    FlipPairs,
    Points,
    keypoint_rows,
    points_in,
)
from wdsvid.errors import Error
from wdsvid.sources.parsing.values import as_integer, as_list, check_length, wrong


def add_keypoints(draft: Draft, given: Any, pairs: Any, what: str) -> None:
    """`given` has an item for every frame, or is a mapping from frame number."""
    name = f"{what}.keypoints"
    if not isinstance(given, Mapping):
        if not (isinstance(given, list | tuple) or len(getattr(given, "shape", ()))):
            raise wrong(name, given, "a list, or an object from frame number")
        draft.array_lengths += (len(given),) if len(given) else ()
        given = dict(enumerate(given))
    each = ((n, _points(one, f"{name}[{n}]")) for n, one in given.items() if one is not None)
    rows = by_frame(keypoint_rows((as_integer(n, f"a key of {name}"), one) for n, one in each))
    for (frame, points), (next_frame, next_points) in pairwise(rows):
        if frame == next_frame:
            raise Error(f"{name} has frame {frame} twice. Keep one.")
        if len(points) != len(next_points):
            raise Error(
                f"{name} has {len(points_in(points))} points in frame {frame}, and "
                f"{len(points_in(next_points))} in frame {next_frame}. Give every frame the same, "
                "with null or NaN for those that are missing."
            )
    draft.keypoints = rows
    if rows and pairs is not None:
        draft.flip_pairs = _pairs(pairs, len(points_in(rows[0][1])), f"{what}.flip_pairs")


def _points(value: Any, what: str) -> Points:
    plain = as_list(_listed(value), what)
    check_length(what, len(plain), MOST_KEYPOINTS)
    points = np.full((len(plain), 3), np.nan)
    if not (places := [k for k, point in enumerate(plain) if point is not None]):
        return points
    try:
        given = np.array([_listed(plain[k]) for k in places], np.float64)
    except (TypeError, ValueError, OverflowError):
        given = np.zeros(0)
    if given.shape[1:] not in ((2,), (3,)) or np.isinf(given).any():
        raise wrong(what, plain, "a list of points, each [x, y] or each [x, y, score]")
    points[places, 2] = 1
    points[places, : given.shape[1]] = given
    points[np.isnan(points).any(axis=1)] = np.nan
    return points


def _listed(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, tuple) else value


def _pairs(value: Any, count: int, what: str) -> FlipPairs:
    pairs = [
        [as_integer(k, f"an item of {what}") for k in as_list(pair, f"a pair of {what}")]
        for pair in as_list(value, what)
    ]
    named = [k for pair in pairs for k in pair]
    is_sound = len(set(named)) == len(named) and all(0 <= k < count for k in named)
    if not is_sound or any(len(pair) != 2 for pair in pairs):
        raise wrong(what, value, f"pairs of keypoints from 0 to {count - 1}, each named once")
    return tuple((left, right) for left, right in pairs)
