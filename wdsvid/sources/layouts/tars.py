"""WebDataset tars of videos, such as video2dataset's."""

import gzip
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from wdsvid.annotations.tracks import Tracks
from wdsvid.errors import Error, about
from wdsvid.media.ingest.files import ingest, ingest_sound
from wdsvid.redaction import redacted
from wdsvid.shards.format.blocks import index_name
from wdsvid.shards.format.field_lookup import fields_location
from wdsvid.shards.format.foreign import supplement_of
from wdsvid.shards.format.manifest import CARD_NAME, MANIFEST_NAME
from wdsvid.shards.format.sample import Sample, sample_name
from wdsvid.shards.format.tar_members import Places, members_at, tar_samples
from wdsvid.sources.array_members import arrays_of, with_arrays
from wdsvid.sources.companions import by_key, companions_of
from wdsvid.sources.field_joining import with_field
from wdsvid.sources.inventory import unused
from wdsvid.sources.layouts.folder import videos_in
from wdsvid.sources.layouts.packed import is_packed, packed_records
from wdsvid.sources.names import IMAGE_SUFFIXES, TAR_SUFFIXES, is_video_name
from wdsvid.sources.origins import MediaBytes, MediaFile
from wdsvid.sources.parsing.sidecar import are_tracks, drafts_of
from wdsvid.sources.parsing.text import LARGEST_TEXT, TextReader, parse_json
from wdsvid.sources.parsing.values import as_caption, as_label, as_object
from wdsvid.sources.record import Details, Found, Record, Refusal, Source
from wdsvid.sources.stills import HEAD_BYTES, is_caption, stills_in
from wdsvid.storage.inputs import INPUTS
from wdsvid.storage.paths import input_bytes, path_of, reading
from wdsvid.storage.ranges import Bytes, File, MemoryBytes, all_of, as_file
from wdsvid.storage.spool import Spool
from wdsvid.view.video import Video

Roles = dict[str, str]  # The suffix of a video's member, and of its companions.

_FIELD = re.compile(r"\.caption(?=\.txt$)|\.info(?=\.json$)")  # WebDataset names its fields so.
_MAIN_VIDEOS = ("", "video", "rgb")
_BESIDE_SHARDS = (MANIFEST_NAME, CARD_NAME, "wdsvid-report.json")


def recognises(source: Source) -> bool:
    if not source.is_folder:
        return source.path.name.lower().endswith(TAR_SUFFIXES)
    folders = (folder for _, folder in source.inventory.walk(source.path))
    return (
        bool(_tars_in(source))
        and not any(one.has_frames for one in folders)
        and not any(is_video_name(one.name) for one in videos_in(source))
        and not any(stills_in(source, ()))
    )


def _tars_in(source: Source) -> list[Path]:
    if not source.is_folder:
        return [source.path]
    names = source.inventory.folder(source.path).files
    return [source.path / name for name in names if name.lower().endswith(TAR_SUFFIXES)]


def find(source: Source) -> Found:
    found = Found(source.root, reading="WebDataset tars (--layout webdataset)")
    source.inventory.reserved.update(f"{source.root}/{name}" for name in _BESIDE_SHARDS)

    def records() -> Iterator[Record]:
        for tar in _tars_in(source):
            for one in str(tar), fields_location(str(tar)):
                source.inventory.reserved.update([one, index_name(one), supplement_of(one)])
            name = tar.name
            try:
                with about(tar), reading(tar):
                    yield from _records(str(tar), name, found, source)
            except Error as error:
                found.refusals.append(Refusal(name, str(error)))

    found.records = records()
    return found


def _records(location: str, name: str, found: Found, source: Source) -> Iterator[Record]:
    data: Bytes = input_bytes(location)
    unzipped = _unzipped(data) if data.read(0, min(2, data.size)) == b"\x1f\x8b" else None
    for key, places in gathered(unzipped or data):
        try:
            if not is_packed(places):
                yield from foreign_records(location, name, key, places, unzipped, found, source)
            elif unzipped:
                raise Error("it is in a shard of wdsvid's that is compressed. Decompress that.")
            else:
                yield from packed_records(location, key, places)
        except Error as error:
            found.refusals.append(Refusal(f"{name}/{key}", str(error)))


