"""From COCO's annotations, one for an object in a frame, to a video's tracks."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from wdsvid.annotations.by_frame import by_frame
from wdsvid.annotations.coco_masks import CocoMasks
from wdsvid.annotations.drafts import Draft, MadeFor
from wdsvid.errors import Error, about
from wdsvid.sources.objects import new_object, note_ignored, sized_box
from wdsvid.sources.parsing.keypoints import add_keypoints
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.parsing.values import as_category, as_integer, as_list, as_object, wrong
from wdsvid.sources.record import Details

Entry = dict[str, Any]
Marks = list[tuple[int, Entry]]  # Each annotation after its frame.


class CocoVideo(NamedTuple):
    file_names: list[Any]
    marks: Marks
    fit: MadeFor


def entries(content: Mapping[str, Any], key: str) -> list[Entry]:
    return [as_object(one, f"an item of {key}") for one in as_list(content.get(key) or [], key)]


def id_in(entry: Entry, key: str) -> str:
    """As text, since files mix 7, 7.0 and "7"."""
    value = entry.get(key)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def by_id(content: Mapping[str, Any], key: str) -> dict[str, Entry]:
    found: dict[str, Entry] = {}
    for entry in entries(content, key):
        if found.setdefault(id_in(entry, "id"), entry) != entry:
            raise Error(f"two of its {key} have the id {entry.get('id')}. Give each its own.")
    return found


def details_of_marks(
    file: Path,
    name: str,
    marks: Marks,
    fit: MadeFor,
    categories: dict[str, Entry],
    reader: TextReader,
) -> Details:
    objects: dict[int, Marks] = {}
    ignored: dict[str, set[int]] = {}
    with about(file):
        for frame, mark in by_frame(marks):
            key = "instance_id" if "instance_id" in mark else "track_id"
            if any(id_in(mark, one).lower() in ("1", "true") for one in ("ignore", "iscrowd")):
                ignored.setdefault(id_in(mark, key), set()).add(frame)
                note_ignored(reader, name)
                continue
            what = f"the instance_id of annotation {mark.get('id')}"
            objects.setdefault(as_integer(mark.get(key), what), []).append((frame, mark))
        drafts = []
        for number, its in sorted(objects.items()):
            with about(f"object {number}"):
                drafts.append(draft := _draft(number, its, fit, categories, file))
            # Where an object that has masks has only a box, an empty mask would be untrue.
            unmasked = {n for n, mark in its if draft.masks and not mark.get("segmentation")}
            unmasked &= {n for n, _, _ in draft.detections}
            left_out = ignored.get(str(number), set()) - dict(its).keys()
            draft.ignored_frames = sorted(left_out | unmasked)
    return Details(drafts=drafts)


def _draft(
    number: int, marks: Marks, fit: MadeFor, categories: dict[str, Entry], file: Path
) -> Draft:
    kinds = sorted({id_in(mark, "category_id") for _, mark in marks})
    if len(kinds) > 1:
        raise Error(f"it has the categories {kinds[0]} and {kinds[1]}. Give it one, or two ids.")
    if len(dict(marks)) < len(marks):
        raise Error("it is annotated twice in one frame. Give each object its own instance_id.")
    category = categories.get(kinds[0], {})
    name = as_category(category.get("name", marks[0][1].get("category_id")), "its category")
    draft = new_object(number, name, file, fit)
    draft.detections = [
        sized_box(n, as_list(mark["bbox"], "bbox"), mark.get("score"), f"its box in frame {n}")
        for n, mark in marks
        if mark.get("bbox")
    ]
    draft.derives_boxes = True
    if masks := [(n, mark["segmentation"]) for n, mark in marks if mark.get("segmentation")]:
        draft.masks = CocoMasks(masks, f"{file}, object {number}")
    if points := {n: _points(mark["keypoints"]) for n, mark in marks if mark.get("keypoints")}:
        names = as_list(category.get("keypoints") or [], "the keypoints of its category")
        add_keypoints(draft, points, _flip_pairs([str(one).lower() for one in names]), "it")
    return draft


def _points(flat: Any) -> list[Any]:
    if len(as_list(flat, "keypoints")) % 3:
        raise wrong("keypoints", flat, "x, y and a visibility for each")
    return [flat[k : k + 3] if flat[k + 2] else None for k in range(0, len(flat), 3)]


def _flip_pairs(names: list[str]) -> list[list[int]]:
    places = {name: place for place, name in enumerate(names)}
    mirrored = {
        name: re.sub(r"^l(?=[_ -])|(?<=[_ -])l$", "r", name.replace("left", "right"))
        for name in places
    }
    return [[places[a], places[b]] for a, b in mirrored.items() if a != b and b in places]
