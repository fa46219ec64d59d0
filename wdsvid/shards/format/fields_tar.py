"""The tar that holds the fields that were packed with a shard, and its index."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import IO

from wdsvid.errors import Error, about
from wdsvid.shards.format.blocks import (
    FIRST_READ_OF_INDEX,
    BlockReader,
    BlockWriter,
    index_name,
    pack_value,
    parsing,
    unpack_value,
    within,
)
from wdsvid.shards.format.requirements import ALWAYS_REQUIRED, check_requirements
from wdsvid.shards.format.tar_members import Places, members_at
from wdsvid.shards.format.tar_writer import TarWriter
from wdsvid.storage.ranges import Bytes, File, Unsized, all_of
from wdsvid.storage.store import Store

NOT_OF_THIS_SHARD = (
    "it was not written with the shard that it is read for. If the dataset has been replaced, "
    "open it again; otherwise copy all of it again."
)

_KEYS_IN_BLOCK = 256  # On average.
_CACHED = 256  # Heads of indexes, and blocks. Each takes some tens of kB.


@dataclass(frozen=True)
class TarFile:
    """What a manifest says of a tar."""

    size: int
    sha256: str


class FieldsWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._tar = TarWriter(file)
        self._places: dict[str, Places] = {}

    def add(self, key: str, members: Mapping[str, Bytes], crcs: Mapping[str, int]) -> None:
        """Samples must come in the base shard's order. One without members is left out."""
        if members:
            self._places[key] = {
                suffix: self._tar.add(f"{key}.{suffix}", data, crcs.get(suffix))
                for suffix, data in members.items()
            }

    def finish(self, base_sha256: str) -> tuple[TarFile, bytes] | None:
        """Return the tar with its index. None if it has no samples."""
        tar = TarFile(*self._tar.finish())
        return (tar, write_fields_index(self._places, tar, base_sha256)) if self._places else None


def write_fields_index(places: Mapping[str, Places], tar: TarFile, base_sha256: str) -> bytes:
    """It is a hash table, because a sample that was streamed knows its key and not its row."""
    blocks: list[dict[str, bytes]] = [{} for _ in range(-(-len(places) // _KEYS_IN_BLOCK))]
    for key, its in places.items():
        blocks[_hash(key) % len(blocks)][key] = pack_value(its)
    writer = BlockWriter()
    for block in blocks:
        writer.add(block)
    directory = {
        "requires": ALWAYS_REQUIRED,
        "base_sha256": base_sha256,
        "nsamples": len(places),
        "filesize": tar.size,
        "sha256": tar.sha256,
        "locator_blocks": len(blocks),
    }
    return all_of(writer.finish(directory))


@dataclass(frozen=True)
class FieldsTar:
    """Making one reads nothing. `content` names its index in the disk cache."""

    location: str
    store: Store = field(default_factory=Store, compare=False)
    base_sha256: str | None = None  # None if the reader does not know it.
    content: str | None = None

    @property
    def index(self) -> Unsized:
        return Unsized(self.store, index_name(self.location), self.content)

    def members(self, key: str, payer: File | None = None) -> dict[str, Bytes]:
        """A sample's members, or none. Their reads count as those of `payer`."""
        index = FieldsIndex(self, _cached_head(self))
        with about(index.location), parsing("content"):
            packed = _cached_block(self, _hash(key) % index.blocks).get(key)
            places = index.places_in(packed) if packed else {}
        return members_at(File(self.location, self.store, index.sha256, payer=payer), places)

    def forget(self) -> None:
        """Drop what is remembered of an index that proved wrong."""
        _cached_head.cache_clear()
        _cached_block.cache_clear()
        if self.content:
            self.store.forget(self.content)


class FieldsIndex:
    """It is read a block at a time. `head` is its first bytes, if they are at hand."""

    def __init__(self, tar: FieldsTar, head: bytes = b"") -> None:
        self.location = tar.index.location
        head = head or tar.index.read(0, FIRST_READ_OF_INDEX)
        with about(self.location), parsing("content"):
            self._reader = BlockReader(tar.index, "content", head)
            directory = self._reader.directory
            check_requirements(directory["requires"])
            self.base_sha256, self.sha256 = str(directory["base_sha256"]), str(directory["sha256"])
            self.filesize = within(directory["filesize"], 0)
            self.blocks = within(directory["locator_blocks"], 1)
            if tar.base_sha256 not in (None, self.base_sha256):
                raise Error(NOT_OF_THIS_SHARD)

    def block(self, number: int) -> dict[str, bytes]:
        return dict(self._reader.block(number))

    def places_in(self, packed: bytes) -> Places:
        return {
            suffix: (within(offset, 0), within(size, 1, self.filesize - offset))
            for suffix, (offset, size) in unpack_value(packed).items()
        }

    def all_places(self) -> dict[str, Places]:
        with about(self.location), parsing("content"):
            blocks = map(self.block, range(self.blocks))
            return {key: self.places_in(one) for block in blocks for key, one in block.items()}


@lru_cache(maxsize=_CACHED)
def _cached_head(tar: FieldsTar) -> bytes:
    return tar.index.read(0, FIRST_READ_OF_INDEX)


@lru_cache(maxsize=_CACHED)
def _cached_block(tar: FieldsTar, number: int) -> dict[str, bytes]:
    return FieldsIndex(tar, _cached_head(tar)).block(number)


def _hash(key: str) -> int:
    return zlib.crc32(key.encode(errors="surrogatepass"))