def _unzipped(data: Bytes, limit: int | None = None) -> Spool:
    spool = Spool()
    try:
        with gzip.open(as_file(data)) as file:
            while piece := file.read(1 << 20):
                if spool.add(piece)[1] > (limit or spool.size):
                    raise Error(f"a member unzips to over {LARGEST_TEXT >> 20} MiB. Unzip it.")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise Error(f"it cannot be unzipped ({error}). Copy or download it again.") from error
    return spool


def gathered(data: Bytes) -> Iterator[tuple[str, Places]]:
    """A key's members, wherever in the tar they are. What lies before any damage is whole."""
    samples, latest, damage = [], dict[str, Places](), None
    try:
        for key, places in tar_samples(data):
            if key in latest and latest[key].keys().isdisjoint(places):
                latest[key] |= places
            else:
                samples.append((key, places))
                latest[key] = places
    except Error as error:
        damage = error
    yield from samples
    if damage:
        raise damage


def _by_video(suffixes: Collection[str]) -> list[Roles]:
    """WebDataset ends a key at its first dot, so `a.1.mp4` and `a.2.mp4` arrive together.

    But `a.depth.mp4` belongs to `a.mp4`, unless it has companions of its own.
    """
    members = {f"a.{suffix}".removesuffix(".gz"): suffix for suffix in suffixes}
    beside, labels = by_key(members), {name.lower(): name for name in members}
    beside = {_FIELD.sub("", key): name for key, name in beside.items()} | beside

    def own(video: str) -> Roles:
        names = companions_of(video, beside)._asdict()
        names["label"] = labels.get(f"{video.rpartition('.')[0].lower()}.cls")
        return {role: members[name] for role, name in names.items() if name}

    videos = {name: name[2:].rpartition(".")[0] for name in members if is_video_name(name)}
    others = [name for name, middle in videos.items() if middle not in _MAIN_VIDEOS]
    views = [name for name in others if not (own(name) or videos[name][-1].isdigit())]
    if len(others) < len(videos):
        videos = {name: middle for name, middle in videos.items() if name not in views}
    elif len(views) > 1 and own("a.mp4"):
        names = " and ".join(members[one] for one in views)
        raise Error(f"{names} could each be its video. Name that one KEY.mp4.")
    return [{**own("a.mp4"), **own(name), "video": members[name]} for name in videos]


def _by_image(
    suffixes: Collection[str], member: Callable[[str], Bytes], takes_all: bool
) -> list[Roles]:
    """A key with no video may be a still, as img2dataset writes them."""
    names = {suffix.lower(): suffix for suffix in suffixes}
    images = [names[one[1:]] for one in IMAGE_SUFFIXES if one[1:] in names]
    if not images:
        return []
    if len(images) > 1:
        raise Error(
            f"it has no video, and {' and '.join(images)} could each be its still. Take all but "
            "one with --field."
        )
    (roles,) = _by_video([*suffixes, "mp4"])
    text = member(roles["caption"]) if "caption" in roles else MemoryBytes(b"")
    if not is_caption(text.read(0, min(text.size, HEAD_BYTES))):
        roles.pop("caption", None)
    if not (takes_all or "caption" in roles):
        texts = {role: (one, member(one)) for role, one in roles.items() if role == "annotations"}
        if not _details("", texts, TextReader()).caption:
            raise Error(
                "it has no video, and its image has no caption. --images packs such stills."
            )
    return [roles | {"video": images[0]}]


