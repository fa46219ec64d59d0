"""Drawing only people and clips that the later stages can work with.

A stage draws as it would alone, and draws again among the workable choices if that one is not.
`Needs.is_met` tells from an index whether there is any, so that a loader can leave the rest out.
"""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import groupby
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from wdsvid.annotations import coverage
from wdsvid.annotations.coverage import Coverage, Person, Runs
from wdsvid.annotations.tracks import Presence
from wdsvid.errors import Error
from wdsvid.samples.people import locating
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import BuiltIn, Stage, Transform
from wdsvid.stages.decode import Decode
from wdsvid.stages.faces import PickReferences, reference_frames
from wdsvid.stages.following import TrackCrop
from wdsvid.stages.groups import SampleFrames, SampleGroups, SampleWindow
from wdsvid.stages.people import PickObjects, PickTrack
from wdsvid.stages.sampling import Indices, SampleClip
from wdsvid.storage.forking import cached_property

Steered = TypeVar("Steered", bound=Stage)

_EXACT = 1e-6  # Seconds.


class Timing(NamedTuple):
    """No frame strays further than `jitter` from a steady rate. The sample has the real times."""

    frames: int
    fps: float
    jitter: float
    read: Callable[[], Sample]
    among: Indices | None = None  # The frames that positions count, if not all.

    def times(self, room: range) -> NDArray[np.float64]:
        numbers = np.arange(room.start, room.stop)
        numbers = numbers if self.among is None else self.among[numbers]
        if self.jitter < _EXACT:
            return np.asarray((numbers - numbers[0]) / self.fps)
        return np.asarray(self.read()["video"][numbers].times)


