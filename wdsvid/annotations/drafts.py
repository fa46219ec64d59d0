"""Annotations as a source gives them, and checking them against the decoded video."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsvid.annotations.mask_files import MaskFiles
from wdsvid.annotations.masks import Mask
from wdsvid.annotations.tracks import DETECTION_ROW
from wdsvid.errors import Error

Detection = tuple[int, tuple[float, float, float, float], float]


@dataclass(frozen=True)
class ReadyMasks:
    """Masks that are already encoded, for frames of `size`. None is an empty one."""

    masks: dict[int, Mask | None]
    size: tuple[int, int]
    object_id: int | None = None

    @property
    def frames(self) -> Collection[int]:
        return self.masks.keys()

    def stamps(self) -> object:
        return self

    def read(self, size: tuple[int, int], valid: frozenset[int]) -> dict[int, Mask]:
        if size != self.size:
            raise Error(
                f"its masks are {self.size[0]}x{self.size[1]} but the upright video is "
                f"{size[0]}x{size[1]}. Make the masks from this video, at its size."
            )
        return {frame: mask for frame, mask in self.masks.items() if mask}


@dataclass
class Draft:
    """One part of one person. Without `valid_frames`, they follow from its masks, else boxes."""

    person: int | None
    part: str
    detections: list[Detection] = field(default_factory=list)
    valid_frames: list[int] | None = None
    control_frame: int | None = None
    masks: MaskFiles | ReadyMasks | None = None
    array_lengths: tuple[int, ...] = ()  # Of those that should have a row for every frame.
    origins: dict[str, object] = field(default_factory=dict)  # The file behind each field.


@dataclass(frozen=True)
class CheckedPart:
    person: int | None
    part: str
    detections: NDArray[Any]
    valid_frames: NDArray[np.int64]
    control_frame: int | None
    object_id: int | None
    masks: dict[int, Mask]


def check(draft: Draft, frame_count: int, size: tuple[int, int]) -> CheckedPart:
    """Read the draft's masks, and refuse whatever does not fit a video of this length and size."""
    masked = frozenset(draft.masks.frames if draft.masks else ())
    who = f"{draft.part} of " + ("nobody" if draft.person is None else f"person {draft.person}")

    def check_frames(name: str, what: str, frames: Iterable[int]) -> None:
        for frame in frames:
            if not 0 <= frame < frame_count:
                raise Error(
                    f"{draft.origins[name]}: the {who} has {what} {frame}, which is out of range: "
                    f"the video has {frame_count} frames, numbered from 0. Annotate this video "
                    "again, or renumber the frames."
                )

    for length in draft.array_lengths:
        if length != frame_count:
            raise Error(
                f"the {who} has an array of {length} frames, but the video has {frame_count}. "
                "Give a row for each, or a dict from frame number."
            )
    check_frames("detections", "a box in frame", (frame for frame, _, _ in draft.detections))
    check_frames("valid_frames", "valid frame", draft.valid_frames or ())
    if draft.control_frame is not None:
        check_frames("control_frame", "control frame", [draft.control_frame])
    check_frames("masks", "a mask for frame", sorted(masked))

    listed = frozenset(draft.valid_frames or ())
    if draft.masks and (missing := sorted(listed - masked)):
        raise Error(
            f"{draft.origins['masks']}: the mask file of the {who} is missing for valid frame "
            f"{missing[0]}. Restore it, or take the frame out of the valid frames."
        )
    masks = draft.masks.read(size, listed) if draft.masks else {}
    detections = np.array(sorted(draft.detections, key=lambda row: row[0]), DETECTION_ROW)
    if draft.valid_frames is not None:
        valid = listed
    else:
        valid = frozenset(masks if draft.masks else detections["frame"].tolist())
    return CheckedPart(
        person=draft.person,
        part=draft.part,
        detections=detections,
        valid_frames=np.array(sorted(valid), np.int64),
        control_frame=draft.control_frame,
        object_id=draft.masks.object_id if draft.masks else None,
        masks=masks,
    )
