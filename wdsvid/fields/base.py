"""What every kind of field has: a lazy `Field` before `Decode`, and a `Kind` of tensor after it."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from wdsvid.errors import UsageError
from wdsvid.fields.plan import ReadPlan
from wdsvid.view.geometry import Geometry
from wdsvid.view.video import Video

Size = tuple[int, int]  # Width and height.
Frames = tuple[int, ...]  # (frames,) or (clips, frames).


@dataclass(frozen=True)
class Kind:
    """How a decoded value follows the view. This one stays as it is."""

    is_spatial: ClassVar[bool] = False

    def moved(self, values: Any, geometry: Geometry, size: Size) -> Any:
        """After `geometry` is applied to a picture of `size`."""
        return values

    def selected(self, values: Any, positions: NDArray[np.int64], frames: Frames) -> Any:
        """Only these of the `frames`, counted end to end. Rows of `positions` are clips."""
        return values

    def in_clips(self, values: Any, frames: Frames) -> Any:
        return values

    def check(self, values: Any, frames: Frames, geometry: Geometry) -> None:
        """Refuse what cannot be moved, since a user's stage may have put anything here."""


@dataclass(frozen=True)
class ByFrame(Kind):
    """A row for each frame."""

    def selected(self, values: Any, positions: NDArray[np.int64], frames: Frames) -> Any:
        if not (dimensions := frame_dimensions(values, frames)):
            raise UsageError(f"it is {tuple(values.shape)}, which is no row for each of {frames}.")
        is_flat = dimensions < len(frames)
        rows = torch.tensor(positions.ravel() if is_flat else positions)
        return bits(values).flatten(0, dimensions - 1)[rows].view(values.dtype)

    def in_clips(self, values: Any, frames: Frames) -> Any:
        return values.unflatten(0, frames) if values.shape[:1] == (prod(frames),) else values

    def check(self, values: Any, frames: Frames, geometry: Geometry) -> None:
        if self.is_spatial and geometry.rows > 1 and not frame_dimensions(values, frames):
            raise UsageError(
                f"it is {tuple(values.shape)}, and needs a row for each of {frames} frames to "
                "follow a crop that moves."
            )


Read = Callable[[], tuple[Any, Kind]]


class Field:
    """A value that is worked out from the final `video`, so that the two stay aligned."""

    def plan(self, video: Video, plan: ReadPlan) -> Read:
        """Tell `plan` what is needed, and return what makes the value once that is decoded."""
        raise NotImplementedError


def frame_dimensions(values: Any, frames: Frames) -> int:
    """How many of the first dimensions count the frames; 0 if none do."""
    if tuple(values.shape[: len(frames)]) == frames:
        return len(frames)
    return int(tuple(values.shape[:1]) == (prod(frames),))


def bits(values: torch.Tensor) -> torch.Tensor:
    """torch cannot index or flip its wider unsigned types, but can their signed twins."""
    signed = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
    return values.view(signed[values.dtype]) if values.dtype in signed else values


def like(values: torch.Tensor, numbers: NDArray[np.float64]) -> torch.Tensor:
    """`numbers` in the shape, type and place of `values`."""
    numbers = numbers if values.is_floating_point() else numbers.round()
    return torch.from_numpy(numbers).reshape(values.shape).to(values)


def as_floats(values: torch.Tensor) -> NDArray[np.float64]:
    return values.detach().cpu().double().numpy().copy()
