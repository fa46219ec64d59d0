"""Annotations as a source gives them, and checking them against the decoded video."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from wdsvid.annotations.by_frame import frames_of
from wdsvid.annotations.mask_files import MaskFiles
from wdsvid.annotations.masks import Mask
from wdsvid.errors import Error

Detection = tuple[int, tuple[float, float, float, float], float]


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
    """One part of one person. Without `valid_frames`, they follow from its masks, else boxes."""

    person: int | None
    part: str
    detections: list[Detection]  # In the order of their frames, as the masks are.
    valid_frames: Sequence[int] | None = None
    control_frame: int | None = None
    masks: MaskFiles | ReadyMasks | None = None
    array_lengths: tuple[int, ...] = ()  # Of those that should have a row for every frame.
    origins: dict[str, object] = field(default_factory=dict)  # The file behind each field.

    def stamps(self, *, by_content: bool = False) -> Iterator[object]:
        """Values of which one changes if anything that it is made from does.

        Those `by_content` stay the same when the files are copied.
        """
        yield self.person, self.part, self.valid_frames, self.control_frame
        yield from self.detections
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


def check(draft: Draft, frame_count: int, size: tuple[int, int]) -> CheckedPart:
    """Read the draft's masks, and refuse whatever does not fit a video of this length and size."""
    who = f"{draft.part} of " + ("nobody" if draft.person is None else f"person {draft.person}")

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

    for length in draft.array_lengths:
        if length != frame_count:
            raise Error(
                f"the {who} has an array of {length} frames, but the video has {frame_count}. "
                "Give a row for each, or a dict from frame number."
            )
    boxed = check_frames("detections", "a box in frame", frames_of(draft.detections))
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
    else:
        valid = np.fromiter(frames_of(masks), np.int64) if draft.masks else np.flatnonzero(boxed)
    return CheckedPart(
        person=draft.person,
        part=draft.part,
        detections=draft.detections,
        valid_frames=valid,
        control_frame=draft.control_frame,
        object_id=draft.masks.object_id if draft.masks else None,
        masks=masks,
    )
