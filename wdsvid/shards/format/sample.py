"""A sample's key and members, and turning members back into a sample."""

import hashlib
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, NamedTuple

from wdsvid.annotations.drafts import CheckedPart
from wdsvid.errors import Error, about
from wdsvid.media.streams import Media
from wdsvid.shards.format.blocks import RESTORE, BlockReader, BlockWriter, parsing
from wdsvid.shards.format.field_lookup import FieldListing, Fields
from wdsvid.shards.format.foreign import Borrowing, borrowed
from wdsvid.shards.format.requirements import FOREIGN, ROWS, check_requirements, requirements
from wdsvid.shards.format.rows import (
    SampleRow,
    read_row,
    read_shared,
    row_count,
    row_key,
    split_key,
    write_rows,
)
from wdsvid.shards.format.tables import MEDIA_MEMBER, read_media, write_tables
from wdsvid.shards.format.track_members import read_tracks, write_tracks
from wdsvid.storage.ranges import Bytes, FileBytes, MemoryBytes, all_of, crc_of
from wdsvid.view.video import Video

Sample = dict[str, Any]
Label = int | list[int] | str | None

FORMAT_VERSION = 1
MEMBERS = ("json", "frames.mp", "tracks.mp", "masks.mp", MEDIA_MEMBER)
OPEN_END = 10**12  # The end of a span that runs to its video's, until that is decoded.

NOT_AS_INDEXED = (
    "it is not the sample that its index describes, so the shard is from another run of `wdsvid "
    "pack`. If the dataset has been replaced, open it again; otherwise copy all of it again."
)

_UNREADABLE = re.compile("[^A-Za-z0-9]+")
_WHOLE_VIDEO = {"unit": "", "start": 0.0, "end": 0.0}


class Span(NamedTuple):
    """A part of an input, which includes its start and not its end."""

    unit: Literal["seconds", "frames"]
    start: Fraction | int
    end: Fraction | int

    @property
    def identity(self) -> str:
        return f"\0{self.unit}\0{float(self.start):.6f}\0{float(self.end):.6f}"

    def as_dict(self) -> dict[str, Any]:
        return {"unit": self.unit, "start": float(self.start), "end": float(self.end)}

    def __str__(self) -> str:
        end = "the end" if self.end == OPEN_END else f"{float(self.end):.10g}"
        return f"{self.unit} {float(self.start):.10g} to {end}"


@dataclass(frozen=True)
class Description:
    source: str
    span: Span | None
    rows: Sequence[SampleRow]
    input_id: str
    input_digests: dict[str, str]
    fields: FieldListing | None = None
    foreign: Borrowing | None = None


def span_of(sample: Sample) -> Span | None:
    return Span(*map(sample["span"].get, Span._fields)) if sample["span"] else None


def make_key(source: str, span: Span | None = None) -> str:
    """A readable start, so that people can find their files, and a hash, to be unique."""
    name = source.rstrip("/").rpartition("/")[2]
    stem = name[: name.rfind(".")] if "." in name[1:-1] else name
    stem = _UNREADABLE.sub("_", stem).strip("_")[:48]
    source += span.identity if span else ""
    digest = hashlib.sha256(source.encode(errors="surrogatepass")).hexdigest()[:20]
    return f"{stem or 'video'}-{digest}"


def write_members(
    description: Description, media: Media, parts: Sequence[CheckedPart], media_crc: int
) -> dict[str, Bytes]:
    """Return every member but the MP4, by suffix."""
    rows, writer = description.rows, BlockWriter()
    shared = {
        "requires": requirements(media)
        + [ROWS] * (len(rows) > 1)
        + [FOREIGN] * bool(description.foreign),
        "source": description.source,
        "span": description.span.as_dict() if description.span else _WHOLE_VIDEO,
    }
    more: dict[str, Any] = {"input_digests": description.input_digests}
    if len(rows) > 1:
        text, more["rows"] = write_rows(shared, rows, writer)
    else:
        ((caption, label, meta),) = rows
        own = {"caption": caption, "label": json.dumps(label), "meta": json.dumps(meta)}
        text = json.dumps(shared | own).encode()
    tracks, masks = write_tracks(parts)
    members: dict[str, Bytes] = {"json": MemoryBytes(text), "tracks.mp": tracks, "masks.mp": masks}
    checksums = {suffix: crc_of(data) for suffix, data in members.items()}
    checksums[MEDIA_MEMBER] = media_crc
    more |= {"fields": description.fields._asdict()} if description.fields else {}
    more |= {"foreign": description.foreign._asdict()} if description.foreign else {}
    tables = write_tables(writer, media, checksums, description.input_id, **more)
    return {**members, "frames.mp": tables}


