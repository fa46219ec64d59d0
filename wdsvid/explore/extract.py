"""Writing samples back out as the files that `pack` reads: videos, JSON, masks and fields."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from math import isnan
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from wdsvid.annotations.tracks import Part, every_part, given_annotated_frames
from wdsvid.errors import Error, about
from wdsvid.media.read.native import layout_of
from wdsvid.media.read.packets import check_packets, read_packets
from wdsvid.media.streams import Media, all_rows
from wdsvid.packing.terminal import progress_bar
from wdsvid.shards.dataset import Dataset
from wdsvid.shards.format.rows import shared_key
from wdsvid.shards.format.sample import Sample
from wdsvid.shards.format.stored_fields import StoredArray, StoredField, StoredVideo
from wdsvid.sources.names import without_suffix
from wdsvid.sources.row_files import ROWS_SUFFIX
from wdsvid.storage.ranges import Bytes, MemoryBytes, chunks
from wdsvid.view.video import Video

_RESERVED = ("caption", "label", "tracks", "meta", "fields")
_LONGEST_NAME = 240  # Bytes, leaving room for a suffix.
_MASKS_AT_ONCE = 32
_IMAGE_SUFFIXES = {"mjpeg": ".jpg", "png": ".png"}


def extract(dataset: Dataset, folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Error(f"{folder}: it is not an empty folder. Choose a new one.")
    taken: set[str] = set()
    with _writing(folder), progress_bar("Extracting", len(dataset), False) as advance:
        # A video's name is its shard and key, so that of a copy in another shard differs.
        for _, group in groupby(dataset, lambda one: shared_key(one["video"].media.name)):
            samples = iter(group)
            sample = next(samples)
            rows = [_described(sample), *map(_described, samples)]
            name = _name_for(sample, taken)
            with about(sample["video"].media.name):
                _write_sample(sample, rows, folder / name)
            advance(len(rows))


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
    endings = ["", *(f".{_plain(one)}" for one in sample["fields"])]
    longest = name + max(endings, key=len)
    is_long = any(len(part.encode(errors="replace")) > _LONGEST_NAME for part in longest.split("/"))
    if is_long or not name or any(f"{name}{one}".lower() in taken for one in endings):
        name = f"{_plain(sample['__key__'])}-{len(taken)}"
    taken.update(f"{name}{one}".lower() for one in endings)
    return name


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)[:100]


def _described(sample: Sample) -> dict[str, Any]:
    meta = {key: value for key, value in sample["meta"].items() if key.lower() not in _RESERVED}
    if clashing := {key: value for key, value in sample["meta"].items() if key not in meta}:
        meta["meta"] = clashing
    return {"caption": sample["caption"], "label": sample["label"], **meta}


def _write_sample(sample: Sample, rows: list[dict[str, Any]], base: Path) -> None:
    media = sample["video"].media
    base.parent.mkdir(parents=True, exist_ok=True)
    if media.is_image:
        _write_image(StoredVideo(media, *layout_of(media.video), "bilinear", True, True), base)
    elif media.has_rgb or media.audio:
        for stream in filter(None, [media.video if media.has_rgb else None, media.audio]):
            check_packets(stream.data, all_rows(stream.packets))
        _copy(media.data, Path(f"{base}.{'mp4' if media.has_rgb else 'm4a'}"))
    _write_flow(media, base)
    parts, described = every_part(sample["tracks"]), rows[0]
    if len(rows) > 1:
        lines = "".join(f"{json.dumps(row)}\n" for row in rows)
        Path(f"{base}{ROWS_SUFFIX}").write_text(lines, encoding="ascii")
        # An image is taken for a still only if its own JSON has a caption.
        described = {"caption": next(filter(None, (row["caption"] for row in rows)), "")}
    fields = {
        **described,
        "tracks": [
            _track(*one, len(sample["video"]), base / str(number))
            for number, one in enumerate(parts)
        ],
    }
    if stored := sample["fields"]:
        stored.check()
        fields["fields"] = {
            name: _write_field(one, Path(f"{base}.{_plain(name)}")) for name, one in stored.items()
        }
    Path(f"{base}.json").write_text(json.dumps(fields, indent=1), encoding="ascii")


def _copy(data: Bytes, path: Path) -> Path:
    with path.open("wb") as file:
        file.writelines(chunks(data))
    return path


def _write_field(field: StoredField, base: Path) -> dict[str, Any]:
    """Return its entry in the JSON."""
    if isinstance(field, StoredArray):
        if field.clip:
            raise Error(
                f"{field.name}: it was computed from one clip, which files cannot record. Leave "
                "its layer out, or copy the samples with `wdsvid.pack(dataset, out)`."
            )
        suffix = "npy" if field.data.read(0, 6) == b"\x93NUMPY" else "safetensors"
        entry: dict[str, Any] = {"array": _copy(field.data, Path(f"{base}.{suffix}")).name}
        if field.frame_rows is not None:
            entry["rows"] = field.rows_of(np.arange(len(field.timeline.frames))).tolist()
        if field.rate:
            return entry | {"rate": str(field.rate), "start": str(field.start)}
        return entry | ({"per": "frame"} if field.per_frame else {})
    settings = {"interpolation": field.interpolation}
    if field.is_image:
        return {"image": _write_image(field, base).name, "aligned": field.aligned, **settings}
    return {"video": _copy(field.media.data, Path(f"{base}.mp4")).name, **settings}


def _write_image(image: StoredVideo, base: Path) -> Path:
    stream = image.media.video
    if suffix := _IMAGE_SUFFIXES.get(stream.codec.name):
        content = b"".join(map(bytes, read_packets(stream.data, stream.packets[0:1])))
        if not any(stream.picture.orientation) or re.search(b"Exif|eXIf", content):
            return _copy(MemoryBytes(content), Path(f"{base}{suffix}"))
    if image.channels > 1 and image.dtype != np.uint8:  # Pillow writes no deep colour.
        return _copy(stream.data, Path(f"{base}.mp4"))
    pixels, path = image.frames()[0], Path(f"{base}.png")
    Image.fromarray(pixels[..., 0] if image.channels == 1 else pixels).save(path)
    return path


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
    fields: dict[str, Any] = {
        "id": person,
        "part": name,
        "boxes": boxes,
        "valid_frames": valid,
        "control_frame": part.control_frame,
    }
    if part.category:
        fields["category"] = part.category
    if (annotated := given_annotated_frames(part)) is not None:
        fields["annotated_frames"] = annotated.tolist()
    if part.has_keypoints:
        fields["flip_pairs"] = part.flip_pairs
        fields["keypoints"] = {
            frame: [None if isnan(point[0]) else point for point in points.tolist()]
            for frame, points in enumerate(part.keypoints())
            if not np.isnan(points).all()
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
