"""The container of every binary member and index: a directory, then compressed blocks."""

import struct
import zlib
from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from wdsvid.errors import Error
from wdsvid.storage.ranges import Bytes, chunks, distrust
from wdsvid.storage.spool import Spool

INDEX_SUFFIX, SUPPLEMENT_SUFFIX = ".wdsidx", ".wdstar"
RESTORE = "Copy or download the shard again, or pack it again."

# A msgpack map of three entries, written with fixed-width types so that every field has one place.
_HEAD = struct.Struct(">6sI11sI")
_CRC_KEY, _DIRECTORY_KEY, _BLOCKS_KEY = b"\x83\xa3crc\xce", b"\xa9directory\xc6", b"\xa6blocks\xc6"
FIRST_READ = 8192  # Most directories fit, and so do the whole members of short videos.
FIRST_READ_OF_INDEX = 32 << 10  # The directory, and the locators of some hundreds of samples.
_LARGEST_BLOCK = 256 << 20
_MALFORMED: tuple[type[Exception], ...] = (  # type: ignore[assignment]
    LookupError,
    TypeError,
    ValueError,
    ArithmeticError,
    AttributeError,
    RecursionError,
    zlib_ng.error,
)


def index_name(tar: str) -> str:
    """A foreign tar and its supplement have one index."""
    return tar.removesuffix(".tar" if tar.endswith(".tar") else SUPPLEMENT_SUFFIX) + INDEX_SUFFIX


def pack_value(value: Any) -> bytes:
    return bytes(msgpack.packb(value, unicode_errors="surrogatepass"))


def unpack_value(data: bytes) -> Any:
    return msgpack.unpackb(data, unicode_errors="surrogatepass")


class parsing:
    """Report a structure that is not as specified as bad data, not as a Python error."""

    def __init__(self, what: str) -> None:
        self._what = what

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if error and isinstance(error, _MALFORMED) and not isinstance(error, Error):
            raise Error(
                f"its {self._what} is malformed ({type(error).__name__}: {error}). {RESTORE}"
            ) from error


def within(value: Any, lowest: int = -(2**62), highest: int = 2**62) -> int:
    """Check a number that was read, before anything is sized by it."""
    if type(value) is not int or not lowest <= value <= highest:
        raise ValueError(f"{value!r} is not a whole number from {lowest} to {highest}")
    return value


class BlockWriter:
    def __init__(self) -> None:
        self._blocks = Spool()
        self._listing: list[tuple[int, int]] = []  # Each one's size and checksum.

    def add(self, value: Any) -> int:
        """Store a msgpack value as a block, and return its number."""
        if len(packed := pack_value(value)) > _LARGEST_BLOCK:
            raise Error(
                f"a table would be over the limit of {_LARGEST_BLOCK >> 20} MiB. Give a smaller "
                "--shard-size, or a video fewer rows."
            )
        block = zlib.compress(packed)
        self._blocks.add(block)
        self._listing.append((len(block), zlib.crc32(block)))
        return len(self._listing) - 1

    def add_rows(self, rows: NDArray[Any]) -> int:
        return self.add({name: rows[name].tobytes() for name in rows.dtype.names or ()})

    def add_table(self, rows: NDArray[Any], block_rows: int) -> dict[str, int]:
        first = len(self._listing)
        for start in range(0, len(rows), block_rows):
            self.add_rows(rows[start : start + block_rows])
        return {"rows": len(rows), "block_rows": block_rows, "first_block": first}

    def head(self, directory: dict[str, Any]) -> bytes:
        """All that comes before the blocks."""
        listing = np.array(self._listing, "<u4").tobytes()
        packed = zlib.compress(pack_value({**directory, "blocks": listing}))
        start = _HEAD.pack(_CRC_KEY, zlib.crc32(packed), _DIRECTORY_KEY, len(packed))
        return start + packed + _BLOCKS_KEY + self._blocks.size.to_bytes(4, "big")

    def finish(self, directory: dict[str, Any]) -> Spool:
        return Spool(chain([self.head(directory)], chunks(self._blocks)))


class BlockReader:
    """Reads the directory at once, unless given the `head`, and each block when it is wanted."""

    def __init__(self, data: Bytes, what: str, head: bytes = b"") -> None:
        self._data, self.what = data, what
        self._prefix = head or data.read(0, min(data.size, FIRST_READ))
        self._cache: dict[int, Any] = {}
        crc_key, crc, directory_key, length = _HEAD.unpack_from(self._prefix.ljust(_HEAD.size))
        if (crc_key, directory_key) != (_CRC_KEY, _DIRECTORY_KEY):
            raise Error(f"its {what} is damaged or was not written by wdsvid. {RESTORE}")
        with parsing(what):
            self.directory: dict[str, Any] = self._load(_HEAD.size, _HEAD.size + length, crc)
            listing = self.directory["blocks"]
            numbers = struct.unpack(f"<{len(listing) // 8 * 2}I", listing)
        self.crc: int = crc  # The directory's, which holds those of the blocks.
        self._crcs = numbers[1::2]
        first = _HEAD.size + length + len(_BLOCKS_KEY) + 4
        self._starts = [*accumulate(numbers[::2], initial=first)]

    def __len__(self) -> int:
        return len(self._crcs)

    def block(self, number: int) -> Any:
        if number not in self._cache:
            with parsing(self.what):
                within(number, 0, len(self._crcs) - 1)
                start, stop = self._starts[number : number + 2]
                self._cache[number] = self._load(start, stop, self._crcs[number])
        return self._cache[number]

    def prefetch(self, numbers: Sequence[int]) -> None:
        """Fetch those of these blocks that lie side by side with one request."""
        with parsing(self.what):
            new = [within(one, 0, len(self) - 1) for one in numbers if one not in self._cache]
        if len(new) > 1 and new[-1] - new[0] == len(new) - 1:
            start, stop = self._starts[new[0]], self._starts[new[-1] + 1]
            if stop > len(self._prefix):
                self._data.prefetch(start, stop)

    def rows(self, number: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Read a block of columns. Those that `dtype` does not name are ignored."""
        names = dtype.names or ()
        with parsing(self.what):
            block = self.block(number)
            rows = np.empty(len(block[names[0]]) // dtype[0].itemsize, dtype)
            for name in names:
                column = rows[name]
                column[:] = np.frombuffer(block[name], dtype[name]).reshape(column.shape)
        return rows

    def check(self) -> None:
        for (start, stop), crc in zip(pairwise(self._starts), self._crcs, strict=True):
            self._checked(start, stop, crc)

    def _load(self, start: int, stop: int, crc: int) -> Any:
        packed = self._checked(start, stop, crc)
        return unpack_value(zlib_ng.decompressobj().decompress(packed, _LARGEST_BLOCK))

    def _checked(self, start: int, stop: int, crc: int) -> bytes:
        in_hand = stop <= len(self._prefix)
        packed = self._prefix[start:stop] if in_hand else self._data.read(start, stop)
        if zlib_ng.crc32(packed) != crc:
            distrust(self._data, 0, self._data.size)
            raise Error(f"its {self.what} fails its checksum. {RESTORE}")
        return packed