@dataclass(frozen=True)
class Needs:
    """What a pipeline asks of its first person or objects, and its first clip."""

    track: PickTrack | None = None
    clip: SampleClip | None = None
    clip_follows: bool = False  # The person is drawn first.
    has_references: bool = False
    references_in_clip: bool = False
    chooses_freely: bool = False  # Frames are also chosen in a way that cannot be foreseen.
    part: str | None = None  # That `Decode` takes boxes and masks from.
    crop: TrackCrop | None = None
    objects: PickObjects | None = None
    first_frame: Literal["video", "clip"] | None = None  # Whose, that an object must be in.

    @classmethod
    def of(cls, pipeline: Sequence[Transform]) -> "Needs":
        found: dict[str, Any] = {}
        is_free = is_resampled = False
        for stage in pipeline:
            if isinstance(stage, PickTrack):
                if "track" in found:
                    break
                found["track"] = stage
            elif isinstance(stage, PickObjects) and "objects" not in found:
                found["objects"] = stage
                if stage.in_first_frame and not is_resampled:
                    found["first_frame"] = "clip" if "clip" in found else "video"
            elif isinstance(stage, TrackCrop):
                found.setdefault("crop", stage)
            elif isinstance(stage, SampleClip | SampleFrames | SampleGroups | SampleWindow):
                if isinstance(stage, SampleClip) and "clip_follows" not in found:
                    found |= {"clip": stage, "clip_follows": "track" in found}
                else:
                    found.setdefault("clip_follows", False)
                    is_free = is_resampled = True
            elif isinstance(stage, PickReferences):
                found |= {"has_references": True, "chooses_freely": is_free}
                found["references_in_clip"] = (
                    found.get("references_in_clip") or not stage.outside_clip
                )
            elif isinstance(stage, Decode):
                found["part"] = stage.part
                break
            elif not isinstance(stage, BuiltIn):
                is_free = True
        return cls(**found)

    @property
    def lack(self) -> str:
        """What is said of the samples that do not meet them."""
        room = "room for the clip" + " in annotated frames" * self._is_in_annotated
        if self.objects:
            wanted = self.objects._wanted + " in a first frame" * bool(self.first_frame)
            return f"with no {wanted}" + f", or no {room}" * bool(self.clip)
        wants: dict[str, object] = {room: self.clip, "a reference frame": self.has_references}
        wants[self.crop._wanted if self.crop else ""] = self.crop
        wanted = " and ".join(
            text for text, is_wanted in {**wants, f"a {self.part}": self.part}.items() if is_wanted
        )
        what = "person" if self.track and self.asks_of_people else "stretch"
        return f"with no {what} that has {wanted}"

    @cached_property
    def _is_in_segment(self) -> bool:
        return bool(self.clip and self.clip_follows and self.clip.within in (None, "valid"))

    @cached_property
    def _is_in_annotated(self) -> bool:
        return bool(self.clip and self.clip.within == "annotated")

    @property
    def asks_of_people(self) -> bool:
        clip = self.clip
        skips = clip and (any(clip.skip_frames) or tuple(clip.keep_fraction) != (0, 1))
        may_not_fit = self._is_in_segment and clip and (clip.short == "drop" or skips)
        of_person = self.track and (may_not_fit or self.has_references or self.part or self.crop)
        of_objects = self.objects and (self.objects.part or self.objects.masks or self.first_frame)
        return bool(of_person or of_objects or self._is_in_annotated)

    @property
    def asks_of_times(self) -> bool:
        return bool(self.clip and self.clip.fps and self.clip.short == "drop")

    # From an index.

    def doubts(self, frames: Any, fps: Any, jitter: Any) -> NDArray[np.bool_]:
        """Which of the samples that meet the stages' conditions need a closer look."""
        if self.asks_of_people or not (self.clip and self.asks_of_times):
            return np.full(len(frames), self.asks_of_people)
        low, high = (np.floor(frames * fraction) for fraction in self.clip.keep_fraction)
        length = high - low - sum(self.clip.skip_frames)
        return np.asarray(~_surely_fits(self.clip, length, fps, jitter))

    def is_met(self, people: Sequence[Person], timing: Timing) -> bool:
        whole = [(0, timing.frames)]
        everyone = [part for person in people for part in person.values()]
        if self.objects and self.asks_of_people:
            return self._has_objects(self.objects, people, _within(self.clip, everyone, timing))
        if not (self.track and self.asks_of_people):
            return self._has_clip(whole, whole, _within(self.clip, everyone, timing))
        for person in people:
            presence = coverage.presence_of(person)
            if not self._may_pick(presence) or (self.part and self.part not in person):
                continue
            parts = {name: person[name] for name in self.track._names(person, presence)}
            if self.crop and not self._can_crop(self.crop, person, next(iter(parts))):
                continue
            runs, wanted = whole, whole
            if self.has_references:
                boxed = coverage.union(one.boxed for one in locating(parts).values())
                wanted = reduce(coverage.intersection, (one.valid for one in parts.values()), boxed)
            if self.clip and self._is_in_segment:
                valid = coverage.union(one.valid for one in parts.values())
                runs = coverage.longest_segment(valid, self.clip.max_gap)
            is_bound = self.references_in_clip and not self.chooses_freely
            its = _within(self.clip, parts.values() if self.clip_follows else everyone, timing)
            if wanted and self._has_clip(runs, wanted if is_bound else whole, its):
                return True
        return False

    def _has_objects(self, stage: PickObjects, people: Sequence[Person], timing: Timing) -> bool:
        names = (
            stage._name_of(one, coverage.category_of(one), coverage.presence_of(one))
            for one in people
        )
        valid = coverage.union(
            one[name].valid for one, name in zip(people, names, strict=True) if name
        )
        if not valid or (self.first_frame == "video" and valid[0][0]):
            return False
        whole = [(0, timing.frames)]
        return self._has_clip(whole, valid if self.first_frame == "clip" else whole, timing)

    @staticmethod
    def _can_crop(crop: TrackCrop, person: Person, first: str) -> bool:
        part = person.get(crop.part or first)
        return bool(part and (part.boxed if crop.align is None else part.has_keypoints))

    def _may_pick(self, presence: Presence) -> bool:
        return bool(self.track and presence.has(self.track.parts, self.track.masks))

    def _has_clip(self, runs: Runs, wanted: Runs, timing: Timing) -> bool:
        """Whether a clip can be drawn from `runs` that has one of the `wanted` frames."""
        if not (clip := self.clip):
            return True
        if timing.among is not None:
            runs, wanted = [(0, len(timing.among))], _positions(timing.among, wanted)
        room = clip._room(runs)
        if not (wanted := coverage.intersection(wanted, [(room.start, room.stop)])):
            return False
        # Most samples are settled by the clip that begins at the first wanted frame.
        first, is_random = wanted[0][0], clip.start == "random"
        if is_random and first == room.start and clip.short != "drop":
            return True
        if is_random and _surely_fits(clip, room.stop - first, timing.fps, timing.jitter):
            return True
        flags = np.zeros(len(room), bool)
        for start, stop in wanted:
            flags[start - room.start : stop - room.start] = True
        times = timing.times(room) if clip.fps else None
        return clip._can_draw(len(room), times, timing.fps, flags, self.first_frame == "clip")

    # While drawing.

    @cached_property
    def steered_clip(self) -> SampleClip | None:
        steers = self.track and self.references_in_clip
        return self.clip and _with(
            self.clip,
            _references=self._references if steers else None,
            _openings=self._openings if self.first_frame == "clip" else None,
        )

    def suits(self, sample: Sample) -> bool:
        """Rehearse the later draws with the sample's person."""
        if self.part and self.part not in sample["track"]:
            return False
        if self.crop and not self.crop._suits(sample):
            return False
        if self.steered_clip and self.clip_follows:
            try:
                sample = self.steered_clip(sample)
            except Error:
                return False
        is_bound = self.references_in_clip and not self.chooses_freely
        among = sample["video"].frame_indices if is_bound else None
        return not self.has_references or bool(len(reference_frames(sample, among)))

    def _openings(self, sample: Sample) -> Indices:
        assert self.objects
        valid = [part.valid_frames for _, part in self.objects._candidates(sample)]
        return np.concatenate([np.zeros(0, np.int64), *valid])

    def _references(self, sample: Sample, frames: Indices) -> Indices:
        if self.clip_follows:
            return reference_frames(sample, frames)
        assert self.track
        each = [
            reference_frames(self.track._following(sample, one), frames)
            for one in sample["tracks"].values()
            if self._may_pick(Presence.of(one)) and (not self.part or self.part in one)
        ]
        return np.concatenate([frames[:0], *each])


