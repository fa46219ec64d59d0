"""Keypoints, as (..., K, 2) of x and y, or with a third number: a score or a visibility."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsvid.annotations.keypoints import mirror_order
from wdsvid.errors import UsageError
from wdsvid.fields.base import ByFrame, Field, Frames, Read, Size, as_floats, like
from wdsvid.fields.chosen import Chosen
from wdsvid.fields.plan import ReadPlan
from wdsvid.view.geometry import Floats, Geometry, has_area, map_points
from wdsvid.view.video import Video

_SPECK = np.array([-1e-3, -1e-3, 1e-3, 1e-3])  # A point shows if this box around it does.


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


@dataclass(frozen=True)
class Landmarks(Keypoints):
    """A part's own. Left and right swap in a mirror, and one out of sight has 0 as its third."""

    orders: tuple[tuple[int, ...], ...]  # For each object, its points' order in a mirror.

    def check(self, values: Any, frames: Frames, geometry: Geometry) -> None:
        super().check(values, frames, geometry)
        shape = np.shape(self.orders)[len(self.orders) == 1 :]
        if tuple(values.shape[-1 - len(shape) : -1]) != shape:
            raise UsageError(
                f"it is {tuple(values.shape)}, no longer the points that Decode gave, so left and "
                "right are not known. Change it after the last geometry stage."
            )

    def moved(self, values: Any, geometry: Geometry, size: Size) -> Any:
        return like(values, self.mapped(as_floats(values), geometry))

    def mapped(self, given: Floats, geometry: Geometry) -> Floats:
        matrices, orders = geometry.matrices, np.array(self.orders)
        points = given.reshape(geometry.rows, -1, given.shape[-1]).copy()
        is_missing, places = ~points.any(axis=-1), points[..., :2]
        is_seen = has_area(geometry.map_boxes(np.tile(places, 2) + _SPECK))
        points[..., :2] = map_points(matrices, places)
        points[~is_seen, 2:] = points[is_missing] = 0
        points = points.reshape(geometry.rows, -1, *orders.shape, given.shape[-1])
        is_mirror = np.linalg.det(matrices) < 0
        points[is_mirror] = points[is_mirror][:, :, np.arange(len(orders))[:, None], orders]
        return points.reshape(given.shape)


def landmarks_of(chosen: Chosen) -> Landmarks:
    pairs = [part.flip_pairs for part in chosen.parts] + [()] * (chosen.places - len(chosen.parts))
    return Landmarks(tuple(mirror_order(its, chosen.keypoint_count) for its in pairs))


@dataclass(frozen=True)
class PartKeypoints(Field):
    chosen: Chosen

    def plan(self, video: Video, plan: ReadPlan) -> Read:
        kind = landmarks_of(self.chosen)
        points = kind.mapped(self.chosen.keypoints(video.view.frames), plan.applied)
        rows = points.astype(np.float32).reshape(len(video), *self.chosen.shape, -1, 3)
        return lambda: (rows, kind)
