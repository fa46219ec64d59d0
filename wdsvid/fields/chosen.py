"""`Chosen`: the parts whose boxes, masks and keypoints a sample gives."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wdsvid.annotations.tracks import Part, Track, given_annotated_frames
from wdsvid.view.geometry import Floats

Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Chosen:
    tracks: tuple[Track, ...]
    parts: tuple[Part, ...]  # One of each.
    keypoint_count: int
    # What the objects are padded to. For one person it is (), and arrays have no such dimension.
    shape: tuple[int, ...] = ()

    @property
    def places(self) -> int:
        return self.shape[0] if self.shape else 1

    def boxes(self, frames: Indices) -> Floats:
        """(T, places, 4), in the source's pixels; NaN where there is none."""
        boxes = np.full((len(frames), self.places, 4), np.nan)
        for place, part in enumerate(self.parts):
            boxes[:, place] = part.boxes(frames)
        return boxes

    def keypoints(self, frames: Indices) -> Floats:
        """(T, places, K, 3), in the source's pixels; all zero where there is none."""
        points = np.zeros((len(frames), self.places, self.keypoint_count, 3))
        for place, part in enumerate(self.parts):
            points[:, place, : part.keypoint_count] = part.keypoints(frames)
        points[np.isnan(points).any(axis=-1)] = 0
        return points

    def annotated(self, frames: Indices) -> NDArray[np.bool_]:
        flags = np.ones(len(frames), bool)
        for part in self.parts:
            if (given := given_annotated_frames(part)) is not None:
                flags &= np.isin(frames, given)
        return flags
