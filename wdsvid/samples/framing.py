"""A frame for each picture that follows a track: its place and size, and perhaps its angle.

A pose is two complex numbers: the point that lands in the middle, and the logarithm of the factor
that scales and turns the picture about it. Poses can be averaged, where matrices would shrink.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wdsvid.annotations.keypoints import mirror_order
from wdsvid.annotations.tracks import Part
from wdsvid.view.geometry import Floats, has_area, map_points
from wdsvid.view.video import Video

Indices = NDArray[np.int64]
Complex = NDArray[np.complex128]

_FAR = 256  # Frames further apart are read apart, since all between may be most of a long video.


class _Neighbours(NamedTuple):
    """For each frame, the points of the known frames that its pose is a weighted sum over."""

    points: Complex  # (frames, neighbours, points), in the view's pixels made square.
    weights: Floats  # (frames, neighbours).


def around_boxes(
    video: Video, part: Part, size: tuple[int, int], margin: float, smooth: int
) -> Floats | None:
    """Matrices from the view's pixels to an output of `size`. None if the part has no box."""

    def corners(frames: Indices) -> Floats:
        boxes = part.boxes(frames)
        boxes[~has_area(boxes)] = np.nan
        return boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]]

    if not (near := _neighbours(video, corners, smooth)):
        return None
    x, y = near.points.real, near.points.imag
    zoom = np.minimum(size[0] / np.ptp(x, axis=2), size[1] / np.ptp(y, axis=2)) / (1 + 2 * margin)
    return _matrices(video, near.points.mean(axis=2), zoom + 0j, near.weights, complex(*size) / 2)


def onto_template(
    video: Video, part: Part, size: tuple[int, int], template: Floats, smooth: int
) -> Floats | None:
    """As `around_boxes`, with the least squared distance between keypoints and `template`."""
    # In a mirror the left eye is where the right one was, or else the template is mirrored too.
    order = list(mirror_order(part.flip_pairs, len(template)))
    mirrored = template[order] if part.flip_pairs else template * (-1, 1) + (1, 0)
    is_mirror = np.linalg.det(video.view.geometry.matrices) < 0
    targets = np.where(is_mirror[:, None, None], mirrored, template) @ (size[0], size[1] * 1j)
    is_used = ~np.isnan(targets).any(axis=0)

    def landmarks(frames: Indices) -> Floats:
        given = part.keypoints(frames)
        points = np.where(((given[..., 2] > 0) & is_used)[..., None], given[..., :2], np.nan)
        spread = np.fmax.reduce(points, axis=1) - np.fmin.reduce(points, axis=1)
        points[~(spread > 0).any(axis=1)] = np.nan  # One place gives no size.
        return points

    if not (near := _neighbours(video, landmarks, smooth)):
        return None
    wanted = np.where(np.isnan(near.points), np.nan, targets[:, None])
    have, want = (np.nanmean(one, axis=2, keepdims=True) for one in (near.points, wanted))
    spokes = near.points - have
    factors = np.nansum(spokes.conj() * (wanted - want), 2) / np.nansum(np.abs(spokes) ** 2, 2)
    if not factors.all():
        return None
    middle = targets[:, is_used].mean(axis=1)
    centres = have[..., 0] + (middle[:, None] - want[..., 0]) / factors
    return _matrices(video, centres, factors, near.weights, middle)


def _neighbours(video: Video, read: Callable[[Indices], Floats], smooth: int) -> _Neighbours | None:
    """They are the source's frames, so a frame has one pose whatever clip it is in."""
    frames, geometry, radius = video.view.frames, video.view.geometry, smooth // 2
    known, points = _known(read, frames, radius, len(video.media.video.frames))
    if not len(known):
        return None
    steps = np.arange(-radius, radius + 1)
    window = frames.clip(known[0], known[-1])[:, None] + steps
    # A straight line is fitted, since at the track's ends an average would lag.
    weights = (radius + 1.0 - np.abs(steps)) * ((window >= known[0]) & (window <= known[-1]))
    weights /= weights.sum(axis=1, keepdims=True)
    mean = (weights @ steps)[:, None]
    variance = (weights * (steps - mean) ** 2).sum(axis=1, keepdims=True)
    weights *= 1 - mean * (steps - mean) / np.maximum(variance, 1e-9)
    # A frame in a gap stands for the known ones on each side.
    places = np.interp(window, known, np.arange(len(known)))
    before, after = np.floor(places).astype(int), np.ceil(places).astype(int)
    weights = np.hstack([weights * (1 - places + before), weights * (places - before)])
    chosen = points[np.hstack([before, after])]
    shown = map_points(geometry.matrices, chosen.reshape(len(frames), -1, 2)).reshape(chosen.shape)
    return _Neighbours(shown[..., 0] * float(geometry.pixel_aspect) + 1j * shown[..., 1], weights)


def _known(
    read: Callable[[Indices], Floats], frames: Indices, radius: int, count: int
) -> tuple[Indices, Floats]:
    """The frames that have points, with those: as far out as smoothing and gaps need."""
    frames, served = np.unique(frames), -1
    each = []
    for group in np.split(frames, np.flatnonzero(np.diff(frames) > _FAR) + 1):
        if group[-1] > served:
            known, points, stop = _around(read, int(group[0]), int(group[-1]), radius, count)
            served = count if stop == count else int(known[-1]) - radius
            each.append((known, points))
    known, firsts = np.unique(np.concatenate([one for one, _ in each]), return_index=True)
    return known, np.concatenate([one for _, one in each])[firsts]


def _around(
    read: Callable[[Indices], Floats], first: int, last: int, radius: int, count: int
) -> tuple[Indices, Floats, int]:
    """As `_known`, for one stretch; and where the reading stopped."""
    reach = 2 * radius + 4
    while True:
        start, stop = max(0, first - reach), min(count, last + reach + 1)
        points = read(numbers := np.arange(start, stop))
        is_known = ~np.isnan(points).all(axis=(1, 2))
        known = numbers[is_known]
        if (start, stop) == (0, count) or (
            len(known)
            and (start == 0 or known[0] <= min(first, known[-1]) - radius)
            and (stop == count or known[-1] >= max(last, known[0]) + radius)
        ):
            return known, points[is_known], stop
        reach *= 8


def _matrices(
    video: Video, centres: Complex, factors: Complex, weights: Floats, middle: Any
) -> Floats:
    # Angles are taken from one of the neighbours, so that none wraps around.
    base = factors[:, weights.shape[1] // 4, None]
    factor = base[:, 0] * np.exp((weights * np.log(factors / base)).sum(axis=1))
    shift = middle - factor * (weights * centres).sum(axis=1)
    columns = np.column_stack([factor * float(video.pixel_aspect), factor * 1j, shift])
    return np.stack([columns.real, columns.imag], axis=1)
