"""Choosing the person or the objects that the later stages follow."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from wdsvid.annotations.tracks import Part, Presence, Track
from wdsvid.errors import SKIP_REMEDY, Error, UsageError, check_integer
from wdsvid.fields.chosen import Chosen
from wdsvid.samples.people import valid_in_any
from wdsvid.samples.randomness import rng
from wdsvid.samples.state import change_state
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import FIRST_FRAME_USED, OBJECTS_PICKED, REFERENCES_PICKED, BuiltIn, Keys

_USUAL_ORDER = ("face", "head", "person")
_SMALLNESS = {"object": 0, "person": 0, "head": 2, "face": 3}


class _Picking(BuiltIn):
    phase = "lazy"

    def _check_place(self, keys: set[str], to_come: set[str] | None = None) -> None:
        if {"track", OBJECTS_PICKED} <= keys.union(self.adds or ()):
            raise UsageError("PickTrack and PickObjects give the same keys. Use one of them.")
        super()._check_place(keys, to_come)


@dataclass(frozen=True)
class PickTrack(_Picking):
    """Draw a person for the later stages to follow, and add them as `track`.

    It comes before `Decode`, which then gives their boxes and masks. If it follows `SampleClip`, it
    prefers people who are valid in the clip. A `Loader` leaves out videos with no suitable person.

    Args:
        parts: The name of a part, or several. The person must have valid frames for all of them,
            and boxes for at least one. With none, anyone who has a valid frame will do.
        single: Whether to accept only videos of exactly one person.
        masks: Whether to accept only people whose parts all have masks.

    Examples:
        >>> stages.PickTrack("face")(dataset[0])["track"].id in (1, 2)
        True
    """

    parts: Sequence[str] = ("face", "head")
    _: KW_ONLY
    single: bool = False
    masks: bool = False
    # Whether the later stages can work with the sample's person. See `steering.steered`.
    _suits: Callable[[Sample], bool] | None = field(
        default=None, init=False, repr=False, compare=False
    )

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


@dataclass(frozen=True)
class PickObjects(_Picking):
    """Draw several objects, in place of `PickTrack`'s one, for `Decode` to give their marks.

    Objects in the clip's first frame come first, and then others in the clip. If the clip shows
    none, any will do. So put it after `SampleClip`, and before `Decode`, whose help lists the keys.
    In later geometry, the box around all the chosen objects stands for the person.

    Args:
        count: The most objects to draw. The outputs are padded to this number.
        category: Draw only objects of this category, or of one in a list.
        part: Draw only objects that have this part, and give its marks. By default they are those
            of the whole object or person, else of the head, else of the face.
        masks: Whether to draw only objects that have masks.
        in_first_frame: Whether to draw only objects that are in the clip's first frame. The stage
            must then follow the sampling, and a `Loader` draws only clips that begin with one.

    Examples:
        >>> objects = [stages.SampleClip(8), stages.PickObjects(3), stages.Decode()]
        >>> clip = stages.Compose(objects)(dataset[0])
        >>> clip["masks"].shape, sorted(clip["object_ids"].tolist())
        (torch.Size([8, 3, 216, 384]), [-1, 1, 2])
    """

    count: int
    category: str | Sequence[str] | None = None
    _: KW_ONLY
    part: str | None = None
    masks: bool = False
    in_first_frame: bool = False

    def __post_init__(self) -> None:
        check_integer("count", self.count)
        if not isinstance(self.category, str | None):
            names = tuple(self.category) if isinstance(self.category, Iterable) else ()
            if not names or not all(isinstance(name, str) for name in names):
                raise UsageError(f"category is {self.category!r}; give a name, or a list of names.")
            object.__setattr__(self, "category", names)

    @property
    def condition(self) -> str:
        return f"objects({', '.join(map(repr, self._categories))}) >= 1"

    @property
    def adds(self) -> Keys:
        return OBJECTS_PICKED, *[FIRST_FRAME_USED] * self.in_first_frame

    def apply(self, sample: Sample) -> Sample:
        if not (candidates := self._candidates(sample)):
            raise Error(f"it has no {self._wanted}. {SKIP_REMEDY}")
        frames = sample["video"].view.frames
        shown = np.array([np.isin(frames, part.valid_frames) for _, part in candidates])
        is_first, is_in_clip = shown[:, :1].sum(axis=1) > 0, shown.any(axis=1)
        if self.in_first_frame and not is_first.any():
            raise Error(f"it has no {self._wanted} in the clip's first frame. {SKIP_REMEDY}")
        allowed = is_first if self.in_first_frame else is_in_clip | ~is_in_clip.any()
        drawn = rng(sample, "PickObjects").permutation(np.flatnonzero(allowed))
        drawn = drawn[np.argsort(~is_first[drawn], kind="stable")][: self.count]
        tracks, parts = zip(*(candidates[number] for number in drawn), strict=True)
        most = max(part.keypoint_count for _, part in candidates)  # So no draw changes a shape.
        change_state(sample, objects=Chosen(tracks, parts, most, (self.count,)))
        return sample

    @property
    def _categories(self) -> Sequence[str]:
        return (self.category,) if isinstance(self.category, str) else self.category or ()

    @property
    def _wanted(self) -> str:
        needs = [*([f"a {self.part}"] if self.part else []), *["masks"] * self.masks]
        kind = " or ".join(self._categories) or "object"
        return f"{kind} with {' and '.join(needs)}" if needs else kind

    def _candidates(self, sample: Sample) -> list[tuple[Track, Part]]:
        tracks = sorted(sample["tracks"].values(), key=lambda track: track.id)
        names = (self._name_of(one, one.category, Presence.of(one)) for one in tracks)
        return [(one, one[name]) for one, name in zip(tracks, names, strict=True) if name]

    def _name_of(
        self, parts: Iterable[str], category: str | None, presence: Presence
    ) -> str | None:
        """That of the part which stands for an object, if the object can be drawn."""
        if self._categories and category not in self._categories:
            return None
        largest = sorted(parts, key=lambda name: _SMALLNESS.get(name, 1))
        names = [self.part] if self.part else largest
        usable = presence.valid & presence.masked if self.masks else presence.valid
        return next((name for name in names if name in usable), None)
