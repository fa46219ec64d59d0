"""Reading part of a file, wherever it is."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import DEFAULT_BUFFER_SIZE, BufferedReader
from typing import TYPE_CHECKING, Any, TypeVar, cast

from wdsvid.storage.cache import DiskCache
from wdsvid.storage.faults import given_up, retrying
from wdsvid.storage.locations import is_url

if TYPE_CHECKING:
    from wdsvid.storage.remote import Remote

Result = TypeVar("Result")


@dataclass(frozen=True)
class Store:
    """Settings only. Connections belong to the process that reads, so a store survives a fork."""

    options: Mapping[str, Any] = field(default_factory=dict, repr=False)  # They may hold secrets.
    timeout: float = 30
    retries: int = 8
    cache: DiskCache | None = None

    def read(
        self,
        location: str,
        start: int = 0,
        stop: int | None = None,
        content: str | None = None,
        needed: int = 0,
    ) -> bytes:
        """Return a range of a file, or less if the file ends first.

        `content` identifies the file's bytes, and allows them to be cached. The file is known to
        reach byte `needed`.
        """
        if not is_url(location):
            with opened_at(location, start) as file:
                return file.read(-1 if stop is None else stop - start)

        def fetch(start: int, stop: int | None) -> bytes:
            received = bytearray()
            self.ask(location, lambda one: one.fetch(start, stop, needed, received), received)
            return bytes(received)

        if self.cache and content:
            return self.cache.read(content, start, stop, fetch)
        return fetch(start, stop)

    def ask(
        self,
        url: str,
        request: Callable[["Remote"], Result],
        received: bytes | bytearray = b"",
        verb: str = "read",
    ) -> Result:
        """Make a request until it succeeds or is given up. `received` shows its progress."""
        from wdsvid.storage.remote import Remote  # Local data does not need fsspec's imports.

        remote = Remote(url, self.options, self.timeout)
        return retrying(lambda: request(remote), url, self.retries, verb, received.__len__)

    def forget(self, content: str, start: int = 0, stop: int | None = None) -> None:
        """Drop cached bytes that proved to be damaged, so that a repaired file is read afresh."""
        if self.cache:
            self.cache.forget(content, start, stop)


@contextmanager
def opened_at(path: str, start: int) -> Iterator[BufferedReader]:
    try:
        # A Path, and asking the system for a buffer size, would each take as long as a small read.
        with open(path, "rb", DEFAULT_BUFFER_SIZE) as file:  # noqa: PTH123
            file.seek(start)
            yield cast(BufferedReader, file)
    except OSError as error:
        raise given_up(path, error) from error
