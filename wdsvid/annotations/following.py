"""Making annotations follow a video that is cut, retimed or scaled while it is packed."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from wdsvid import watchdog
from wdsvid.annotations.drafts import CheckedPart
from wdsvid.annotations.mask_drawing import draw_masks
from wdsvid.annotations.masks import encode_mask
from wdsvid.media.geometry import Geometry
from wdsvid.media.placement import place
from wdsvid.media.streams import IDENTITY_MATRIX, Picture


def renumbered(part: CheckedPart, kept: NDArray[np.int64], within: range) -> CheckedPart:
    """Frame n is now the old frame `kept[n]`. A control frame `within` goes to the nearest."""
    old = part.detections["frame"]
    starts, stops = old.searchsorted(kept), old.searchsorted(kept, "right")
    frames = np.repeat(np.arange(len(kept)), stops - starts)
    detections = part.detections[
        starts[frames] + np.arange(len(frames)) - frames.searchsorted(frames)
    ]
    detections["frame"] = frames
    control = None
    if part.control_frame is not None and part.control_frame in within:
        control = int(np.abs(kept - part.control_frame).argmin())
    return replace(
        part,
        detections=detections,
        valid_frames=np.flatnonzero(np.isin(kept, part.valid_frames)),
        control_frame=control,
        masks={n: part.masks[was] for n, was in enumerate(kept.tolist()) if was in part.masks},
    )


def rescaled(part: CheckedPart, old: tuple[int, int], new: tuple[int, int]) -> CheckedPart:
    if old == new:
        return part
    detections = part.detections.copy()
    detections["box"] *= np.tile(np.divide(new, old), 2)
    geometry = Geometry.whole(*old, Fraction(1)).resized(*new)
    x, y = place(geometry, Picture(*old, IDENTITY_MATRIX, Fraction(1)), 1)
    masks = {}
    for frame, mask in part.masks.items():
        watchdog.note_progress()
        pixels = np.zeros((1, *new[::-1]), np.uint8)
        draw_masks([mask], x, y, old, pixels)
        if scaled := encode_mask(pixels[0].view(bool)):
            masks[frame] = scaled
    return replace(part, detections=detections, masks=masks)
