"""Editing a sample's view. Lazy fields follow by themselves, and tensors move by their kinds."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from wdsvid.errors import Error, UsageError
from wdsvid.fields.base import ByFrame, Frames
from wdsvid.fields.pictures import Pictures
from wdsvid.fields.reading import follows, frames_of
from wdsvid.samples.kinds import Member, clip_among, decoded_frames, members_of, put
from wdsvid.samples.objects import check_remembered, update_visible
from wdsvid.samples.state import change_state, state_of
from wdsvid.shards.format.sample import Sample
from wdsvid.view.geometry import Geometry
from wdsvid.view.video import Video, with_geometry

Step = Callable[[Geometry], Geometry]


class ClipShape(NamedTuple):
    """What `shape_of` returns. `frames` are those of one clip, and `clips` is None without any."""

    clips: int | None
    frames: int
    height: int
    width: int
    pixel_aspect: Fraction


def is_lazy(sample: Sample) -> bool:
    return isinstance(sample.get("video"), Video)


def frames_in(sample: Sample) -> Frames:
    frames = (
        frames_of(sample["video"])
        if is_lazy(sample)
        else decoded_frames(sample, members_of(sample))
    )
    if not frames:
        raise UsageError("the sample has no `video`, and nothing else that Decode made.")
    return frames


def geometry_of(sample: Sample) -> Geometry:
    """Before `Decode`, from the source's pixels; after it, from those of the clip's tensor."""
    if is_lazy(sample):
        geometry: Geometry = sample["video"].view.geometry
        if not geometry.width:
            raise Error("it has only sound, so no geometry can apply. Leave the stage out.")
        return geometry
    clip, state = clip_among(members_of(sample)), state_of(sample)
    if not clip and all(state.size) and "video" not in sample:
        return Geometry.whole(*state.size, state.pixel_aspect)
    if not clip or clip[0].ndim < 3:
        raise UsageError("geometry needs `video` as Decode gives it, a (T, C, H, W) tensor.")
    return Geometry.whole(*clip[1].size(clip[0]), state.pixel_aspect)


def moved(sample: Sample, step: Step, is_relative: bool = False) -> Sample:
    """Apply `step`. Other pictures first take the clip's size, unless it `is_relative` to any."""
    before, result, members = geometry_of(sample), dict(sample), members_of(sample)
    size = before.width, before.height
    if is_lazy(sample):
        for name, value in sample.items():
            if follows(value, sample["video"]):
                own = value.view.geometry
                is_fit = is_relative or (own.width, own.height) == size
                result[name] = with_geometry(value, step(own if is_fit else own.resized(*size)))
        if not members:
            return result
    geometry, frames = step(Geometry.whole(*size, before.pixel_aspect)), frames_in(sample)
    for member in members:
        path, values, kind = member
        if kind.is_spatial:
            with member.named():
                kind.check(_tensor(values), frames, geometry)
                if is_relative and isinstance(kind, Pictures):
                    own_size = kind.size(values)
                    values = kind.moved(values, step(Geometry.whole(*own_size)), own_size)
                else:
                    values = kind.moved(values, geometry, size)
            put(result, path, values)
    if not is_lazy(sample):
        _refuse_strangers(sample, members, lambda shape: shape[-2:] in (size[::-1], (3, 3)))
        update_visible(result, members)
        subject = state_of(sample).subject
        fits = subject is not None and len(subject) == prod(frames)
        subject = geometry.map_boxes(subject) if subject is not None and fits else None
        size = geometry.width, geometry.height
        change_state(result, size=size, pixel_aspect=geometry.pixel_aspect, subject=subject)
    return result


def selected(sample: Sample, positions: NDArray[np.int64], rate: float | None = None) -> Sample:
    """Keep these frames, counted end to end. Rows of `positions` become clips."""
    result, members = dict(sample), members_of(sample)
    frames: Frames
    if is_lazy(sample):
        clips = len(positions) if positions.ndim > 1 else None
        for name, value in sample.items():
            if follows(value, sample["video"]):
                view = replace(value.view.select(positions.ravel()), clips=clips, rate=rate)
                result[name] = Video.of(value.media, view)
            elif isinstance(value, Video):  # Or a draw could happen to give `video` its frames.
                result[name] = value.detached()
        # Until `Decode` stacks them, clips lie end to end.
        frames, positions = (len(sample["video"]),), positions.ravel()
    else:
        frames, subject = frames_in(sample), state_of(sample).subject
        _refuse_strangers(sample, members, lambda shape: True)
        fits = subject is not None and len(subject) == prod(frames)
        subject = subject[positions.ravel()] if subject is not None and fits else None
        is_known = state_of(sample).frames
        change_state(result, frames=positions.shape if is_known else (), subject=subject)
    for member in members:
        path, values, kind = member
        with member.named():
            values = _tensor(values) if isinstance(kind, ByFrame) else values
            put(result, path, kind.selected(values, positions, frames))
    return result


def _tensor(values: Any) -> torch.Tensor:
    if not torch.is_tensor(values):
        raise UsageError(f"it is a {type(values).__name__}. Make it a tensor, or rename it.")
    return values


def _refuse_strangers(
    sample: Sample, members: list[Member], is_affected: Callable[[tuple[int, ...]], bool]
) -> None:
    """A field that has lost its state or its name cannot be told from any other tensor."""
    state, known = state_of(sample), {member.path for member in members}
    lost = (kind for path, kind in state.kinds.items() if path[0] not in sample)
    if state.frames and not any(kind.is_spatial for kind in lost):
        return
    check_remembered(sample)
    frames = frames_in(sample)
    for name, value in sample.items():
        shape = tuple(value.shape) if torch.is_tensor(value) and (name,) not in known else ()
        if shape[: len(frames)] == frames and is_affected(shape[len(frames) :]):
            raise UsageError(
                f"{name!r} seems to belong to the frames, but the sample no longer says how. Put "
                "this stage in the pipeline, and rename keys with Select."
            )
