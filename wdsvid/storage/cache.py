"""A size-bounded disk cache of remote bytes, shared by the processes of a machine."""

import hashlib
import os
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from filelock import FileLock

PAGE = 256 << 10
_FULL_AFTER_EVICTION = 0.9  # Evicting lists every page, so make room for many at once.

Fetch = Callable[[int, int | None], bytes]


@dataclass(frozen=True)
class DiskCache:
    """Pages are files, named by content and page number. The least recently used go first."""

    folder: Path
    size_bytes: int

    def read(self, content: str, start: int, stop: int | None, fetch: Fetch) -> bytes:
        if stop is None:
            data = self._load(content, "whole")
            if data is None:
                self._save(content, "whole", data := fetch(0, None))
            return data[start:]
        pages = {number: self._load(content, number) for number in _page_numbers(start, stop)}
        pieces: list[bytes] = []
        for is_missing, group in groupby(pages, lambda number: pages[number] is None):
            numbers = list(group)
            if not is_missing:
                pieces += (pages[number] or b"" for number in numbers)
                continue
            pieces.append(data := fetch(numbers[0] * PAGE, (numbers[-1] + 1) * PAGE))
            for number, offset in zip(numbers, range(0, len(data), PAGE), strict=False):
                self._save(content, number, data[offset : offset + PAGE])
        return b"".join(pieces)[start % PAGE :][: stop - start]

    def forget(self, content: str, start: int, stop: int | None) -> None:
        """With no `stop`, all of it."""
        if stop is None:
            pattern = self._path(content, "*")
            paths = list(pattern.parent.glob(pattern.name))
        else:
            paths = [self._path(content, page) for page in _page_numbers(start, stop)]
        for path in paths:
            with suppress(OSError):
                path.unlink()

    def _path(self, content: str, page: object) -> Path:
        name = hashlib.sha256(content.encode()).hexdigest()[:32]  # A manifest's text is no path.
        return self.folder / name[:2] / f"{name}-{page}.wdspage"

    def _load(self, content: str, page: object) -> bytes | None:
        path = self._path(content, page)
        try:
            stored = path.read_bytes()
            os.utime(path)
        except OSError:
            return None
        # A page is written in place, so one that is half done, or damaged, counts as absent.
        return stored[4:] if stored[4:] and stored[:4] == _crc(stored[4:]) else None

    def _save(self, content: str, page: object, data: bytes) -> None:
        path, stored = self._path(content, page), _crc(data) + data
        if len(stored) > self.size_bytes:
            return
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / "wdsvid.lock"):
                self._reserve(len(stored))
                path.write_bytes(stored)
        except OSError as error:
            message = f"cannot write to the cache in {self.folder} ({error.strerror}); going on."
            warnings.warn(message, stacklevel=1)

    def _reserve(self, size: int) -> None:
        """The tally can only be too high, after a crash or a repeat, and evicting corrects it."""
        tally = self.folder / "wdsvid.size"
        try:
            total = int(tally.read_bytes()) + size
        except (FileNotFoundError, ValueError):
            total = None
        if total is None or total > self.size_bytes:
            total = self._evict_to(self.size_bytes * _FULL_AFTER_EVICTION - size) + size
        tally.write_bytes(b"%d" % total)

    def _evict_to(self, target: float) -> int:
        pages = []
        for path in self.folder.glob("??/*.wdspage"):
            with suppress(FileNotFoundError):
                status = path.stat()
                pages.append((status.st_mtime_ns, status.st_size, path))
        total = sum(size for _, size, _ in pages)
        for _, size, path in sorted(pages):
            if total <= target:
                break
            path.unlink(missing_ok=True)
            total -= size
        return total


def _page_numbers(start: int, stop: int) -> range:
    return range(start // PAGE, -(-stop // PAGE))


def _crc(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")
