"""Where the chosen person is in a clip, and a crop window that keeps them in view."""

import numpy as np
from numpy.typing import NDArray

from wdsvid.annotations.tracks import stored_masks
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.people import head_parts
from wdsvid.view.geometry import Floats, Geometry, has_area
from wdsvid.view.video import Video

_SMOOTHING_FRAMES = 4  # On each side.


def subject_boxes(sample: Sample) -> Floats | None:
    """A box around the person in each frame, in the pixels that the sample's geometry maps from."""
    if not isinstance(sample["video"], Video):
        if "boxes" not in sample:
            return None
        boxes: Floats = sample["boxes"].double().cpu().numpy()
        return np.where(has_area(boxes)[:, None], boxes, np.nan)
    if "track" not in sample:
        return None
    frames = sample["video"].frame_indices
    each = []
    for part in head_parts(sample).values():
        boxes = part.boxes(frames)
        unboxed = np.flatnonzero(np.isnan(boxes[:, 0]))
        masks = stored_masks(part, frames[unboxed]) if len(unboxed) else []
        for position, mask in zip(unboxed, masks, strict=True):
            if mask:
                left, top, width, height, _ = mask
                boxes[position] = left, top, left + width, top + height
        each.append(boxes)
    return np.concatenate([np.fmin.reduce(each)[:, :2], np.fmax.reduce(each)[:, 2:]], axis=1)


def loses(boxes: Floats, before: Geometry, after: Geometry) -> bool:
    """Whether, in any frame, a crop cuts away more than half of what was seen of the person."""
    seen, kept = (
        np.prod(mapped[:, 2:] - mapped[:, :2], axis=1)
        for mapped in (before.map_boxes(boxes), after.map_boxes(boxes))
    )
    return bool((2 * kept < seen).any())


def follow(
    boxes: Floats, geometry: Geometry, width: int, height: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the window's left and top: one value if it can stand still, else one a frame."""
    mapped = geometry.map_boxes(boxes)
    seen = has_area(mapped)
    if not seen.any():
        mapped[:], seen[:] = (0, 0, geometry.width, geometry.height), True
    # Through frames with no box, the person is taken to move steadily.
    positions = np.arange(len(mapped))
    x1, y1, x2, y2 = (np.interp(positions, positions[seen], edge[seen]) for edge in mapped.T)
    return _starts(x1, x2, width, geometry.width), _starts(y1, y2, height, geometry.height)


def _starts(low: Floats, high: Floats, size: int, extent: int) -> NDArray[np.int64]:
    if high.max() - low.min() <= size:
        starts = np.array([(low.min() + high.max() - size) / 2])
    else:
        taps = 2 * _SMOOTHING_FRAMES + 1
        centred = np.pad((low + high - size) / 2, _SMOOTHING_FRAMES, mode="edge")
        smooth = np.convolve(centred, np.full(taps, 1 / taps), "valid")
        # Smoothing must not lose a person who moves fast.
        starts = np.clip(smooth, np.minimum(high - size, low), np.maximum(high - size, low))
    whole: NDArray[np.int64] = np.clip(np.rint(starts), 0, extent - size).astype(np.int64)
    return whole
