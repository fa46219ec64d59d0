"""AdaMML's LMDB databases, whose values are in the retired `pyarrow.serialize` encoding."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from wdsvid.errors import Error, UsageError, about, require
from wdsvid.shards.format.sample import Label
from wdsvid.sources.origins import GLIMPSE, Sequences
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.parsing.values import as_label
from wdsvid.sources.record import Details, Record
from wdsvid.storage.locations import is_url
from wdsvid.storage.paths import Stamp, stamp_or_blank

_HEADER_BYTES = 16  # Counts of the tensors that follow the Arrow stream.


def is_database(path: Path) -> bool:
    return (
        (path / "data.mdb").is_file() if path.is_dir() else path.suffix.lower() in (".lmdb", ".mdb")
    )


def records_of(path: Path) -> dict[str, Record]:
    if is_url(str(path)):
        raise UsageError(f"{path}: an LMDB database must be on this machine. Copy it here.")
    location = str(path / "data.mdb" if path.is_dir() else path)
    with about(path), _value(location, b"__keys__") as value:
        keys = _decoded(value)
        if not isinstance(keys, list) or not all(isinstance(key, bytes | str) for key in keys):
            raise Error("its __keys__ is not a list of names. Make the database again.")
    entries = (LmdbEntry(location, os.fsencode(key)) for key in keys)
    return {one.name: Record(one.name, one, partial(_details, one)) for one in entries}


class LmdbEntry(NamedTuple):
    """A list of the frame count, the encoded images, and the label."""

    location: str
    key: bytes

    @property
    def name(self) -> str:
        return os.fsdecode(self.key)

    def size(self) -> int:
        with _value(self.location, self.key) as value:
            return len(value or b"")

    def stamps(self) -> list[Stamp]:
        return [stamp_or_blank(self.location)]

    def length(self) -> int:
        return self.read()[0]

    def glimpse(self) -> bytes:
        with _value(self.location, self.key) as value:
            return bytes((value or b"")[:GLIMPSE])

    def contents(self) -> Iterator[object]:
        with _value(self.location, self.key) as value:
            yield zlib.crc32(value or b"")

    def sequences(self, frames: range | None) -> Sequences:
        count, images, _ = self.read()
        streams = {"rgb": images}
        if len(images) == 2 * count:
            streams = {"flow_x": images[::2], "flow_y": images[1::2]}
        frames = frames or range(count)
        if frames.start >= count:
            raise Error(f"{self}: it has {count} frames, not {frames.stop}. Correct the range.")
        return {
            stream: iter([(f"image {n + 1}", its[n]) for n in frames[: count - frames.start]])
            for stream, its in streams.items()
        }

    def read(self) -> tuple[int, list[bytes], Label]:
        with about(self), _value(self.location, self.key) as value:
            match _decoded(value):
                case [int(count), *images, label] if count > 0:
                    is_whole = len(images) in (count, 2 * count)
                    if is_whole and all(isinstance(image, bytes) for image in images):
                        text = os.fsdecode(label) if isinstance(label, bytes) else label
                        return count, images, as_label(text)
            raise Error("it is not a frame count, that many images and a label. Write it again.")

    def __str__(self) -> str:
        return f"{self.location}, record {self.name}"


def _details(entry: LmdbEntry, _: TextReader) -> Details:
    return Details(label=entry.read()[2])


@contextmanager
def _value(location: str, key: bytes) -> Iterator[memoryview | None]:
    lmdb = require("lmdb", "lmdb")
    try:
        # It cannot be opened twice at once, nor used across a fork.
        with (
            lmdb.open(location, subdir=False, readonly=True, lock=False, readahead=False) as opened,
            opened.begin(buffers=True) as transaction,
        ):
            needed = (opened.info()["last_pgno"] + 1) * opened.stat()["psize"]
            if stamp_or_blank(location).size < needed:  # Reading past its end would be a crash.
                raise Error(f"{location}: the database is truncated. Copy or download it again.")
            yield transaction.get(key)
    except lmdb.Error as error:
        raise Error(f"{location}: it cannot be read as LMDB ({error}). Check the file.") from error


def _decoded(value: memoryview | None) -> Any:
    arrow = require("pyarrow", "lmdb")
    if value is None:
        raise Error("the record is missing. Check that this is one of AdaMML's databases.")
    try:
        batch = arrow.ipc.open_stream(bytes(value[_HEADER_BYTES:])).read_next_batch()
        batch.validate(full=True)
        return batch.column(0)[0].as_py()
    except (arrow.ArrowException, OSError, ValueError, IndexError, StopIteration) as error:
        raise Error(
            "the record is damaged, or was not written by pyarrow.serialize. Write it again."
        ) from error
