"""Tars that other programs wrote. Each has a supplement: a shard that borrows its large members."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from wdsvid.errors import Error, MissingFileError
from wdsvid.shards.format.blocks import SUPPLEMENT_SUFFIX, BlockReader, parsing, within
from wdsvid.shards.format.tar_members import Places
from wdsvid.storage.faults import given_up
from wdsvid.storage.locations import is_http, is_url
from wdsvid.storage.paths import Stamp, stamp_of
from wdsvid.storage.ranges import Bytes, File, FileBytes, crc_of
from wdsvid.storage.store import Store

_HEAD_BYTES = 64 << 10  # So much of a member is compared when its sample is read.


def supplement_of(tar: str) -> str:
    """Its name does not end in .tar, so that the patterns that found the tars find only them."""
    return tar.removesuffix(".tar") + SUPPLEMENT_SUFFIX


@dataclass(frozen=True)
class ForeignTar:
    """A tar as it was when it was indexed."""

    location: str
    size: int
    version: str  # Its time of modification or its ETag, which copying changes too.
    listing: str = ""  # A digest of its members' names and places.
    options: str = ""  # Those that it was indexed with, as JSON.

    def as_entry(self) -> dict[str, Any]:
        known = {"version": self.version, "listing": self.listing, "options": self.options}
        return {"filesize": self.size, **known}

    @classmethod
    def of(cls, location: str, entry: Mapping[str, Any]) -> Self:
        texts = (str(entry[name]) for name in ("version", "listing", "options"))
        return cls(location, within(entry["filesize"], 0), *texts)

    def changed(self, how: str) -> Error:
        return Error(
            f"{self.location} has changed since it was indexed: {how}. Restore it, or run "
            "`wdsvid index` again."
        )

    def stamp(self, store: Store) -> Stamp:
        """As it is now, provided that it still has its size."""
        try:
            # fsspec answers from old listings. The Hub's are kept, as it limits requests.
            if is_url(self.location) and not self.location.startswith("hf://"):
                store.ask(self.location, lambda one: one.filesystem.invalidate_cache(one.path))
            stamp = stamp_of(self.location, store)
        except (FileNotFoundError, MissingFileError) as error:
            raise MissingFileError(
                f"{self.location}, which holds the videos, is missing. Put it back, or run "
                "`wdsvid index` on the folder where the tars are now."
            ) from error
        except OSError as error:
            raise given_up(self.location, error) from error
        if stamp.size != self.size:
            raise self.changed(f"it has {stamp.size:,} bytes, not {self.size:,}")
        return stamp


class Original(NamedTuple):
    """A member that a sample was made from."""

    offset: int
    size: int
    crc: int
    head_crc: int

    @classmethod
    def of(cls, offset: int, data: Bytes, crc: int | None = None) -> Self:
        head = zlib.crc32(data.read(0, min(data.size, _HEAD_BYTES)))
        return cls(offset, data.size, crc_of(data) if crc is None else crc, head)


class Borrowing(NamedTuple):
    """What a sample says of its foreign tar."""

    members: Places  # Those that are read from there.
    originals: list[Original]


@dataclass(eq=False, kw_only=True)
class SupplementFile(File):
    tar: ForeignTar
    stamps: list[Stamp] = field(default_factory=list)  # Shared, so that a server is asked once.

    def open_tar(self) -> tuple[File, bool]:
        """Also whether its version vouches for its content."""
        store = self.store
        if is_url(self.location) and _owner(self.location) != _owner(self.tar.location):
            store = replace(store, options={})  # A manifest must not send credentials elsewhere.
        if not (self.stamps and is_url(self.tar.location)):
            self.stamps[:] = [self.tar.stamp(store)]
        content = self.content and f"tar {self.tar.version} of {self.content}"
        is_vouched = bool(self.tar.version) and self.stamps[0].version == self.tar.version
        return File(self.tar.location, store, content, payer=self), is_vouched


def _owner(url: str) -> list[str]:
    """Whom storage options are meant for: a web server, or a kind of storage."""
    return url.split("/")[: 3 if is_http(url) else 1]


def shard_file(location: str, store: Store, tar: ForeignTar | None) -> File:
    return SupplementFile(location, store, tar=tar) if tar else File(location, store)


def borrowed(own: Bytes, tables: BlockReader, *, check_all: bool = False) -> dict[str, Bytes]:
    """The members that lie in a foreign tar. `own` is any of the sample's other members.

    Borrowed bytes are checked whenever they are read. Those that were copied, such as a caption,
    are compared here, unless the tar's version shows that it was not touched.
    """
    entry = tables.directory.get("foreign")
    file = own.file if entry and isinstance(own, FileBytes) else None
    if not (entry and isinstance(file, SupplementFile)):
        return {}
    tar, is_vouched = file.open_tar()
    with parsing(tables.what):
        members: dict[str, Bytes] = {
            suffix: FileBytes(tar, within(offset, 0), within(size, 1, file.tar.size - offset))
            for suffix, (offset, size) in entry["members"].items()
        }
        if is_vouched and not check_all:
            return members
        originals = [Original(*(within(n, 0) for n in one)) for one in entry["originals"]]
        starts = {offset for offset, _ in entry["members"].values()}
    if not check_all:
        copied = (one for one in originals if one.offset not in starts)
        originals = [
            one._replace(size=min(one.size, _HEAD_BYTES), crc=one.head_crc) for one in copied
        ]
        for start, stop in _runs(originals):
            tar.prefetch(start, stop)
    for offset, size, crc, _ in originals:
        if crc_of(FileBytes(tar, offset, size)) != crc:
            tar.forget(offset, offset + size)
            raise file.tar.changed(f"the member at byte {offset:,} is another")
    return members


def _runs(originals: list[Original]) -> Iterator[tuple[int, int]]:
    """Members that lie close together are fetched with one request."""
    start = stop = 0
    for offset, size, *_ in sorted(originals):
        if stop and offset > stop + _HEAD_BYTES:
            yield start, stop
            stop = 0
        start, stop = start if stop else offset, offset + size
    if stop:
        yield start, stop
