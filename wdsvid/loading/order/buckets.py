"""Buckets: clips of one shape, batched together."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsvid.errors import check_integer
from wdsvid.shards.conditions import Condition
from wdsvid.shards.format.facts import Columns

_SAME_ASPECT = 0.08  # As a logarithm. It makes one shape of 832x480 and 1280x720, but not of 3:2.
_SPREAD, _SLOT_BITS = np.uint32(0x9E3779B1), 14


@dataclass(frozen=True, kw_only=True)
class Bucket:
    """A shape of clips that are batched together, for the `buckets` of a `Loader`.

    Each video goes to one bucket. It must meet the bucket's frame count, its `where` and the
    conditions of its stages, and buckets of one frame count only if there is no other. Among those
    it takes:

    1. the nearest aspect ratio, counting those within 8% of the nearest as equal;
    2. then the largest size that needs no enlarging, or else the smallest;
    3. then the most frames.

    Args:
        height: The height of the clips, in pixels.
        width: The width of the clips, in pixels.
        frames: The number of frames in a clip. Shorter videos go elsewhere.
        global_batch_size: How many such clips all the ranks together take in a step. It must be a
            multiple of the world size.
        where: A condition on the samples that it may take, such as "is_image".

    Examples:
        >>> wide = wdsvid.Bucket(height=72, width=128, frames=9, global_batch_size=2)
        >>> tall = wdsvid.Bucket(height=128, width=72, frames=9, global_batch_size=2)
        >>> def pipeline(bucket):
        ...     resize = stages.Resize(bucket.height, bucket.width)
        ...     return [stages.SampleClip(bucket.frames), resize, stages.Decode()]
        >>> next(iter(wdsvid.Loader("shards", pipeline, buckets=[wide, tall])))["video"].shape
        torch.Size([2, 9, 3, 72, 128])
    """

    height: int
    width: int
    frames: int
    global_batch_size: int
    where: str | None = None

    def __post_init__(self) -> None:
        for name in ("height", "width", "frames", "global_batch_size"):
            check_integer(name, getattr(self, name))
            object.__setattr__(self, name, int(getattr(self, name)))
        if self.where is not None:
            Condition(self.where)

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name, value in asdict(self).items() if value is not None)
        return f"Bucket({', '.join(given)})"


def best_buckets(
    buckets: Sequence[Bucket], columns: Columns, allowed: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Narrow each sample's `allowed` buckets, a row for each bucket, to the one that suits it best.

    That is the nearest aspect ratio; then the largest size that needs no enlarging, else the
    smallest; then the most frames; then the first listed.
    """
    sizes = np.array([(one.height, one.width, one.frames) for one in buckets], np.float64)
    heights, widths, frames = sizes.T[:, :, None]
    height, width = columns("height"), columns("width") * columns("pixel_aspect")
    examples, kinds = _kinds(height, width, allowed)
    height, width, allowed = height[examples], width[examples], allowed[:, examples]

    def lowest(costs: NDArray[np.float64], slack: float = 0) -> NDArray[np.bool_]:
        costs = np.where(allowed, costs, np.inf)
        return np.asarray(allowed & (costs <= costs.min(axis=0) + slack))

    allowed = lowest(np.abs(np.log(widths / heights) - np.log(width / height)), _SAME_ASPECT)
    fits = (heights <= height) & (widths <= np.rint(width))
    allowed = lowest(np.where(fits, -1, 1) * heights * widths)
    allowed = lowest(-frames)
    return lowest(np.arange(len(buckets), dtype=np.float64)[:, None]).take(kinds, axis=1)


def _kinds(
    height: NDArray[Any], width: NDArray[np.float64], allowed: NDArray[np.bool_]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """A few samples that stand for all, and which of them is like each. Sorting would cost more."""
    hashes = height * _SPREAD + width.astype(np.uint32)
    for row in allowed:
        hashes += hashes + row
    slots = (hashes * _SPREAD >> np.uint32(32 - _SLOT_BITS)).astype(np.int64)
    own = np.arange(len(height))
    table = np.empty(1 << _SLOT_BITS, np.int64)
    table[slots] = own
    other = table.take(slots)
    is_like = (height.take(other) == height) & (width.take(other) == width)
    is_like &= (allowed.take(other, axis=1) == allowed).all(axis=0)
    other = other if is_like.all() else np.where(is_like, other, own)
    examples = np.flatnonzero(other == own)
    own[examples] = np.arange(len(examples))
    return examples, own.take(other)
