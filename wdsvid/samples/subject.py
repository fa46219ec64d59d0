"""Where the chosen person is in a clip, and a crop window that keeps them in view."""

from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from wdsvid.annotations.tracks import stored_masks
from wdsvid.fields.base import as_floats
from wdsvid.fields.boxes import Boxes
from wdsvid.samples.kinds import members_of
from wdsvid.samples.moving import frames_in, is_lazy
from wdsvid.samples.people import head_parts
from wdsvid.samples.state import state_of
from wdsvid.shards.format.sample import Sample
from wdsvid.view.geometry import Floats, Geometry, has_area

_SMOOTHING_FRAMES = 4  # On each side.


def subject_boxes(sample: Sample) -> Floats | None:
    """A box around the person in each frame, in the pixels that the sample's geometry maps from."""
    if is_lazy(sample) and (objects := state_of(sample).objects):
        return _hull(objects.boxes(sample["video"].view.frames).swapaxes(0, 1))
    if is_lazy(sample):
        return located(sample) if "track" in sample else None
    each = (one.values for one in members_of(sample) if isinstance(one.kind, Boxes))
    values, count = next(each, None), prod(frames_in(sample))
    if not torch.is_tensor(values) or not values.numel() or values.numel() % (4 * count):
        return None
    boxes, subject = as_floats(values).reshape(count, -1, 4), state_of(sample).subject
    # Boxes that a user's stage has changed are the better word on where the person is.
    if subject is not None and boxes.shape == subject[:, 1:].shape:
        boxes = subject[:, :1] if np.allclose(boxes, subject[:, 1:], atol=0.01) else boxes
    return _hull(np.where(has_area(boxes)[..., None], boxes, np.nan).swapaxes(0, 1))


def located(sample: Sample, by_masks: bool = True) -> Floats:
    """Around the head and face of `track`, in the source's pixels."""
    frames = sample["video"].frame_indices
    each = []
    for part in head_parts(sample).values():
        boxes = part.boxes(frames)
        unboxed = np.flatnonzero(np.isnan(boxes[:, 0]))
        masks = stored_masks(part, frames[unboxed]) if by_masks and len(unboxed) else []
        for position, mask in zip(unboxed, masks, strict=False):
            if mask:
                left, top, width, height, _ = mask
                boxes[position] = left, top, left + width, top + height
        each.append(boxes)
    return _hull(np.array(each))


def _hull(each: Floats) -> Floats:
    return np.concatenate([np.fmin.reduce(each)[:, :2], np.fmax.reduce(each)[:, 2:]], axis=1)


def loses(boxes: Floats, before: Geometry, after: Geometry) -> bool:
    """Whether, in any frame, a crop cuts away more than half of what was seen of the person."""
    seen, kept = (
        np.prod(mapped[:, 2:] - mapped[:, :2], axis=1)
        for mapped in (before.map_boxes(boxes), after.map_boxes(boxes))
    )
    return bool((2 * kept < seen).any())


def follow(boxes: Floats, geometry: Geometry, width: int, height: int, clips: int) -> NDArray[Any]:
    """The window's left and top in each frame. In a clip it stands still if it can."""
    mapped = geometry.map_boxes(boxes).reshape(clips, -1, 4)
    return np.concatenate([_corners(clip, geometry, width, height) for clip in mapped])


def _corners(mapped: Floats, geometry: Geometry, width: int, height: int) -> NDArray[Any]:
    seen = has_area(mapped)
    if not seen.any():
        mapped[:], seen[:] = (0, 0, geometry.width, geometry.height), True
    # Through frames with no box, the person is taken to move steadily.
    positions = np.arange(len(mapped))
    x1, y1, x2, y2 = (np.interp(positions, positions[seen], edge[seen]) for edge in mapped.T)
    starts = _starts(x1, x2, width, geometry.width), _starts(y1, y2, height, geometry.height)
    return np.column_stack(starts)


def _starts(low: Floats, high: Floats, size: int, extent: int) -> NDArray[np.int64]:
    if high.max() - low.min() <= size:
        starts = np.full(len(low), (low.min() + high.max() - size) / 2)
    else:
        taps = 2 * _SMOOTHING_FRAMES + 1
        centred = np.pad((low + high - size) / 2, _SMOOTHING_FRAMES, mode="edge")
        smooth = np.convolve(centred, np.full(taps, 1 / taps), "valid")
        # Smoothing must not lose a person who moves fast.
        starts = np.clip(smooth, np.minimum(high - size, low), np.maximum(high - size, low))
    whole: NDArray[np.int64] = np.clip(np.rint(starts), 0, extent - size).astype(np.int64)
    return whole
