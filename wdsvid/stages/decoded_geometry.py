"""Applying one geometry stage to a sample that is already tensors."""

from fractions import Fraction

import numpy as np
import torch
from torch.nn.functional import interpolate

from wdsvid.errors import UsageError
from wdsvid.samples.batches import PIXEL_ASPECT
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.motion import AT_REST
from wdsvid.view.geometry import Axis, Geometry


def geometry_of(sample: Sample) -> Geometry:
    video = sample["video"]
    if (
        not torch.is_tensor(video)
        or video.ndim != 4
        or (video.shape[3] == 3 and video.shape[1] > 4)
    ):
        raise UsageError("geometry stages need `video` as Decode gives it, a (T, C, H, W) tensor.")
    pixel_aspect = Fraction(sample.get(PIXEL_ASPECT) or 1)
    return Geometry.whole(video.shape[3], video.shape[2], pixel_aspect)


def apply_geometry(geometry: Geometry, sample: Sample) -> None:
    """A stage resizes and then moves by whole pixels, so this is exact, or within half a pixel."""
    height, width = sample["video"].shape[2:]
    size = round(height * abs(geometry.y.scale)), round(width * abs(geometry.x.scale))
    sample["video"] = _placed(_resized(sample["video"], size), geometry)
    for name, at_rest in AT_REST.items():
        if name in sample:
            if sample[name].dtype != torch.uint8:
                raise UsageError(f"geometry stages must come before Normalize changes `{name}`.")
            stacks = _placed(_resized(sample[name].flatten(1, 2), size), geometry, at_rest)
            sample[name] = stacks.view(*sample[name].shape[:3], *stacks.shape[2:])
    if "flow" in sample and geometry.x.scale < 0:
        sample["flow"][:, :, 0] = 255 - sample["flow"][:, :, 0]
    if "masks" in sample:
        masks = _resized(sample["masks"][:, None].float(), size).round().to(sample["masks"].dtype)
        sample["masks"] = _placed(masks, geometry)[:, 0]
    if "boxes" in sample:
        boxes = geometry.map_boxes(sample["boxes"].double().cpu().numpy())
        sample["boxes"] = torch.from_numpy(boxes).to(sample["boxes"])
    sample[PIXEL_ASPECT] = str(geometry.pixel_aspect)


def _resized(frames: torch.Tensor, size: tuple[int, int]) -> torch.Tensor:
    if frames.shape[2:] == size:
        return frames
    out = frames.new_empty((*frames.shape[:2], *size))
    for frame, target in zip(frames[:, None], out[:, None], strict=True):
        scaled = interpolate(frame.float(), size, mode="bilinear", antialias=True)
        target.copy_(scaled if frames.is_floating_point() else scaled.round())
    return out


def _placed(frames: torch.Tensor, geometry: Geometry, padding: int = 0) -> torch.Tensor:
    if geometry.x.scale < 0:
        frames = frames.flip(3)
    out = frames.new_full((*frames.shape[:2], geometry.height, geometry.width), padding)
    rows = _slices(geometry.y, frames.shape[2], len(frames))
    columns = _slices(geometry.x, frames.shape[3], len(frames))
    for frame, target, (y, out_y), (x, out_x) in zip(frames, out, rows, columns, strict=True):
        target[:, out_y, out_x] = frame[:, y, x]
    return out


def _slices(axis: Axis, length: int, count: int) -> list[tuple[slice, slice]]:
    """For each frame, what to take and where to put it."""
    shift = axis.offset - length * (axis.scale < 0)
    rows = np.rint(np.stack([shift, axis.low, axis.high], axis=1)).astype(int)
    rows[:, 0] = np.minimum(np.maximum(rows[:, 0], rows[:, 2] - length), rows[:, 1])
    return [
        (slice(low - by, high - by), slice(low, high))
        for by, low, high in np.broadcast_to(rows, (count, 3)).tolist()
    ]
