"""Making annotations follow a video that is cut, retimed or scaled while it is packed."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from wdsvid import watchdog
from wdsvid.annotations.by_frame import rows_of
from wdsvid.annotations.drafts import CheckedPart
from wdsvid.annotations.keypoints import moved
from wdsvid.annotations.mask_drawing import draw_masks
from wdsvid.annotations.masks import Mask, encode_mask
from wdsvid.media.streams import IDENTITY_MATRIX, Picture
from wdsvid.view.geometry import Geometry
from wdsvid.view.placement import place


def renumbered(part: CheckedPart, kept: NDArray[np.int64], within: range) -> CheckedPart:
    """Frame n is now the old frame `kept[n]`. A control frame `within` goes to the nearest."""
    control, annotated = None, part.annotated_frames
    if part.control_frame is not None and part.control_frame in within:
        control = int(np.abs(kept - part.control_frame).argmin())
    return replace(
        part,
        detections=rows_of(part.detections, kept.tolist()),
        valid_frames=np.flatnonzero(np.isin(kept, part.valid_frames)),
        control_frame=control,
        masks=rows_of(part.masks, kept.tolist()),
        keypoints=rows_of(part.keypoints, kept.tolist()),
        annotated_frames=None if annotated is None else np.flatnonzero(np.isin(kept, annotated)),
    )


def rescaled(part: CheckedPart, old: tuple[int, int], new: tuple[int, int]) -> CheckedPart:
    if old == new:
        return part
    across, down = new[0] / old[0], new[1] / old[1]
    detections = (
        (frame, (x1 * across, y1 * down, x2 * across, y2 * down), confidence)
        for frame, (x1, y1, x2, y2), confidence in part.detections
    )
    masks = _rescaled_masks(part.masks, old, new)
    keypoints = moved(part.keypoints, lambda _, points: points * (across, down, 1))
    return replace(part, detections=list(detections), masks=list(masks), keypoints=keypoints)


def _rescaled_masks(
    masks: list[tuple[int, Mask]], old: tuple[int, int], new: tuple[int, int]
) -> Iterator[tuple[int, Mask]]:
    geometry = Geometry.whole(*old, Fraction(1)).resized(*new)
    x, y = place(geometry, Picture(*old, IDENTITY_MATRIX, Fraction(1)), 1)
    for frame, mask in masks:
        watchdog.note_progress()
        pixels = np.zeros((1, *new[::-1]), np.uint8)
        draw_masks([mask], x, y, old, pixels)
        if scaled := encode_mask(pixels[0].view(bool)):
            yield frame, scaled
