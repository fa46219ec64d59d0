"""Where a source's pixels land after any chain of resizes, crops, paddings and flips."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Axis:
    """Source position p lands at ``scale * p + offset``, and shows if within `low` to `high`.

    The arrays hold one value for all frames, or one for each frame if a crop pans.
    """

    size: int
    scale: float
    offset: Floats
    low: Floats
    high: Floats

    @classmethod
    def whole(cls, size: int) -> Self:
        return cls(size, 1.0, np.zeros(1), np.zeros(1), np.full(1, float(size)))

    def resized(self, size: int) -> "Axis":
        ratio = size / self.size
        return Axis(
            size, self.scale * ratio, self.offset * ratio, self.low * ratio, self.high * ratio
        )

    def window(self, start: ArrayLike, size: int) -> "Axis":
        shift = np.asarray(start, np.float64)
        low, high = np.clip(self.low - shift, 0, size), np.clip(self.high - shift, 0, size)
        return Axis(size, self.scale, self.offset - shift, low, high)

    def flipped(self) -> "Axis":
        size = self.size
        return Axis(size, -self.scale, size - self.offset, size - self.high, size - self.low)

    def select(self, positions: NDArray[Any]) -> "Axis":
        if len(self.offset) == 1:
            return self
        return replace(
            self, offset=self.offset[positions], low=self.low[positions], high=self.high[positions]
        )

    def map(self, ends: Floats) -> Floats:
        """Map each frame's pair of positions, and clip them to what shows."""
        moved = np.sort(self.scale * ends + self.offset[:, None], axis=1)
        return np.clip(moved, self.low[:, None], self.high[:, None])


@dataclass(frozen=True, eq=False)
class Geometry:
    x: Axis
    y: Axis
    pixel_aspect: Fraction  # Width over height of one output pixel.

    @classmethod
    def whole(cls, width: int, height: int, pixel_aspect: Fraction) -> Self:
        return cls(Axis.whole(width), Axis.whole(height), pixel_aspect)

    @property
    def width(self) -> int:
        return self.x.size

    @property
    def height(self) -> int:
        return self.y.size

    def resized(self, width: int, height: int) -> "Geometry":
        return Geometry(self.x.resized(width), self.y.resized(height), Fraction(1))

    def window(self, left: ArrayLike, top: ArrayLike, width: int, height: int) -> "Geometry":
        """Crop. Whatever lies outside the present picture is padding."""
        return replace(self, x=self.x.window(left, width), y=self.y.window(top, height))

    def flipped(self) -> "Geometry":
        return replace(self, x=self.x.flipped())

    def select(self, positions: NDArray[Any]) -> "Geometry":
        return replace(self, x=self.x.select(positions), y=self.y.select(positions))

    def map_boxes(self, boxes: Floats) -> Floats:
        """Map one (x1, y1, x2, y2) box a frame. One that is missing or out of sight becomes 0."""
        mapped = np.empty(boxes.shape)
        mapped[:, 0::2], mapped[:, 1::2] = self.x.map(boxes[:, 0::2]), self.y.map(boxes[:, 1::2])
        return np.where(has_area(mapped)[:, None], mapped, 0.0)


def has_area(boxes: Floats) -> NDArray[np.bool_]:
    return (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
