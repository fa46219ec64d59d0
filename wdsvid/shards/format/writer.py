"""Writing one shard and its index."""

import hashlib
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any

from wdsvid.errors import Error, about
from wdsvid.shards.format.blocks import BlockReader
from wdsvid.shards.format.index import write_index
from wdsvid.shards.format.manifest import Shard
from wdsvid.shards.format.sample import MEMBERS
from wdsvid.shards.format.tables import MEDIA_MEMBER
from wdsvid.storage.ranges import Bytes, FileBytes, MemoryBytes, chunks


@dataclass(frozen=True)
class Entry:
    """A sample that is ready to be written. Its MP4 is still in a file."""

    facts: dict[str, Any]
    members: dict[str, Bytes]
    mp4: FileBytes
    mp4_crc: int


def write_shard(name: str, file: IO[bytes], entries: Iterable[Entry]) -> tuple[Shard, bytes] | None:
    """Write the tar, and return it with its index. None if there were no entries."""
    facts, places, digest = [], [], hashlib.sha256()

    def write(pieces: Iterable[bytes]) -> None:
        for piece in pieces:
            file.write(piece)
            digest.update(piece)

    def add(name: str, size: int, content: Iterable[bytes]) -> tuple[int, int]:
        info = tarfile.TarInfo(name)  # Its time and owner are 0, whoever packs.
        info.size = size
        header = info.tobuf(tarfile.GNU_FORMAT)  # Unlike ustar, it allows over 8 GB.
        offset = file.tell() + len(header)
        write(chain([header], content, [bytes(-size % tarfile.BLOCKSIZE)]))
        return offset, size

    for entry in entries:
        contents: dict[str, tuple[int, Iterable[bytes]]] = {
            suffix: (data.size, chunks(data)) for suffix, data in entry.members.items()
        }
        contents[MEDIA_MEMBER] = entry.mp4.size, _unchanged(entry)
        key = entry.facts["key"]
        places.append([add(f"{key}.{suffix}", *contents[suffix]) for suffix in MEMBERS])
        facts.append(entry.facts)
    write([bytes(2 * tarfile.BLOCKSIZE)])
    return indexed(name, facts, places, file.tell(), digest.hexdigest()) if facts else None


def indexed(
    name: str,
    facts: Sequence[dict[str, Any]],
    places: Sequence[Sequence[tuple[int, int]]],
    size: int,
    sha256: str,
) -> tuple[Shard, bytes]:
    transcodes = tuple(sorted({row["transcode"] for row in facts} - {"null"}))
    index = write_index(facts, places, size, sha256)
    crc = BlockReader(MemoryBytes(index), "index").crc
    return Shard(name, len(facts), size, sha256, transcodes, crc), index


def _unchanged(entry: Entry) -> Iterator[bytes]:
    crc = 0
    with about(entry.mp4.file.location):
        for chunk in chunks(entry.mp4):
            crc = zlib.crc32(chunk, crc)
            yield chunk
        if crc != entry.mp4_crc:
            raise Error("the file changed while it was being packed. Pack again once it is final.")
