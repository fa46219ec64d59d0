"""Where a source's pixels land after any chain of resizes, crops, flips and warps."""

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from math import ceil, sqrt
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

# Scaling to this many times the final size, and then interpolating, filters as one resize would.
_OVERSIZE = sqrt(2)
_WORTH_SCALING = 0.9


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

    def mapped(self, scale: float, offset: Floats, size: int) -> "Axis":
        ends = (self.low, self.high) if scale > 0 else (self.high, self.low)
        low, high = (np.minimum(np.maximum(end * scale + offset, 0), size) for end in ends)
        return Axis(size, self.scale * scale, self.offset * scale + offset, low, high)

    def select(self, positions: NDArray[Any]) -> "Axis":
        if len(self.offset) == 1:
            return self
        return replace(
            self, offset=self.offset[positions], low=self.low[positions], high=self.high[positions]
        )

    def map(self, ends: Floats) -> Floats:
        """Map (frames, N, 2) pairs of positions, and clip them to what shows."""
        moved = np.sort(self.scale * ends + self.offset[:, None, None], axis=2)
        return np.clip(moved, self.low[:, None, None], self.high[:, None, None])


@dataclass(frozen=True, eq=False)
class Warp:
    """An affine matrix, for all frames or for each, and what is done to the picture after it."""

    matrices: Floats
    x: Axis
    y: Axis
    is_filtered: bool = False  # The picture was shrunk for it, with antialiasing.

    @property
    def applied(self) -> Floats:
        return _matrices(self.x, self.y) @ self.matrices

    def select(self, positions: NDArray[Any]) -> "Warp":
        matrices = self.matrices[positions] if len(self.matrices) > 1 else self.matrices
        return Warp(matrices, self.x.select(positions), self.y.select(positions), self.is_filtered)


