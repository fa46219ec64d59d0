"""Resampling pictures under affine matrices, through OpenCV."""

from functools import cache
from importlib import import_module
from math import ceil, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsvid.view.geometry import Floats, Warp, map_points

_TAKEN_AS_THEY_ARE = (np.uint8, np.uint16, np.float32, np.float64)
# OpenCV counts from the centre of the first pixel, and wdsvid from its corner.
_TO_CORNERS = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
_TO_CENTRES = np.linalg.inv(_TO_CORNERS)
_LEAST_BLUR = 0.02  # As a variance. It gives each neighbour a hundredth.


@cache
def _opencv() -> Any:
    cv2 = import_module("cv2")
    cv2.setNumThreads(0)  # A thread pool would not survive a fork.
    return cv2


def warp_pictures(
    frames: NDArray[Any], warp: Warp, padding: int = 0, is_nearest: bool = False
) -> NDArray[Any]:
    """Warp (T, planes, H, W) pictures. What they do not cover is `padding`."""
    cv2, size, (count, planes) = _opencv(), (warp.x.size, warp.y.size), frames.shape[:2]
    if planes == 3 and frames.strides[1] == frames.itemsize:  # One call then takes all three.
        targets = np.empty((count, 1, *size[::-1], 3), frames.dtype)
        sources, out = np.moveaxis(frames, 1, 3)[:, None], np.moveaxis(targets[:, 0], 3, 1)
    else:
        sources, out = frames, np.empty((count, planes, *size[::-1]), frames.dtype)
        targets = out
    applied = np.broadcast_to(warp.applied, (count, 3, 3))
    matrices = (_TO_CENTRES @ applied @ _TO_CORNERS)[:, :2]
    # Before shrinking, blur as much as a bilinear filter that is widened to match would.
    shrinking = 1 / np.hypot(matrices[:, 0, :2], matrices[:, 1, :2])
    blurs = ((shrinking**2 - 1 - warp.is_filtered) / 6).clip(0).tolist()
    flags = cv2.INTER_NEAREST if is_nearest else cv2.INTER_LINEAR
    for frame, matrix, (across, down), target in zip(
        sources, matrices, blurs, targets, strict=True
    ):
        for plane, result in zip(frame, target, strict=True):
            plane = np.ascontiguousarray(plane, None if plane.dtype in _TAKEN_AS_THEY_ARE else "f8")
            if max(across, down) > _LEAST_BLUR and not is_nearest:
                plane = cv2.sepFilter2D(plane, -1, _kernel(across), _kernel(down))
            into = result if plane.dtype == result.dtype else None
            warped = cv2.warpAffine(plane, matrix, size, into, flags, cv2.BORDER_REPLICATE)
            if into is None:
                result[:] = warped.round()
    _pad(out, warp, matrices, frames.shape[2:], padding)
    return out


def _kernel(variance: float) -> Any:
    if variance <= 0.5:  # A Gaussian this narrow falls between the pixels, and blurs too little.
        return np.array([variance / 2, 1 - variance, variance / 2])
    return _opencv().getGaussianKernel(2 * ceil(3 * sqrt(variance)) + 1, sqrt(variance))


def _pad(
    out: NDArray[Any], warp: Warp, matrices: Floats, shape: tuple[int, ...], padding: int
) -> None:
    """Fill what pictures of `shape` did not cover."""
    cv2, (width, height) = _opencv(), (warp.x.size, warp.y.size)
    edges = np.column_stack(np.broadcast_arrays(warp.x.low, warp.x.high, warp.y.low, warp.y.high))
    edges = np.broadcast_to(np.rint(edges).astype(int), (len(out), 4))
    corners = np.array([[(0, 0), (width, 0), (0, height), (width, height)]], np.float64)
    taken = map_points(np.linalg.inv(warp.applied).astype(np.float64), corners)
    is_covered = ((taken >= 0) & (taken <= shape[::-1])).all(axis=(1, 2))
    for number in np.flatnonzero(~is_covered | (edges != (0, width, 0, height)).any(axis=1)):
        left, right, top, bottom = edges[number]
        ones, is_blank = np.ones(shape, np.uint8), np.ones((height, width), bool)
        covered = cv2.warpAffine(ones, matrices[number], (width, height), flags=cv2.INTER_NEAREST)
        is_blank[top:bottom, left:right] = covered[top:bottom, left:right] == 0
        np.copyto(out[number], out.dtype.type(padding), where=is_blank)
