"""Choosing the person whom the later stages follow."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from wdsvid.annotations.tracks import Part, Presence, Track
from wdsvid.errors import Error
from wdsvid.samples.batches import PARTS, REFERENCES_PICKED
from wdsvid.samples.randomness import rng
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import Stage

SKIP_REMEDY = (
    "A Loader leaves such videos out; under stock webdataset, pass "
    "handler=webdataset.warn_and_continue to .map()."
)
Value = TypeVar("Value")

_USUAL_ORDER = ("face", "head", "person")


@dataclass(frozen=True)
class PickTrack(Stage):
    """Draw a person who has all of `parts`, and add them as `track`.

    With no `parts`, any person will do. `single` accepts only videos of exactly one person, and
    `masks` only people whose parts have masks.
    """

    parts: Sequence[str] = ("face", "head")
    _: KW_ONLY
    single: bool = False
    masks: bool = False
    # Whether the later stages can work with the sample's person. See `workable.steered`.
    _suits: Callable[[Sample], bool] | None = field(
        default=None, init=False, repr=False, compare=False
    )

    _phase = "lazy"

    def __post_init__(self) -> None:
        parts = (self.parts,) if isinstance(self.parts, str) else tuple(self.parts)
        object.__setattr__(self, "parts", parts)

    @property
    def condition(self) -> str:
        arguments = [*map(repr, self.parts), *["masks=True"] * self.masks]
        wanted = f"people_with({', '.join(arguments)}) >= 1"
        return f"people == 1 and {wanted}" if self.single else wanted

    def _precedes(self) -> Mapping[str, str]:
        return {REFERENCES_PICKED: "PickReferences"}

    def _keys_after(self, keys: set[str]) -> set[str]:
        return keys | {"track"}

    def _apply(self, sample: Sample) -> None:
        people = [track for track in sample["tracks"].values() if Presence.of(track).has(())]
        if self.single and len(people) != 1:
            raise Error(f"it has {len(people)} people, not exactly one. {SKIP_REMEDY}")
        people = [track for track in people if Presence.of(track).has(self.parts, self.masks)]
        if not people:
            wanted = f" with {' and '.join(self.parts)}" if self.parts else ""
            wanted += " in masks" * self.masks
            raise Error(f"it has no person{wanted}. {SKIP_REMEDY}")
        frames = sample["video"].frame_indices
        in_clip = [one for one in people if np.isin(valid_in_any(self._of(one)), frames).any()]
        everyone = sorted(people, key=lambda track: track.id)
        people = sorted(in_clip, key=lambda track: track.id) or everyone
        generator, suits = rng(sample, "PickTrack"), self._suits
        sample |= self._following(people[generator.integers(len(people))])
        if suits and len(everyone) > 1 and not suits(sample):
            others = [one for one in map(self._following, everyone) if suits(sample | one)]
            sample |= others[generator.integers(len(others))] if others else {}

    def _following(self, track: Track) -> Sample:
        return {"track": track, PARTS: tuple(self._of(track))}

    def _of(self, track: Track) -> dict[str, Part]:
        return {name: track[name] for name in self._names(track, Presence.of(track))}

    def _names(self, parts: Iterable[str], presence: Presence) -> Sequence[str]:
        """Those of a person's `parts` that are followed."""
        usual = dict.fromkeys([*_USUAL_ORDER, *parts])
        return self.parts or [name for name in usual if name in presence.valid]


def followed_parts(sample: Sample) -> dict[str, Part]:
    """The parts that `PickTrack` was asked for; all of them, if a user's stage chose the track."""
    track = sample["track"]
    return {name: track[name] for name in sample.get(PARTS) or track if name in track}


def head_parts(sample: Sample) -> dict[str, Part]:
    return locating(followed_parts(sample))


def locating(parts: dict[str, Value]) -> dict[str, Value]:
    """The parts that locate a person best: head, then face; failing those, all."""
    return {name: parts[name] for name in ("head", "face") if name in parts} or parts


def valid_in_any(parts: Mapping[str, Part]) -> NDArray[np.int64]:
    # Counting is many times quicker than np.union1d, which shows in a long video.
    return np.flatnonzero(np.bincount(np.concatenate([one.valid_frames for one in parts.values()])))
