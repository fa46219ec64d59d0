"""Which values of a sample belong to its frames, and of what kind each is."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from wdsvid.errors import UsageError
from wdsvid.fields.base import ByFrame, Frames, Kind
from wdsvid.fields.boxes import Boxes
from wdsvid.fields.flow import Vectors
from wdsvid.fields.keypoints import Keypoints
from wdsvid.fields.masks import Masks
from wdsvid.fields.pixels import NO_DIFFERENCE, Clip
from wdsvid.fields.reading import as_tensor
from wdsvid.samples.state import KeyPath, state_of
from wdsvid.shards.format.sample import Sample

# What a user's stage puts under these names, or a batch has there, is taken to be that.
OWN_KINDS: dict[KeyPath, Kind] = {
    ("boxes",): Boxes(),
    ("masks",): Masks(),
    ("keypoints",): Keypoints(),
    ("flow",): Vectors(),
    ("rgbdiff",): NO_DIFFERENCE,
    ("frame_indices",): ByFrame(),
}


class Member(NamedTuple):
    path: KeyPath
    values: Any
    kind: Kind

    @contextmanager
    def named(self) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            raise UsageError(f"{'.'.join(self.path)!r} cannot follow the clip: {error}") from None


def members_of(sample: Sample) -> list[Member]:
    """Those that are tensors already."""
    kinds = {("video",): Clip(), **OWN_KINDS, **state_of(sample).kinds}
    members = []
    for path, kind in kinds.items():
        values: Any = sample
        for key in path:
            values = values.get(key) if isinstance(values, dict) else None
        is_numbers = isinstance(values, torch.Tensor | np.ndarray)
        if is_numbers or (isinstance(values, list | tuple) and values):
            members.append(Member(path, as_tensor(values), kind))
    return members


def put(sample: Sample, path: KeyPath, values: Any) -> None:
    first, *rest = path
    sample[first] = values if not rest else dict(sample[first])
    if rest:
        put(sample[first], tuple(rest), values)


def clip_among(members: list[Member]) -> tuple[torch.Tensor, Clip] | None:
    clips = ((one.values, one.kind) for one in members if isinstance(one.kind, Clip))
    return next((one for one in clips if torch.is_tensor(one[0])), None)


def decoded_frames(sample: Sample, members: list[Member]) -> Frames:
    """The clip's tensor says how many there are, since a user's stage may have cut it."""
    clip = clip_among(members)
    if clip is None or clip[1].is_joined:
        return state_of(sample).frames
    return tuple(clip[1].planes(clip[0]).shape[:-3]) or (1,)
