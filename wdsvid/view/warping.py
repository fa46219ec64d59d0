"""Resampling pictures under affine matrices, through OpenCV."""

from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsvid.view.geometry import Warp

_TAKEN_AS_THEY_ARE = (np.uint8, np.uint16, np.float32, np.float64)
# OpenCV counts from the centre of the first pixel, and wdsvid from its corner.
_TO_CORNERS = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
_TO_CENTRES = np.linalg.inv(_TO_CORNERS)


@cache
def _opencv() -> Any:
    cv2 = import_module("cv2")
    cv2.setNumThreads(0)  # A thread pool would not survive a fork.
    return cv2


def warp_pictures(
    frames: NDArray[Any], warp: Warp, padding: int = 0, is_nearest: bool = False
) -> NDArray[Any]:
    """Warp (T, planes, H, W) pictures. What they do not cover is `padding`."""
    cv2, size = _opencv(), (warp.x.size, warp.y.size)
    out = np.empty((*frames.shape[:2], *size[::-1]), frames.dtype)
    matrices = np.broadcast_to(_TO_CENTRES @ warp.applied @ _TO_CORNERS, (len(frames), 3, 3))
    edges = np.column_stack(np.broadcast_arrays(warp.x.low, warp.x.high, warp.y.low, warp.y.high))
    edges = np.broadcast_to(np.rint(edges).astype(int), (len(frames), 4))
    flags = cv2.INTER_NEAREST if is_nearest else cv2.INTER_LINEAR
    ones = np.ones(frames.shape[2:], np.uint8)
    for frame, matrix, (left, right, top, bottom), target in zip(
        frames, matrices[:, :2], edges, out, strict=True
    ):
        # Before shrinking, blur as much as a bilinear filter that is widened to match would.
        shrinking = 1 / np.hypot(*matrix[:, :2]).clip(None, 1)
        across, down = np.sqrt((shrinking**2 - 1) / 6).clip(1e-3).tolist()
        for plane, result in zip(frame, target, strict=True):
            plane = np.ascontiguousarray(plane, None if plane.dtype in _TAKEN_AS_THEY_ARE else "f8")
            if max(across, down) > 0.1 and not is_nearest:
                plane = cv2.GaussianBlur(plane, (0, 0), sigmaX=across, sigmaY=down)
            warped = cv2.warpAffine(
                plane, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE
            )
            result[:] = warped if warped.dtype == result.dtype else warped.round()
        is_blank = np.ones(size[::-1], bool)
        covered = cv2.warpAffine(ones, matrix, size, flags=cv2.INTER_NEAREST)
        is_blank[top:bottom, left:right] = covered[top:bottom, left:right] == 0
        np.copyto(target, target.dtype.type(padding), where=is_blank)
    return out
