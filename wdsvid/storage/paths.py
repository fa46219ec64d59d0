"""The folders and whole files that a pack reads, local or remote."""

import io
import os
import posixpath
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, cast

from wdsvid import watchdog
from wdsvid.errors import Error, MissingFileError, Outage, UnreadableError, UsageError
from wdsvid.storage.faults import Fault, StorageError, given_up
from wdsvid.storage.inputs import INPUTS
from wdsvid.storage.locations import is_http, is_url, path_last
from wdsvid.storage.ranges import (
    Bytes,
    File,
    FileBytes,
    TemporaryBytes,
    all_of,
    as_file,
    chunks,
    local_bytes,
)
from wdsvid.storage.store import Store

_BUFFER_BYTES = 4 << 20


class Stamp(NamedTuple):
    size: int
    version: str  # It changes when the content does.


@dataclass(frozen=True, order=True)
class _Url:
    """What layouts use of a `Path`.

    universal-pathlib would take an outage for a missing file, and some names for patterns.
    """

    text: str

    def __str__(self) -> str:
        return self.text

    as_posix = __str__

    def __truediv__(self, name: object) -> "_Url":
        return self.joinpath(str(name))

    def joinpath(self, *names: str) -> "_Url":
        scheme, _, rest = self.text.partition("://")
        host, _, below = rest.partition("/")
        below = posixpath.join(f"/{below}", *names)
        if {".", ".."} & set(below.split("/")):  # Otherwise even "//" may be part of a key.
            below = posixpath.normpath(below)
        return _Url(f"{scheme}://{host}{below}".rstrip("/"))

    @property
    def parent(self) -> "_Url":
        return _Url(self._path.rpartition("/")[0]) if self._path.count("/") > 2 else self

    @property
    def parents(self) -> list["_Url"]:
        return [] if self.parent == self else [self.parent, *self.parent.parents]

    @property
    def name(self) -> str:
        return self._path.rpartition("/")[2]

    @property
    def _path(self) -> str:
        return self.text.partition("?")[0] if is_http(self.text) else self.text

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    def with_suffix(self, suffix: str) -> "_Url":
        return _Url(self.text.removesuffix(self.suffix) + suffix)

    def exists(self) -> bool:
        return self._kind() is not None

    def is_dir(self) -> bool:
        return self._kind() == "directory"

    def is_file(self) -> bool:
        return self._kind() == "file"

    def open(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(cast(Any, as_file(input_bytes(self.text))), _BUFFER_BYTES)

    def _kind(self) -> str | None:
        try:
            return str(INPUTS.ask(self.text, lambda one: one.info())["type"])
        except MissingFileError:
            return None
        except UnreadableError as error:
            if error.is_lasting:  # A bucket that may not be listed refuses what it lacks.
                return None
            raise


def path_of(location: str) -> Path:
    """An absolute path. Links are not resolved: a sample is named as the user sees it."""
    if is_url(location := location.removeprefix("file://")):
        return cast(Path, _Url(path_last(location).rstrip("/")))
    return Path(os.path.abspath(os.path.expanduser(location)))  # noqa: PTH100, PTH111


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Tell a file that cannot be used from a disk that is out of order."""
    watchdog.note_progress()
    try:
        try:
            yield
        except OSError as error:
            raise given_up(str(path), error) from error
    except MissingFileError as error:
        raise MissingFileError(f"{path}: the file is missing. Check the path.") from error
    except StorageError as error:
        if error.fault is Fault.PASSING:
            raise Outage(str(error)) from error
        raise UnreadableError(f"{path}: it cannot be read ({error.cause}). Check it.") from error


def read_file(path: Path, limit: int) -> bytes:
    with reading(path):
        if not is_url(str(path)):
            if stamp_of(str(path)).size <= limit:
                return all_of(local_bytes(str(path)))
        elif len(data := INPUTS.read(str(path))) <= limit:
            return data
    raise Error(f"{path}: it is over the limit of {limit >> 20} MiB for such a file. Check it.")


def stamp_of(location: str, store: Store = INPUTS) -> Stamp:
    if not is_url(location):
        status = os.stat(location)  # noqa: PTH116 - This runs for each row of a manifest.
        return Stamp(status.st_size, str(status.st_mtime_ns))
    info = store.ask(location, lambda one: one.info())
    version = info.get("ETag") or info.get("etag") or info.get("mtime") or ""
    return Stamp(info["size"] or 0, str(version))


def stamp_or_blank(location: str) -> Stamp:
    """For planning. Whoever reads a missing file says what is wrong with it."""
    try:
        return stamp_of(location)
    except UsageError:
        raise
    except (Error, OSError, ValueError):
        return Stamp(0, "")


def input_bytes(location: str) -> FileBytes:
    """A whole file, to be read where it is."""
    with reading(location):
        return FileBytes(File(location, INPUTS), 0, stamp_of(location).size)


def listing(folder: Path, store: Store = INPUTS) -> tuple[list[str], list[str]]:
    """The sorted names of the subfolders and of the files, without those that systems hide."""
    with reading(folder):
        if is_url(str(folder)):
            entries = store.ask(str(folder), lambda one: one.entries())
        else:
            with os.scandir(folder) as found:
                entries = [(entry.name, _is_folder(entry)) for entry in found]
    entries.sort()
    folders = [
        name for name, is_dir in entries if is_dir and not name.startswith((".", "__MACOSX"))
    ]
    return folders, [name for name, is_dir in entries if not is_dir and not name.startswith("._")]


def _is_folder(entry: "os.DirEntry[str]") -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that loops.
        return False


def fetch(location: str, place: tuple[int, int] | None, scratch: Path) -> Bytes:
    """A file, or the part at an offset and size, on this machine."""
    if not is_url(location):
        whole = local_bytes(location)
        return FileBytes(whole.file, *place) if place else whole
    remote = FileBytes(File(location, INPUTS), *place) if place else input_bytes(location)
    with tempfile.TemporaryFile(dir=scratch) as file:
        file.writelines(chunks(remote))
        return TemporaryBytes(file)


def forget_listings(path: Path) -> None:
    """fsspec remembers what it listed, and other processes write too."""
    if is_url(str(path)):
        Store().ask(str(path), lambda one: one.filesystem.invalidate_cache())
