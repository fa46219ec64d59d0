"""YouTube-VIS JSON: a video lists its `file_names`, and an annotation has an item for each."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from wdsvid.errors import Error
from wdsvid.sources.coco_objects import CocoVideo, Entry, by_id, entries, id_in
from wdsvid.sources.objects import made_for
from wdsvid.sources.parsing.values import as_list

_BY_FRAME = {"segmentations": "segmentation", "bboxes": "bbox"}


def reader_of(content: Mapping[str, Any], strays: list[str]) -> Callable[[Entry], CocoVideo]:
    """What belongs to no video is named in `strays`."""
    videos, of_video = by_id(content, "videos"), defaultdict(list)
    for track in entries(content, "annotations"):
        of_video[video := id_in(track, "video_id")].append(track)
        strays += [f"annotation {track.get('id')}"] * (video not in videos)

    def read(video: Entry) -> CocoVideo:
        names = as_list(video.get("file_names"), "file_names")
        marks = [mark for one in of_video[id_in(video, "id")] for mark in _marks(one, len(names))]
        return CocoVideo(names, marks, made_for(*map(video.get, ("length", "width", "height"))))

    return read


def _marks(track: Entry, count: int) -> Iterator[tuple[int, Entry]]:
    shared = {
        key: track[key]
        for key in ("id", "category_id", "iscrowd", "ignore", "score")
        if key in track
    }
    lists = {key: as_list(track[key], key) for key in _BY_FRAME if track.get(key) is not None}
    for key, values in lists.items():
        if len(values) != count:
            raise Error(
                f"annotation {track.get('id')} has {len(values)} {key} for {count} file_names. "
                "Give one for each, with null where the object is absent."
            )
    for frame in range(count):
        if own := {_BY_FRAME[key]: its[frame] for key, its in lists.items() if its[frame]}:
            yield frame, shared | own | {"instance_id": track.get("id")}
