"""Where a record's pictures and sound come from.

Each origin has `stamps`, the size and version of what it reads, a quicker `size` for planning, and
a `glimpse` of its content, by which appending knows it again.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, Protocol, runtime_checkable

from wdsvid.errors import Error
from wdsvid.redaction import redacted
from wdsvid.shards.format.foreign import ForeignTar
from wdsvid.storage.inputs import INPUTS
from wdsvid.storage.paths import Stamp, stamp_or_blank
from wdsvid.storage.ranges import File

GLIMPSE = 64 << 10

Sequences = dict[str, Iterator[tuple[str, bytes]]]  # By stream: each image's name and content.


class MediaFile(NamedTuple):
    """A video or sound file, or the `member` of a tar at the offset and size in `place`."""

    location: str
    place: tuple[int, int] | None = None
    member: str = ""
    known_size: int = 0  # If the layout has just looked it up.

    def size(self) -> int:
        return (
            self.place[1] if self.place else self.known_size or stamp_or_blank(self.location).size
        )

    def stamps(self) -> list[Stamp]:
        return [stamp_or_blank(self.location)]

    def head(self, most: int = 64) -> bytes:
        """Blank if it cannot be read."""
        with suppress(Error, OSError):
            offset = self.place[0] if self.place else 0
            return File(self.location, INPUTS).read(offset, offset + min(self.size(), most))
        return b""

    def glimpse(self) -> bytes:
        offset, size = self.place or (0, self.size())
        starts = {0, size // 2, max(0, size - GLIMPSE)} if size else set()
        read = File(self.location, INPUTS).read
        return b"".join(read(offset + n, offset + min(size, n + GLIMPSE)) for n in sorted(starts))

    def __str__(self) -> str:
        return redacted(self.location) + f"/{self.member}" * bool(self.member)


class MediaBytes(NamedTuple):
    name: str
    data: bytes

    def size(self) -> int:
        return len(self.data)

    def stamps(self) -> list[Stamp]:
        return [Stamp(len(self.data), hashlib.sha256(self.data).hexdigest())]

    def glimpse(self) -> bytes:
        return self.data

    def __str__(self) -> str:
        return self.name


class PackedSample(NamedTuple):
    """A sample that wdsvid wrote, with the offset and size of each member."""

    location: str
    key: str
    places: tuple[tuple[str, int, int], ...]
    input_id: str
    input_digests: tuple[tuple[str, str], ...]
    foreign: ForeignTar | None = None
    borrowed_size: int = 0  # Of its video, if that lies there.

    def size(self) -> int:
        return sum(size for _, _, size in self.places) + self.borrowed_size

    def stamps(self) -> list[Stamp]:
        return [stamp_or_blank(self.location)]

    def __str__(self) -> str:
        return f"{self.location}, sample {self.key}"


@runtime_checkable
class Images(Protocol):
    """Frames as image files, of rgb, of flow_x and flow_y, or of all three."""

    def size(self) -> int: ...

    def stamps(self) -> list[Stamp]: ...

    def glimpse(self) -> bytes: ...

    def contents(self) -> Iterator[object]:
        """More than a `glimpse`: many folders begin with the same black picture."""

    def length(self) -> int: ...

    def sequences(self, frames: range | None) -> Sequences:
        """The given frames, or all. Flow may end early."""


Origin = MediaFile | MediaBytes | PackedSample | Images
