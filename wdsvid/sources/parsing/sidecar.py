"""wdsvid's own annotation JSON, as docs/inputs.md defines it."""

from array import array
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from wdsvid.annotations.by_frame import by_frame
from wdsvid.annotations.drafts import FRAME_KEYS, Detection, Draft
from wdsvid.annotations.mask_files import MaskFiles, colour_value
from wdsvid.errors import Error, about
from wdsvid.sources.parsing.fields import fields_of
from wdsvid.sources.parsing.keypoints import add_keypoints
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.parsing.values import (
    as_caption,
    as_category,
    as_detection,
    as_integer,
    as_label,
    as_list,
    as_name,
    as_object,
    as_text,
    pop_key,
    wrong,
)
from wdsvid.sources.record import Details

_TRACK_KEYS = (
    *("id", "part", "boxes", "valid_frames", "control_frame", "masks", "mask_id"),
    *("category", "keypoints", "flip_pairs", "annotated_frames"),
)
_BOX_KEYS = ("frame", "box", "confidence")


@lru_cache(maxsize=1)  # The spans of a video share it. Each job has a reader of its own.
def read_sidecar(path: Path, reader: TextReader) -> Details:
    with about(path):
        return details_of(as_object(reader.json(path), "its content"), path.parent, path)


def details_of(fields: Mapping[str, Any], folder: Path, origin: object) -> Details:
    """The paths of masks and fields start from `folder`. Messages name `origin`."""
    meta = dict(fields)
    caption, label, tracks = (pop_key(meta, key) for key in ("caption", "label", "tracks"))
    drafts = drafts_of([] if tracks is None else tracks, folder, origin)
    named = fields_of(pop_key(meta, "fields"), folder)
    if isinstance(meta.get("meta"), Mapping):
        meta |= meta.pop("meta")
    return Details(as_caption(caption, "caption", meta), as_label(label), meta, drafts, named)


def are_tracks(value: Any) -> bool:
    """Where the keys are not wdsvid's, `tracks` may be something else, such as those of sound."""
    entries = value if isinstance(value, list) else ()
    keys = ({str(key).lower() for key in one} for one in entries if isinstance(one, dict))
    return any({"id", "part"} <= its for its in keys)


def drafts_of(tracks: Any, folder: Path, origin: object) -> list[Draft]:
    entries = enumerate(as_list(tracks, "tracks"))
    drafts = [_draft(entry, f"tracks[{i}]", folder, origin) for i, entry in entries]
    check_distinct(drafts)
    return drafts


def check_distinct(drafts: list[Draft]) -> None:
    seen = set()
    categories: dict[int, str] = {}
    for i, draft in enumerate(drafts):
        if (draft.person, draft.part) in seen:
            raise Error(f"tracks[{i}] repeats the {draft.part} of id {draft.person}. Join the two.")
        seen.add((draft.person, draft.part))
        if draft.category and draft.person is not None:
            first = categories.setdefault(draft.person, draft.category)
            if first != draft.category:
                raise Error(
                    f"tracks[{i}] gives id {draft.person} the category {draft.category!r}, and "
                    f"another of its parts gives {first!r}. Give them the same, or two ids."
                )


def _fields(value: Any, what: str, known: tuple[str, ...]) -> dict[str, Any]:
    """The first two known keys are required. A misspelt key would lose data, so it is refused."""
    fields = {str(key).lower(): item for key, item in as_object(value, what).items()}
    if unknown := [key for key in fields if key not in known]:
        raise Error(f"{what} has the unknown key {unknown[0]!r}. Use {', '.join(known)}.")
    if missing := [key for key in known[:2] if key not in fields]:
        raise Error(f"{what} has no {missing[0]!r}. Add it.")
    return dict.fromkeys(known) | fields


def _draft(entry: Any, what: str, folder: Path, origin: object) -> Draft:
    fields = _fields(entry, what, _TRACK_KEYS)
    person = None if fields["id"] is None else as_integer(fields["id"], f"{what}.id")
    draft = Draft(person, as_text(fields["part"], f"{what}.part"), [])
    draft.origins = dict.fromkeys(FRAME_KEYS, origin)
    draft.category = as_category(fields["category"], f"{what}.category")
    draft.derives_boxes = fields["boxes"] is None
    if fields["keypoints"] is not None:
        add_keypoints(draft, fields["keypoints"], fields["flip_pairs"], what)
    if fields["annotated_frames"] is not None:
        frames = as_list(fields["annotated_frames"], f"{what}.annotated_frames")
        numbers = (as_integer(n, f"an annotated frame of {what}") for n in frames)
        draft.annotated_frames = array("q", numbers)
    if fields["boxes"] is not None:
        boxes = enumerate(as_list(fields["boxes"], f"{what}.boxes"))
        draft.detections = by_frame(_detection(box, f"{what}.boxes[{i}]") for i, box in boxes)
    if fields["valid_frames"] is not None:
        frames = as_list(fields["valid_frames"], f"{what}.valid_frames")
        draft.valid_frames = array("q", (as_integer(n, f"a valid frame of {what}") for n in frames))
    if fields["control_frame"] is not None:
        draft.control_frame = as_integer(fields["control_frame"], f"{what}.control_frame")
    if fields["masks"] not in (None, {}):
        names = (
            (as_integer(frame, f"a key of {what}.masks"), as_name(name, f"{what}.masks[{frame}]"))
            for frame, name in as_object(fields["masks"], f"{what}.masks").items()
        )
        mask_id = _mask_id(fields["mask_id"], f"{what}.mask_id")
        draft.masks = MaskFiles(folder, by_frame(names), mask_id, exact=mask_id is not None)
    return draft


def _detection(entry: Any, what: str) -> Detection:
    fields = _fields(entry, what, _BOX_KEYS)
    frame = as_integer(fields["frame"], f"{what}.frame")
    corners = as_list(fields["box"], f"{what}.box")
    return as_detection(frame, corners, fields["confidence"], f"{what}.box")


def _mask_id(value: Any, what: str) -> int | None:
    if value is None:
        return None
    if not isinstance(value, list):
        number = as_integer(value, what)
    elif len(value) == 3 and all(type(level) is int and 0 <= level < 256 for level in value):
        number = int(colour_value(*value))
    else:
        number = 0
    if number <= 0:
        raise wrong(what, value, "a pixel value above 0, or a colour as [red, green, blue]")
    return number
