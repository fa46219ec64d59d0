"""Undoing normalisation, also when nothing says what it was."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Levels = tuple[float | Sequence[float], float | Sequence[float]]  # Mean and deviation.

_USUAL: list[Levels] = [
    (0, 1),
    (0.5, 0.5),
    (0.45, 0.225),
    (0.5, 0.226),
    ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),  # ImageNet.
    ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),  # CLIP.
    ((0.43216, 0.394666, 0.37645), (0.22803, 0.22145, 0.216989)),  # Kinetics.
    (0, 1 / 255),
]
_NEARLY_WHOLE = 0.2  # Unrelated numbers lie a quarter from a whole one, on average.


def as_uint8(pixels: NDArray[Any], known: Sequence[Levels] = ()) -> NDArray[np.uint8]:
    """`pixels` are (..., C, H, W). The right levels are those that give whole numbers again.

    If none does, it takes the first that the values fit; failing that, it stretches them.
    """
    if pixels.dtype == np.uint8:
        return pixels
    pixels = np.nan_to_num(pixels, posinf=0, neginf=0)
    columns = np.moveaxis(pixels, -3, 0).reshape(pixels.shape[-3], -1)
    probe = np.concatenate(
        [
            columns[:, :: 1 + columns.shape[1] // 4096],
            columns.min(1)[:, None],
            columns.max(1)[:, None],
        ],
        1,
    )
    fitting: list[tuple[float, int, Levels]] = []
    for levels in [*known, *_USUAL]:
        if np.size(levels[0]) in (1, len(probe)) and np.size(levels[1]) in (1, len(probe)):
            values = _undone(probe[:, :, None], levels)
            if values.min() > -3 and values.max() < 258:
                error = float(np.abs(values - np.rint(values)).mean())
                if levels == (0, 1) and levels not in known and (np.rint(values) % 2).all():
                    error += 0.02  # The bright half of -1 to 1 looks just like this.
                is_flat = levels == _USUAL[-1] and values.max() < 3
                fitting += (
                    [] if is_flat else [(round(min(error, _NEARLY_WHOLE), 2), len(fitting), levels)]
                )
    stretch = -float(probe.min()) / (span := max(float(np.ptp(probe)), 1e-9)), 1 / span
    values = _undone(pixels, min(fitting)[2] if fitting else stretch)
    return np.asarray(np.clip(np.rint(values), 0, 255), np.uint8)


def _undone(values: NDArray[Any], levels: Levels) -> NDArray[Any]:
    mean, deviation = (np.asarray(one, np.float32).reshape(-1, 1, 1) for one in levels)
    return np.asarray((values * deviation + mean) * 255)
