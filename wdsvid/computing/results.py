"""From what a model returns for a batch to what the layer stores for each sample."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from wdsvid.annotations.by_frame import by_frame
from wdsvid.annotations.drafts import CheckedPart
from wdsvid.annotations.keypoints import Points, moved, swapped
from wdsvid.annotations.masks import encode_mask
from wdsvid.computing.feeding import Provenance
from wdsvid.errors import Error, UsageError, about
from wdsvid.fields.pixels import Clip
from wdsvid.loading.order.buckets import Bucket
from wdsvid.packing.layers.changes import changes_of
from wdsvid.packing.layers.runs import Made
from wdsvid.samples.batches import CLIP_FRAMES, CLIP_TRANSFORM, ORIGIN
from wdsvid.samples.state import states_of
from wdsvid.shards.format.sample import Sample
from wdsvid.shards.format.stored_fields import RecordedClip
from wdsvid.sources.layer_rows import said_in
from wdsvid.view.geometry import Axis, Geometry, Warp, has_area
from wdsvid.view.warping import warp_pictures


def results_of(batch: Sample, returned: Any, bucket: Bucket | None) -> Iterator[Made]:
    origins: list[Provenance] = batch[ORIGIN]
    if not isinstance(returned, Mapping):
        raise UsageError(
            f"encode returned {type(returned).__name__}. Return a dict, with a value for each "
            'sample under each name, as in {"latents": latents}.'
        )
    given = {name: one for name, one in returned.items() if name not in ("__key__", "source")}
    rows = _rows(given, len(origins), "")
    for number, (origin, values) in enumerate(zip(origins, rows, strict=True)):
        clip = _clip_of(batch, number, bucket) if origin.is_of_clip else None
        with about(f"sample {origin.key}, what encode returned"):
            if clip and values.get("tracks"):
                _check_is_traced(batch, number, clip)
            made = _made(origin, values, clip)
        yield made


def _rows(values: Any, count: int, name: str) -> list[Any]:
    if isinstance(values, Mapping):
        each = {key: _rows(one, count, str(key)) for key, one in values.items()}
        return [{key: its[n] for key, its in each.items()} for n in range(count)]
    is_array = isinstance(values, torch.Tensor | np.ndarray) and values.ndim > 0
    if not (is_array or isinstance(values, list | tuple)) or len(values) != count:
        shape = tuple(values.shape) if is_array else type(values).__name__
        raise UsageError(
            f"encode returned {name!r} as {shape}, for a batch of {count}. Give a tensor, an array "
            "or a list that has a value for each sample."
        )
    values = values.detach().cpu() if torch.is_tensor(values) else values
    return [values[n, ...] for n in range(count)] if is_array else list(values)


def _clip_of(batch: Sample, number: int, bucket: Bucket | None) -> RecordedClip:
    frames, (width, height) = batch[CLIP_FRAMES][number], states_of(batch)[number].size
    transform = batch[CLIP_TRANSFORM][number] if CLIP_TRANSFORM in batch else torch.eye(3)
    rows = transform.reshape(-1, 3, 3)[:, :2]
    rows = rows[:1] if (rows == rows[0]).all() else rows
    shape = [height, width, frames.shape[-1]]
    shape = [bucket.height, bucket.width, bucket.frames] if bucket else shape
    return RecordedClip(
        frames.tolist(), rows.tolist(), [width, height], shape, batch[ORIGIN][number].rate
    )


def _check_is_traced(batch: Sample, number: int, clip: RecordedClip) -> None:
    """In whatever order of dimensions, the pixels must have the frames and size on record."""
    kinds = states_of(batch)[number].kinds.items()
    for name in (path[0] for path, kind in kinds if isinstance(kind, Clip) and len(path) == 1):
        pixels = batch[name][number] if name in batch else None
        if torch.is_tensor(pixels) and (
            not set(clip.size) <= set(pixels.shape) or pixels.numel() % np.size(clip.frame_indices)
        ):
            raise UsageError(
                "a stage has changed the clip's size or frames, so tracks cannot be mapped back. "
                "Do that with stages.functional."
            )


def _made(origin: Provenance, values: dict[str, Any], clip: RecordedClip | None) -> Made:
    frames, (width, height) = origin.base["frames"], origin.base["size"]
    said = said_in(values, "encode")
    if clip:
        changes = changes_of(said, np.size(clip.frame_indices), (clip.size[0], clip.size[1]))
        if any(one.per_frame for one in changes.arrays.values()):
            raise Error("an array of a clip goes with that whole clip. Give it no `per`.")
        if changes.parts:
            changes.parts = [_in_source(part, clip, width, height) for part in changes.parts]
    else:
        changes = changes_of(said, frames, (width, height))
    changes.inherited, more = origin.inherited, {"inputs": origin.inputs} if origin.inputs else {}
    changes.clip, changes.base = clip if changes.arrays else None, origin.base
    return Made(
        origin.row, origin.key, origin.base["source"], changes, frames, (width, height), more
    )


def _in_source(part: CheckedPart, clip: RecordedClip, width: int, height: int) -> CheckedPart:
    """A frame that the clip holds twice takes what was found in it first."""
    frames = np.ravel(clip.frame_indices).tolist()
    firsts = {frames.index(frame) for frame in frames}
    back = np.broadcast_to(np.linalg.inv(clip.matrices), (len(frames), 3, 3)).astype(np.float64)
    shown, detections, masks = Geometry.whole(clip.size[0], clip.size[1]), [], []
    for n, box, confidence in (one for one in part.detections if one[0] in firsts):
        mapped = shown.warped(back[[n]], width, height).map_boxes(np.array([box]))[0]
        if has_area(mapped):
            detections.append((frames[n], tuple(mapped.tolist()), confidence))
    for n, mask in (one for one in part.masks if one[0] in firsts):
        pixels = np.zeros((1, 1, shown.height, shown.width), np.uint8)
        rows, columns = slice(mask.top, None), slice(mask.left, None)
        pixels[0, 0, rows, columns][: mask.height, : mask.width] = mask.pixels() * 254
        warped = warp_pictures(pixels, Warp(back[[n]], Axis.whole(width), Axis.whole(height)))
        if encoded := encode_mask(warped[0, 0] > 127):
            masks.append((frames[n], encoded))

    def put_back(n: int, points: Points) -> Points:
        points = np.column_stack([points[:, :2] @ back[n, :2, :2].T + back[n, :2, 2], points[:, 2]])
        return swapped(points, part.flip_pairs) if np.linalg.det(back[n]) < 0 else points

    keypoints = [(frames[n], one) for n, one in moved(part.keypoints, put_back) if n in firsts]
    valid = set(np.take(frames, part.valid_frames).tolist())
    if part.detections or part.masks or part.keypoints:
        valid &= {row[0] for row in (*detections, *masks, *keypoints)}
    annotated = firsts
    if part.annotated_frames is not None:
        annotated = firsts.intersection(part.annotated_frames.tolist())
    return replace(
        part,
        detections=by_frame(detections),
        masks=by_frame(masks),
        keypoints=by_frame(keypoints),
        annotated_frames=np.array(sorted(frames[n] for n in annotated), np.int64),
        valid_frames=np.array(sorted(valid), np.int64),
        control_frame=None if part.control_frame is None else frames[part.control_frame],
    )
