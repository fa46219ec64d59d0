"""From views to tensors."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from operator import attrgetter
from typing import Literal

import numpy as np

from wdsvid.errors import Error, UsageError, check_choice, check_integer, require
from wdsvid.fields.arrays import BOUND
from wdsvid.fields.base import Field
from wdsvid.fields.boxes import PartBoxes
from wdsvid.fields.chosen import Chosen
from wdsvid.fields.frames import FrameFacts, SourceToOutput, seconds
from wdsvid.fields.keypoints import PartKeypoints
from wdsvid.fields.masks import PartMasks
from wdsvid.fields.plan import ReadPlan
from wdsvid.fields.reading import Reading, as_tensor
from wdsvid.media.read.decord_frames import decord_frames
from wdsvid.samples.kinds import members_of, put
from wdsvid.samples.objects import Visible, are_objects, identities, visible_in
from wdsvid.samples.people import followed_parts
from wdsvid.samples.state import STATE, State, change_state, state_of
from wdsvid.samples.subject import located
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import DECODED, IN_CLIPS, OBJECTS_PICKED, REFERENCES_PICKED, BuiltIn
from wdsvid.view.video import Video

_CONSUMED = ("tracks", "track", "fields")
_OF_OBJECTS = ("keypoints", "object_ids", "categories", "visible", "annotated")


@dataclass(frozen=True)
class Decode(BuiltIn):
    """Read every field of the sample, in one pass over each stream, straight at output size.

    Args:
        part: Whose boxes, masks and keypoints to add after `PickTrack`; by default its first part.
        masks: False leaves them out.
        rgb: False drops `video` without decoding it.
        times: Add `times`, each frame's seconds from the sample's start.
        transform: Add `transform`, each frame's matrix from source pixels to output pixels.
        channels_last: Give pictures as (T, H, W, C).
        threads: The decoder's; 0 leaves it to FFmpeg.
        backend: "decord" reproduces old runs.
        tone_map: False gives the coded values of HDR.
    """

    _: KW_ONLY
    part: str | None = None
    masks: bool = True
    rgb: bool = True
    times: bool = False
    transform: bool = False
    channels_last: bool = False
    threads: int = 1
    backend: Literal["pyav", "decord"] = "pyav"
    tone_map: bool = True

    phase = "lazy"

    def __post_init__(self) -> None:
        check_integer("threads", self.threads, 0)
        check_choice("backend", self.backend, ("pyav", "decord"))
        if self.backend == "decord":
            require("decord", "decord")

    def _follows(self, is_decoded: bool) -> dict[str, str]:
        return {"track": "PickTrack"} if self.part else {}

    def _keys_after(self, keys: set[str]) -> set[str]:
        added = {"person_id"} if "track" in keys else set()
        if keys & {"track", OBJECTS_PICKED}:
            added |= {"boxes", *["masks"] * self.masks, *_OF_OBJECTS}
        dropped = [
            *_CONSUMED,
            IN_CLIPS,
            OBJECTS_PICKED,
            REFERENCES_PICKED,
            *["video"] * (not self.rgb),
        ]
        return keys.difference(dropped) | added | {DECODED, *self._frame_fields}

    def apply(self, sample: Sample) -> Sample:
        state, video = state_of(sample), sample["video"]
        is_planned = state.reading and state.reading.video is video
        reading = state.reading if state.reading and is_planned else self._reading(sample)
        read = reading.read(self.threads, decord_frames if self.backend == "decord" else None)

        chosen = self._chosen(sample)
        is_described = chosen and _is_described(sample)
        if chosen and is_described:
            read["visible"] = visible_in(read, chosen, video.view.frames), Visible()
        result = {
            name: as_tensor(value)
            for name, value in sample.items()
            if name not in _CONSUMED and (self.rgb or name != "video")
        }
        if len(reading.frames) > 1:
            for path, values, kind in members_of(sample):
                put(result, path, kind.in_clips(values, reading.frames))
        result |= {name: values for name, (values, _) in read.items()}
        result |= identities(chosen) if chosen and is_described else {}
        subject = None
        if chosen and "track" in sample:
            result["person_id"] = sample["track"].id
            boxes = located(sample, self.masks), chosen.parts[0].boxes(video.view.frames)
            subject = reading.applied.map_boxes(np.stack(boxes, axis=1))
        result[STATE] = State(
            state.draws,
            kinds={(name,): kind for name, (_, kind) in read.items()},
            frames=reading.frames,
            size=(video.width, video.height),
            pixel_aspect=video.pixel_aspect,
            subject=subject,
        )
        return result

    def _reading(self, sample: Sample) -> Reading:
        if (pinned := state_of(sample).pinned) and sample["video"].view is not pinned[1]:
            raise UsageError(f"a loaded array cannot follow a later stage: {BOUND}")
        fields = {name: one for name, one in sample.items() if isinstance(one, Field | Video)}
        if not self.rgb:
            del fields["video"]
        fields |= self._frame_fields
        if chosen := self._chosen(sample):
            fields["boxes"] = PartBoxes(chosen)
            fields |= {"masks": PartMasks(chosen)} if self.masks else {}
            fields |= {"keypoints": PartKeypoints(chosen)} if chosen.keypoint_count else {}
            if _is_described(sample):
                fields["annotated"] = FrameFacts(lambda one: chosen.annotated(one.view.frames))
        return Reading(sample["video"], fields, self.tone_map, self.channels_last)

    @property
    def _frame_fields(self) -> dict[str, Field]:
        fields: dict[str, Field] = {"frame_indices": FrameFacts(attrgetter("frame_indices"))}
        if self.times:
            fields["times"] = FrameFacts(seconds)
        if self.transform:
            fields["transform"] = SourceToOutput()
        return fields

    def _chosen(self, sample: Sample) -> Chosen | None:
        if "track" not in sample:
            return state_of(sample).objects
        track = sample["track"]
        name = self.part or next(iter(followed_parts(sample)))
        if name not in track:
            raise Error(f"person {track.id} has no {name}. Add {name!r} to the parts of PickTrack.")
        return Chosen((track,), (track[name],), track[name].keypoint_count)


def _is_described(sample: Sample) -> bool:
    """Whether it gets ids, categories and flags. A person with only boxes and masks does not."""
    return "track" not in sample or are_objects(sample.get("tracks") or {0: sample["track"]})


def prefetched(stage: Decode, samples: Sequence[Sample]) -> list[Sample]:
    """Plan what `stage` will read and fetch it, so that it need do neither.

    The samples share one decode, before which all but the first must `reserve` their memory.
    """
    planned, plans = [*map(dict, samples)], []
    for sample in planned:
        if isinstance(sample.get("video"), Video):  # If not, Decode will say what is wrong.
            plans.append((reading := stage._reading(sample)).plan)
            if "track" in sample:
                located(sample, stage.masks)
            change_state(sample, reading=reading)
    ReadPlan.prefetch(plans)
    return planned


def reserve(sample: Sample) -> None:
    if reading := state_of(sample).reading:
        reading.plan.allocate()
