"""The ConsisID layout: one video's boxes, objects, valid frames, control frames and masks."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from wdsvid.annotations.by_frame import by_frame
from wdsvid.annotations.drafts import Detection, Draft
from wdsvid.annotations.mask_files import MaskFiles
from wdsvid.errors import Error, about
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.parsing.values import as_detection, as_integer, as_list, as_object
from wdsvid.storage.paths import listing

BOXES_FOLDER = "refine_bbox_jsons"
TRACKS_FOLDER = "track_masks_data"

_MASK_NAME = re.compile(r"annotated_frame_(\d+)\.png", re.IGNORECASE)

Name = tuple[int | None, str]  # A person and a part.
Value = TypeVar("Value")


def read_drafts(base: Path, stem: str, reader: TextReader) -> list[Draft]:
    folder = base / TRACKS_FOLDER / stem
    boxes_path = base / BOXES_FOLDER / f"{stem}.json"
    objects_path = folder / "corresponding_data.json"
    valid_path, control_path = folder / "valid_frame.json", folder / "control_sam2_frame.json"
    if not objects_path.exists() and folder.is_dir() and any(listing(folder)):
        raise Error(
            f"{objects_path}: the file is missing, so the masks cannot be given to people. "
            "Restore it."
        )
    detections = _read(boxes_path, _detections, reader)
    objects = _read(objects_path, partial(_by_part, as_integer), reader)
    valid = _read(valid_path, partial(_by_part, _as_frames), reader)
    controls = _read(control_path, partial(_by_part, as_integer), reader)

    drafts = []
    names = {*detections, *objects, *valid, *controls}
    for name in sorted(names, key=lambda name: (name[0] is None, name)):
        # Here, valid frames are those with a mask: boxes alone make none.
        boxes = by_frame(detections.get(name, []))
        draft = Draft(*name, boxes, valid.get(name, ()), controls.get(name))
        draft.origins = {
            "detections": boxes_path,
            "valid_frames": valid_path,
            "control_frame": control_path,
        }
        if name in objects:
            # The folder is named after the object, which is not the person's id.
            draft.origins["masks"] = masks = folder / "tracking_mask_results" / str(objects[name])
            others = frozenset(objects.values()) - {objects[name]}
            files = by_frame(_mask_names(masks))
            draft.masks = MaskFiles(masks, files, objects[name], other_ids=others)
            draft.valid_frames = valid.get(name)
        elif draft.valid_frames:
            raise Error(
                f"{objects_path}: it has no object for the {name[1]} of person {name[0]}, which "
                f"{valid_path.name} lists. Add the object id."
            )
        drafts.append(draft)
    return drafts


def _mask_names(folder: Path) -> Iterator[tuple[int, str]]:
    names = listing(folder)[1] if folder.is_dir() else []
    return ((int(match[1]), name) for name in names if (match := _MASK_NAME.fullmatch(name)))


def _as_frames(value: Any, what: str) -> Sequence[int]:
    return array("q", (as_integer(one, f"a frame of {what}") for one in as_list(value, what)))


def _read(
    path: Path, convert: Callable[[Any], dict[Name, Value]], reader: TextReader
) -> dict[Name, Value]:
    with about(path):
        return convert(as_object(reader.json(path), "its content")) if path.exists() else {}


def _by_part(convert: Callable[[Any, str], Value], content: dict[str, Any]) -> dict[Name, Value]:
    return {
        (as_integer(person, "a person id"), part): convert(value, f"the {part} of person {person}")
        for person, parts in content.items()
        for part, value in as_object(parts, f"person {person}").items()
        if value is not None
    }


def _detections(content: dict[str, Any]) -> dict[Name, list[Detection]]:
    rows = defaultdict(list)
    for frame, parts in content.items():
        for name, detection in _detections_in(as_integer(frame, "a frame number"), parts):
            rows[name].append(detection)
    return rows


def _detections_in(frame: int, parts: Any) -> Iterator[tuple[Name, Detection]]:
    for part, entries in as_object(parts, f"frame {frame}").items():
        what = f"a {part} box in frame {frame}"
        for entry in as_list(entries or [], f"{part} in frame {frame}"):
            box = as_object(as_object(entry, what).get("box"), what)
            corners = [box.get(corner) for corner in ("x1", "y1", "x2", "y2")]
            person = entry.get("new_track_id")
            if person is not None:
                person = as_integer(person, f"the new_track_id of {what}")
            yield (person, part), as_detection(frame, corners, entry.get("confidence"), what)
