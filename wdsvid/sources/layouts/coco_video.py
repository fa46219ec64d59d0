"""COCO-video JSON: `images` belong to `videos`, and each annotation to an image."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from wdsvid.errors import Error
from wdsvid.sources.coco_objects import CocoVideo, Entry, by_id, entries, id_in
from wdsvid.sources.objects import made_for
from wdsvid.sources.parsing.values import as_integer


def reader_of(content: Mapping[str, Any], strays: list[str]) -> Callable[[Entry], CocoVideo]:
    """What belongs to no video is named in `strays`."""
    videos, images = by_id(content, "videos"), by_id(content, "images")
    of_video, of_image = defaultdict(list), defaultdict(list)
    for number, image in images.items():
        of_video[video := id_in(image, "video_id")].append(image)
        strays += [f"image {number}"] * (video not in videos)
    for mark in entries(content, "annotations"):
        of_image[number := id_in(mark, "image_id")].append(mark)
        strays += [f"annotation {mark.get('id')}"] * (number not in images)

    def read(video: Entry) -> CocoVideo:
        its = of_video[id_in(video, "id")]
        numbered = {_frame_id(one): one for one in its}
        if len(numbered) < len(its):
            raise Error("two of its images have the same frame_id. Number them from 0.")
        its = [numbered[number] for number in sorted(numbered)]
        marks = [(n, mark) for n, one in enumerate(its) for mark in of_image[id_in(one, "id")]]
        sized = video | (its[0] if its else {})
        fit = made_for(None, sized.get("width"), sized.get("height"))
        return CocoVideo([one.get("file_name") for one in its], marks, fit)

    return read


def _frame_id(image: Entry) -> int:
    number = image.get("frame_id", image.get("frame_index"))  # TAO has the second.
    return as_integer(number, f"the frame_id of image {image.get('id')}")
