"""A dataset's shards, and their indexes as they are needed."""

import json
import os
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from braceexpand import braceexpand

from wdsvid.errors import Error, UnavailableError, UsageError, about
from wdsvid.shards.format.blocks import FIRST_READ
from wdsvid.shards.format.foreign import SupplementFile, supplement_of
from wdsvid.shards.format.index import PAGE_ROWS, Index, Locator, Page
from wdsvid.shards.format.manifest import MANIFEST_NAME, Shard, read_manifest
from wdsvid.shards.format.sample import (
    NOT_AS_INDEXED,
    Sample,
    make_key,
    read_sample,
    sample_name,
    span_of,
)
from wdsvid.shards.format.tar_members import Places, members_at
from wdsvid.shards.layers.index import CoverIndex, placed_in
from wdsvid.shards.layers.layer import Layer
from wdsvid.shards.layers.members import LayerSample
from wdsvid.shards.layers.overlay import LayeredIndex, overlaid
from wdsvid.storage.locations import Location, absolute, is_chained, is_http, is_url, split
from wdsvid.storage.paths import Stamp
from wdsvid.storage.ranges import File
from wdsvid.storage.store import Store

Item = TypeVar("Item")
Result = TypeVar("Result")

# Indexes are kept until there are more than both of these, which is more than two windows' worth.
_CACHED_SHARDS, _CACHED_SAMPLES = 256, 300_000
_CACHED_PAGES = 1024  # Of locators. Each takes about 32 kB.
_HEAD_BYTES = 16 << 10  # One read usually brings a sample's JSON and its directories.
_SMALL_SAMPLE = 256 << 10  # Fetching all of it is quicker than a second request.
# Of a larger one, tables are fetched whole up to this share of it, and within these sizes.
_HEAD_SHARE, _REMOTE_HEAD_BYTES = 1 / 64, (64 << 10, 512 << 10)
_CONCURRENT_READS = 16


