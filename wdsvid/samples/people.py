"""The parts of the chosen person that a sample's stages follow."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from wdsvid.annotations.tracks import Part
from wdsvid.samples.state import state_of
from wdsvid.shards.format.sample import Sample

Value = TypeVar("Value")


def followed_parts(sample: Sample) -> dict[str, Part]:
    """The parts that `PickTrack` was asked for; all of them, if a user's stage chose the track."""
    track = sample["track"]
    return {name: track[name] for name in state_of(sample).parts or track if name in track}


def head_parts(sample: Sample) -> dict[str, Part]:
    return locating(followed_parts(sample))


def locating(parts: dict[str, Value]) -> dict[str, Value]:
    """The parts that locate a person best: head, then face; failing those, all."""
    return {name: parts[name] for name in ("head", "face") if name in parts} or parts


def valid_in_any(parts: Mapping[str, Part]) -> NDArray[np.int64]:
    # Counting is many times quicker than np.union1d, which shows in a long video.
    return np.flatnonzero(np.bincount(np.concatenate([one.valid_frames for one in parts.values()])))
