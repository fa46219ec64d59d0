"""wdsvid's own samples, to be packed again."""

from array import array
from collections.abc import Collection, Iterator
from functools import lru_cache, partial

import numpy as np

from wdsvid.annotations.drafts import Draft, ReadyMasks
from wdsvid.annotations.keypoints import keypoint_rows
from wdsvid.annotations.tracks import every_part, given_annotated_frames, stored_masks
from wdsvid.errors import about
from wdsvid.shards.format.foreign import ForeignTar, shard_file
from wdsvid.shards.format.rows import SampleRow
from wdsvid.shards.format.sample import Sample, check_members, input_of, read_rows, read_sample
from wdsvid.shards.format.tables import MEDIA_MEMBER
from wdsvid.shards.format.tar_members import Places, members_at
from wdsvid.sources.origins import PackedSample
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.parsing.values import as_span
from wdsvid.sources.record import Details, Record
from wdsvid.storage.inputs import INPUTS


def is_packed(suffixes: Collection[str]) -> bool:
    return any(suffix in suffixes for suffix in ("frames.mp", "tracks.mp", "masks.mp"))


def packed_records(
    location: str, key: str, places: Places, foreign: ForeignTar | None = None
) -> Iterator[Record]:
    """A record for each row that the members of `key` hold."""
    members = members_at(shard_file(location, INPUTS, foreign), places)
    samples = list(read_rows(location, key, members))
    sample = samples[0]
    input_id, digests = input_of(members)
    listed = tuple((suffix, *place) for suffix, place in places.items())
    lent = 0 if MEDIA_MEMBER in places else sample["video"].media.data.size
    packed = PackedSample(location, key, listed, input_id, tuple(digests.items()), foreign, lent)
    span = sample["span"] and as_span(
        sample["span"]["start"], sample["span"]["end"], sample["span"]["unit"] == "frames"
    )
    for one in samples:
        yield Record(sample["source"], packed, partial(_details, packed, SampleRow.of(one)), span)


def read_packed(packed: PackedSample, verify: bool = False) -> Sample:
    places = {suffix: (offset, size) for suffix, offset, size in packed.places}
    members = members_at(shard_file(packed.location, INPUTS, packed.foreign), places)
    sample = read_sample(packed.location, packed.key, members)
    if verify:
        with about(packed):
            check_members(members)
    return sample


def _details(packed: PackedSample, row: SampleRow, reader: TextReader) -> Details:
    return Details(*row, _drafts(packed, reader))


@lru_cache(maxsize=1)  # The rows of a video share them. Each job has a reader of its own.
def _drafts(packed: PackedSample, _reader: TextReader) -> list[Draft]:
    sample = read_packed(packed)
    video, drafts = sample["video"], []
    for person, name, part in every_part(sample["tracks"]):
        rows = (row.item() for row in part.detections())
        detections = [(n, tuple(box.tolist()), score) for n, box, score in rows]
        valid = set(part.valid_frames.tolist())  # These need a mask, if an empty one.
        stored = enumerate(stored_masks(part, np.arange(len(video))))
        kept = [(n, mask) for n, mask in stored if mask or n in valid]
        masks = ReadyMasks(kept, (video.width, video.height), part.object_id)
        frames = array("q", part.valid_frames)
        draft = Draft(person, name, detections, frames, part.control_frame, masks)
        draft.category, draft.flip_pairs = part.category, part.flip_pairs
        if part.has_keypoints:
            draft.keypoints = keypoint_rows(enumerate(part.keypoints()))
        if (annotated := given_annotated_frames(part)) is not None:
            draft.annotated_frames = array("q", annotated)
        drafts.append(draft)
    return drafts