class Catalog:
    def __init__(
        self,
        patterns: Sequence[str],
        store: Store,
        *,
        literal: bool = False,
        layers: Sequence[Location] = (),
    ) -> None:
        self.store = store
        expanded = [[pattern] if literal else expand(pattern) for pattern in patterns]
        locations = [absolute(one) for its in expanded for one in its]
        listings = list(each(self._shards_at, locations, any(map(is_url, locations))))
        self.shards = [shard for listing in listings for shard in listing]
        self.counts = np.array([shard.count for shard in self.shards], np.int64)
        numbers = np.repeat(np.arange(len(expanded)), [*map(len, expanded)])
        self.pattern_numbers = np.repeat(numbers, [*map(len, listings)])  # For each shard.
        self.layers = [Layer.open(one, self.shards, store) for one in layers]
        folders = [folder for layer in self.layers for folder in layer.manifests]
        foreign = [shard.foreign.location for shard in self.shards if shard.foreign]
        self.is_remote = any(map(is_url, locations + folders + foreign))
        self._forget_indexes()

    def __getstate__(self) -> dict[str, Any]:
        kept = "store", "shards", "counts", "pattern_numbers", "layers", "is_remote"
        return {name: getattr(self, name) for name in kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget_indexes()

    def _forget_indexes(self) -> None:
        self._indexes: OrderedDict[int, Index] = OrderedDict()
        self._stamps: defaultdict[int, list[Stamp]] = defaultdict(list)  # Of foreign tars.
        self._page = lru_cache(maxsize=_CACHED_PAGES)(self._read_page)
        self._layer_page = lru_cache(maxsize=_CACHED_PAGES)(self._read_layer_page)
        self._cached_samples, self._lock, self._process = 0, threading.Lock(), os.getpid()

    def index(self, number: int) -> Index:
        if self._process != os.getpid():  # Another thread may have held the lock at the fork.
            self._lock, self._process = threading.Lock(), os.getpid()
        with self._lock:
            if number in self._indexes:
                self._indexes.move_to_end(number)
                return self._indexes[number]
        index = self._read_index(number)
        with self._lock:
            if self._indexes.setdefault(number, index) is index:
                self._cached_samples += index.count
            while len(self._indexes) > _CACHED_SHARDS and self._cached_samples > _CACHED_SAMPLES:
                self._cached_samples -= self._indexes.popitem(last=False)[1].count
        return index

    def _read_index(self, number: int) -> Index:
        with self._opened_index(number, lazily=False) as index:
            if not self.layers:
                return index
        covers = filter(None, (layer.covers[number] for layer in self.layers))
        return LayeredIndex(index, [CoverIndex(*one, self.store) for one in covers])

    def indexes(self) -> Iterator[Index]:
        are_kept = len(self.shards) <= _CACHED_SHARDS or self.counts.sum() <= _CACHED_SAMPLES
        read = self.index if are_kept else self._read_index
        return each(read, range(len(self.shards)), self.is_remote)

    @property
    def rereads_indexes(self) -> bool:
        """Whether, in a random order, most samples cost the reading of a whole index."""
        counts = [shard.count for shard in self.shards if shard.index_crc is None]
        return len(counts) > 2 * _CACHED_SHARDS and sum(counts) > 2 * _CACHED_SAMPLES

    def locate(self, number: int, row: int) -> Locator:
        with about(self.shards[number].location):
            return self._page(number, row // PAGE_ROWS).locate(row)

    def open(self, number: int) -> File:
        shard = self.shards[number]
        if tar := shard.foreign:
            stamps = self._stamps[number]
            return SupplementFile(shard.location, self.store, shard.sha256, tar=tar, stamps=stamps)
        return File(shard.location, self.store, shard.sha256)

    def read(self, number: int, row: int, file: File, wanted: Collection[str] = ()) -> Sample:
        """Read a sample through `file`, which `open` gave for this shard.

        The `wanted` fields may be fetched with it.
        """
        if not (above := self.read_layers(number, row, file, wanted)):
            return self.read_base(number, row, file)
        key, read_base = self.locate(number, row).key, partial(self.read_base, number, row, file)
        return overlaid(key, sample_name(file.location, key), read_base, above)

    def read_layers(
        self, number: int, row: int, file: File, wanted: Collection[str] = ()
    ) -> list[LayerSample]:
        """Of the layers that cover a sample, the lowest first."""
        depths = (one for one in range(len(self.layers)) if self.is_covered(one, number, row))
        return [self.read_layer(depth, number, row, file, wanted) for depth in depths]

    def is_covered(self, depth: int, number: int, row: int) -> bool:
        return bool(self.layers[depth].covers[number] and self._locator_in(depth, number, row))

    def read_layer(
        self, depth: int, number: int, row: int, file: File, wanted: Collection[str] = ()
    ) -> LayerSample:
        key, packed = self.locate(number, row).key, self._locator_in(depth, number, row)
        return self.layers[depth].read(number, key, packed, file, wanted)

    def layer_crcs(self, number: int, row: int) -> list[int]:
        """They change if anything that a layer says of the sample does."""
        depths = (one for one in range(len(self.layers)) if self.is_covered(one, number, row))
        return [placed_in(self._locator_in(depth, number, row)).crc for depth in depths]

    def _locator_in(self, depth: int, number: int, row: int) -> bytes:
        return self._layer_page(depth, number, row // PAGE_ROWS)[row % PAGE_ROWS]

    def read_base(self, number: int, row: int, file: File) -> Sample:
        try:
            return self._read(number, row, file)
        except UnavailableError:
            raise
        except Error:
            if not self.may_be_cached:
                raise
        return self._read(number, row, file)  # The source may have been put right since.

    @property
    def may_be_cached(self) -> bool:
        return self.is_remote and self.store.cache is not None

    def _read(self, number: int, row: int, file: File) -> Sample:
        key, places, digest = self.locate(number, row)
        try:
            with about(sample_name(file.location, key)):
                file.prefetch(*_head(places, is_url(file.location)))
                sample = read_sample(file.location, key, members_at(file, places), digest)
                if digest is None and not self._is_as_indexed(sample, number, row):
                    raise Error(NOT_AS_INDEXED)
        except UnavailableError:
            raise
        except Error:
            file.forget(*_extent(places))
            raise
        return sample

    def _is_as_indexed(self, sample: Sample, number: int, row: int) -> bool:
        """As far as an index without digests can tell."""
        has_key = make_key(sample["source"], span_of(sample)) == sample["__key__"]
        label: str = Index.column(self.index(number), "label")[row]  # Not a layer's.
        return has_key and json.dumps(sample["label"]) == label

    def _read_page(self, number: int, page: int) -> Page:
        if self.shards[number].index_crc is None or number in self._indexes:
            return self.index(number).page(page)
        with self._opened_index(number, lazily=True) as index:
            return index.page(page)

    def _read_layer_page(self, depth: int, number: int, page: int) -> list[bytes]:
        cover = self.layers[depth].covers[number]
        assert cover
        return CoverIndex(*cover, self.store, lazily=True).page(page)

    @contextmanager
    def _opened_index(self, number: int, lazily: bool) -> Iterator[Index]:
        shard = self.shards[number]
        content, is_right = f"index {shard.index_crc} of {shard.sha256}", False
        try:
            index = Index(shard.location, self.store, content, lazily)
            if (index.count, index.sha256) != (shard.count, shard.sha256):
                raise Error(
                    f"{shard.location}: its index and {MANIFEST_NAME} come from different runs of "
                    "`wdsvid pack`. If the dataset has been replaced, open it again; otherwise "
                    "copy all of it again."
                )
            yield index
            is_right = shard.index_crc in (None, index.crc)
        finally:
            if not is_right:
                self.store.forget(content)

    def _shards_at(self, location: str) -> list[Shard]:
        if is_url(location) and (is_chained(location) or (is_http(location) and "?" in location)):
            raise UsageError(
                f"{location.partition('?')[0]}: a dataset has several files, so its URL can have "
                "no query and cannot be chained. Give credentials in storage_options, and a cache "
                "as cache_dir."
            )
        folder, name = split(location)
        if name.endswith(".tar") and not Path(location).is_dir():
            index = Index(location, self.store)
            crc = index.crc if index.has_locators else None
            own, tar = supplement_of(location) if index.foreign else location, index.foreign
            return [Shard(own, index.count, index.filesize, index.sha256, (), crc, foreign=tar)]
        return read_manifest(folder if name == MANIFEST_NAME else location, self.store)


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


def expand(pattern: str) -> list[str]:
    if not is_url(pattern) and os.path.exists(pattern):  # noqa: PTH110 - Path raises on long names.
        return [pattern]
    try:
        return list(braceexpand(pattern, escape=False))
    except ValueError as error:
        raise UsageError(f"{pattern}: no such path, and its braces do not match.") from error


def each(
    read: Callable[[Item], Result], items: Sequence[Item], concurrently: bool
) -> Iterator[Result]:
    if not concurrently:
        yield from map(read, items)
        return
    step = 8 * _CONCURRENT_READS
    with ThreadPoolExecutor(_CONCURRENT_READS) as pool:
        for start in range(0, len(items), step):
            yield from pool.map(read, items[start : start + step])
