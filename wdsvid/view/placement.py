"""Turning a geometry into whole-pixel steps: cut the source, scale the cut, place it.

A scaler takes and gives whole pixels, but a crop of a resized picture rarely begins on a whole
source pixel. So a slightly larger piece is cut, with edges that land almost on whole output
pixels, and the excess is dropped after scaling.
"""

from dataclasses import replace
from functools import lru_cache
from math import ceil, floor, isclose

import numpy as np
from numpy.typing import NDArray

from wdsvid.media.read.strips import Strip
from wdsvid.media.streams import Picture
from wdsvid.view.geometry import Axis, Geometry

_FILTER_REACH = 2  # Pixels of context that the scaler needs beyond an edge.
_SEARCH = 24  # Output pixels beyond that, in which to look for a well-placed edge.

# Costs, as the misplacement in output pixels that would be as bad.
_EXCESS_COST = 0.001  # For each pixel scaled in vain.
_ODD_COST = 0.03  # Chroma drifts by up to a pixel across a piece of odd length.


def _axis_of(strip: Strip) -> Axis:
    scale = strip.length / (strip.stop - strip.start)
    offset = strip.shift + (scale * strip.stop if strip.reversed else -scale * strip.start)
    arrays = (values.astype(np.float64) for values in (offset, strip.low, strip.high))
    return Axis(strip.size, -scale if strip.reversed else scale, *arrays)


def really_applied(geometry: Geometry, strips: tuple[Strip, Strip]) -> Geometry:
    return replace(geometry, x=_axis_of(strips[0]), y=_axis_of(strips[1]))


def place(geometry: Geometry, picture: Picture, count: int) -> tuple[Strip, Strip]:
    """Return the strips along x and y for `count` frames, before any warp."""
    width, height = picture.upright_size
    _, mirror_x, mirror_y = picture.orientation
    return _strip(geometry.x, width, mirror_x, count), _strip(geometry.y, height, mirror_y, count)


def _strip(axis: Axis, extent: int, mirrored: bool, count: int) -> Strip:
    if len(axis.offset) == len(axis.low) == len(axis.high) == 1:
        numbers = axis.offset.item(), axis.low.item(), axis.high.item()
        return _still_strip(axis.size, axis.scale, numbers, extent, mirrored, count)
    return _best_strip(axis, extent, mirrored, count)


@lru_cache(maxsize=1024)
def _still_strip(
    size: int, scale: float, numbers: tuple[float, ...], extent: int, mirrored: bool, count: int
) -> Strip:
    """A dataset's videos have few sizes, so most samples repeat an earlier one's."""
    return _best_strip(Axis(size, scale, *np.array(numbers)[:, None]), extent, mirrored, count)


def _best_strip(axis: Axis, extent: int, mirrored: bool, count: int) -> Strip:
    is_reversed = axis.scale < 0
    forward = axis.flipped() if is_reversed else axis
    scale, offset = forward.scale, forward.offset
    low, high = _nearest(forward.low), _nearest(forward.high)
    first = min(max(float(((low - offset) / scale).min()), 0), extent - 1)
    last = max(min(float(((high - offset) / scale).max()), extent), first + 1)

    is_scaled = not isclose(scale, 1)
    reach = _FILTER_REACH / min(scale, 1) if is_scaled else 0
    steps = np.arange(2 + is_scaled * int(_SEARCH / min(scale, _SEARCH / 8)))
    starts = np.maximum(floor(first - reach + 1e-6) - steps, 0)[:, None]
    stops = np.minimum(ceil(last + reach - 1e-6) + steps, extent)[None, :]

    begins, ends = scale * starts + offset[0], scale * stops + offset[0]
    lengths = np.maximum(_nearest(ends) - _nearest(begins), 1)
    errors = np.maximum(np.abs(begins - _nearest(begins)), np.abs(ends - _nearest(ends)))
    costs = errors + _EXCESS_COST * lengths
    # Chroma is stored for pairs of pixels: the cut must begin on a pair, and had better end on one.
    costs += _ODD_COST * ((stops - starts) % 2 + lengths % 2)
    costs += np.where((extent - stops if mirrored else starts) % 2, np.inf, 0)
    i, j = np.unravel_index(costs.argmin(), costs.shape)
    start, stop, length = int(starts[i, 0]), int(stops[0, j]), int(lengths[i, j])

    shift = _nearest(scale * start + offset)
    # When a crop pans, rounding can leave a frame one pixel short of its edge.
    shift = np.where(high > low, np.minimum(np.maximum(shift, high - length), low), shift)
    high = np.where(high > low, np.minimum(high, shift + length), low)
    if is_reversed:
        shift, low, high = axis.size - shift - length, axis.size - high, axis.size - low
    shift, low, high = (np.broadcast_to(values, count) for values in (shift, low, high))
    return Strip(start, stop, length, is_reversed, axis.size, shift, low, high)


def _nearest(values: NDArray[np.floating]) -> NDArray[np.int64]:
    return np.floor(values + 0.5).astype(np.int64)
