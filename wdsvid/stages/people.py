"""Choosing the person whom the later stages follow."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from wdsvid.annotations.tracks import Part, Presence, Track
from wdsvid.errors import SKIP_REMEDY, Error
from wdsvid.samples.people import valid_in_any
from wdsvid.samples.randomness import rng
from wdsvid.samples.state import change_state
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import REFERENCES_PICKED, BuiltIn, Keys

_USUAL_ORDER = ("face", "head", "person")


@dataclass(frozen=True)
class PickTrack(BuiltIn):
    """Draw a person who has all of `parts`, and add them as `track`.

    With no `parts`, any person will do. `single` accepts only videos of exactly one person, and
    `masks` only people whose parts have masks.
    """

    parts: Sequence[str] = ("face", "head")
    _: KW_ONLY
    single: bool = False
    masks: bool = False
    # Whether the later stages can work with the sample's person. See `steering.steered`.
    _suits: Callable[[Sample], bool] | None = field(
        default=None, init=False, repr=False, compare=False
    )

    phase = "lazy"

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

    @property
    def adds(self) -> Keys:
        return ("track",)

    def apply(self, sample: Sample) -> Sample:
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
        chosen = self._following(sample, people[generator.integers(len(people))])
        if suits and len(everyone) > 1 and not suits(chosen):
            others = [*filter(suits, (self._following(sample, one) for one in everyone))]
            return others[generator.integers(len(others))] if others else chosen
        return chosen

    def _following(self, sample: Sample, track: Track) -> Sample:
        sample = {**sample, "track": track}
        change_state(sample, parts=tuple(self._of(track)))
        return sample

    def _of(self, track: Track) -> dict[str, Part]:
        return {name: track[name] for name in self._names(track, Presence.of(track))}

    def _names(self, parts: Iterable[str], presence: Presence) -> Sequence[str]:
        """Those of a person's `parts` that are followed."""
        usual = dict.fromkeys([*_USUAL_ORDER, *parts])
        return self.parts or [name for name in usual if name in presence.valid]
