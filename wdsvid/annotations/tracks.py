"""A video's annotations: for each person or other object, the parts that were tracked."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wdsvid.annotations.keypoints import FlipPairs
from wdsvid.annotations.masks import Mask

# A confidence of NaN means that none was given.
DETECTION_ROW = np.dtype([("frame", "<u4"), ("box", "<f8", (4,)), ("confidence", "<f8")])


def keypoint_row(count: int) -> np.dtype[Any]:
    return np.dtype([("frame", "<u4"), ("points", "<f8", (count, 3))])


Frames = Sequence[int] | NDArray[np.int64]


class PartStore(Protocol):
    """Fetches one part's annotations. It may return more than the frames asked for."""

    def detections(self, frames: NDArray[np.int64]) -> NDArray[Any]: ...

    def masks(self, frames: NDArray[np.int64]) -> Mapping[int, Mask]: ...

    def keypoints(self, frames: NDArray[np.int64], count: int) -> NDArray[Any]: ...


@dataclass(frozen=True, eq=False, repr=False)
class Part:
    """One part of one object, such as a face. Frame numbers and pixels are the source's."""

    valid_frames: NDArray[np.int64]
    control_frame: int | None
    object_id: int | None
    has_boxes: bool
    has_masks: bool
    _store: PartStore
    _frame_count: int
    _size: tuple[int, int]
    category: str | None = None
    keypoint_count: int = 0
    flip_pairs: FlipPairs = ()
    _annotated: NDArray[np.int64] | None = None

    @property
    def has_keypoints(self) -> bool:
        return self.keypoint_count > 0

    @property
    def annotated_frames(self) -> NDArray[np.int64]:
        """The frames that somebody looked at. In the others, no mark does not mean not there."""
        return np.arange(self._frame_count) if self._annotated is None else self._annotated

    def detections(self) -> NDArray[Any]:
        """Every detection, duplicates too, as rows of `frame`, `box` and `confidence`."""
        return self._store.detections(self._numbers(None))

    def boxes(self, frames: Frames | None = None) -> NDArray[np.float64]:
        """The most confident (x1, y1, x2, y2) in each frame; NaN where there is none."""
        return self._best(frames, "box")

    def confidences(self, frames: Frames | None = None) -> NDArray[np.float64]:
        return self._best(frames, "confidence")

    def masks(self, frames: Frames | None = None) -> NDArray[np.uint8]:
        """Full-size masks of 0 and 1, of shape (T, H, W)."""
        masks = stored_masks(self, self._numbers(frames))
        out = np.zeros((len(masks), *self._size[::-1]), np.uint8)
        for pixels, mask in zip(out, masks, strict=True):
            if mask:
                pixels[mask.top :, mask.left :][: mask.height, : mask.width] = mask.pixels()
        return out

    def keypoints(self, frames: Frames | None = None) -> NDArray[np.float64]:
        """(T, K, 3) of x, y and a score or visibility; NaN where there is none."""
        numbers = self._numbers(frames)
        out = np.full((len(numbers), self.keypoint_count, 3), np.nan)
        if self.has_keypoints:
            rows = self._store.keypoints(numbers, self.keypoint_count)
            found = np.isin(numbers, rows["frame"])
            out[found] = rows["points"][rows["frame"].searchsorted(numbers[found])]
        return out

    def __repr__(self) -> str:
        kinds = {"boxes": self.has_boxes, "masks": self.has_masks, "keypoints": self.has_keypoints}
        held = " and ".join(name for name in kinds if kinds[name])
        return f"<Part valid in {len(self.valid_frames)} frames, with {held or 'nothing else'}>"

    def _numbers(self, frames: ArrayLike | None) -> NDArray[np.int64]:
        if frames is None:
            return np.arange(self._frame_count)
        given = np.asarray(frames)
        if given.size and given.dtype.kind not in "iu":  # Flags or times would become other frames.
            raise TypeError(f"choose frames by whole numbers, not by values of {given.dtype}.")
        numbers = given.astype(np.int64).reshape(-1)
        outside = numbers[(numbers < 0) | (numbers >= self._frame_count)]
        if outside.size:
            raise IndexError(f"there is no frame {outside[0]} among {self._frame_count} frames.")
        return numbers

    def _best(self, frames: Frames | None, column: str) -> NDArray[np.float64]:
        numbers = self._numbers(frames)
        rows = self._store.detections(numbers)
        rows = rows[np.lexsort((-rows["confidence"], rows["frame"]))]  # NaN sorts last.
        out = np.full((len(numbers), *rows[column].shape[1:]), np.nan)
        firsts = rows["frame"].searchsorted(numbers)
        found = firsts < rows["frame"].searchsorted(numbers, "right")
        out[found] = rows[column][firsts[found]]
        return out