def input_of(members: dict[str, Bytes]) -> tuple[str, dict[str, str]]:
    """The sample's `input_id` and `input_digests`, by which appending knows its input again."""
    with parsing("frame table"):
        directory = BlockReader(members["frames.mp"], "frame table").directory
        return str(directory["input_id"]), dict(directory.get("input_digests", {}))


def digest_of(tables: BlockReader, tracks: BlockReader) -> int:
    """These two directories hold, in the end, the checksum of every byte that is read."""
    return tables.crc << 32 | tracks.crc


def check_members(members: dict[str, Bytes]) -> None:
    """Check every byte of a sample that `read_sample` has accepted."""
    tables = BlockReader(members["frames.mp"], "frame table")
    tables.check()
    lent = borrowed(members["frames.mp"], tables, check_all=True)
    with parsing("frame table"):
        for suffix in sorted(set(MEMBERS) - {"frames.mp", *lent}):
            if crc_of(members[suffix]) != tables.directory["checksums"][suffix]:
                raise Error(f"its {suffix} member fails its checksum. {RESTORE}")


def sample_name(shard: str, key: str) -> str:
    return f"{shard}, sample {key}"


def read_sample(
    shard: str, key: str, members: dict[str, Bytes], digest: int | None = None
) -> Sample:
    """Read the small parts of a sample. Pixels, boxes, masks and fields are fetched when wanted.

    `key` may be that of a row. `digest` is what an index expects of the members.
    """
    name = sample_name(shard, key)
    with about(name):
        _require(members, MEMBERS[:-1])
        tables = BlockReader(members["frames.mp"], "frame table")
        has_rows = row_count(tables) > 1
        stored_key, number = split_key(key) if has_rows else (key, 0)
        with parsing("json member"):
            fields = (read_shared if has_rows else _read_json)(members["json"], tables)
            check_requirements(fields["requires"])
            source, span = fields["source"], fields["span"] if fields["span"]["unit"] else None
            boxes = BlockReader(members["tracks.mp"], "tracks member")
            if digest is not None and digest != digest_of(tables, boxes):
                raise Error(NOT_AS_INDEXED)
            if has_rows:
                row = read_row(members["json"], tables, number)
            else:
                row = SampleRow(
                    fields["caption"], *map(json.loads, (fields["label"], fields["meta"]))
                )
        lent = borrowed(members["frames.mp"], tables)
        _require(members := members | lent, MEMBERS)
        if isinstance(mp4 := lent.get(MEDIA_MEMBER), FileBytes):
            name = sample_name(mp4.file.location, key)
        media = read_media(tables, members, name)
        shape = len(media.video.frames), media.video.picture.upright_size
        tracks = read_tracks(boxes, members["masks.mp"], name, *shape)
        listing = FieldListing.of(tables)
        stored = Fields(shard, stored_key, listing, members["frames.mp"], media.video, lent)
    return {
        "__key__": key,
        "source": source,
        "span": span,
        "video": Video.of(media),
        "tracks": tracks,
        **row._asdict(),
        "fields": stored,
    }


def _require(members: dict[str, Bytes], suffixes: Sequence[str]) -> None:
    if missing := [suffix for suffix in suffixes if suffix not in members]:
        raise Error(f"it has no {missing[0]} member. Write the shards with `wdsvid pack`.")


def _read_json(member: Bytes, tables: BlockReader) -> Any:
    fields = json.loads(text := member.read(0, member.size))
    check_requirements(fields["requires"])  # A later format may keep its checksums elsewhere.
    if zlib.crc32(text) != tables.directory["checksums"]["json"]:
        raise Error(f"its json member fails its checksum. {RESTORE}")
    return fields


def read_rows(shard: str, key: str, members: dict[str, Bytes]) -> Iterator[Sample]:
    """Every sample that the members of `key` hold. They share one video, tracks and fields."""
    yield (first := read_sample(shard, key, members))
    with about(sample_name(shard, key)):
        tables = BlockReader(members["frames.mp"], "frame table")
        if len(keys := row_keys(key, tables)) == 1:
            return
        text = MemoryBytes(all_of(members["json"]))
        rows = [read_row(text, tables, number) for number in range(1, len(keys))]
    for its_key, row in zip(keys[1:], rows, strict=True):
        yield first | {"__key__": its_key, **row._asdict()}


def row_keys(key: str, tables: BlockReader) -> list[str]:
    """The keys of the samples that the members of `key` hold."""
    count = row_count(tables)
    if count > 1 and split_key(key)[1]:
        raise Error("it has rows, and was renamed to the key of a row. Give it its own key back.")
    return [row_key(key, number) for number in range(count)]
