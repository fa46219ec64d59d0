"""Optical flow: pictures whose values are directions, and so turn with the picture."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from wdsvid.errors import SKIP_REMEDY, Error
from wdsvid.fields.base import Field, Kind, Read, Size
from wdsvid.fields.pictures import Pictures
from wdsvid.fields.plan import ReadPlan
from wdsvid.media.read.render import Canvas
from wdsvid.view.geometry import Floats, Geometry
from wdsvid.view.numbering import Numbering
from wdsvid.view.placement import place
from wdsvid.view.video import Video

_AT_REST = 128


@dataclass(frozen=True)
class Vectors(Pictures):
    padding: int = _AT_REST

    def moved_frames(self, frames: torch.Tensor, geometry: Geometry, size: Size) -> torch.Tensor:
        moved = super().moved_frames(frames, geometry, size)
        if not geometry.warps and geometry.x.scale > 0:
            return moved
        vectors = torch.unflatten(moved, 1, (-1, 2))
        turns = np.broadcast_to(_turns(geometry.matrices), (len(vectors), 2, 2))
        out = torch.empty_like(vectors)
        for stack, turn, target in zip(vectors, turns, out, strict=True):
            for pair, result in zip(stack, target, strict=True):
                x, y = pair.float() - 127.5
                for (by_x, by_y), plane in zip(turn.tolist(), result, strict=True):
                    plane.copy_((by_x * x + by_y * y + 127.5).round().clamp(0, 255))
        return out.flatten(1, 2)


def _turns(matrices: Floats) -> Floats:
    """The rotation or mirroring in each. Resizing leaves the coded values as they are."""
    left, _, right = np.linalg.svd(matrices[:, :2, :2])
    return np.asarray(left @ right)


@dataclass(frozen=True)
class Flow(Field):
    consecutive: int

    def plan(self, video: Video, plan: ReadPlan) -> Read:
        media, view = video.media, video.view
        if not media.flow:
            raise Error(f"it was packed without flow. {SKIP_REMEDY}")
        numbering, available = Numbering.of(media), len(media.flow[0].frames)
        firsts = numbering.to_listed(view.frames)
        if firsts.max() > available:  # The last frame has no flow of its own, and borrows.
            raise Error(
                f"it has flow for {available} frames, not for frame {firsts.max()}. {SKIP_REMEDY}"
            )
        wanted = firsts[:, None] + np.arange(self.consecutive)
        wanted = np.minimum(wanted, min(available, numbering.listed) - 1).ravel()
        geometry = view.geometry.select(np.arange(len(video)).repeat(self.consecutive))
        sheet = plan.sheet((len(wanted), 2, video.height, video.width), padding=_AT_REST)
        for axis, stream in enumerate(media.flow):
            sizes = media.video.picture.upright_size, stream.picture.upright_size
            strips = place(geometry.for_source(*sizes), stream.picture, len(wanted))
            canvas = Canvas(stream.picture, wanted, strips, layout="grey")
            sheet.draw(stream, canvas, np.s_[:, axis : axis + 1])

        def read() -> tuple[Any, Kind]:
            for axis, scale in enumerate((geometry.x.scale, geometry.y.scale)):
                if scale < 0:  # In a mirror, things move the other way.
                    np.subtract(255, sheet.pixels[:, axis], out=sheet.pixels[:, axis])
            return sheet.pixels.reshape(len(video), -1, *sheet.pixels.shape[1:]), Vectors()

        return read
