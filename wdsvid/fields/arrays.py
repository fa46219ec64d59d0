"""Stored arrays: with a row for each frame, with rows at a rate, or with no time axis."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from wdsvid.errors import UsageError
from wdsvid.fields.base import ByFrame, Field, Frames, Kind, Read
from wdsvid.fields.plan import ReadPlan
from wdsvid.shards.format.stored_fields import RecordedClip, StoredArray
from wdsvid.view.geometry import Geometry
from wdsvid.view.video import Video
from wdsvid.view.view import View

BOUND = (
    "it was computed from one clip, which its layer records. Leave sampling and geometry out, or "
    "compute a layer with them."
)


@dataclass(frozen=True)
class OfClip(Kind):
    """It was computed from these very frames and pixels, as latents are."""

    is_spatial = True

    def check(self, values: Any, frames: Frames, geometry: Geometry) -> None:
        raise UsageError(BOUND)

    def selected(self, values: Any, positions: NDArray[np.int64], frames: Frames) -> Any:
        raise UsageError(BOUND)


@dataclass(frozen=True)
class RecordedTransform(Field):
    clip: RecordedClip

    def plan(self, video: Video, plan: ReadPlan) -> Read:
        shape = np.shape(self.clip.frame_indices)
        matrices = np.resize(self.clip.matrices, (*shape, 3, 3)).astype(np.float32)
        return lambda: (matrices, OfClip())


def view_of_clip(clip: RecordedClip, whole: Geometry) -> View:
    frames, (width, height) = np.array(clip.frame_indices, np.int64), clip.size
    geometry = whole
    if width:
        aligned = whole.aligned(clip.matrices, width, height)
        geometry = aligned or whole.warped(clip.matrices, width, height)
    return View(frames.ravel(), geometry, len(frames) if frames.ndim > 1 else None, clip.rate)


@dataclass(frozen=True)
class ArrayRows(Field):
    stored: StoredArray
    window: tuple[int, int] | None  # Rows before each frame's own, and from it on.

    def plan(self, video: Video, plan: ReadPlan) -> Read:
        stored = self.stored
        rows = stored.rows_of(video.view.frames) if has_time(stored) else None
        if rows is not None and self.window:
            before, after = self.window
            rows = (rows[:, None] + np.arange(-before, after)).clip(0, stored.shape[0] - 1)
        plan.fetch(partial(stored.prefetch, rows))

        def read() -> tuple[Any, Kind]:
            values = torch.from_numpy(stored.read(rows))
            values = values.view(torch.bfloat16) if stored.is_bfloat16 else values
            return values, OfClip() if stored.clip else Kind() if rows is None else ByFrame()

        return read


def has_time(stored: StoredArray) -> bool:
    return stored.per_frame or stored.rate is not None
