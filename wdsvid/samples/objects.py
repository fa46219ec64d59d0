"""What a sample says of its chosen objects beside their marks: who they are, and when they show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from wdsvid.annotations.tracks import Track, given_annotated_frames, stored_masks
from wdsvid.errors import UsageError
from wdsvid.fields.base import ByFrame, Kind
from wdsvid.fields.boxes import Boxes
from wdsvid.fields.chosen import Chosen
from wdsvid.fields.keypoints import Landmarks
from wdsvid.fields.masks import Masks
from wdsvid.samples.kinds import Member, members_of, put
from wdsvid.samples.people import followed_parts
from wdsvid.samples.state import state_of
from wdsvid.shards.format.sample import Sample
from wdsvid.view.geometry import has_area

_PADDING = -1
_MARKS = {"masks": Masks, "boxes": Boxes, "keypoints": Landmarks}  # The most telling first.


@dataclass(frozen=True)
class Visible(ByFrame):
    """A flag for each object in each frame, which is cleared when its marks leave the picture."""


def annotated_frames(sample: Sample) -> NDArray[np.int64]:
    """Those annotated for the whole person, or else for every object; if none are, for any."""
    tracks = [followed_parts(sample)] if "track" in sample else sample["tracks"].values()
    parts = [part for track in tracks for part in track.values()]
    given = [one for part in parts if (one := given_annotated_frames(part)) is not None]
    if not given:
        return parts[0].annotated_frames if parts else np.zeros(0, np.int64)
    counts = np.bincount(np.concatenate(given))
    return np.flatnonzero(counts == len(given) if (counts == len(given)).any() else counts)


def are_objects(tracks: Mapping[int, Track]) -> bool:
    """Whether they have more than the boxes and masks of people."""
    return any(
        part.category or part.has_keypoints or given_annotated_frames(part) is not None
        for track in tracks.values()
        for part in track.values()
    )


def identities(chosen: Chosen) -> Sample:
    ids, categories = [one.id for one in chosen.tracks], [one.category for one in chosen.tracks]
    if not chosen.shape:
        return {"object_ids": torch.tensor(ids[0]), "categories": categories[0] or ""}
    spare = chosen.places - len(ids)
    return {
        "object_ids": torch.tensor(ids + [_PADDING] * spare),
        "categories": [one or "" for one in categories] + [""] * spare,
    }


def visible_in(
    read: dict[str, tuple[torch.Tensor, Kind]], chosen: Chosen, frames: NDArray[np.int64]
) -> torch.Tensor:
    """From the marks that were `read`. One that is stored but does not show is out of sight."""
    shape = read["boxes"][0].shape[:-1]
    has_mask = np.zeros((len(frames), chosen.places), bool)
    for place, part in enumerate(chosen.parts if "masks" in read else ()):
        has_mask[:, place] = [mask is not None for mask in stored_masks(part, frames)]
    stored = {"masks": has_mask, "boxes": has_area(chosen.boxes(frames))}
    visible = torch.zeros(shape, dtype=torch.bool)
    for name, kind in reversed(_MARKS.items()):
        if name in read and isinstance(read[name][1], kind):
            is_stored = torch.from_numpy(stored.get(name, np.ones_like(has_mask))).reshape(shape)
            visible = torch.where(is_stored, _shown(*read[name]), visible)
    return visible


def check_remembered(sample: Sample) -> None:
    """A batch that has left its loader has lost the flip pairs, and what `visible` is."""
    has_objects = "object_ids" in sample and {"keypoints", "visible"} & sample.keys()
    if has_objects and not state_of(sample).frames:
        raise UsageError(
            "the sample no longer says how its objects' `keypoints` and `visible` follow the "
            "frames. Put this stage in the pipeline."
        )


def update_visible(result: Sample, before: Sequence[Member]) -> None:
    """After the members `before` have moved, clear the flags of objects that no longer show."""
    flags = [one for one in before if isinstance(one.kind, Visible) and torch.is_tensor(one.values)]
    if not flags:
        return
    now = {one.path: one.values for one in members_of(result)}
    marks = (one for kind in reversed(_MARKS.values()) for one in before if type(one.kind) is kind)
    changes = [(_shown(one.values, one.kind), _shown(now[one.path], one.kind)) for one in marks]
    for path, values, _ in flags:
        remains = values.bool()
        for showed, shows in changes:
            if showed.shape == values.shape:
                remains = torch.where(showed, shows, remains)
        put(result, path, values * remains)


def _shown(values: torch.Tensor, kind: Kind) -> torch.Tensor:
    if isinstance(kind, Boxes):
        return (values[..., 2:] > values[..., :2]).all(-1)
    if isinstance(kind, Landmarks):
        return (values[..., 2:] > 0).flatten(-2).any(-1)
    if values.is_cpu and values.dtype == torch.uint8:  # NumPy is quicker, and takes one core.
        return torch.from_numpy(np.asarray(values.numpy().max(axis=(-2, -1)) > 0))
    return values.flatten(-2).bool().any(-1)
