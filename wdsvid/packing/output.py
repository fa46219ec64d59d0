"""The output folder, in which a file has its name only once it is whole and safely stored."""

import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from wdsvid.errors import Error, MissingFileError
from wdsvid.storage.locations import is_url
from wdsvid.storage.paths import (
    forget_listings,
    listing,
    path_of,
    read_file,
    remove_tree,
    stamp_or_blank,
    upload,
)

STATE_FOLDER = ".packing"
REPORT_NAME = "wdsvid-report.json"

_SHARD_FILE = re.compile(r"shard-\d+\.(tar|wdsidx)")
_LARGEST_STATE = 8 << 30


def shard_name(number: int) -> str:
    return f"shard-{number:06d}.tar"


class Output:
    def __init__(self, location: str) -> None:
        self.folder = path_of(location)
        self.location = str(self.folder).rstrip("/")
        self.is_remote = is_url(self.location)
        if not self.is_remote and self.folder.exists() and not self.folder.is_dir():
            raise Error(f"{self.folder}: it is a file. Give a folder for the shards.")

    def read(self, name: str) -> bytes | None:
        forget_listings(self.folder)
        try:
            return read_file(self.folder / name, _LARGEST_STATE)
        except MissingFileError:
            return None

    def size_of(self, name: str) -> int:
        return stamp_or_blank(f"{self.location}/{name}").size

    def files(self) -> list[str]:
        forget_listings(self.folder)
        with suppress(MissingFileError):
            return listing(self.folder)[1]
        return []

    def holds_shard(self, location: str) -> bool:
        """Also by way of a link."""
        if not location.endswith(".tar"):
            return False
        real = location if is_url(location) else os.path.realpath(location)
        folder, _, name = real.rpartition("/")
        ours = self.location if self.is_remote else os.path.realpath(self.location)
        return folder == ours and bool(_SHARD_FILE.fullmatch(name))

    def shard_files(self) -> list[str]:
        return list(filter(_SHARD_FILE.fullmatch, self.files()))

    @contextmanager
    def scratch(self, owner: str) -> Iterator[Path]:
        """A local folder for work in progress. What a killed `owner` left is removed."""
        if self.is_remote:
            with tempfile.TemporaryDirectory(prefix="wdsvid-") as folder:
                yield Path(folder)
            return
        for stale in (self.folder / STATE_FOLDER).glob(f"scratch-{owner}.*"):
            remove_tree(stale)
        path = self.folder / STATE_FOLDER / f"scratch-{owner}.{secrets.token_hex(4)}"
        path.mkdir(parents=True)
        try:
            yield path
        finally:
            remove_tree(path)

    @contextmanager
    def draft(self, scratch: Path) -> Iterator[IO[bytes]]:
        """A file for `publish`. Unlike tempfile's, its rights follow the user's umask."""
        path = scratch / f"{secrets.token_hex(8)}.partial"
        try:
            with path.open("wb") as file:
                yield file
        finally:
            path.unlink(missing_ok=True)

    def publish(self, draft: IO[bytes], name: str) -> None:
        draft.flush()
        if self.is_remote:
            with self._writing(name):
                upload(Path(draft.name), self.folder / name)
            return
        os.fsync(draft.fileno())
        Path(draft.name).replace(self.folder / name)
        _sync_folder((self.folder / name).parent)

    def write(self, name: str, data: bytes, scratch: Path) -> None:
        with self.draft(scratch) as file:
            file.write(data)
            self.publish(file, name)

    def remove(self, name: str) -> None:
        forget_listings(self.folder)
        with self._writing(name):
            (self.folder / name).unlink(missing_ok=True)
        if not self.is_remote:
            _sync_folder((self.folder / name).parent)

    @contextmanager
    def _writing(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError:
            raise
        except Exception as error:  # Each of fsspec's back ends has exceptions of its own.
            raise OSError(
                0, f"{type(error).__name__}: {error}", f"{self.location}/{name}"
            ) from error


@contextmanager
def explaining_failures(location: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(
            f"{location}: writing stopped ({error.strerror or error}). Check its rights and free "
            "space, then run the same command again: it continues where it stopped."
        ) from error


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Some network file systems cannot.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
