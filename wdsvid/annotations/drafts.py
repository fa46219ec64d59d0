"""Annotations as a source gives them, and checking them against the decoded video."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from math import nan
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wdsvid.annotations.by_frame import by_frame, frames_of
from wdsvid.annotations.coco_masks import CocoMasks
from wdsvid.annotations.keypoints import FlipPairs, KeypointRow, box_around, points_in
from wdsvid.annotations.mask_files import MaskFiles
from wdsvid.annotations.masks import Mask
from wdsvid.errors import Error

Detection = tuple[int, tuple[float, float, float, float], float]

WHOLE_OBJECT = "object"  # The one part of an object, in formats that know no parts.
FRAME_KEYS = "detections", "valid_frames", "control_frame", "masks", "keypoints", "annotated_frames"


class MadeFor(NamedTuple):
    """What an annotation says of its video."""

    frames: int | None = None
    size: tuple[int, int] | None = None


@dataclass(frozen=True)
class ReadyMasks:
    """Masks that are already encoded, for frames of `size`. None is an empty one."""

    rows: list[tuple[int, Mask | None]]
    size: tuple[int, int]
    object_id: int | None = None

    def stamps(self) -> Iterator[object]:
        yield self.size
        yield from self.rows

    contents = stamps

    def read(self, size: tuple[int, int], valid: NDArray[np.bool_]) -> Iterator[tuple[int, Mask]]:
        if size != self.size:
            raise Error(
                f"its masks are {self.size[0]}x{self.size[1]} but the upright video is "
                f"{size[0]}x{size[1]}. Make the masks from this video, at its size."
            )
        return ((frame, mask) for frame, mask in self.rows if mask)


@dataclass
class Draft:
    """One part of one object. Without `valid_frames`, they follow from its masks, else the rest."""

    person: int | None
    part: str
    detections: list[Detection]  # In the order of their frames, as the masks are.
    valid_frames: Sequence[int] | None = None
    control_frame: int | None = None
    masks: MaskFiles | ReadyMasks | CocoMasks | None = None
    array_lengths: tuple[int, ...] = ()  # Of those that should have a row for every frame.
    origins: dict[str, object] = field(default_factory=dict)  # The file behind each of FRAME_KEYS.
    category: str | None = None
    keypoints: list[KeypointRow] = field(default_factory=list)
    flip_pairs: FlipPairs = ()
    annotated_frames: Sequence[int] | None = None  # None is all of them.
    derives_boxes: bool = False  # Where it has none: from its masks, else its keypoints.
    ignored_frames: Sequence[int] = ()  # They are not annotated, though the others are.
    made_for: MadeFor | None = None

    def stamps(self, *, by_content: bool = False) -> Iterator[object]:
        """Values of which one changes if anything that it is made from does.

        Those `by_content` stay the same when the files are copied.
        """
        yield self.person, self.part, self.valid_frames, self.control_frame
        yield from self.detections
        yield from self.keypoints
        # Appending compares digests with those of earlier versions, which had none of these.
        if self.category or self.flip_pairs or self.annotated_frames is not None:
            yield self.category, self.flip_pairs, self.annotated_frames
        if self.ignored_frames or self.made_for:
            yield self.ignored_frames, self.made_for
        if self.derives_boxes and not by_content:
            yield "derives boxes"
        if self.masks:
            yield self.masks.object_id
            yield from self.masks.contents() if by_content else self.masks.stamps()


@dataclass(frozen=True)
class CheckedPart:
    person: int | None
    part: str
    detections: list[Detection]
    valid_frames: NDArray[np.int64]
    control_frame: int | None
    object_id: int | None
    masks: list[tuple[int, Mask]]
    category: str | None = None
    keypoints: list[KeypointRow] = field(default_factory=list)
    flip_pairs: FlipPairs = ()
    annotated_frames: NDArray[np.int64] | None = None


def check(draft: Draft, frame_count: int, size: tuple[int, int]) -> CheckedPart:
    """Read the draft's masks, and refuse whatever does not fit a video of this length and size."""
    owner = "nobody" if draft.person is None else f"{draft.category or 'person'} {draft.person}"
    who = f"object {draft.person}" if draft.part == WHOLE_OBJECT else f"{draft.part} of {owner}"

    def check_frames(name: str, what: str, frames: Iterable[int]) -> NDArray[np.bool_]:
        """Return whether each frame of the video is among them."""
        among = np.zeros(frame_count, bool)
        for frame in frames:
            if not 0 <= frame < frame_count:
                raise Error(
                    f"{draft.origins[name]}: the {who} has {what} {frame}, which is out of range: "
                    f"the video has {frame_count} frames, numbered from 0. Annotate this video "
                    "again, or renumber the frames."
                )
            among[frame] = True
        return among

    if draft.made_for:
        _check_fit(draft.made_for, frame_count, size, draft.origins["detections"])
    for length in draft.array_lengths:
        if length != frame_count:
            raise Error(
                f"the {who} has an array of {length} frames, but the video has {frame_count}. "
                "Give a row for each, or a dict from frame number."
            )
    boxed = check_frames("detections", "a box in frame", frames_of(draft.detections))
    pointed = check_frames("keypoints", "keypoints in frame", frames_of(draft.keypoints))
    listed = check_frames("valid_frames", "valid frame", draft.valid_frames or ())
    if draft.control_frame is not None:
        check_frames("control_frame", "control frame", [draft.control_frame])
    named = frames_of(draft.masks.rows) if draft.masks else ()
    missing = np.flatnonzero(listed & ~check_frames("masks", "a mask for frame", named))
    if draft.masks and len(missing):
        raise Error(
            f"{draft.origins['masks']}: the mask file of the {who} is missing for valid frame "
            f"{missing[0]}. Restore it, or take the frame out of the valid frames."
        )
    for (frame, name), (next_frame, next_name) in pairwise(draft.masks.rows if draft.masks else ()):
        if frame == next_frame:
            raise Error(
                f"{draft.origins['masks']}: {name} and {next_name} are both the mask of the {who} "
                f"in frame {frame}. Keep one."
            )
    masks = list(draft.masks.read(size, listed) if draft.masks else ())
    if draft.valid_frames is not None:
        valid = np.flatnonzero(listed)
    elif draft.masks:
        valid = np.fromiter(frames_of(masks), np.int64)
    else:
        valid = np.flatnonzero(boxed | pointed)
    annotated = None
    if draft.annotated_frames is not None:
        looked_at = check_frames("annotated_frames", "annotated frame", draft.annotated_frames)
        marked = boxed | pointed | check_frames("masks", "a mask for frame", frames_of(masks))
        if len(stray := np.flatnonzero(marked & ~looked_at)):
            raise Error(
                f"{draft.origins['annotated_frames']}: the {who} is marked in frame {stray[0]}, "
                "which is not among its annotated_frames. List that frame, or remove the mark."
            )
        annotated = np.flatnonzero(looked_at)
    elif draft.ignored_frames:
        annotated = np.flatnonzero(
            ~check_frames("detections", "a region in frame", draft.ignored_frames)
        )
    detections = draft.detections
    if draft.derives_boxes:
        derived = (row for row in _boxes_of(masks, draft.keypoints) if not boxed[row[0]])
        detections = by_frame([*detections, *derived])
    return CheckedPart(
        person=draft.person,
        part=draft.part,
        detections=detections,
        valid_frames=valid,
        control_frame=draft.control_frame,
        object_id=draft.masks.object_id if draft.masks else None,
        masks=masks,
        category=draft.category,
        keypoints=draft.keypoints,
        flip_pairs=draft.flip_pairs,
        annotated_frames=annotated,
    )


def _check_fit(fit: MadeFor, frame_count: int, size: tuple[int, int], origin: object) -> None:
    remedy = "Give it the video that was annotated."
    if fit.frames not in (None, frame_count):
        raise Error(
            f"{origin}: it is for {fit.frames} frames, but the video has {frame_count}. {remedy}"
        )
    if fit.size and fit.size != size:
        raise Error(
            f"{origin}: it is for {fit.size[0]}x{fit.size[1]} pixels, but the upright video is "
            f"{size[0]}x{size[1]}. {remedy}"
        )


def _boxes_of(masks: list[tuple[int, Mask]], keypoints: list[KeypointRow]) -> list[Detection]:
    if masks:
        return [(frame, mask.box, nan) for frame, mask in masks]
    boxes = ((frame, box_around(points_in(data))) for frame, data in keypoints)
    return [(frame, box, nan) for frame, box in boxes if box]
