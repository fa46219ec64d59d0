"""Writing one shard and its index."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

from wdsvid.shards.format.blocks import BlockReader
from wdsvid.shards.format.foreign import ForeignTar
from wdsvid.shards.format.index import BORROWED, write_index
from wdsvid.shards.format.manifest import Shard
from wdsvid.shards.format.sample import MEMBERS
from wdsvid.shards.format.tables import MEDIA_MEMBER
from wdsvid.shards.format.tar_writer import TarWriter
from wdsvid.storage.ranges import Bytes, FileBytes, MemoryBytes


@dataclass(frozen=True)
class Entry:
    """A sample that is ready to be written. Its MP4 is still in a file."""

    facts: list[dict[str, Any]]  # For each of its rows.
    members: dict[str, Bytes]
    mp4: FileBytes
    mp4_crc: int
    field_members: dict[str, Bytes] = field(default_factory=dict)
    field_crcs: dict[str, int] = field(default_factory=dict)
    borrows_mp4: bool = False  # It stays in its foreign tar.

    @property
    def key(self) -> str:
        return str(self.facts[0]["key"])


def write_shard(
    name: str, file: IO[bytes], entries: Iterable[Entry], foreign: ForeignTar | None = None
) -> tuple[Shard, bytes] | None:
    """Write the tar, and return it with its index. None if there were no entries."""
    facts, places, tar = [], [], TarWriter(file)
    for entry in entries:
        members, crcs = entry.members | {MEDIA_MEMBER: entry.mp4}, {MEDIA_MEMBER: entry.mp4_crc}
        its = [
            BORROWED
            if entry.borrows_mp4 and one == MEDIA_MEMBER
            else tar.add(f"{entry.key}.{one}", members[one], crcs.get(one))
            for one in MEMBERS
        ]
        places += [its] * len(entry.facts)
        facts += entry.facts
    return indexed(name, facts, places, *tar.finish(), foreign) if facts else None


def indexed(
    name: str,
    facts: Sequence[dict[str, Any]],
    places: Sequence[Sequence[tuple[int, int]]],
    size: int,
    sha256: str,
    foreign: ForeignTar | None = None,
) -> tuple[Shard, bytes]:
    transcodes = tuple(sorted({row["transcode"] for row in facts} - {"null"}))
    index = write_index(facts, places, size, sha256, foreign)
    crc = BlockReader(MemoryBytes(index), "index").crc
    further = sum(row["row"] > 0 for row in facts)
    return Shard(
        name, len(facts), size, sha256, transcodes, crc, further_rows=further, foreign=foreign
    ), index
