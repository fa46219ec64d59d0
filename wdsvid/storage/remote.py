"""Single requests through fsspec, in which a name is never a pattern. `Store` repeats them."""

import os
import threading
from collections import defaultdict
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

from fsspec import get_filesystem_class
from fsspec.core import url_to_fs
from fsspec.utils import tokenize

from wdsvid.errors import UsageError
from wdsvid.storage import http
from wdsvid.storage.forking import guard_forks
from wdsvid.storage.locations import is_chained, is_http, path_first

_EXTRAS = {"s3": "s3", "s3a": "s3", "http": "http", "https": "http"}
_PIECE = 2 << 20  # Where a failed request yields nothing, this is the most that is fetched again.

_hubs: dict[str, Any] = {}  # By their options.
_hub_locks: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)  # By process.

guard_forks()


class Remote:
    """A file or folder at a URL."""

    def __init__(self, url: str, options: Mapping[str, Any], timeout: float) -> None:
        self._url, self._timeout = url, timeout
        try:
            self.filesystem, self.path = _open(url, options)
        except ImportError as error:
            extra = _EXTRAS.get(url.partition("://")[0])
            remedy = f"Install wdsvid with its `{extra}` extra." if extra else error
            raise UsageError(f"cannot open {url}: a package is missing. {remedy}") from error
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"cannot open {url} ({error}). Check the address and options."
            ) from error
        self._is_async = getattr(self.filesystem, "async_impl", False)
        self._limit = {"timeout": timeout} if self._is_async else {}  # The others keep their own.
        self._unsure_end: int | None = None

    def fetch(self, start: int, stop: int | None, needed: int, received: bytearray) -> None:
        """Add to `received`, which begins at `start`. The file should reach byte `needed`."""
        start += len(received)
        if start == stop:
            return
        if not is_http(self._url):
            return self._fetch_pieces(start, stop, received)
        try:
            http.fetch(self.filesystem, self.path, start, stop, self._timeout, received)
        except http.UnsureEnd as end:
            # A file ends at the same byte every time.
            before, self._unsure_end = self._unsure_end, end.position
            if end.position < needed or end.position != before:
                raise

    def info(self) -> dict[str, Any]:
        if is_http(self._url):
            return http.info(self.filesystem, self.path, self._timeout)
        return dict(self.filesystem.info(self.path, **self._limit))

    def entries(self) -> list[tuple[str, bool]]:
        """Each name in the folder, and whether that is a folder."""
        return [
            (info["name"].rstrip("/").rpartition("/")[2], info["type"] == "directory")
            for info in self.filesystem.ls(self.path, detail=True)
            if info["name"].rstrip("/") != self.path.rstrip("/")
        ]

    def _fetch_pieces(self, start: int, stop: int | None, received: bytearray) -> None:
        if self._url.startswith("hf://"):
            with _hub_locks[os.getpid()]:  # One thread lists the folder, and the rest use that.
                self.info()
        # Back ends that are not asynchronous read megabytes ahead by default.
        options: dict[str, Any] = self._limit if self._is_async else {"cache_type": "none"}
        cat = partial(self.filesystem.cat_file, self.path, **options)
        if stop is None:
            received += cat(start=start or None)
            return
        for first in range(start, stop, _PIECE):
            last = min(first + _PIECE, stop)
            piece = cat(start=first, end=last)  # By keyword: s3fs's second argument is a version.
            if len(piece) > last - first:  # The range was ignored, and this is the whole file.
                received += piece[first:stop]
                return
            received += piece
            if len(piece) < last - first:
                return


def _open(url: str, options: Mapping[str, Any]) -> tuple[Any, str]:
    """fsspec keeps one instance for each process, which is what makes this safe across a fork."""
    if is_chained(url):
        filesystem, path = url_to_fs(path_first(url), **options)
        return filesystem, path
    protocol = url.partition("://")[0]
    kind = get_filesystem_class(protocol)  # url_to_fs would cut the name at any "::".
    if protocol in ("s3", "s3a"):
        filesystem = _with_literal_keys(kind)(**options)
    elif protocol == "hf":  # fsspec would make one for each thread, and each lists the repository.
        if (token := tokenize(options)) not in _hubs:
            _hubs.setdefault(token, kind(**options))
        filesystem = _hubs[token]
    else:
        filesystem = kind(**{**kind._get_kwargs_from_urls(url), **options})
    return filesystem, kind._strip_protocol(url)


@cache
def _with_literal_keys(s3: Any) -> Any:
    """s3fs cuts a key at "?versionId=", even if it was not asked to know of versions."""

    def split_path(self: Any, path: str) -> Any:
        if self.version_aware:
            return s3.split_path(self, path)
        bucket, key, _ = s3.split_path(self, path.replace("?", "\0"))
        return bucket, key.replace("\0", "?"), None

    return type(s3)(s3.__name__, (s3,), {"split_path": split_path})
