"""What an index records of each sample, so that samples can be chosen without being read."""

import json
from collections.abc import Callable, Sequence
from dataclasses import astuple
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsvid.annotations.tracks import Presence
from wdsvid.media.streams import all_rows
from wdsvid.media.video import parts_of
from wdsvid.shards.blocks import BlockReader, parsing
from wdsvid.shards.sample import read_sample
from wdsvid.storage.ranges import Bytes

NUMBER_COLUMNS = {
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
}
TEXT_COLUMNS = ("key", "source", "label", "presence", "transcode", "input_id")

Columns = Callable[[str], Any]  # From a column's name to its array or list.


def facts_of(shard: str, key: str, members: dict[str, Bytes]) -> dict[str, Any]:
    """One row of an index. It only copies from the members."""
    sample = read_sample(shard, key, members)
    video = sample["video"]
    media = parts_of(video)[0]
    entries = np.unique(all_rows(media.video.frames)["entry"])
    with parsing("frame table"):
        input_id = str(BlockReader(members["frames.mp"], "frame table").directory["input_id"])
    people = [Presence.of(track) for track in sample["tracks"].values()]
    return {
        "key": sample["__key__"],
        "source": sample["source"],
        "label": json.dumps(sample["label"]),
        "presence": json.dumps([[*map(sorted, astuple(one))] for one in people]),
        "transcode": json.dumps(media.transcode),
        "frames": len(video),
        "width": video.width,
        "height": video.height,
        "pixel_aspect": float(video.pixel_aspect),
        "fps": video.fps,
        "duration": float(media.video.duration),
        "has_audio": video.has_audio,
        "has_caption": bool(sample["caption"]),
        "has_rgb": media.has_rgb,
        "flow_frames": len(media.flow[0].frames) if media.flow else 0,
        "listed_frames": media.listed_frames or len(video),
        "patched_frames": len(media.video.patched),
        "keyframe_interval": len(video) / len(entries),
        "input_id": input_id,
    }


def people_with(columns: Columns, parts: Sequence[str], masks: bool = False) -> NDArray[np.int64]:
    texts = columns("presence")
    counts = {text: _count(text, tuple(parts), masks) for text in set(texts)}
    return np.fromiter(map(counts.__getitem__, texts), np.int64, len(texts))


@lru_cache(maxsize=4096)
def _count(presence: str, parts: tuple[str, ...], masks: bool) -> int:
    people = (Presence(*map(frozenset, person[:3])) for person in json.loads(presence))
    return sum(person.has(parts, masks) for person in people)
