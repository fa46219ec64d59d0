"""A sample's key and members, and turning members back into a sample."""

import hashlib
import json
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, NamedTuple

from wdsvid.annotations.drafts import CheckedPart
from wdsvid.errors import Error, about
from wdsvid.media.streams import Media
from wdsvid.shards.format.blocks import RESTORE, BlockReader, parsing
from wdsvid.shards.format.field_lookup import FieldListing, Fields
from wdsvid.shards.format.requirements import check_requirements, requirements
from wdsvid.shards.format.tables import MEDIA_MEMBER, read_media, write_tables
from wdsvid.shards.format.track_members import read_tracks, write_tracks
from wdsvid.storage.ranges import Bytes, MemoryBytes, crc_of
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
    caption: str
    label: Label
    meta: dict[str, Any]
    input_id: str
    input_digests: dict[str, str]
    fields: FieldListing | None = None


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
    fields = {
        "requires": requirements(media),
        "source": description.source,
        "span": description.span.as_dict() if description.span else _WHOLE_VIDEO,
        "caption": description.caption,
        "label": json.dumps(description.label),
        "meta": json.dumps(description.meta),
    }
    text = json.dumps(fields).encode()
    tracks, masks = write_tracks(parts)
    members: dict[str, Bytes] = {"json": MemoryBytes(text), "tracks.mp": tracks, "masks.mp": masks}
    checksums = {suffix: crc_of(data) for suffix, data in members.items()}
    checksums[MEDIA_MEMBER] = media_crc
    more: dict[str, Any] = {"input_digests": description.input_digests}
    more |= {"fields": description.fields._asdict()} if description.fields else {}
    tables = write_tables(media, checksums, description.input_id, **more)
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
    with parsing("frame table"):
        for suffix in sorted(set(MEMBERS) - {"frames.mp"}):
            if crc_of(members[suffix]) != tables.directory["checksums"][suffix]:
                raise Error(f"its {suffix} member fails its checksum. {RESTORE}")


def sample_name(shard: str, key: str) -> str:
    return f"{shard}, sample {key}"


def read_sample(
    shard: str, key: str, members: dict[str, Bytes], digest: int | None = None
) -> Sample:
    """Read the small parts of a sample. Pixels, boxes, masks and fields are fetched when wanted.

    `digest` is what an index expects of it.
    """
    name = sample_name(shard, key)
    with about(name):
        if missing := [suffix for suffix in MEMBERS if suffix not in members]:
            raise Error(f"it has no {missing[0]} member. Write the shards with `wdsvid pack`.")
        text = members["json"].read(0, members["json"].size)
        with parsing("json member"):
            fields = json.loads(text)
            check_requirements(fields["requires"])
            tables = BlockReader(members["frames.mp"], "frame table")
            if zlib.crc32(text) != tables.directory["checksums"]["json"]:
                raise Error(f"its json member fails its checksum. {RESTORE}")
            source, caption = fields["source"], fields["caption"]
            span = fields["span"] if fields["span"]["unit"] else None
            label, meta = json.loads(fields["label"]), json.loads(fields["meta"])
        boxes = BlockReader(members["tracks.mp"], "tracks member")
        if digest is not None and digest != digest_of(tables, boxes):
            raise Error(NOT_AS_INDEXED)
        media = read_media(tables, members, name)
        shape = len(media.video.frames), media.video.picture.upright_size
        tracks = read_tracks(boxes, members["masks.mp"], name, *shape)
        stored = Fields(shard, key, FieldListing.of(tables), members["frames.mp"], media.video)
    return {
        "__key__": key,
        "source": source,
        "span": span,
        "video": Video.of(media),
        "tracks": tracks,
        "caption": caption,
        "label": label,
        "meta": meta,
        "fields": stored,
    }