def foreign_records(
    location: str,
    tar: str,
    key: str,
    places: Places,
    unzipped: Spool | None,
    found: Found,
    source: Source,
) -> Iterator[Record]:
    name, members = sample_name(location, key), members_at(File(location, INPUTS), places)

    def member(suffix: str) -> Bytes:
        offset, size = places[suffix]
        if unzipped and size > LARGEST_TEXT:
            raise Error(f"its {suffix} member is over {LARGEST_TEXT >> 20} MiB. Unzip the tar.")
        return MemoryBytes(unzipped.read(offset, offset + size)) if unzipped else members[suffix]

    def file(suffix: str) -> MediaFile | MediaBytes:
        if unzipped or suffix.endswith(".gz"):
            return MediaBytes(
                f"{redacted(location)}/{key}.{suffix}", _content(member(suffix), suffix)
            )
        return MediaFile(location, places[suffix], f"{key}.{suffix}")

    endings = [option for option in source.options.fields if option.is_ending]
    source.inventory.own_fields.update(option.name for option in endings)
    own = [one for one in places if not any(option.ends(f"{key}.{one}") for option in endings)]
    used: set[str] = set()
    with about(name):
        videos = _by_video(own) or _by_image(own, member, source.options.images)
        if own and not videos:
            texts = {"annotations": ("json", member("json"))} if "json" in places else {}
            reason = _details(name, texts, TextReader()).meta.get("error_message")
            raise Error(f"it has no video{f' ({reason})' if reason else ''}. Download it again.")
        for roles in videos:
            texts = {r: (s, member(s)) for r, s in roles.items() if r not in ("video", "sound")}
            details = partial(_annotated, location, key, texts)
            sound = file(roles["sound"]) if "sound" in roles else None
            video = f".{roles['video'].removesuffix('.gz')}"
            record = Record(f"{tar}/{key}{video}", file(roles["video"]), details, sound=sound)
            taken = [*roles.values()]
            for option in endings:
                wanted = (video.rpartition(".")[0] + option.where)[1:].lower()
                its = [
                    one for one in places if wanted in (one.lower(), one.lower().rpartition(".")[0])
                ]
                taken += its
                record = with_field(record, option, [*map(file, its)])
            if source.options.in_place:
                arrays = arrays_of(roles["video"], [one["video"] for one in videos], own)
                taken += arrays.values()
                record = with_arrays(record, {name: file(one) for name, one in arrays.items()})
                files = (MediaFile(location, places[one], f"{key}.{one}") for one in taken)
                record = record._replace(in_tar=tuple(files))
            used.update(taken)
            yield record
    for suffix in sorted(places.keys() - used):
        kind = unused(f".{suffix.rpartition('.')[2].lower()}", "member")
        found.tally.add(kind, f"{redacted(location)}/{key}.{suffix}")


def _content(data: Bytes, suffix: str) -> bytes:
    if data.size > LARGEST_TEXT:
        raise Error(f"its {suffix} member is over the limit of {LARGEST_TEXT >> 20} MiB.")
    return all_of(_unzipped(data, LARGEST_TEXT) if suffix.endswith(".gz") else data)


def _details(name: str, texts: Mapping[str, tuple[str, Bytes]], reader: TextReader) -> Details:
    def text(role: str) -> str:
        suffix, data = texts.get(role, ("", None))
        return reader.decode(_content(data, suffix), f"{name}.{suffix}").strip() if data else ""

    with about("its json member"):
        meta = as_object(parse_json(text("annotations") or "{}"), "its content")
    caption = as_caption(text("caption") or meta.get("caption"), "caption", meta)
    return Details(caption, as_label(text("label") or meta.get("label")), meta)


def _annotated(
    location: str, key: str, texts: Mapping[str, tuple[str, Bytes]], reader: TextReader
) -> Details:
    details = _details(name := sample_name(location, key), texts, reader)
    if are_tracks(details.meta.get("tracks")):
        details.drafts = drafts_of(details.meta.pop("tracks"), path_of(location).parent, name)
    return details


def read_foreign_sample(url: str, key: str, members: Mapping[str, Bytes]) -> Sample | None:
    """For streaming a tar as it is. None if the sample has no video."""
    name = sample_name(url, key)
    with about(name):
        if not (videos := _by_video(members)):
            return None
        if len(videos) > 1:
            raise Error("it has several videos. Repack the tar, which separates them.")
        roles = {role: (suffix, members[suffix]) for role, suffix in videos[0].items()}
        details, media = _details(name, roles, TextReader()), ingest(roles["video"][1], name).media
        if "sound" in roles:
            media = replace(media, audio=ingest_sound(roles["sound"][1], name))
    return {
        "__key__": key,
        "source": f"{key}.{roles['video'][0]}",
        "span": None,
        "video": Video.of(media),
        "tracks": Tracks(),
        "caption": details.caption,
        "label": details.label,
        "meta": details.meta,
    }
