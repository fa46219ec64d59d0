"""Folders and whole files, local or remote, for packing. Remote paths are `UPath`s."""

import errno
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, cast

from wdsvid import watchdog
from wdsvid.errors import Error, MissingFileError, UnavailableError
from wdsvid.storage.locations import is_url
from wdsvid.storage.ranges import (
    Bytes,
    File,
    FileBytes,
    TemporaryBytes,
    all_of,
    chunks,
    local_bytes,
)

_OF_THE_FILE = PermissionError, IsADirectoryError, NotADirectoryError
_REFUSED = range(400, 408)  # HTTP statuses.
_BAD_NAMES = errno.ENAMETOOLONG, errno.ELOOP


class Stamp(NamedTuple):
    size: int
    version: str  # It changes when the content does.


def path_of(location: str) -> Path:
    """An absolute path. Links are not resolved: a sample is named as the user sees it."""
    if not is_url(location):
        return Path(os.path.abspath(os.path.expanduser(location)))  # noqa: PTH100, PTH111
    from upath import UPath

    from wdsvid.storage.remote import open_filesystem

    open_filesystem(location, {})  # For its message, if a package is missing.
    return cast(Path, UPath(location))


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Tell a file that cannot be used from storage that is out of order."""
    watchdog.note_progress()
    try:
        yield
    except Error:
        raise
    except FileNotFoundError as error:
        raise MissingFileError(f"{path}: the file is missing. Check the path.") from error
    except Exception as error:  # Each of fsspec's back ends has exceptions of its own.
        is_remote = is_url(str(path))
        if not is_remote and not isinstance(error, OSError):
            raise
        is_lasting = isinstance(error, _OF_THE_FILE) or getattr(error, "status", 0) in _REFUSED
        is_lasting |= not is_remote and getattr(error, "errno", 0) in _BAD_NAMES
        cause = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
        kind = Error if is_lasting else UnavailableError
        raise kind(f"{path}: it cannot be read ({cause}). Check it, and its storage.") from error


def read_file(path: Path, limit: int) -> bytes:
    with reading(path):
        if not is_url(str(path)):
            size = stamp_of(str(path)).size
            if size <= limit:
                return all_of(local_bytes(str(path)))
        elif len(data := _remote(path).fs.cat_file(_remote(path).path)) <= limit:
            return bytes(data)
    raise Error(f"{path}: it is over the limit of {limit >> 20} MiB for such a file. Check it.")


def stamp_of(location: str) -> Stamp:
    if not is_url(location):
        status = os.stat(location)  # noqa: PTH116 - This runs for each row of a manifest.
        return Stamp(status.st_size, str(status.st_mtime_ns))
    path = _remote(path_of(location))
    info = path.fs.info(path.path)
    version = info.get("ETag") or info.get("etag") or info.get("mtime") or ""
    return Stamp(info["size"] or 0, str(version))


def stamp_or_blank(location: str) -> Stamp:
    """For planning. Whoever reads a missing file says what is wrong with it."""
    try:
        if not is_url(location):
            return stamp_of(location)
        with reading(location):
            return stamp_of(location)
    except UnavailableError:
        raise
    except (Error, OSError, ValueError):
        return Stamp(0, "")


def listing(folder: Path) -> tuple[list[str], list[str]]:
    """The sorted names of the subfolders and of the files, without those that systems hide."""
    with reading(folder):
        if is_url(str(folder)):
            infos = _remote(folder).fs.ls(_remote(folder).path, detail=True)
            entries = [
                (info["name"].rstrip("/").rpartition("/")[2], info["type"] == "directory")
                for info in infos
                if info["name"].rstrip("/") != _remote(folder).path.rstrip("/")
            ]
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


def walk(
    top: Path, on_error: Callable[[Path, Error], None]
) -> Iterator[tuple[Path, list[str], list[str]]]:
    """As `os.walk`, in sorted order, and following each link once."""
    visited, waiting = set(), [top]
    while waiting:
        folder = waiting.pop()
        if (real := str(folder) if is_url(str(folder)) else os.path.realpath(folder)) in visited:
            continue
        visited.add(real)
        try:
            subfolders, names = listing(folder)
        except UnavailableError:
            raise
        except Error as error:
            on_error(folder, error)
            continue
        yield folder, subfolders, names
        waiting += [folder / name for name in reversed(subfolders)]


def fetch(location: str, place: tuple[int, int] | None, scratch: Path) -> Bytes:
    """A file, or the part at an offset and size, on this machine."""
    if not is_url(location):
        whole = local_bytes(location)
        return FileBytes(whole.file, *place) if place else whole
    with reading(location):
        remote = FileBytes(File(location), *(place or (0, stamp_of(location).size)))
    with tempfile.TemporaryFile(dir=scratch) as file:
        file.writelines(chunks(remote))
        return TemporaryBytes(file)


def remove_tree(folder: Path) -> None:
    if not is_url(str(folder)):
        shutil.rmtree(folder, ignore_errors=True)
    elif folder.exists():
        _remote(folder).fs.rm(_remote(folder).path, recursive=True)


def forget_listings(path: Path) -> None:
    """fsspec remembers what it listed, and other processes write too."""
    if is_url(str(path)):
        _remote(path).fs.invalidate_cache()


def upload(file: Path, path: Path) -> None:
    _remote(path).fs.put_file(str(file), _remote(path).path)


def _remote(path: Path) -> Any:
    return path
