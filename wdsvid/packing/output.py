"""The output folder, in which a file has its name only once it is whole and safely stored.

Which files may be replaced or removed there, `ownership` decides.
"""

import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from wdsvid.errors import Error, MissingFileError, Outage, UnavailableError
from wdsvid.shards.format.field_lookup import FIELDS_FOLDER, fields_location
from wdsvid.storage.locations import is_url
from wdsvid.storage.paths import forget_listings, listing, path_of, stamp_of
from wdsvid.storage.store import Store

if TYPE_CHECKING:
    from wdsvid.storage.remote import Remote

STATE_FOLDER = ".packing"
REPORT_NAME = "wdsvid-report.json"
SHARD_NAME = re.compile(r"shard-\d+\.tar")

_CONCURRENT_REMOVALS = 16


def shard_name(number: int) -> str:
    return f"shard-{number:06d}.tar"


class Output:
    def __init__(self, location: str, store: Store | None = None) -> None:
        self.store = store or Store()
        self.folder = path_of(location)
        self.location = str(self.folder).rstrip("/")
        self.is_remote = is_url(self.location)
        self.has_locks = not self.is_remote  # Until a lock is tried.
        if not self.is_remote and self.folder.exists() and not self.folder.is_dir():
            raise Error(f"{self.folder}: it is a file. Give a folder for the shards.")

    def read(self, name: str, stop: int | None = None) -> bytes | None:
        forget_listings(self.folder)
        try:
            return self.store.read(f"{self.location}/{name}", 0, stop)
        except MissingFileError:
            return None

    def size_of(self, name: str) -> int | None:
        forget_listings(self.folder)
        try:
            return stamp_of(f"{self.location}/{name}", self.store).size
        except (MissingFileError, FileNotFoundError):
            return None

    def has(self, name: str) -> bool:
        return self.size_of(name) is not None

    def files(self) -> list[str]:
        return self._listing(self.folder)[1]

    def files_and_fields(self) -> list[str]:
        """Also the files in the folder of fields."""
        folders, names = self._listing(self.folder)
        inner = self._listing(self.folder / FIELDS_FOLDER)[1] if FIELDS_FOLDER in folders else []
        return [*names, *map(fields_location, inner)]

    def _listing(self, folder: Path) -> tuple[list[str], list[str]]:
        forget_listings(folder)
        with suppress(MissingFileError):
            return listing(folder, self.store)
        return [], []

    def holds_shard(self, location: str) -> bool:
        """Also by way of a link."""
        if not location.endswith(".tar"):
            return False
        real = location if is_url(location) else os.path.realpath(location)
        folder, _, name = real.rpartition("/")
        ours = self.location if self.is_remote else os.path.realpath(self.location)
        return folder == ours and bool(SHARD_NAME.fullmatch(name))

    def shard_files(self) -> list[str]:
        return list(filter(SHARD_NAME.fullmatch, self.files()))

    @contextmanager
    def scratch(self, owner: str) -> Iterator[Path]:
        """A local folder for work in progress. What a killed `owner` left is removed."""
        if self.is_remote:
            with tempfile.TemporaryDirectory(prefix="wdsvid-") as folder:
                yield Path(folder)
            return
        for stale in (self.folder / STATE_FOLDER).glob(f"scratch-{owner}.*"):
            if self.has_locks:  # Otherwise its owner may be alive.
                shutil.rmtree(stale, ignore_errors=True)
        path = self.folder / STATE_FOLDER / f"scratch-{owner}.{secrets.token_hex(4)}"
        path.mkdir(parents=True)
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)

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
            self._change(name, lambda one: one.filesystem.put_file(draft.name, one.path))
            return
        os.fsync(draft.fileno())
        self._rename(Path(draft.name), name)

    def write(self, name: str, data: bytes, scratch: Path) -> None:
        with self.draft(scratch) as file:
            file.write(data)
            self.publish(file, name)

    def move(self, name: str, new_name: str) -> None:
        if self.is_remote:
            source = self.store.ask(f"{self.location}/{name}", lambda one: one.path)
            self._change(new_name, lambda one: one.filesystem.cp_file(source, one.path))
            self.remove(name)
            return
        self._rename(self.folder / name, new_name)

    def _rename(self, path: Path, name: str) -> None:
        folder = (self.folder / name).parent
        if name.startswith(f"{FIELDS_FOLDER}/") and not folder.is_dir():
            folder.mkdir(exist_ok=True)
            _sync_folder(self.folder)
        path.replace(self.folder / name)
        _sync_folder(folder)

    def remove(self, name: str) -> None:
        if self.is_remote:
            with suppress(MissingFileError):  # fsspec's `rm` takes a name for a pattern.
                self._change(name, lambda one: one.filesystem.rm_file(one.path))
            return
        (self.folder / name).unlink(missing_ok=True)
        _sync_folder((self.folder / name).parent)

    def remove_empty_fields_folder(self) -> None:
        if not self.is_remote:
            with suppress(OSError):
                (self.folder / FIELDS_FOLDER).rmdir()

    def remove_state(self) -> None:
        if not self.is_remote:
            shutil.rmtree(self.folder / STATE_FOLDER, ignore_errors=True)
            return
        forget_listings(self.folder)
        with suppress(MissingFileError), ThreadPoolExecutor(_CONCURRENT_REMOVALS) as pool:
            names = listing(self.folder / STATE_FOLDER, self.store)[1]
            list(pool.map(self.remove, (f"{STATE_FOLDER}/{name}" for name in names)))

    def _change(self, name: str, request: Callable[["Remote"], Any]) -> None:
        self.store.ask(f"{self.location}/{name}", request, verb="write")


@contextmanager
def explaining_failures(location: str) -> Iterator[None]:
    try:
        yield
    except Outage as outage:
        raise UnavailableError(*outage.args) from outage.__cause__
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
