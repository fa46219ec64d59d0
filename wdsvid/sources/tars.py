"""WebDataset tars of videos: other programs', such as video2dataset's, and wdsvid's own."""

from array import array
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, starmap
from pathlib import Path

import numpy as np

from wdsvid.annotations.by_frame import ByFrame
from wdsvid.annotations.drafts import Draft, ReadyMasks
from wdsvid.annotations.tracks import Tracks, every_part, stored_masks
from wdsvid.errors import Error, about
from wdsvid.media.ingest import ingest, ingest_sound
from wdsvid.media.video import view_of
from wdsvid.shards.sample import Sample, check_members, input_of, read_sample, sample_name
from wdsvid.shards.tar_members import Places, members_at, tar_samples
from wdsvid.sources.frame_folders import has_frames
from wdsvid.sources.names import is_sound_name, is_video_name, name_below
from wdsvid.sources.origins import MediaFile, PackedSample
from wdsvid.sources.record import Details, Found, Options, Record, Refusal
from wdsvid.sources.text import (
    LARGEST_TEXT,
    as_caption,
    as_label,
    as_object,
    as_span,
    decode_text,
    parse_json,
)
from wdsvid.storage.inputs import INPUTS
from wdsvid.storage.paths import input_bytes, listing, reading, walk
from wdsvid.storage.ranges import Bytes, File
from wdsvid.storage.spool import Spool

_SUFFIXES = (".tar", ".tar.gz", ".tgz")
_MASKS_AT_ONCE = 512


def recognises(path: Path, options: Options) -> bool:
    if not path.is_dir():
        return path.name.lower().endswith(_SUFFIXES)
    contents = (names for _, _, names in walk(path, lambda *_: None))
    return bool(tars_in(path)) and not any(
        has_frames(names) or any(map(is_video_name, names)) for names in contents
    )


def tars_in(folder: Path) -> list[Path]:
    return [folder / name for name in listing(folder)[1] if name.lower().endswith(_SUFFIXES)]


def find(path: Path, options: Options) -> Found:
    root, tars = (path, tars_in(path)) if path.is_dir() else (path.parent, [path])
    found = Found(root)

    def records() -> Iterator[Record]:
        for tar in tars:
            location, name = str(tar), name_below(tar, root)
            try:
                with about(tar), reading(tar):
                    data = input_bytes(location)
                    for key, places in chain.from_iterable(starmap(_by_video, tar_samples(data))):
                        try:
                            yield _record(location, f"{name}/{key}", key, places)
                        except Error as error:
                            found.refusals.append(Refusal(f"{name}/{key}", str(error)))
            except Error as error:
                found.refusals.append(Refusal(name, str(error)))

    found.records = records()
    return found


def _by_video(key: str, places: Places) -> Iterator[tuple[str, Places]]:
    """WebDataset ends a key at its first dot, so `a.1.mp4` and `a.2.mp4` arrive together."""
    videos = [suffix for suffix in places if is_video_name(f".{suffix}")]
    if is_packed(places) or (len(videos) < 2 and "." not in "".join(videos)):
        yield key, places
        return
    shared = {
        suffix: place
        for suffix, place in places.items()
        if "." not in suffix and suffix not in videos
    }
    for video in videos:
        stem, dot, suffix = video.rpartition(".")
        own = {
            s.rpartition(".")[2]: place
            for s, place in places.items()
            if s.rpartition(".")[0] == stem and s not in videos
        }
        yield key + dot + stem, {**shared, **own, suffix: places[video]}


def is_packed(suffixes: Collection[str]) -> bool:
    return any(suffix in suffixes for suffix in ("frames.mp", "tracks.mp", "masks.mp"))


def video_member(suffixes: Collection[str]) -> str | None:
    return next((suffix for suffix in suffixes if is_video_name(f".{suffix}")), None)


def _sound_member(suffixes: Collection[str]) -> str | None:
    return next((suffix for suffix in suffixes if is_sound_name(f".{suffix}")), None)


