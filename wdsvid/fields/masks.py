"""Masks: a part's own, or a user's of 0 and 1, of ids, or of soft values."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from wdsvid.annotations.mask_drawing import draw_masks
from wdsvid.annotations.tracks import stored_masks
from wdsvid.fields.base import Field, Frames, Kind, Read, Size, bits
from wdsvid.fields.chosen import Chosen
from wdsvid.fields.pictures import Pictures
from wdsvid.fields.plan import ReadPlan
from wdsvid.media.buffers import allocate
from wdsvid.view.geometry import Geometry
from wdsvid.view.video import Video


@dataclass(frozen=True)
class Masks(Pictures):
    def selected(self, values: Any, positions: NDArray[np.int64], frames: Frames) -> Any:
        return values if values.ndim == 2 else super().selected(values, positions, frames)

    def in_clips(self, values: Any, frames: Frames) -> Any:
        return values if values.ndim == 2 else super().in_clips(values, frames)

    def moved_frames(self, frames: torch.Tensor, geometry: Geometry, size: Size) -> torch.Tensor:
        is_scaled = abs(geometry.x.scale) != 1 or abs(geometry.y.scale) != 1
        if not (is_scaled or geometry.warps or self.size(frames) != size):
            return super().moved_frames(frames, geometry, size)
        if ((bits(frames) == 0) | (bits(frames) == 1)).all():
            top = 254 if geometry.warps else 1  # A warp rounds more than once.
            levels = super().moved_frames(frames.to(torch.uint8) * top, geometry, size)
            return (levels > top // 2).to(frames.dtype)
        # A blend of two ids would be a third.
        kind = replace(self, is_nearest=not frames.is_floating_point())
        return Pictures.moved_frames(kind, frames, geometry, size)


@dataclass(frozen=True)
class PartMasks(Field):
    chosen: Chosen

    def plan(self, video: Video, plan: ReadPlan) -> Read:
        each = [stored_masks(part, video.view.frames) for part in self.chosen.parts]
        size, strips = (video.height, video.width), plan.strips

        def read() -> tuple[Any, Kind]:
            out = allocate((len(video), self.chosen.places, *size), zeroed=True)
            for place, masks in enumerate(each):
                draw_masks(masks, *strips, video.media.video.picture.upright_size, out[:, place])
            return out.reshape(len(video), *self.chosen.shape, *size), Masks()

        return read
