"""Passing a sample's fields through a torchvision v2 transform, as `tv_tensors`."""

import re
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import torch

from wdsvid.errors import UsageError
from wdsvid.fields.base import Size
from wdsvid.fields.boxes import Boxes
from wdsvid.fields.keypoints import Keypoints
from wdsvid.fields.masks import Masks
from wdsvid.fields.pictures import Pictures
from wdsvid.fields.pixels import Clip
from wdsvid.samples.kinds import Member, members_of, put
from wdsvid.samples.moving import frames_in, geometry_of
from wdsvid.samples.objects import check_remembered, update_visible
from wdsvid.samples.state import change_state
from wdsvid.shards.format.sample import Sample
from wdsvid.view.geometry import Geometry

_LARGEST_MISFIT = 1.5  # Pixels. Beyond that, the transform is not affine.
_MOVING = re.compile("Flip|Crop|Rotation|Affine|Perspective|Elastic|Augment|AugMix")


def _steps(transform: Any) -> list[Any]:
    is_sequence = isinstance(transform, torch.nn.Sequential)
    inner = transform if is_sequence else getattr(transform, "transforms", None)
    return [step for one in inner for step in _steps(one)] if inner else [transform]


def is_v2(transform: Any) -> bool:
    """Also a `Sequential` of them, or a user's subclass."""
    given = _steps(transform) if isinstance(transform, torch.nn.Sequential) else [transform]
    homes = ([kind.__module__ for kind in type(one).__mro__] for one in given)
    return all(any(home.startswith("torchvision.transforms.v2") for home in its) for its in homes)


def moves_pixels(transform: Any) -> bool:
    """As far as torchvision's names tell."""
    kinds = map(type, _steps(transform))
    return any(k.__module__.startswith("torchvision") and _MOVING.search(k.__name__) for k in kinds)


def transformed(sample: Sample, members: list[Member], transform: Callable[[Any], Any]) -> Sample:
    """What has no `tv_tensors` type, such as flow, follows the matrix that was applied."""
    types = import_module("torchvision.tv_tensors")
    whole, frames = geometry_of(sample), frames_in(sample)
    size = whole.width, whole.height
    if moves_pixels(transform):
        check_remembered(sample)
    given, rest, before = {}, [], members_of(sample)
    for number, member in enumerate(members):
        with member.named():
            member.kind.check(member.values, frames, whole)
            if (wrapped := _wrapped(types, member, size)) is None:
                rest.append(member)
            else:
                given[number] = wrapped
    probe = types.Mask(torch.from_numpy(np.indices(size[::-1], np.int32)[::-1] + 1))
    try:
        results = transform({**given, -1: probe} if rest else given)
    except (AttributeError, TypeError, ValueError) as error:
        names = ", ".join(".".join(one.path) for one in members)
        raise UsageError(
            f"the transform of Apply does not take {names} together ({error}). Use another, or "
            "Select fewer keys before it."
        ) from error
    for number in given:
        with members[number].named():
            if getattr(results[number], "format", None) != getattr(given[number], "format", None):
                raise UsageError("the transform changes their format. Do that in a later stage.")
            values = results[number].as_subclass(torch.Tensor)
            put(sample, members[number].path, _unwrapped(members[number], values))
    if rest and not torch.equal(results[-1], probe):
        with rest[0].named():
            geometry = _fitted(results[-1].as_subclass(torch.Tensor), whole)
        for path, values, kind in rest:
            put(sample, path, kind.moved(values, geometry, size))
    update_visible(sample, before)
    now = geometry_of(sample)
    change_state(sample, size=(now.width, now.height))
    return sample


def _wrapped(types: Any, member: Member, size: Size) -> Any:
    _, values, kind = member
    if isinstance(kind, Boxes):
        return types.BoundingBoxes(values.reshape(-1, 4), format="XYXY", canvas_size=size[::-1])
    # A part's own keypoints follow the matrix, which alone tells of a mirror.
    if type(kind) is Keypoints and hasattr(types, "KeyPoints"):
        return types.KeyPoints(values[..., :2].reshape(-1, 2), canvas_size=size[::-1])
    if not isinstance(kind, Pictures) or kind.padding or kind.size(values) != size:
        return None
    if kind.is_joined:
        raise UsageError("Apply must come before StackFrames.")
    planes = kind.planes(values)
    is_colour = planes.shape[-3:-2] == (3,) and planes.dtype != torch.uint16 and not kind.is_nearest
    if isinstance(kind, Clip) or (is_colour and not isinstance(kind, Masks)):
        return types.Video(planes) if planes.ndim > 3 else types.Image(planes)
    # As a mask, depth is moved but not tinted. Few of torch's operations take uint16.
    return types.Mask(planes.int() if planes.dtype == torch.uint16 else planes)


def _unwrapped(member: Member, result: torch.Tensor) -> torch.Tensor:
    _, values, kind = member
    if isinstance(kind, Pictures):
        if result.shape[:-3] != kind.planes(values).shape[:-3]:
            raise UsageError("the transform changes the frames. Use functional.select_frames.")
        return kind.from_planes(result.to(values.dtype) if values.dtype == torch.uint16 else result)
    if len(result) != values.shape[:-1].numel():
        raise UsageError("the transform drops some of them. Leave that step out.")
    result = result.reshape(*values.shape[:-1], -1)
    if isinstance(kind, Keypoints):
        return torch.cat([result.to(values.dtype), values[..., 2:]], -1)
    is_seen = [(one[..., 2:] > one[..., :2]).all(-1, keepdim=True) for one in (values, result)]
    return torch.where(is_seen[0] & is_seen[1], result, 0)


def _fitted(probe: torch.Tensor, whole: Geometry) -> Geometry:
    """From a picture in which each pixel holds its own place, counted from 1."""
    sources, (height, width) = probe.cpu().numpy(), probe.shape[1:]
    rows, columns = np.nonzero(sources.min(axis=0) > 0)
    targets = np.column_stack([columns + 0.5, rows + 0.5, np.ones(len(rows))])
    places = sources[:, rows, columns].T - 0.5
    backward, _, rank, _ = np.linalg.lstsq(targets, places, rcond=None)
    if rank < 3 or np.abs(targets @ backward - places).max() > _LARGEST_MISFIT:
        raise UsageError("the transform is not affine. Leave it out, or Select without this key.")
    matrix = np.linalg.inv(np.vstack([backward.T, (0, 0, 1)]))
    return whole.warped(matrix[None], width, height)