@dataclass(frozen=True, eq=False)
class Geometry:
    """A decoder can draw `x` and `y` directly. Any `warps` are applied to what it has drawn."""

    x: Axis
    y: Axis
    pixel_aspect: Fraction  # Width over height of one output pixel.
    warps: tuple[Warp, ...] = ()

    @classmethod
    def whole(cls, width: int, height: int, pixel_aspect: Fraction = Fraction(1)) -> Self:
        return cls(Axis.whole(width), Axis.whole(height), pixel_aspect)

    @property
    def width(self) -> int:
        return self._last.x.size

    @property
    def height(self) -> int:
        return self._last.y.size

    @property
    def rows(self) -> int:
        """1 if all frames share it, else their number."""
        rows = max(len(self.x.offset), len(self.y.offset))
        return max([rows, *(len(warp.applied) for warp in self.warps)])

    @property
    def matrices(self) -> Floats:
        """(rows, 3, 3), from source positions to output positions."""
        return reduce(lambda m, warp: warp.applied @ m, self.warps, _matrices(self.x, self.y))

    @property
    def unwarped(self) -> "Geometry":
        return Geometry(self.x, self.y, self.pixel_aspect)

    @property
    def warps_alone(self) -> "Geometry":
        return replace(self, x=Axis.whole(self.x.size), y=Axis.whole(self.y.size))

    def scaled_first(self) -> "Geometry":
        """The same, but where a warp shrinks, the decoder does most of that: it is far quicker."""
        if not self.warps:
            return self
        first, *rest = self.warps
        ratio = _OVERSIZE * np.linalg.norm(first.applied[:, :2, :2], 2, axis=(1, 2)).max()
        if ratio > _WORTH_SCALING:
            return self
        x, y = (axis.resized(ceil(axis.size * ratio)) for axis in (self.x, self.y))
        back = np.diag([self.x.size / x.size, self.y.size / y.size, 1])
        warp = Warp(first.matrices @ back, first.x, first.y, is_filtered=True)
        return Geometry(x, y, self.pixel_aspect, (warp, *rest))

    def resized(self, width: int, height: int) -> "Geometry":
        return self._ending(self._last.x.resized(width), self._last.y.resized(height), Fraction(1))

    def window(self, left: ArrayLike, top: ArrayLike, width: int, height: int) -> "Geometry":
        """Crop. Whatever lies outside the present picture is padding."""
        x, y = self._last.x.window(left, width), self._last.y.window(top, height)
        return self._ending(x, y, self.pixel_aspect)

    def flipped(self) -> "Geometry":
        return self._ending(self._last.x.flipped(), self._last.y, self.pixel_aspect)

    def aligned(self, matrices: Floats, width: int, height: int) -> "Geometry | None":
        """As `warped`, but only for matrices that turn nothing and share their scales."""
        scales = np.diag(matrices[0, :2, :2])
        if (matrices[:, :2, :2] != np.diag(scales)).any():
            return None
        x = self._last.x.mapped(scales[0], matrices[:, 0, 2], width)
        y = self._last.y.mapped(scales[1], matrices[:, 1, 2], height)
        return self._ending(x, y, Fraction(1))

    def warped(self, matrices: Floats, width: int, height: int) -> "Geometry":
        # Only the part of the picture that some frame takes is drawn beforehand.
        inverse = np.linalg.inv(matrices).astype(np.float64)
        taken = _hulls(inverse, np.array([[[0.0, 0, width, height]]]))[:, 0]
        reach = 2 * max(np.abs(inverse[:, :2, :2]).max(), 1)
        size = np.array([self.width, self.height])
        low = np.floor(taken[:, :2].min(axis=0) - reach).clip(0, size - 1).astype(int)
        high = np.ceil(taken[:, 2:].max(axis=0) + reach).clip(low + 1, size).astype(int)
        cut = self.window(low[0], low[1], *(high - low).tolist())
        back = np.array([[1, 0, low[0]], [0, 1, low[1]], [0, 0, 1]])
        warp = Warp(matrices @ back, Axis.whole(width), Axis.whole(height))
        return Geometry(cut.x, cut.y, Fraction(1), (*cut.warps, warp))

    def for_source(self, old: tuple[int, int], new: tuple[int, int]) -> "Geometry":
        """The same view of the same scene, which is stored at the size `new` and not `old`."""
        x = replace(self.x, scale=self.x.scale * (old[0] / new[0]))
        return replace(self, x=x, y=replace(self.y, scale=self.y.scale * (old[1] / new[1])))

    def select(self, positions: NDArray[Any]) -> "Geometry":
        if not self.warps and len(self.x.offset) == len(self.y.offset) == 1:
            return self
        warps = tuple(warp.select(positions) for warp in self.warps)
        x, y = self.x.select(positions), self.y.select(positions)
        return Geometry(x, y, self.pixel_aspect, warps)

    def map_boxes(self, boxes: Floats) -> Floats:
        """Map (x1, y1, x2, y2) boxes, frames first. One that is missing or unseen becomes 0."""
        mapped = _clipped(self.x, self.y, boxes.reshape(self.rows, -1, 4))
        for warp in self.warps:
            mapped = _clipped(warp.x, warp.y, _hulls(warp.matrices, mapped))
        return np.nan_to_num(mapped).reshape(boxes.shape)

    @property
    def _last(self) -> "Warp | Geometry":
        return self.warps[-1] if self.warps else self

    def _ending(self, x: Axis, y: Axis, pixel_aspect: Fraction) -> "Geometry":
        if not self.warps:
            return Geometry(x, y, pixel_aspect)
        warps = *self.warps[:-1], Warp(self.warps[-1].matrices, x, y)
        return Geometry(self.x, self.y, pixel_aspect, warps)


def has_area(boxes: Floats) -> NDArray[np.bool_]:
    return (boxes[..., 2] > boxes[..., 0]) & (boxes[..., 3] > boxes[..., 1])


def map_points(matrices: Floats, points: Floats) -> Floats:
    """Map (frames, N, 2) points."""
    turned = np.einsum("...ij,...nj->...ni", matrices[:, :2, :2], points)
    return np.asarray(turned + matrices[:, None, :2, 2])


def _matrices(x: Axis, y: Axis) -> Floats:
    matrices = np.tile(np.diag([x.scale, y.scale, 1]), (max(len(x.offset), len(y.offset)), 1, 1))
    matrices[:, 0, 2], matrices[:, 1, 2] = x.offset, y.offset
    return matrices


def _clipped(x: Axis, y: Axis, boxes: Floats) -> Floats:
    mapped = np.empty(boxes.shape)
    mapped[..., 0::2], mapped[..., 1::2] = x.map(boxes[..., 0::2]), y.map(boxes[..., 1::2])
    return np.where((has_area(boxes) & has_area(mapped))[..., None], mapped, np.nan)


def _hulls(matrices: Floats, boxes: Floats) -> Floats:
    pairs = [0, 1], [2, 1], [0, 3], [2, 3]
    corners = np.stack([map_points(matrices, boxes[..., pair]) for pair in pairs])
    return np.concatenate([corners.min(axis=0), corners.max(axis=0)], axis=-1)
