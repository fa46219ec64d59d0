"""Room for what grows with a video's length: in memory while it is small, and then on disk."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from wdsvid.errors import Outage

MOST_IN_MEMORY = 256 << 10

Place = tuple[int, int]  # A start and a stop.


class Spool:
    """Bytes that are only added to. Their file has no name, and goes when this does."""

    def __init__(self, pieces: Iterable[bytes] = (), in_memory: bool = False) -> None:
        self._file = tempfile.SpooledTemporaryFile(0 if in_memory else MOST_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, _discard, self._file)
        self.size = 0
        for piece in pieces:
            self.add(piece)

    def add(self, data: bytes) -> Place:
        with _explained():
            self._file.seek(self.size)
            self._file.write(data)
        self.size += len(data)
        return self.size - len(data), self.size

    def read(self, start: int, stop: int) -> bytes:
        with _explained():
            self._file.seek(start)
            return self._file.read(stop - start)

    def prefetch(self, start: int, stop: int) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, ([self.read(0, self.size)], True)


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # Closing flushes, which fails again on a full disk.
        file.close()


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Outage(
            f"a temporary file in {tempfile.tempdir} cannot be written ({error.strerror}). Make "
            "room there or set TMPDIR, then run the same command again."
        ) from error
