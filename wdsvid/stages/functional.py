"""Moving every field of a sample at once, before or after `Decode`.

These functions leave the sample that they are given as it is. Positions count pixels from the
picture's top left corner.
"""

from collections.abc import Callable
from functools import wraps
from math import prod
from typing import Any, Concatenate, ParamSpec

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from wdsvid.errors import UsageError, check_integer
from wdsvid.fields.pictures import Pictures
from wdsvid.fields.pixels import Clip
from wdsvid.samples.batches import each_sample, is_batch, split
from wdsvid.samples.kinds import members_of
from wdsvid.samples.moving import ClipShape, frames_in, geometry_of, is_lazy, moved, selected
from wdsvid.samples.state import change_kinds
from wdsvid.shards.format.sample import Sample
from wdsvid.view.geometry import Floats, Geometry
from wdsvid.view.video import Selection, positions_in

__all__ = ["attach", "crop", "flip", "resize", "select_frames", "shape_of", "warp"]

_Arguments = ParamSpec("_Arguments")


def _also_for_batches(
    change: Callable[Concatenate[Sample, _Arguments], Sample],
) -> Callable[Concatenate[Sample, _Arguments], Sample]:
    @wraps(change)
    def changed(sample: Sample, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Sample:
        if is_batch(sample):
            return each_sample(lambda one: change(one, *args, **kwargs), sample)
        return change(sample, *args, **kwargs)

    return changed  # type: ignore[return-value]


def shape_of(sample: Sample) -> ClipShape:
    """Tell the shape of the sample's video, whether or not it is decoded.

    Args:
        sample: A sample, or a batch, of which the first sample is taken.

    Returns:
        A named tuple of `clips`, `frames`, `height`, `width` and `pixel_aspect`. `frames` counts
        those of one clip, and `clips` is None if the sample is not divided into clips.

    Examples:
        >>> shape = stages.functional.shape_of(dataset[0])
        >>> shape.clips, shape.frames, shape.height, shape.width
        (None, 72, 216, 384)
    """
    sample = split(sample)[0] if is_batch(sample) else sample
    geometry, (*clips, frames) = geometry_of(sample), frames_in(sample)
    size = geometry.height, geometry.width
    return ClipShape(clips[0] if clips else None, frames, *size, geometry.pixel_aspect)


@_also_for_batches
def select_frames(sample: Sample, positions: Selection) -> Sample:
    """Keep some frames, in any order and as often as wanted.

    Sound that is decoded already cannot follow, unless it is in chunks.

    Args:
        sample: A sample or a batch.
        positions: A slice or a list of places in the clip, or in each of several. A list of such
            lists makes one clip of each, from all the sample's frames end to end.

    Returns:
        A new sample, in which every field has those frames.

    Examples:
        >>> stages.functional.select_frames(dataset[0], [5, 2, 2])["video"].frame_indices
        array([5, 2, 2])
    """
    frames = frames_in(sample)
    if not isinstance(positions, slice) and (rows := _array(positions)).ndim == 2:
        chosen = positions_in(prod(frames), rows.ravel(), "select_frames").reshape(rows.shape)
    else:
        given = positions if isinstance(positions, slice) else rows
        chosen = positions_in(frames[-1], given, "select_frames")
        chosen = np.arange(prod(frames)).reshape(frames)[..., chosen]
    return selected(sample, chosen)


@_also_for_batches
def crop(sample: Sample, box: ArrayLike) -> Sample:
    """Cut out a box. What lies outside the picture is padding.

    Args:
        sample: A sample or a batch.
        box: The corners x1, y1, x2, y2, which are rounded. There may also be one box for each
            frame, all of the same size.

    Returns:
        A new sample, in which every field is cropped.
    """
    boxes = _for_frames(sample, "box", box, (4,))
    corners, sizes = np.rint(boxes[:, :2]), np.rint(boxes[:, 2:] - boxes[:, :2]).astype(int)
    if (sizes != sizes[0]).any() or sizes.min() < 1:
        raise UsageError("give crop x1, y1, x2, y2 of one size above 0. For a zoom, use warp.")
    width, height = sizes[0].tolist()
    return moved(sample, lambda one: one.window(corners[:, 0], corners[:, 1], width, height))


@_also_for_batches
def resize(sample: Sample, height: int, width: int) -> Sample:
    """Stretch the picture to a size.

    Args:
        sample: A sample or a batch.
        height: The height of the result, in pixels.
        width: The width of the result, in pixels.

    Returns:
        A new sample, in which every field is resized.
    """
    height, width = _size(height, width)
    return moved(sample, lambda one: one.resized(width, height))


@_also_for_batches
def flip(sample: Sample) -> Sample:
    """Mirror the picture left to right.

    Args:
        sample: A sample or a batch.

    Returns:
        A new sample, in which every field is mirrored.
    """
    return moved(sample, Geometry.flipped, is_relative=True)


@_also_for_batches
def warp(sample: Sample, matrices: ArrayLike, height: int, width: int) -> Sample:
    """Apply any affine transform, with antialiasing. What the picture does not cover is padding.

    Args:
        sample: A sample or a batch.
        matrices: A matrix of (3, 3) or (2, 3) from present positions to new ones, or one for each
            frame.
        height: The height of the result, in pixels.
        width: The width of the result, in pixels.

    Returns:
        A new sample, in which every field is warped. A box becomes the box around it, and flow
        turns with the picture.

    Examples:
        >>> shear = [[1, 0.2, 0], [0, 1, 0]]
        >>> stages.functional.warp(dataset[0], shear, 216, 428)["video"][0].shape
        (216, 428, 3)
    """
    height, width = _size(height, width)
    rows = 2 if _array(matrices).shape[-2:] == (2, 3) else 3
    given = _for_frames(sample, "matrices", matrices, (rows, 3))
    full = np.tile(np.eye(3), (len(given), 1, 1))
    full[:, :2] = given[:, :2]
    if not np.allclose(full[:, :rows], given) or not np.linalg.det(full).all():
        raise UsageError("give warp affine matrices: invertible, and with 0, 0, 1 as a third row.")
    may_align = is_lazy(sample) and not members_of(sample)  # A decoder can then draw it directly.

    def step(geometry: Geometry) -> Geometry:
        aligned = geometry.aligned(full, width, height) if may_align else None
        return aligned or geometry.warped(full, width, height)

    return moved(sample, step)


def attach(sample: Sample, name: str, values: Any, like: str) -> Sample:
    """After `Decode`, add a tensor that later stages move as they move another.

    Args:
        sample: A sample or a batch.
        name: The key to add.
        values: The tensor to put under that key.
        like: The key of the other, which `Decode` gave: for instance "video" for pictures, or
            "frame_indices" for plain rows.

    Returns:
        A new sample that has the key.

    Examples:
        >>> clip = stages.Compose([stages.SampleClip(4), stages.Decode()])(dataset[0])
        >>> clip = stages.functional.attach(clip, "negative", 255 - clip["video"], like="video")
        >>> stages.CenterCrop(64, 64)(clip)["negative"].shape
        torch.Size([4, 3, 64, 64])
    """
    kinds = {one.path: one.kind for one in members_of(sample)}
    if is_lazy(sample) or (like,) not in kinds:
        raise UsageError(f"attach comes after Decode, and {like!r} must be a key that Decode gave.")
    kind, result = kinds[like,], {**sample, name: values}
    kind = Pictures(**vars(kind)) if isinstance(kind, Clip) else kind
    change_kinds(result, lambda kinds: {**kinds, (name,): kind})
    return result


def _array(values: Any) -> NDArray[Any]:
    return np.asarray(values.detach().cpu() if torch.is_tensor(values) else values)


def _for_frames(sample: Sample, name: str, given: ArrayLike, shape: tuple[int, ...]) -> Floats:
    """With a first dimension of 1, if it is the same for all frames."""
    values = _array(given).astype(np.float64)
    if values.shape != shape:
        frames = frames_in(sample)
        if values.shape not in ((*frames, *shape), (prod(frames), *shape), (frames[-1], *shape)):
            raise UsageError(f"{name} is {values.shape}; give {shape} or {(*frames, *shape)}.")
        values = np.resize(values, (prod(frames), *shape))
    if not np.isfinite(values).all():
        raise UsageError(f"{name} must be finite. Fill the frames that have none.")
    values = values.reshape(-1, *shape)
    return values[:1] if (values == values[0]).all() else values


def _size(height: int, width: int) -> tuple[int, int]:
    check_integer("height", height)
    check_integer("width", width)
    return int(height), int(width)


def __dir__() -> list[str]:
    return __all__
