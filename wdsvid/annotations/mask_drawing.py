"""Drawing masks at output size: antialiased bilinear scaling, then rounding.

Only each mask's rectangle is touched, so a small mask costs little.
"""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsvid.annotations.masks import Mask
from wdsvid.media.read.strips import Strip

_ONE = 254  # The sum of a pixel's weights: it fits a byte, and a half of it is exact.


class _Scaler:
    """Along one axis, the source pixels under each pixel of the scaled piece, and their weights."""

    def __init__(self, strip: Strip, extent: int) -> None:
        self._strip = strip
        step = (strip.stop - strip.start) / strip.length
        radius = max(step, 1)
        centres = strip.start + step * (np.arange(strip.length) + 0.5)
        first = np.floor(centres - radius + 0.5).astype(np.int64)
        sources = first + np.arange(ceil(2 * radius) if strip.is_scaled else 1)[:, None]
        weights = np.maximum(1 - np.abs(sources + 0.5 - centres) / radius, 0)
        weights *= (sources >= 0) & (sources < extent)
        totals = np.rint(np.cumsum(weights, axis=0) * _ONE / weights.sum(axis=0))
        self._sources = sources
        self._weights = np.diff(totals, axis=0, prepend=0).astype(np.uint8)

    def touched(self, position: int, start: int, length: int) -> tuple[slice, slice]:
        """The part of the piece that shows and that these source pixels affect, and its place."""
        strip = self._strip
        shown, place = strip.slices(position)
        low = int(self._sources[-1].searchsorted(start))
        high = int(self._sources[0].searchsorted(start + length))
        if strip.reversed:
            low, high = strip.length - high, strip.length - low
        low = max(low, shown.start)
        high = max(min(high, shown.stop), low)
        shift = place.start - shown.start
        piece = (
            slice(strip.length - high, strip.length - low) if strip.reversed else slice(low, high)
        )
        return piece, slice(low + shift, high + shift)

    def reach(self, piece: slice) -> tuple[int, int]:
        """Where the source pixels under `piece` start and stop."""
        return self._sources.item(0, piece.start), self._sources.item(-1, piece.stop - 1) + 1

    def scale(self, rows: NDArray[np.uint8], start: int, piece: slice, dtype: Any) -> NDArray[Any]:
        """Scale along the first axis. `rows` begin at source pixel `start`; all else is empty."""
        sources = self._sources[:, piece] - start
        weights = self._weights[:, piece] * ((sources >= 0) & (sources < len(rows)))
        taps = rows.take(sources, axis=0, mode="clip").astype(dtype, copy=False)
        taps *= weights.astype(dtype)[:, :, None]  # Mixed types would take four times as long.
        total: NDArray[Any] = taps.sum(axis=0, dtype=dtype)
        return total


def draw_masks(
    masks: Sequence[Mask | None], x: Strip, y: Strip, size: tuple[int, int], out: NDArray[np.uint8]
) -> None:
    """Draw the masks of frames of `size` into zeroed `out`, just where the pixels went."""
    across, down = _Scaler(x, size[0]), _Scaler(y, size[1])
    for position, mask in enumerate(masks):
        if mask is None:
            continue
        columns, out_columns = across.touched(position, mask.left, mask.width)
        rows, out_rows = down.touched(position, mask.top, mask.height)
        if columns.start == columns.stop or rows.start == rows.stop:
            continue
        if x.is_scaled or y.is_scaled:
            top, bottom = down.reach(rows)
            top = max(top, mask.top)
            pixels = mask.pixels(slice(top - mask.top, bottom - mask.top))
            levels = down.scale(pixels, top, rows, np.uint8)
            levels = across.scale(np.ascontiguousarray(levels.T), mask.left, columns, np.uint16)
            piece = (levels > _ONE * _ONE // 2).view(np.uint8).T
        else:
            top, left = y.start - mask.top, x.start - mask.left
            pixels = mask.pixels(slice(rows.start + top, rows.stop + top))
            piece = pixels[:, columns.start + left : columns.stop + left]
        out[position, out_rows, out_columns] = piece[
            :: -1 if y.reversed else 1, :: -1 if x.reversed else 1
        ]
