"""Moving tensors that are pictures of the scene: pixels, flow and masks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import interpolate

from wdsvid.errors import UsageError
from wdsvid.fields.base import ByFrame, Frames, Size, bits
from wdsvid.view.geometry import Axis, Geometry
from wdsvid.view.warping import warp_pictures

_PLANES_AT_ONCE = 3  # In floats, a whole clip would take four times its memory.


@dataclass(frozen=True)
class Pictures(ByFrame):
    channel_axis: int = -3
    is_nearest: bool = False
    padding: int = 0
    is_joined: bool = False  # `StackFrames` has merged its frames with other dimensions.
    bit_depth: int = 16  # If it is held as uint16.

    is_spatial = True

    def planes(self, values: torch.Tensor) -> torch.Tensor:
        """As (..., H, W), with frames outermost."""
        return values if self.channel_axis == -3 else values.movedim(self.channel_axis, -3)

    def from_planes(self, planes: torch.Tensor) -> torch.Tensor:
        if self.channel_axis == -3:
            return planes
        return planes.movedim(-3, self.channel_axis).contiguous()

    def size(self, values: torch.Tensor) -> Size:
        height, width = self.planes(values).shape[-2:]
        return width, height

    def check(self, values: Any, frames: Frames, geometry: Geometry) -> None:
        if values.ndim < 2:
            raise UsageError(f"it is {tuple(values.shape)}, which is no picture.")
        if self.channel_axis == -1 and values.shape[-1] > 4:
            raise UsageError(f"it is {tuple(values.shape)}; keep the layout that Decode gives.")
        if self.padding and values.dtype != torch.uint8:
            raise UsageError("geometry stages must come before Normalize changes it.")
        if not self.is_joined:
            super().check(values, frames, geometry)

    def selected(self, values: Any, positions: NDArray[np.int64], frames: Frames) -> Any:
        if self.is_joined:
            raise UsageError("choose its frames before StackFrames joins them.")
        return super().selected(values, positions, frames)

    def moved(self, values: Any, geometry: Geometry, size: Size) -> Any:
        planes = self.planes(values)
        rows = geometry.rows
        frames = planes.reshape(rows, planes.shape[:-2].numel() // rows, *planes.shape[-2:])
        moved = self.moved_frames(frames, geometry, size)
        return self.from_planes(moved.reshape(*planes.shape[:-2], *moved.shape[2:]))

    def moved_frames(self, frames: torch.Tensor, geometry: Geometry, size: Size) -> torch.Tensor:
        """Of (rows, planes, H, W). A step resizes, or moves by whole pixels, and so is exact."""
        scaled = round(size[1] * abs(geometry.y.scale)), round(size[0] * abs(geometry.x.scale))
        frames = _placed(_resized(frames, scaled, self.is_nearest), geometry, self.padding)
        for warp in geometry.warps:
            is_narrow = frames.dtype in (torch.float16, torch.bfloat16)
            array = (frames.float() if is_narrow else frames).detach().cpu().numpy()
            warped = warp_pictures(array, warp, self.padding, self.is_nearest)
            frames = torch.from_numpy(warped).to(frames)
        return frames


def _resized(frames: torch.Tensor, size: tuple[int, int], is_nearest: bool) -> torch.Tensor:
    if frames.shape[2:] == size:
        return frames
    if is_nearest:
        rows, columns = (
            (2 * torch.arange(new, device=frames.device) + 1) * old // (2 * new)
            for old, new in zip(frames.shape[2:], size, strict=True)
        )
        return bits(frames)[:, :, rows[:, None], columns].view(frames.dtype)
    out = frames.new_empty((*frames.shape[:2], *size))
    planes, targets = frames.flatten(0, 1), out.flatten(0, 1)
    for start in range(0, len(planes), _PLANES_AT_ONCE):
        some = slice(start, start + _PLANES_AT_ONCE)
        scaled = interpolate(planes[None, some].float(), size, mode="bilinear", antialias=True)[0]
        targets[some] = (scaled if frames.is_floating_point() else scaled.round()).to(out.dtype)
    return out


def _placed(frames: torch.Tensor, geometry: Geometry, padding: int) -> torch.Tensor:
    dtype, x, y = frames.dtype, geometry.x, geometry.y
    frames = bits(frames).flip(3) if x.scale < 0 else bits(frames)
    rows, columns = (
        _slices(*one, len(frames)) for one in zip((y, x), frames.shape[2:], strict=True)
    )
    whole = [(slice(0, length),) * 2 for length in frames.shape[2:]]
    if (y.size, x.size) == frames.shape[2:] and all(
        [*pair] == whole for pair in zip(rows, columns, strict=True)
    ):
        return frames.view(dtype)
    out = frames.new_full((*frames.shape[:2], y.size, x.size), padding)
    for frame, target, (down, out_y), (across, out_x) in zip(
        frames, out, rows, columns, strict=True
    ):
        target[:, out_y, out_x] = frame[:, down, across]
    return out.view(dtype)


def _slices(axis: Axis, length: int, count: int) -> list[tuple[slice, slice]]:
    """For each frame, what to take and where to put it."""
    shift = axis.offset - length * (axis.scale < 0)
    rows = np.rint(np.stack([shift, axis.low, axis.high], axis=1)).astype(int)
    rows[:, 0] = np.minimum(np.maximum(rows[:, 0], rows[:, 2] - length), rows[:, 1])
    return [
        (slice(low - by, high - by), slice(low, high))
        for by, low, high in np.broadcast_to(rows, (count, 3)).tolist()
    ]
