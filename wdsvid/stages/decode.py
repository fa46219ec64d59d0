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
from wdsvid.samples.batches import IF_ANNOTATED
from wdsvid.samples.kinds import members_of, put
from wdsvid.samples.objects import Visible, are_objects, identities, visible_in
from wdsvid.samples.people import followed_parts
from wdsvid.samples.state import STATE, State, change_state, state_of
from wdsvid.samples.subject import located
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import DECODED, IN_CLIPS, OBJECTS_PICKED, REFERENCES_PICKED, BuiltIn
from wdsvid.view.video import Video

_CONSUMED = ("tracks", "track", "fields")


@dataclass(frozen=True)
class Decode(BuiltIn):
    """Read every field of the sample, in one pass over each stream, straight at output size.

    Any other `Video` in the sample is decoded in the same pass, and `tracks`, `track` and `fields`
    are dropped. The sample then always has `frame_indices`, the source's frame numbers as int64
    (T), and unless `rgb` is off, `video`, as uint8 RGB (T, 3, H, W).

    After `PickTrack` it also has these:

    - `person_id` is the id of the chosen person.
    - `boxes` is float32 (T, 4), as x1, y1, x2, y2, clipped to the picture. A box is all zero where
      there is none in view.
    - `masks` is uint8 (T, H, W), of 0 and 1. A mask is all zero where there is none.

    After `PickObjects(N)` it has these:

    - `boxes` and `masks` are (T, N, 4) and (T, N, H, W). The masks may overlap.
    - `keypoints` is float32 (T, N, K, 3), as x, y and the score or visibility, which is 1 if none
      was given. That is 0 for a point out of the picture, and a missing point is all zero. A mirror
      swaps the track's `flip_pairs`. The key needs a part that has keypoints.
    - `object_ids` is int64 (N). It is -1 for padding, whose marks are all zero.
    - `categories` is a list of N names, with empty text for padding or where there is none.
    - `visible` is bool (T, N). It says whether the object's mask shows in the output; without a
      mask, its box; and else a keypoint. Later crops update it.
    - `annotated` is bool (T). It says whether the frame is annotated for all the chosen objects.
      Where it is not, an object with no mark may still be there.

    `PickTrack` gives those further keys too, without the N, but only for videos whose tracks have a
    category, keypoints or annotated frames. In a batch where some samples lack one of these keys,
    it is a list with None for those.

    Args:
        part: After `PickTrack`, the part whose boxes, masks and keypoints are given. By default it
            is the first that `PickTrack` was given.
        masks: False leaves the masks out, and does not read them. That saves their memory for
            objects that have only boxes.
        rgb: False drops `video` without decoding it, for flow, sound or fields alone.
        times: Whether to add `times`, as float64 (T): each frame's seconds from the start of the
            sample's whole video.
        transform: Whether to add `transform`, as float32 (T, 3, 3): each frame's matrix from the
            upright source's pixels to the output's. Positions count from the top left corner, so a
            pixel's centre is at 0.5. `transform @ K` corrects a camera's intrinsics if they are for
            the stored size, which packing with `short_side` changes.
        channels_last: Whether to give pictures as (T, H, W, C).
        threads: The number of the decoder's threads. 0 leaves it to FFmpeg.
        backend: "pyav" is the usual decoder. "decord", from the `decord` extra, takes full-size
            frames from decord, to reproduce old runs. It reads the whole video, does not tone-map,
            and refuses mirrored videos and those whose frames it miscounts, such as spans.
        tone_map: Whether HDR is tone-mapped to SDR. False gives the coded values, in 8 bits, which
            look washed out.

    Examples:
        >>> pipeline = stages.Compose([stages.PickTrack(), stages.SampleClip(8), stages.Decode()])
        >>> clip = pipeline(dataset[0])
        >>> clip["video"].shape, clip["masks"].shape, clip["boxes"].shape
        (torch.Size([8, 3, 216, 384]), torch.Size([8, 216, 384]), torch.Size([8, 4]))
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
            added |= {"boxes", *["masks"] * self.masks, *IF_ANNOTATED}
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