def steered(pipeline: Sequence[Transform]) -> list[Transform]:
    """The same stages, each told what the later ones need."""
    needs = Needs.of(pipeline)

    def told(stage: Transform) -> Transform:
        is_first = not any(stage is one for one in seen)
        seen.append(stage)
        if isinstance(stage, PickTrack):
            steers = stage is needs.track and is_first and needs.asks_of_people
            return _with(stage, _suits=needs.suits if steers else None)
        if isinstance(stage, SampleClip):
            is_steered = stage is needs.clip and is_first
            return (is_steered and needs.steered_clip) or _with(
                stage, _references=None, _openings=None
            )
        if isinstance(stage, PickReferences):
            return _with(stage, _may_leave_clip=needs.chooses_freely)
        return stage

    seen: list[Transform] = []
    return [*map(told, pipeline)]


def _with(stage: Steered, **private: object) -> Steered:
    vars(changed := copy.copy(stage)).update(private)
    return changed


def _within(clip: SampleClip | None, parts: Iterable[Coverage], timing: Timing) -> Timing:
    """Among the frames that `samples.objects.annotated_frames` gives, if the clip keeps to them."""
    if not (clip and clip.within == "annotated"):
        return timing
    every = [part.annotated for part in parts]
    given = [runs for runs, _ in groupby(every) if runs is not None]  # Most are the same.
    if every and not given:
        return timing
    shared: Runs = reduce(coverage.intersection, given) if given else []
    runs = shared or coverage.union(given)
    return timing._replace(among=np.array([n for run in runs for n in range(*run)], np.int64))


def _positions(among: Indices, runs: Any) -> Runs:
    return coverage.union([[(a, b) for a, b in among.searchsorted(runs).tolist() if a < b]])


def _surely_fits(clip: SampleClip, length: Any, fps: Any, jitter: Any) -> Any:
    if clip.fps and clip._apart > 1:
        return length >= clip._apart * ((clip._seconds + 3 * jitter) * fps + 2)
    if clip.fps:
        return (length - 1) / fps - jitter >= clip._seconds - _EXACT
    return length >= clip._apart * clip._span
