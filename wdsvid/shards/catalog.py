"""A dataset's shards, and their indexes as they are needed."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from braceexpand import braceexpand

from wdsvid.errors import Error, UsageError, about
from wdsvid.shards.blocks import FIRST_READ
from wdsvid.shards.index import Index, index_content
from wdsvid.shards.manifest import MANIFEST_NAME, Shard, read_manifest
from wdsvid.shards.sample import Sample, read_sample, sample_name
from wdsvid.shards.tar_members import Places, members_at
from wdsvid.storage.locations import absolute, is_url, split
from wdsvid.storage.ranges import File
from wdsvid.storage.store import Store

Item = TypeVar("Item")
Result = TypeVar("Result")

# Indexes are kept until there are more than both of these, which is more than two windows' worth.
_CACHED_SHARDS, _CACHED_SAMPLES = 256, 300_000
_HEAD_BYTES = 16 << 10  # One read usually brings a sample's JSON and its directories.
_SMALL_SAMPLE = 256 << 10  # Fetching all of it is quicker than a second request.
# Of a larger one, tables are fetched whole up to this share of it, and within these sizes.
_HEAD_SHARE, _REMOTE_HEAD_BYTES = 1 / 64, (64 << 10, 512 << 10)
_CONCURRENT_READS = 16


class Catalog:
    def __init__(self, patterns: Sequence[str], store: Store) -> None:
        self._store = store
        locations = [absolute(one) for pattern in patterns for one in _expand(pattern)]
        listings = _each(self._shards_at, locations, any(map(is_url, locations)))
        self.shards = [shard for listing in listings for shard in listing]
        self.counts = np.array([shard.count for shard in self.shards], np.int64)
        self._forget_indexes()

    def __getstate__(self) -> dict[str, Any]:
        return {"_store": self._store, "shards": self.shards, "counts": self.counts}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget_indexes()

    def _forget_indexes(self) -> None:
        self._indexes: OrderedDict[int, Index] = OrderedDict()
        self._cached_samples, self._lock, self._process = 0, threading.Lock(), os.getpid()

    def index(self, number: int) -> Index:
        if self._process != os.getpid():  # Another thread may have held the lock at the fork.
            self._lock, self._process = threading.Lock(), os.getpid()
        with self._lock:
            if number in self._indexes:
                self._indexes.move_to_end(number)
                return self._indexes[number]
        index = self._read_index(self.shards[number])
        with self._lock:
            if self._indexes.setdefault(number, index) is index:
                self._cached_samples += index.count
            while len(self._indexes) > _CACHED_SHARDS and self._cached_samples > _CACHED_SAMPLES:
                self._cached_samples -= self._indexes.popitem(last=False)[1].count
        return index

    def indexes(self) -> Iterator[Index]:
        is_remote = any(is_url(shard.location) for shard in self.shards)
        return _each(self.index, range(len(self.shards)), is_remote)

    def open(self, number: int) -> File:
        shard = self.shards[number]
        return File(shard.location, self._store, shard.sha256)

    def read(self, number: int, row: int, file: File) -> Sample:
        """Read a sample through `file`, which `open` gave for this shard."""
        index = self.index(number)
        key, places = index.column("key")[row], index.places(row)
        with about(sample_name(file.location, key)):
            file.prefetch(*_head(places, is_url(file.location)))
        sample = read_sample(file.location, key, members_at(file, places))
        if sample["source"] != index.column("source")[row]:
            raise Error(f"{file.location}: it does not match its index. Copy the dataset again.")
        return sample

    def forget(self, number: int, row: int) -> bool:
        """Drop a damaged sample from the disk cache, and return whether it may have been there."""
        if not (self._store.cache and (index := self._indexes.get(number))):
            return False
        self._store.forget(index.sha256, *_extent(index.places(row)))
        return True

    def _read_index(self, shard: Shard) -> Index:
        try:
            index = Index(shard.location, self._store, shard.sha256)
            if (index.count, index.sha256) != (shard.count, shard.sha256):
                raise Error(
                    f"{shard.location}: its index and {MANIFEST_NAME} come from different runs of "
                    "`wdsvid pack`. Copy the whole dataset again."
                )
        except Error:
            self._store.forget(index_content(shard.sha256))
            raise
        return index

    def _shards_at(self, location: str) -> list[Shard]:
        is_chained = "::" in location.partition("://")[0] + location.rpartition("/")[2]
        if is_url(location) and (is_chained or "?" in location):
            raise UsageError(
                f"{location.partition('?')[0]}: a dataset has several files, so its URL can have "
                "no query and cannot be chained. Give credentials in storage_options, and a cache "
                "as cache_dir."
            )
        folder, name = split(location)
        if name.endswith(".tar") and not Path(location).is_dir():
            index = Index(location, self._store)
            return [Shard(location, index.count, index.filesize, index.sha256)]
        return read_manifest(folder if name == MANIFEST_NAME else location, self._store)


def _extent(places: Places) -> tuple[int, int]:
    return min(offset for offset, _ in places.values()), max(map(sum, places.values()))


def _head(places: Places, is_remote: bool) -> tuple[int, int]:
    """What to fetch of a sample first. Remotely, a request costs more than many bytes do."""
    start, stop = _extent(places)
    ends = [min(stop, start + _HEAD_BYTES)]
    if is_remote:
        if stop - start <= _SMALL_SAMPLE:
            return start, stop
        most = start + np.clip((stop - start) * _HEAD_SHARE, *_REMOTE_HEAD_BYTES)
        directories = (offset + min(size, FIRST_READ) for offset, size in places.values())
        ends += [end for end in directories if end <= most]
    return start, max(ends)


def _expand(pattern: str) -> list[str]:
    if not is_url(pattern) and os.path.exists(pattern):  # noqa: PTH110 - Path raises on long names.
        return [pattern]
    try:
        return list(braceexpand(pattern, escape=False))
    except ValueError as error:
        raise UsageError(f"{pattern}: no such path, and its braces do not match.") from error


def _each(
    read: Callable[[Item], Result], items: Sequence[Item], concurrently: bool
) -> Iterator[Result]:
    if not concurrently:
        yield from map(read, items)
        return
    step = 8 * _CONCURRENT_READS
    with ThreadPoolExecutor(_CONCURRENT_READS) as pool:
        for start in range(0, len(items), step):
            yield from pool.map(read, items[start : start + step])
