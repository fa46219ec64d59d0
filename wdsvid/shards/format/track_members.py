"""The `tracks.mp` and `masks.mp` members."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsvid.annotations.by_frame import stretches
from wdsvid.annotations.drafts import CheckedPart
from wdsvid.annotations.keypoints import MOST_KEYPOINTS, points_in
from wdsvid.annotations.masks import Mask
from wdsvid.annotations.tracks import (
    DETECTION_ROW,
    Part,
    Track,
    Tracks,
    consecutive_runs,
    keypoint_row,
)
from wdsvid.errors import about
from wdsvid.shards.format.blocks import BlockReader, BlockWriter, parsing, within
from wdsvid.storage.forking import cached_property
from wdsvid.storage.ranges import Bytes

_BOX_FRAMES = 256
_MASK_FRAMES = 64  # Fewer, because a clip must fetch whole blocks and masks are large.


def write_tracks(parts: Sequence[CheckedPart]) -> tuple[Bytes, Bytes]:
    """Return the tracks member and the masks member."""
    boxes, masks = BlockWriter(), BlockWriter()
    entries = []
    for part in parts:
        box_blocks = [
            (stretch, boxes.add_rows(np.array(rows, DETECTION_ROW)))
            for stretch, rows in stretches(part.detections, _BOX_FRAMES)
        ]
        mask_blocks = [
            (stretch, masks.add([(frame, *mask) for frame, mask in rows]))
            for stretch, rows in stretches(part.masks, _MASK_FRAMES)
        ]
        entries.append(
            {
                "person": part.person,
                "part": part.part,
                "valid": consecutive_runs(part.valid_frames),
                "control_frame": part.control_frame,
                "object_id": part.object_id,
                "boxes": box_blocks,
                "masks": mask_blocks,
                **_optional(part, boxes),
            }
        )
    directory = {"box_frames": _BOX_FRAMES, "mask_frames": _MASK_FRAMES, "parts": entries}
    directory["masks_head"] = masks.head({})  # It saves a request for each clip of a long video.
    return boxes.finish(directory), masks.finish({})


def _optional(part: CheckedPart, writer: BlockWriter) -> dict[str, Any]:
    entry: dict[str, Any] = {"category": part.category} if part.category else {}
    if part.annotated_frames is not None:
        entry["annotated"] = consecutive_runs(part.annotated_frames)
    if part.keypoints:
        count = len(points_in(part.keypoints[0][1]))
        entry |= {"keypoint_count": count, "flip_pairs": part.flip_pairs, "keypoints": []}
        for stretch, rows in stretches(part.keypoints, _BOX_FRAMES):
            table = np.array([(n, points_in(data)) for n, data in rows], keypoint_row(count))
            entry["keypoints"].append((stretch, writer.add_rows(table)))
    return entry


def _frames_in(runs: list[list[int]], frame_count: int) -> NDArray[np.int64]:
    edges = np.array(runs or np.zeros((0, 2), np.int64))
    lengths = np.diff(edges.reshape(len(runs) * 2), prepend=0, append=frame_count)
    if edges.dtype.kind != "i" or (lengths < 0).any():
        raise ValueError(f"its ranges are not in order among {frame_count} frames")
    frames = np.flatnonzero(np.repeat(np.arange(len(lengths)) % 2 == 1, lengths))
    frames.flags.writeable = False
    return frames


def read_tracks(
    tracks: BlockReader, masks: Bytes, name: str, frame_count: int, size: tuple[int, int]
) -> Tracks:
    members = _Members(tracks, masks, name, size)
    people: dict[int | None, dict[str, Part]] = {}
    with parsing(members.boxes.what):
        for entry in members.boxes.directory["parts"]:
            control, annotated = entry["control_frame"], entry.get("annotated")
            count = within(entry.get("keypoint_count", 0), 0, MOST_KEYPOINTS)
            pairs = entry.get("flip_pairs", ())
            blocks = (
                dict(one) for one in (entry["boxes"], entry["masks"], entry.get("keypoints", ()))
            )
            person = None if entry["person"] is None else within(entry["person"])
            people.setdefault(person, {})[str(entry["part"])] = Part(
                valid_frames=_frames_in(entry["valid"], frame_count),
                control_frame=None if control is None else within(control, 0, frame_count - 1),
                object_id=entry["object_id"],
                has_boxes=bool(entry["boxes"]),
                has_masks=bool(entry["masks"]),
                _store=_Store(members, *blocks),
                _frame_count=frame_count,
                _size=size,
                category=str(entry["category"]) if "category" in entry else None,
                keypoint_count=count,
                flip_pairs=tuple(
                    (within(a, 0, count - 1), within(b, 0, count - 1)) for a, b in pairs
                ),
                _annotated=None if annotated is None else _frames_in(annotated, frame_count),
            )
    return Tracks(Track(person, parts) for person, parts in people.items())


class _Members:
    def __init__(self, tracks: BlockReader, masks: Bytes, name: str, size: tuple[int, int]) -> None:
        self.boxes = tracks
        self.name, self.size = name, size
        self._masks = masks

    @cached_property
    def masks(self) -> BlockReader:
        return BlockReader(self._masks, "masks member", self.boxes.directory["masks_head"])


class _Store:
    """One part's blocks, by the stretch of frames that each covers."""

    def __init__(
        self,
        members: _Members,
        boxes: dict[int, int],
        masks: dict[int, int],
        points: dict[int, int],
    ) -> None:
        self._members, self._boxes, self._masks, self._points = members, boxes, masks, points

    def detections(self, frames: NDArray[np.int64]) -> NDArray[Any]:
        return self._rows(self._boxes, frames, DETECTION_ROW)

    def keypoints(self, frames: NDArray[np.int64], count: int) -> NDArray[Any]:
        return self._rows(self._points, frames, keypoint_row(count))

    def _rows(
        self, listed: dict[int, int], frames: NDArray[np.int64], row: np.dtype[Any]
    ) -> NDArray[Any]:
        with about(self._members.name), parsing("tracks member"):
            numbers = self._blocks(listed, frames, "box_frames")
            self._members.boxes.prefetch(numbers)
            blocks = [self._members.boxes.rows(number, row) for number in numbers]
        return np.concatenate([np.zeros(0, row), *blocks])

    def masks(self, frames: NDArray[np.int64]) -> Mapping[int, Mask]:
        with about(self._members.name), parsing("masks member"):
            numbers = self._blocks(self._masks, frames, "mask_frames")
            if numbers:
                self._members.masks.prefetch(numbers)
            rows = {row[0]: row for n in numbers for row in self._members.masks.block(n)}
            return {n: self._mask(*rows[n][1:6]) for n in frames.tolist() if n in rows}

    def _mask(self, left: int, top: int, width: int, height: int, bits: bytes) -> Mask:
        within(width, 1, self._members.size[0] - within(left, 0))
        within(height, 1, self._members.size[1] - within(top, 0))
        return Mask(left, top, width, height, memoryview(bits).tobytes())

    def _blocks(self, listed: dict[int, int], frames: NDArray[np.int64], step: str) -> list[int]:
        wanted = np.unique(frames // within(self._members.boxes.directory[step], 1)).tolist()
        return [listed[stretch] for stretch in wanted if stretch in listed]
