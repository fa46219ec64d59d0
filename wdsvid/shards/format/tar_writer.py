"""Writing a plain tar whose bytes depend only on its members."""

import hashlib
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO

from wdsvid.errors import Error, about
from wdsvid.storage.ranges import Bytes, FileBytes, chunks


class TarWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._digest = file, hashlib.sha256()

    def add(self, name: str, data: Bytes, crc: int | None = None) -> tuple[int, int]:
        """Return the offset and size of the content. If it is in a file, it must have `crc`."""
        info = tarfile.TarInfo(name)  # Its time and owner are 0, whoever packs.
        info.size = data.size
        header = info.tobuf(tarfile.GNU_FORMAT)  # Unlike ustar, it allows over 8 GB.
        offset, content = self._file.tell() + len(header), chunks(data)
        if crc is not None and isinstance(data, FileBytes):
            content = _unchanged(data, crc)
        self._write(chain([header], content, [bytes(-data.size % tarfile.BLOCKSIZE)]))
        return offset, data.size

    def finish(self) -> tuple[int, str]:
        """Return the tar's size and SHA-256."""
        self._write([bytes(2 * tarfile.BLOCKSIZE)])
        return self._file.tell(), self._digest.hexdigest()

    def _write(self, pieces: Iterable[bytes]) -> None:
        for piece in pieces:
            self._file.write(piece)
            self._digest.update(piece)


def _unchanged(data: FileBytes, expected: int) -> Iterator[bytes]:
    crc = 0
    with about(data.file.location):
        for chunk in chunks(data):
            crc = zlib.crc32(chunk, crc)
            yield chunk
        if crc != expected:
            raise Error("the file changed while it was being packed. Pack again once it is final.")