def stored_masks(part: Part, frames: NDArray[np.int64]) -> list[Mask | None]:
    masks = part._store.masks(frames)
    return [masks.get(frame) for frame in frames.tolist()]


def given_annotated_frames(part: Part) -> NDArray[np.int64] | None:
    """None if they are all the video's frames."""
    frames = part._annotated
    return None if frames is None or len(frames) == part._frame_count else frames


class Track(Mapping[str, Part]):
    """The parts of one person or other object, by name."""

    def __init__(self, person_id: int | None, parts: Mapping[str, Part]) -> None:
        self.id = person_id
        self._parts = dict(parts)

    @property
    def category(self) -> str | None:
        """That of its parts."""
        return next((part.category for part in self.values() if part.category), None)

    def __getitem__(self, name: str) -> Part:
        return self._parts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def __repr__(self) -> str:
        category = f" ({self.category})" if self.category else ""
        return f"<Track {self.id}{category}: {', '.join(self) or 'no parts'}>"


class Tracks(Mapping[int, Track]):
    """A video's objects, by id. Detections that belong to nobody are in `unassigned`."""

    def __init__(self, tracks: Iterable[Track] = ()) -> None:
        by_id = {track.id: track for track in tracks}
        self.unassigned = by_id.get(None, Track(None, {}))
        self._people = {key: track for key, track in by_id.items() if key is not None}

    def __getitem__(self, person_id: int) -> Track:
        return self._people[person_id]

    def __iter__(self) -> Iterator[int]:
        return iter(self._people)

    def __len__(self) -> int:
        return len(self._people)

    def __repr__(self) -> str:
        return f"<Tracks {list(self.values())}>"


def every_part(tracks: Tracks) -> list[tuple[int | None, str, Part]]:
    """Each part with its person's id and its name, the unassigned last."""
    people = *tracks.values(), tracks.unassigned
    return [(track.id, name, part) for track in people for name, part in track.items()]


def consecutive_runs(frames: NDArray[np.int64]) -> list[tuple[int, int]]:
    """The start and stop of each unbroken run of sorted `frames`."""
    breaks = np.flatnonzero(np.diff(frames) > 1)
    starts, lasts = (
        np.append(frames[:1], frames[breaks + 1]),
        np.append(frames[breaks], frames[-1:]),
    )
    return list(zip(starts.tolist(), (lasts + 1).tolist(), strict=True))


@dataclass(frozen=True)
class Presence:
    """Which of a person's parts have valid frames, boxes and masks. Indexes store this."""

    valid: frozenset[str]
    boxed: frozenset[str]
    masked: frozenset[str]

    @classmethod
    def of(cls, track: Track) -> "Presence":
        return cls(
            frozenset(name for name, part in track.items() if len(part.valid_frames)),
            frozenset(name for name, part in track.items() if part.has_boxes),
            frozenset(name for name, part in track.items() if part.has_masks),
        )

    def has(self, parts: Sequence[str], masks: bool = False) -> bool:
        """Whether all `parts` are valid somewhere and one has boxes. With none: whether any is."""
        valid = self.valid & self.masked if masks else self.valid
        if not parts:
            return bool(valid)
        return valid.issuperset(parts) and not self.boxed.isdisjoint(parts)
