"""Boxes, as (..., 4) of x1, y1, x2, y2. One that is missing or out of sight is all zero."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsvid.errors import UsageError
from wdsvid.fields.base import ByFrame, Field, Frames, Read, Size, as_floats, like
from wdsvid.fields.chosen import Chosen
from wdsvid.fields.plan import ReadPlan
from wdsvid.view.geometry import Geometry
from wdsvid.view.video import Video


@dataclass(frozen=True)
class Boxes(ByFrame):
    is_spatial = True

    def check(self, values: Any, frames: Frames, geometry: Geometry) -> None:
        if values.shape[-1:] != (4,):
            raise UsageError(f"it is {tuple(values.shape)}, but boxes are (..., 4).")
        super().check(values, frames, geometry)

    def selected(self, values: Any, positions: NDArray[np.int64], frames: Frames) -> Any:
        return values if values.ndim == 1 else super().selected(values, positions, frames)

    def moved(self, values: Any, geometry: Geometry, size: Size) -> Any:
        return like(values, geometry.map_boxes(as_floats(values))) if values.numel() else values


@dataclass(frozen=True)
class PartBoxes(Field):
    chosen: Chosen

    def plan(self, video: Video, plan: ReadPlan) -> Read:
        boxes = plan.applied.map_boxes(self.chosen.boxes(video.view.frames)).astype(np.float32)
        return lambda: (boxes.reshape(len(video), *self.chosen.shape, 4), Boxes())
