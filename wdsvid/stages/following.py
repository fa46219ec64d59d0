"""A crop that follows a track."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from math import inf
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from wdsvid.annotations.tracks import Part
from wdsvid.errors import SKIP_REMEDY, Error, UsageError, check_integer, check_pair
from wdsvid.samples.framing import around_boxes, onto_template
from wdsvid.samples.moving import frames_in, geometry_of
from wdsvid.samples.people import followed_parts
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import BuiltIn
from wdsvid.stages.functional import warp


@dataclass(frozen=True)
class TrackCrop(BuiltIn):
    """Crop each frame so that the chosen person keeps their place and size, or is aligned.

    It comes between `PickTrack` and `Decode`. Every field follows, what lies outside the picture is
    padding, and `Decode(transform=True)` gives the way back to the source.

    Frames with no box, or with fewer than two visible keypoints, are interpolated from the nearest
    that have them, also beyond the clip. Before the first and after the last of those, the crop
    stands still. A frame thus has the same crop in any clip, to within a pixel.

    Args:
        size: The size of the result: one side, or height and width.
        part: The part to follow. By default it is the first that `PickTrack` was given.
        margin: The room on each side of the box, as a share of its size. `align` does not use it.
        smooth: How many of the source's frames, around each one, steady the crop. 1 is none, and an
            even number counts as the next. Steady motion is followed without lag.
        align: For each of the part's keypoints, an (x, y) of the result from 0 to 1, or NaN to
            leave it out. The crop then also turns, to bring the keypoints as near to those places
            as it can without stretching.

    Examples:
        >>> face = [stages.PickTrack("face"), stages.SampleClip(16), stages.TrackCrop(96)]
        >>> stages.Compose([*face, stages.Decode()])(dataset[0])["video"].shape
        torch.Size([16, 3, 96, 96])
    """

    size: int | tuple[int, int]
    _: KW_ONLY
    part: str | None = None
    margin: float = 0.2
    smooth: int = 5
    align: ArrayLike | None = None

    phase = "lazy"
    edits_view = True

    def __post_init__(self) -> None:
        if isinstance(self.size, Sequence):
            check_pair("size", self.size)
        for side in self._sides:
            check_integer("size", side)
        check_integer("smooth", self.smooth, 0)
        if not isinstance(self.margin, Real) or not -0.5 < self.margin < inf:
            raise UsageError(f"margin is {self.margin!r}; give a share of the box, such as 0.2.")
        if self.align is not None:
            object.__setattr__(self, "align", _template(self.align))

    @property
    def _sides(self) -> Sequence[int]:
        return self.size if isinstance(self.size, Sequence) else (self.size, self.size)

    @property
    def _wanted(self) -> str:
        marks = "boxes" if self.align is None else "keypoints"
        return f"{marks} of the {self.part}" if self.part else marks

    def _follows(self, is_decoded: bool) -> Mapping[str, str]:
        return {"track": "PickTrack"}

    def _part(self, sample: Sample) -> Part | None:
        part: Part | None = sample["track"].get(self.part or next(iter(followed_parts(sample))))
        return (
            part
            if part and (part.has_boxes if self.align is None else part.has_keypoints)
            else None
        )

    def _suits(self, sample: Sample) -> bool:
        return self._part(sample) is not None

    def apply(self, sample: Sample) -> Sample:
        video, person, (height, width) = sample["video"], sample["track"].id, self._sides
        geometry_of(sample)  # It refuses a video that has only sound.
        if not (part := self._part(sample)):
            raise Error(f"person {person} has no {self._wanted} to follow. {SKIP_REMEDY}")
        if self.align is None:
            matrices = around_boxes(video, part, (width, height), self.margin, self.smooth)
        elif len(template := np.array(self.align)) != part.keypoint_count:
            raise Error(
                f"person {person} has {part.keypoint_count} keypoints, but align has "
                f"{len(template)}. Give a point for each, with NaN for those to leave out."
            )
        else:
            matrices = onto_template(video, part, (width, height), template, self.smooth)
        if matrices is None:
            raise Error(
                f"the {self._wanted} of person {person} give no size: a box needs an area, and "
                "alignment two points that are visible and apart. Correct the annotation."
            )
        return warp(sample, matrices.reshape(*frames_in(sample), 2, 3), height, width)


def _template(given: ArrayLike) -> tuple[tuple[float, ...], ...]:
    try:
        points = np.array(np.asarray(given), np.float64)
    except (TypeError, ValueError):
        points = np.zeros(0)
    used = points[~np.isnan(points).any(axis=1)] if points.shape[1:] == (2,) else points[None][:0]
    if len(used) < 2 or not np.ptp(used, axis=0).any():
        raise UsageError("give align an (x, y) for each keypoint, with at least two that differ.")
    if (np.abs(used - 0.5) > 1.5).any():  # A chin may lie a little outside.
        raise UsageError("align counts from 0 to 1, not in pixels. Divide it by the crop's size.")
    return tuple(map(tuple, points.tolist()))
