"""Runs of bytes that can be read in any order, from any process."""

import hashlib
import io
import mmap
import os
import stat
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import IO, Any, BinaryIO, Protocol, cast

from zlib_ng.zlib_ng import crc32

from wdsvid import watchdog
from wdsvid.errors import Error
from wdsvid.storage.locations import is_url
from wdsvid.storage.store import Store, opened_at

_LOCAL_CHUNK, _REMOTE_CHUNK = 256 << 10, 4 << 20
_MOST_HELD = 64 << 20  # For one sample. What is beyond that is read when it is wanted.


class Bytes(Protocol):
    @property
    def size(self) -> int: ...

    def read(self, start: int, stop: int) -> bytes: ...

    def prefetch(self, start: int, stop: int) -> None:
        """Get ready for reads within this range."""


@dataclass(frozen=True, repr=False)
class MemoryBytes:
    data: bytes

    @property
    def size(self) -> int:
        return len(self.data)

    def read(self, start: int, stop: int) -> bytes:
        _check_range(start, stop, self.size)
        return self.data[start:stop]

    def prefetch(self, start: int, stop: int) -> None:
        pass


class TemporaryBytes:
    """The content of an unnamed temporary file, which goes when this does."""

    def __init__(self, file: IO[bytes]) -> None:
        file.flush()
        self._descriptor = os.dup(file.fileno())
        self.size = os.fstat(self._descriptor).st_size
        weakref.finalize(self, os.close, self._descriptor)

    def read(self, start: int, stop: int) -> bytes:
        _check_range(start, stop, self.size)
        if start == stop:
            return b""
        # Forked processes share the file's position, and Windows has no pread.
        first = start - start % mmap.ALLOCATIONGRANULARITY
        with mmap.mmap(
            self._descriptor, stop - first, access=mmap.ACCESS_READ, offset=first
        ) as window:
            return window[start - first :]

    def prefetch(self, start: int, stop: int) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryBytes, (all_of(self),)


@dataclass(eq=False)
class File:
    """One reader's access to a file: what it has fetched ahead, and what its reads have cost."""

    location: str
    store: Store = field(default_factory=Store)
    content: str | None = None
    seconds: float = 0
    bytes_read: int = 0
    reads: int = 0
    payer: "File | None" = None  # The costs are added to this one's instead.
    _held: list[tuple[int, bytes]] = field(default_factory=list, repr=False)

    def read(self, start: int, stop: int) -> bytes:
        if (held := self._in_hand(start, stop)) is not None:
            return bytes(held)
        began = time.perf_counter()
        data = self.store.read(self.location, start, stop, self.content, needed=stop)
        self._account(start, stop, len(data), began)
        return data

    def read_into(self, start: int, target: memoryview) -> None:
        """From a local file, with no copy on the way."""
        stop, began = start + len(target), time.perf_counter()
        if (data := self._in_hand(start, stop)) is not None or is_url(self.location):
            target[:] = self.read(start, stop) if data is None else data
            return
        with opened_at(self.location, start) as file:
            count = file.readinto(target)
        self._account(start, stop, count, began)

    def expect(self, start: int, stop: int) -> None:
        """As `prefetch`, for `read_into`. The system fetches and keeps a local file's bytes."""
        if is_url(self.location) or not hasattr(os, "posix_fadvise"):
            return self.prefetch(start, stop)
        with opened_at(self.location, 0) as file, suppress(OSError):
            os.posix_fadvise(file.fileno(), start, stop - start, os.POSIX_FADV_WILLNEED)

    def _account(self, start: int, stop: int, count: int, began: float) -> None:
        payer = self.payer or self
        payer.seconds += time.perf_counter() - began
        payer.bytes_read += count
        payer.reads += 1
        if count != stop - start:
            self.forget(start, stop)
            raise Error(
                f"the file ends before byte {stop}, so it was cut short. Copy or download it again."
            )

    def prefetch(self, start: int, stop: int) -> None:
        fits = sum(len(data) for _, data in self._held) + stop - start <= _MOST_HELD
        if fits and self._in_hand(start, stop) is None:
            self._held.append((start, self.read(start, stop)))

    def forget(self, start: int, stop: int) -> None:
        """Drop bytes that proved wrong, so that they come from the source the next time."""
        self._held.clear()
        if self.content:
            self.store.forget(self.content, start, stop)

    def _in_hand(self, start: int, stop: int) -> memoryview | None:
        for first, data in self._held:
            if first <= start and stop <= first + len(data):
                return memoryview(data)[start - first : stop - first]
        return None


