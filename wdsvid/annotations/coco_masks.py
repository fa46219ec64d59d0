"""Masks as COCO writes them: run lengths, compressed or not, or polygons."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco

from wdsvid import watchdog
from wdsvid.annotations.masks import Mask, encode_mask
from wdsvid.errors import Error, about

_FARTHEST = 10  # Pictures' lengths. Drawing a polygon takes memory for all of its outline.


@dataclass(frozen=True)
class CocoMasks:
    rows: list[tuple[int, Any]]
    origin: str  # The file and the object, for messages.
    object_id: None = None

    def stamps(self) -> Iterator[object]:
        return iter(self.rows)

    contents = stamps

    def read(self, size: tuple[int, int], valid: NDArray[np.bool_]) -> Iterator[tuple[int, Mask]]:
        for frame, given in self.rows:
            watchdog.note_progress()
            with about(f"{self.origin}, the mask of frame {frame}"):
                try:
                    encoded = _as_rle(given, *size)
                except (KeyError, TypeError, ValueError, OverflowError):
                    raise Error("it is neither COCO's RLE nor polygons. Export it again.") from None
            is_filled = encoded and coco.area(encoded)
            if is_filled and (mask := encode_mask(coco.decode(encoded).view(bool))):
                yield frame, mask


def _as_rle(given: Any, width: int, height: int) -> Any:
    if isinstance(given, list):
        polygons = [np.array(one, np.float64).reshape(len(one) // 2, 2) for one in given]
        if not all((np.abs(one) <= _FARTHEST * max(width, height)).all() for one in polygons):
            raise Error("a polygon lies far outside the picture. Check its scale.")
        # Those of under three corners have no area, and pycocotools would take them for boxes.
        flat = [one.ravel().tolist() for one in polygons if len(one) > 2]
        return coco.merge(coco.frPyObjects(flat, height, width)) if flat else None
    (its_height, its_width), counts = given["size"], given["counts"]
    if (its_width, its_height) != (width, height):
        raise Error(
            f"it is {its_width}x{its_height} but the upright video is {width}x{height}. Make the "
            "masks from this video, at its size."
        )
    runs = _runs_in(counts) if isinstance(counts, str) else np.array(counts, np.int64, ndmin=1)
    # Where the runs end early, pycocotools leaves the other pixels as its memory had them.
    if (runs < 0).any() or runs.sum(dtype=np.float64) != width * height:
        raise Error(f"its runs do not add up to {width}x{height} pixels. Export it again.")
    return coco.frPyObjects({"size": [height, width], "counts": runs.tolist()}, height, width)


def _runs_in(text: str) -> NDArray[np.int64]:
    """Five bits a character. From the fourth on, a run is relative to the one before the last."""
    codes = np.frombuffer(text.encode("ascii"), np.uint8).astype(np.int64) - ord("0")
    if not len(codes) or (codes >> 6).any() or codes[-1] & 32:
        raise ValueError(text)
    lasts = np.flatnonzero(codes & 32 == 0)
    lengths = np.diff(lasts, prepend=-1)
    firsts = lasts + 1 - lengths
    shifts = 5 * (np.arange(len(codes)) - np.repeat(firsts, lengths))
    runs = np.add.reduceat((codes & 31) << shifts, firsts) - ((codes[lasts] >> 4) << 5 * lengths)
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return np.asarray(runs)
