"""Writing samples back out as videos, annotation JSON and mask PNGs, which `pack` reads again."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from math import isnan
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from wdsvid.annotations.tracks import Part, every_part
from wdsvid.errors import Error, about
from wdsvid.media.read.packets import check_packets, read_packets
from wdsvid.media.streams import Media, all_rows
from wdsvid.packing.terminal import progress_bar
from wdsvid.shards.dataset import Dataset
from wdsvid.shards.format.sample import Sample
from wdsvid.sources.names import without_suffix
from wdsvid.storage.ranges import chunks
from wdsvid.view.video import Video

_RESERVED = ("caption", "label", "tracks", "meta")
_LONGEST_NAME = 240  # Bytes, leaving room for a suffix.
_MASKS_AT_ONCE = 32


def extract(dataset: Dataset, folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Error(f"{folder}: it is not an empty folder. Choose a new one.")
    taken: set[str] = set()
    with _writing(folder), progress_bar("Extracting", len(dataset), False) as advance:
        for sample in dataset:
            name = _name_for(sample, taken)
            with about(sample["video"].media.name):
                _write_sample(sample, folder / name)
            advance(1)


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(
            f"{error.filename or folder}: it cannot be written ({error.strerror}). "
            "Check the folder."
        ) from error


def _name_for(sample: Sample, taken: set[str]) -> str:
    """The source's path without its suffix, kept inside the folder whatever the shard says."""
    parts = without_suffix(sample["source"]).replace("\\", "/").replace("\0", "").split("/")
    name = "/".join(part.lstrip(".") for part in parts if part.strip("."))
    if span := sample["span"]:
        name += f"_{span['start']:.10g}-{span['end']:.10g}"
    is_long = any(len(part.encode(errors="replace")) > _LONGEST_NAME for part in name.split("/"))
    if is_long or not name or name.lower() in taken:
        name = f"{re.sub(r'[^A-Za-z0-9_-]', '_', sample['__key__'])[:100]}-{len(taken)}"
    taken.add(name.lower())
    return name


def _write_sample(sample: Sample, base: Path) -> None:
    media = sample["video"].media
    base.parent.mkdir(parents=True, exist_ok=True)
    if media.has_rgb or media.audio:
        for stream in filter(None, [media.video if media.has_rgb else None, media.audio]):
            check_packets(stream.data, all_rows(stream.packets))
        with Path(f"{base}.{'mp4' if media.has_rgb else 'm4a'}").open("wb") as file:
            file.writelines(chunks(media.data))
    _write_flow(media, base)
    parts = every_part(sample["tracks"])
    meta = {key: value for key, value in sample["meta"].items() if key.lower() not in _RESERVED}
    if clashing := {key: value for key, value in sample["meta"].items() if key not in meta}:
        meta["meta"] = clashing
    fields = {
        "caption": sample["caption"],
        "label": sample["label"],
        **meta,
        "tracks": [
            _track(*one, len(sample["video"]), base / str(number))
            for number, one in enumerate(parts)
        ],
    }
    Path(f"{base}.json").write_text(json.dumps(fields, indent=1), encoding="ascii")


def _write_flow(media: Media, folder: Path) -> None:
    for axis, stream in zip("xy", media.flow, strict=False):
        folder.mkdir(exist_ok=True)
        if stream.codec.name == "mjpeg":
            packets = read_packets(stream.data, all_rows(stream.packets))
            for number, packet in enumerate(packets, 1):
                (folder / f"{axis}_{number:05d}.jpg").write_bytes(bytes(packet))
        else:
            for number, frame in enumerate(Video.of(Media(media.name, stream, None)), 1):
                Image.fromarray(frame).save(folder / f"{axis}_{number:05d}.png")


def _track(person: int | None, name: str, part: Part, count: int, folder: Path) -> dict[str, Any]:
    boxes = [
        {"frame": int(frame), "box": box.tolist(), "confidence": None if isnan(score) else score}
        for frame, box, score in part.detections()
    ]
    valid = part.valid_frames.tolist()
    fields = {
        "id": person,
        "part": name,
        "boxes": boxes,
        "valid_frames": valid,
        "control_frame": part.control_frame,
    }
    if not part.has_masks:
        return fields
    folder.mkdir(parents=True)
    mask_id, value = _mask_value(part.object_id)
    paths, is_valid = {}, frozenset(valid)
    for start in range(0, count, _MASKS_AT_ONCE):
        frames = range(start, min(start + _MASKS_AT_ONCE, count))
        for frame, mask in zip(frames, part.masks(frames), strict=True):
            if frame in is_valid or mask.any():
                Image.fromarray(np.multiply.outer(mask, value)).save(folder / f"{frame:05d}.png")
                paths[frame] = f"{folder.parent.name}/{folder.name}/{frame:05d}.png"
    return fields | {"masks": paths, "mask_id": mask_id}


def _mask_value(object_id: int | None) -> tuple[Any, Any]:
    """What the JSON says of the object, and the value of its pixels."""
    if object_id and object_id >> 24 == 1:
        colour = list(object_id.to_bytes(4, "big")[1:])
        return colour, np.array(colour, np.uint8)
    if object_id and 0 < object_id < 1 << 16:
        return object_id, (np.uint8 if object_id < 256 else np.uint16)(object_id)
    return None, np.uint8(255)
