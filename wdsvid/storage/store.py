"""Reading part of a file, wherever it is."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wdsvid.errors import MissingFileError, UnavailableError
from wdsvid.storage.cache import DiskCache
from wdsvid.storage.locations import is_url


class _Interest(threading.local):
    """A thread that reads ahead stops retrying once its `lost` is set."""

    def __init__(self) -> None:
        self.lost = threading.Event()


interest = _Interest()


@dataclass(frozen=True)
class Store:
    """Settings only. Connections belong to the process that reads, so a store survives a fork."""

    options: Mapping[str, Any] = field(default_factory=dict, repr=False)  # They may hold secrets.
    timeout: float = 30
    retries: int = 8
    cache: DiskCache | None = None

    def read(
        self, location: str, start: int = 0, stop: int | None = None, content: str | None = None
    ) -> bytes:
        """Return a range of a file, or less if the file ends first.

        `content` identifies the file's bytes, and allows them to be cached.
        """
        if not is_url(location):
            return _read_local(location, start, stop)
        from wdsvid.storage.remote import read_url  # Local data does not need fsspec's imports.

        def fetch(start: int, stop: int | None) -> bytes:
            return read_url(location, start, stop, self.options, self.timeout, self.retries)

        if self.cache and content:
            return self.cache.read(content, start, stop, fetch)
        return fetch(start, stop)

    def forget(self, content: str, start: int = 0, stop: int | None = None) -> None:
        """Drop cached bytes that proved to be damaged, so that a repaired file is read afresh."""
        if self.cache:
            self.cache.forget(content, start, stop)


def _read_local(path: str, start: int, stop: int | None) -> bytes:
    try:
        with Path(path).open("rb") as file:
            file.seek(start)
            return file.read(-1 if stop is None else stop - start)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise MissingFileError(f"{path} does not exist. Check the path.") from error
    except OSError as error:
        cause = error.strerror or error
        raise UnavailableError(f"cannot read {path} ({cause}). Check the file.") from error
