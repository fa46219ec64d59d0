"""The members of a foreign tar, from its headers."""

import hashlib
from dataclasses import dataclass, field
from typing import NamedTuple

from wdsvid.errors import Error, MissingFileError, UnavailableError, UnreadableError
from wdsvid.shards.format.foreign import ForeignTar
from wdsvid.shards.format.tar_members import Places
from wdsvid.sources.layouts.tars import gathered
from wdsvid.storage.ranges import Bytes, File, FileBytes
from wdsvid.storage.store import Store

_READ_AHEAD = 32 << 10  # The small members between two videos then come with one request.


class TarListing(NamedTuple):
    samples: list[tuple[str, Places]]
    damage: Error | None  # What ended it early.

    @property
    def digest(self) -> str:
        return hashlib.sha256(ascii(self.samples).encode()).hexdigest()[:16]


def list_tar(tar: ForeignTar, store: Store) -> TarListing:
    samples = []
    try:
        for sample in gathered(_ReadAhead(FileBytes(File(tar.location, store), 0, tar.size))):
            samples.append(sample)
    except (MissingFileError, UnavailableError, UnreadableError):
        raise
    except Error as error:
        return TarListing(samples, error)
    return TarListing(samples, None)


@dataclass
class _ReadAhead:
    data: Bytes
    _start: int = 0
    _held: bytes = field(default=b"", repr=False)

    @property
    def size(self) -> int:
        return self.data.size

    def read(self, start: int, stop: int) -> bytes:
        if not self._start <= start <= stop <= self._start + len(self._held):
            end = max(stop, min(start + _READ_AHEAD, self.size))
            self._start, self._held = start, self.data.read(start, end)
        return self._held[start - self._start : stop - self._start]

    def prefetch(self, start: int, stop: int) -> None:
        pass