def _record(location: str, name: str, key: str, places: Places) -> Record:
    members = members_at(File(location, INPUTS), places)
    if is_packed(places):
        sample = read_sample(location, key, members)
        input_id, digests = input_of(members)
        listed = tuple((suffix, *place) for suffix, place in places.items())
        packed = PackedSample(location, key, listed, input_id, tuple(digests.items()))
        span = sample["span"] and as_span(
            sample["span"]["start"], sample["span"]["end"], sample["span"]["unit"] == "frames"
        )
        return Record(sample["source"], packed, partial(_packed_details, packed), span)
    details = partial(_details, members)
    if not (video := video_member(places)):
        with about(sample_name(location, key)):
            reason = details().meta.get("error_message")
            raise Error(f"it has no video{f' ({reason})' if reason else ''}. Download it again.")
    files = {
        s: MediaFile(location, places[s], f"{key}.{s}") for s in (video, _sound_member(places)) if s
    }
    return Record(
        f"{name}.{video}", files.pop(video), details, sound=next(iter(files.values()), None)
    )


def _details(members: Mapping[str, Bytes]) -> Details:
    def text(suffix: str) -> str:
        data = next((data for name, data in members.items() if name.lower() == suffix), None)
        if data and data.size > LARGEST_TEXT:
            raise Error(f"its {suffix} member is over the limit of {LARGEST_TEXT >> 20} MiB.")
        return decode_text(data.read(0, data.size)).strip() if data else ""

    with about("its json member"):
        meta = as_object(parse_json(text("json") or "{}"), "its content")
    caption = text("txt") or as_caption(meta.get("caption"), "caption", meta)
    return Details(caption, as_label(text("cls") or meta.get("label")), meta)


def read_foreign_sample(url: str, key: str, members: Mapping[str, Bytes]) -> Sample:
    name, video = sample_name(url, key), video_member(members) or ""
    if video_member(members.keys() - {video}):
        raise Error(f"{name}: it has several videos. Repack the tar, which separates them.")
    with about(name):
        details, media = _details(members), ingest(members[video], name).media
        if sound := _sound_member(members):
            media = replace(media, audio=ingest_sound(members[sound], name))
    return {
        "__key__": key,
        "source": f"{key}.{video}",
        "span": None,
        "video": view_of(media),
        "tracks": Tracks(),
        "caption": details.caption,
        "label": details.label,
        "meta": details.meta,
    }


def read_packed(packed: PackedSample, verify: bool = False) -> Sample:
    places = {suffix: (offset, size) for suffix, offset, size in packed.places}
    members = members_at(File(packed.location, INPUTS), places)
    sample = read_sample(packed.location, packed.key, members)
    if verify:
        with about(packed):
            check_members(members)
    return sample


def _packed_details(packed: PackedSample) -> Details:
    sample = read_packed(packed)
    video, spool, drafts, mask_tables = sample["video"], Spool(), [], []
    for person, name, part in every_part(sample["tracks"]):
        rows = (row.item() for row in part.detections())
        detections = ByFrame(spool, ((n, tuple(box.tolist()), score) for n, box, score in rows))
        masks = ReadyMasks(ByFrame(spool), (video.width, video.height), part.object_id)
        valid = array("q", part.valid_frames)
        drafts.append(Draft(person, name, detections, valid, part.control_frame, masks))
        mask_tables.append(masks.rows)
    for start in range(0, len(video) if drafts else 0, _MASKS_AT_ONCE):
        frames = np.arange(start, min(start + _MASKS_AT_ONCE, len(video)))
        tracks = (read_packed(packed) if start else sample)["tracks"]  # Each keeps all it has read.
        for table, (_, _, part) in zip(mask_tables, every_part(tracks), strict=True):
            found = zip(frames.tolist(), stored_masks(part, frames), strict=True)
            is_valid = np.isin(frames, part.valid_frames)  # These need a mask, if an empty one.
            table.extend((n, mask) for n, mask in found if mask or is_valid[n - start])
    return Details(sample["caption"], sample["label"], sample["meta"], drafts)
