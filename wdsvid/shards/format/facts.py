"""What an index records of each sample, so that samples can be chosen without being read."""

import json
from collections.abc import Callable, Sequence
from dataclasses import astuple
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsvid.annotations.coverage import coverage_text
from wdsvid.annotations.tracks import Presence, Tracks
from wdsvid.errors import about
from wdsvid.media.read.decode import Coding, coding_of
from wdsvid.media.streams import all_rows
from wdsvid.shards.format.blocks import BlockReader, parsing
from wdsvid.shards.format.sample import Sample, digest_of, input_of, read_rows
from wdsvid.storage.ranges import Bytes

_FIRST_FACTS = {
    "frames": "<u4",
    "width": "<u4",
    "height": "<u4",
    "pixel_aspect": "<f8",
    "fps": "<f8",
    "duration": "<f8",
    "has_audio": "?",
    "has_rgb": "?",
    "has_caption": "?",
    "flow_frames": "<u4",
    "listed_frames": "<u4",
    "patched_frames": "<u4",
    "keyframe_interval": "<f8",
    "is_hdr": "?",
    "bit_depth": "<u1",
    "is_interlaced": "?",
    "had_alpha": "?",
}
NUMBER_COLUMNS = _FIRST_FACTS | {"time_jitter": "<f8", "is_image": "?", "row": "<u4"}
FACTS = _FIRST_FACTS | {"is_image": "?"}  # The numbers that conditions can name.
FIELD_KINDS = "field_kinds"
TEXT_COLUMNS = (
    *("key", "source", "label", "presence", "transcode", "input_id", "coverage", "fields"),
    FIELD_KINDS,
)
LONGEST_META_TEXT = 128

Columns = Callable[[str], Any]  # From a column's name to its array or list.


def facts_of(shard: str, key: str, members: dict[str, Bytes]) -> list[dict[str, Any]]:
    """What an index holds of each sample that these members hold. It follows from them alone."""
    samples = list(read_rows(shard, key, members))
    shared = _shared_facts(samples[0], members)
    return [
        shared
        | {
            "key": sample["__key__"],
            "row": number,
            "label": json.dumps(sample["label"]),
            "has_caption": bool(sample["caption"]),
            "meta": indexed_meta(sample["meta"]),
        }
        for number, sample in enumerate(samples)
    ]


def _shared_facts(sample: Sample, members: dict[str, Bytes]) -> dict[str, Any]:
    video = sample["video"]
    media = video.media
    entries = np.unique(all_rows(media.video.frames)["entry"])
    with about(media.name):
        tables = BlockReader(members["frames.mp"], "frame table")
        digest = digest_of(tables, BlockReader(members["tracks.mp"], "tracks member"))
        input_id = input_of(members)[0]
        coding = coding_of(media.video) if media.has_rgb else Coding()
    return {
        "source": sample["source"],
        "transcode": json.dumps(media.transcode),
        "frames": len(video),
        "width": video.width,
        "height": video.height,
        "pixel_aspect": float(video.pixel_aspect),
        "fps": video.fps,
        "duration": float(media.video.duration),
        "has_audio": video.has_audio,
        "has_rgb": media.has_rgb,
        "flow_frames": len(media.flow[0].frames) if media.flow else 0,
        "listed_frames": media.listed_frames or len(video),
        "patched_frames": len(media.video.patched),
        "keyframe_interval": len(video) / len(entries),
        "input_id": input_id,
        **coding._asdict(),
        "had_alpha": media.video.picture.had_alpha,
        "time_jitter": float(np.ptp(video.times - np.arange(len(video)) / video.fps)),
        "is_image": media.is_image,
        **people_facts(sample["tracks"]),
        "fields": json.dumps(sorted({*tables.directory["streams"], *sample["fields"]})),
        FIELD_KINDS: json.dumps(sample["fields"].kinds),
        "digest": digest,
    }


def people_facts(tracks: Tracks) -> dict[str, str]:
    people = [
        [*map(sorted, astuple(Presence.of(track))), *filter(None, [track.category])]
        for track in tracks.values()
    ]
    return {"presence": json.dumps(people), "coverage": coverage_text(tracks)}


def indexed_meta(meta: dict[str, Any]) -> dict[str, Any]:
    """None stands for a value that is too large. One that is missing or NaN is left out."""

    def is_small(value: Any) -> bool:
        if isinstance(value, str):
            return len(value) <= LONGEST_META_TEXT
        return isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63)

    with parsing("json member"):
        given = ((name, one) for name, one in meta.items() if one is not None and one == one)
        return {name: value if is_small(value) else None for name, value in given}


def for_each_text(work: Callable[[str], Any], texts: Sequence[str], dtype: type) -> NDArray[Any]:
    """A column has few distinct texts, so each is worked on once."""
    results = {text: work(text) for text in set(texts)}
    return np.fromiter(map(results.__getitem__, texts), dtype, len(texts))


def has_field(columns: Columns, name: str) -> NDArray[np.bool_]:
    return for_each_text(lambda text: name in json.loads(text), columns(FIELD_KINDS), bool)


def people_with(columns: Columns, parts: Sequence[str], masks: bool = False) -> NDArray[np.int64]:
    texts = columns("presence")
    return for_each_text(lambda text: _count(text, tuple(parts), masks), texts, np.int64)


def objects_of(columns: Columns, categories: Sequence[str]) -> NDArray[np.int64]:
    """How many have a valid frame and one of the `categories`, or any if none is named."""

    def count(presence: str) -> int:
        its = (one[3:4] for one in json.loads(presence) if one[0])
        return sum(not categories or any(name in categories for name in one) for one in its)

    return for_each_text(count, columns("presence"), np.int64)


@lru_cache(maxsize=4096)
def _count(presence: str, parts: tuple[str, ...], masks: bool) -> int:
    people = (Presence(*map(frozenset, person[:3])) for person in json.loads(presence))
    return sum(person.has(parts, masks) for person in people)
