"""Records given from Python: dicts like the annotation JSON, in which arrays may stand."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from wdsvid.annotations.by_frame import by_frame
from wdsvid.annotations.drafts import ReadyMasks
from wdsvid.annotations.masks import encode_mask
from wdsvid.errors import Error, UsageError
from wdsvid.shards.format.sample import Span
from wdsvid.sources.frame_folders import FrameFolder
from wdsvid.sources.inventory import Inventory
from wdsvid.sources.names import cleaned
from wdsvid.sources.origins import MediaBytes, MediaFile, Origin
from wdsvid.sources.parsing.fields import fields_of, merged
from wdsvid.sources.parsing.sidecar import details_of
from wdsvid.sources.parsing.values import (
    DEEPEST_NESTING,
    as_integer,
    as_plain,
    as_span,
    as_text,
    pop_key,
    wrong,
)
from wdsvid.sources.record import Details, Found, Options, Record, Refusal
from wdsvid.storage.locations import is_url
from wdsvid.storage.paths import path_of

_MOST_NUMBERS, _MOST_BYTES = 64, 1024  # Under a key that goes into `meta`.


def find(given: Iterable[Any], options: Options, inventory: Inventory) -> Found:
    root, found = path_of(options.root or "."), Found(None)

    def records() -> Iterator[Record]:
        for number, fields in enumerate(given):
            if not isinstance(fields, Mapping):
                raise UsageError(
                    f"record {number} is a {type(fields).__name__}. Give only dicts, or only paths."
                )
            inventory.own_fields.update(one.name for one in options.fields if one.where in fields)
            try:
                yield _record(dict(fields), root, options)
            except Error as error:
                names = (fields.get(key) for key in ("source", "video", "image"))
                paths = (os.fspath(one) for one in names if isinstance(one, str | os.PathLike))
                name = next(filter(None, paths), f"record {number}")
                found.refusals.append(Refusal(name, f"{name}: {error}"))

    found.records = records()
    return found


def _record(fields: dict[str, Any], root: Path, options: Options) -> Record:
    cells = [(one, fields.get(one.where)) for one in options.fields]
    columns = {one.name: one.input_of(cell, str(root)) for one, cell in cells if cell is not None}
    for one in options.fields:
        fields.pop(one.where, None)
    video, audio, source = (fields.pop(key, None) for key in ("video", "audio", "source"))
    video = fields.pop("image", None) if video is None else video
    if source is None and not isinstance(video, str | os.PathLike):
        raise Error("it needs `video`, a path; or bytes there and a name as `source`. Add them.")
    written = video if source is None else source
    name = cleaned(
        as_text(os.fspath(written) if isinstance(written, os.PathLike) else written, "source")
    )
    name = name.removeprefix(f"{root}/") if options.root else name
    span = span_in(fields)

    def file(value: Any, what: str) -> MediaFile | MediaBytes:
        if isinstance(value, bytes | bytearray | memoryview):
            return MediaBytes(name, bytes(value))
        if not isinstance(value, str | os.PathLike):
            raise Error(f"its {what} is a {type(value).__name__}. Give a path or bytes.")
        location = os.fspath(value)
        return MediaFile(location if is_url(location) else str(root / os.path.expanduser(location)))  # noqa: PTH111

    origin: Origin = file(video, "video")
    if isinstance(origin, MediaFile) and os.path.isdir(origin.location):  # noqa: PTH112
        origin = FrameFolder(origin.location, options.image_tmpl)
    details = details_in(fields, root, name)
    details.fields = merged(details.fields, columns)
    return Record(name, origin, details, span, None if audio is None else file(audio, "audio"))


def span_in(fields: dict[str, Any]) -> Span | None:
    """It takes out the keys that it reads, as `details_in` does."""
    start, end, first, stop = (
        fields.pop(key, None) for key in ("start", "end", "start_frame", "end_frame")
    )
    return as_span(first, stop, in_frames=True) or as_span(start, end)


def details_in(fields: dict[str, Any], root: Path, name: str) -> Details:
    tracks = [_Track(track) for track in fields.pop("tracks", None) or ()]
    named = fields_of(pop_key(fields, "fields"), root)
    for key, value in fields.items():
        if str(key).lower() not in ("caption", "label"):
            _check_small(key, value)
    plain = {**as_plain(fields), "tracks": [one.fields for one in tracks]}
    details = details_of(plain, root, name)
    details.fields = named
    for draft, track in zip(details.drafts, tracks, strict=True):
        draft.masks = track.masks or draft.masks
        draft.array_lengths += tuple(track.lengths)
    return details


def _check_small(key: str, value: Any) -> None:
    """In `meta` an array would become JSON, many times its size, which no span cuts."""
    numbers, size, level = 0, 0, [value]
    for _ in range(DEEPEST_NESTING):
        arrays = (one for one in level if len(getattr(one, "shape", ())) and hasattr(one, "tolist"))
        numbers += sum(math.prod(one.shape) for one in arrays if not isinstance(one, memoryview))
        size += sum(len(one) for one in level if isinstance(one, bytes | bytearray | memoryview))
        nested = (one for one in level if isinstance(one, Mapping | list | tuple))
        level = [v for one in nested for v in (one.values() if isinstance(one, Mapping) else one)]
        if not level:
            break
    if numbers > _MOST_NUMBERS:
        raise Error(
            f"{key} holds {numbers:,} numbers in arrays, and meta takes {_MOST_NUMBERS}. Make it "
            f'a field, as in "fields": {{"{key}": {{"array": ...}}}}.'
        )
    if size > _MOST_BYTES:
        raise Error(
            f"{key} holds {size:,} bytes, and meta takes {_MOST_BYTES:,}. Make it a field, as in "
            f'"fields": {{"{key}": {{"image": ...}}}}, or with "video" or "array".'
        )


class _Track:
    """A track's arrays, turned into what the JSON would say and into encoded masks."""

    def __init__(self, given: Any) -> None:
        if not isinstance(given, Mapping):
            raise wrong("a track", given, "a dict")
        fields, self.masks = dict(given), None
        self.lengths: list[int] = []
        boxes, confidences = fields.get("boxes"), self._by_frame(fields.pop("confidences", {}))
        if boxes is not None and not (
            isinstance(boxes, list) and all(isinstance(one, Mapping) for one in boxes)
        ):
            fields["boxes"] = [
                {"frame": frame, "box": box, "confidence": _unless_nan(confidences.get(frame))}
                for frame, box in self._by_frame(boxes).items()
                if _unless_nan(box) is not None
            ]
        masks = {} if fields.get("masks") is None else self._by_frame(fields["masks"])
        if not any(isinstance(mask, str | os.PathLike) for mask in masks.values()):
            self.masks, fields["masks"] = _encoded(masks, fields.pop("mask_id", None)), None
        keypoints = pop_key(fields, "keypoints")  # Too many numbers to be made plain all at once.
        fields = {key: list(one) if isinstance(one, range) else one for key, one in fields.items()}
        self.fields = as_plain(fields) | {"keypoints": keypoints}

    def _by_frame(self, values: Any) -> dict[Any, Any]:
        if isinstance(values, Mapping):
            return dict(values)
        if not hasattr(values, "__len__"):
            raise wrong("a track's boxes, confidences or masks", values, "an array or a dict")
        self.lengths.append(len(values))
        return dict(enumerate(values))


def _unless_nan(value: Any) -> Any:
    plain = as_plain(value)
    return (
        None
        if all(one != one for one in (plain if isinstance(plain, list) else [plain]))
        else plain
    )


def _encoded(masks: Mapping[Any, Any], mask_id: int | None) -> ReadyMasks | None:
    encoded, shapes = {}, set()
    for frame, mask in masks.items():
        if mask is None:
            continue
        pixels = np.asarray(mask)
        shapes.add(pixels.shape)
        if pixels.ndim != 2 or len(shapes) > 1 or pixels.dtype.kind not in "biuf":
            raise Error(
                f"the mask of frame {frame} has the shape {pixels.shape}. Give all as (H, W)."
            )
        chosen = pixels != 0 if mask_id is None else pixels == mask_id
        if pixels.dtype != bool and chosen.any() and (pixels[chosen] != pixels[chosen][0]).any():
            raise Error(
                f"the mask of frame {frame} has several values. Threshold it, or give mask_id."
            )
        encoded[as_integer(frame, "a mask's frame")] = encode_mask(chosen)
    rows = by_frame(encoded.items())
    return ReadyMasks(rows, shapes.pop()[::-1], mask_id and int(mask_id)) if shapes else None