@dataclass(frozen=True)
class FileBytes:
    """Part of a file. Nothing is kept open, so it survives a fork and can be pickled."""

    file: File
    offset: int
    size: int

    def read(self, start: int, stop: int) -> bytes:
        _check_range(start, stop, self.size)
        return self.file.read(self.offset + start, self.offset + stop)

    def prefetch(self, start: int, stop: int) -> None:
        _check_range(start, stop, self.size)
        self.file.prefetch(self.offset + start, self.offset + stop)


@dataclass(frozen=True)
class Unsized:
    """A file of unknown length. Reading past its end gives less, and so fails a checksum."""

    store: Store
    location: str
    content: str | None
    size: int = 2**62

    def read(self, start: int, stop: int) -> bytes:
        return self.store.read(self.location, start, stop, self.content)

    def prefetch(self, start: int, stop: int) -> None:
        pass


def read_into(data: Bytes, start: int, target: memoryview) -> None:
    _check_range(start, start + len(target), data.size)
    if isinstance(data, FileBytes):
        data.file.read_into(data.offset + start, target)
    else:
        target[:] = data.read(start, start + len(target))


def expect(data: Bytes) -> None:
    """Get ready for `read_into`."""
    if isinstance(data, FileBytes):
        data.file.expect(data.offset, data.offset + data.size)


def distrust(data: Bytes, start: int, stop: int) -> None:
    """Call this where a checksum fails, or a cache would keep the damage after its repair."""
    if isinstance(data, FileBytes):
        data.file.forget(data.offset + start, data.offset + stop)


def local_bytes(path: str) -> FileBytes:
    try:
        status = Path(path).stat()
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or device"
            raise Error(f"{path}: it is {kind}. Give an ordinary file.")
        Path(path).open("rb").close()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise Error(f"{path}: it cannot be opened ({cause}). Check the path.") from error
    return FileBytes(File(str(Path(path).absolute())), 0, status.st_size)


def chunks(data: Bytes) -> Iterator[bytes]:
    is_remote = isinstance(data, FileBytes) and is_url(data.file.location)
    step = _REMOTE_CHUNK if is_remote else _LOCAL_CHUNK
    for start in range(0, data.size, step):
        watchdog.note_progress()
        yield data.read(start, min(start + step, data.size))


def crc_of(data: Bytes) -> int:
    return reduce(lambda crc, chunk: crc32(chunk, crc), chunks(data), 0)


def sha256_of(data: Bytes) -> str:
    digest = hashlib.sha256()
    for chunk in chunks(data):
        digest.update(chunk)
    return digest.hexdigest()


def all_of(data: Bytes) -> bytes:
    return b"".join(chunks(data))


class _Reader(io.RawIOBase):
    def __init__(self, data: Bytes) -> None:
        self._data, self._position = data, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0, /) -> int:
        self._position = max(0, offset + (0, self._position, self._data.size)[whence])
        return self._position

    def read(self, size: int = -1, /) -> bytes:
        start = min(self._position, self._data.size)
        self._position = self._data.size if size < 0 else min(start + size, self._data.size)
        return self._data.read(start, self._position)

    def readinto(self, buffer: Any, /) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self.read()


def as_file(data: Bytes) -> BinaryIO:
    return cast(BinaryIO, _Reader(data))


def _check_range(start: int, stop: int, size: int) -> None:
    if not 0 <= start <= stop <= size:
        raise Error(
            f"bytes {start} to {stop} are wanted but there are only {size}, so the data is "
            "damaged. Copy or download it again."
        )
