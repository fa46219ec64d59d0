"""Keypoints, as (..., K, 2) of x and y, or with a third number that is left as it is."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsvid.errors import UsageError
from wdsvid.fields.base import ByFrame, Frames, Size, as_floats, like
from wdsvid.view.geometry import Geometry, map_points


@dataclass(frozen=True)
class Keypoints(ByFrame):
    is_spatial = True

    def check(self, values: Any, frames: Frames, geometry: Geometry) -> None:
        if values.shape[-1:] not in ((2,), (3,)):
            raise UsageError(f"it is {tuple(values.shape)}, but keypoints are (..., 2 or 3).")
        super().check(values, frames, geometry)

    def selected(self, values: Any, positions: NDArray[np.int64], frames: Frames) -> Any:
        return values if values.ndim < 3 else super().selected(values, positions, frames)

    def moved(self, values: Any, geometry: Geometry, size: Size) -> Any:
        if not values.numel():
            return values
        points = as_floats(values).reshape(geometry.rows, -1, values.shape[-1])
        points[..., :2] = map_points(geometry.matrices, points[..., :2])
        return like(values, points)
