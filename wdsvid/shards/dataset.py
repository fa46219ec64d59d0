"""`Dataset`: random access to packed samples."""

import copy
import hashlib
import json
import logging
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import compress
from pathlib import Path
from typing import Any, Literal, overload
from unicodedata import normalize
from urllib.parse import urlsplit

import numpy as np

from wdsvid import streams
from wdsvid.display import Displayable
from wdsvid.errors import (
    Error,
    UsageError,
    about,
    check_choice,
    check_integer,
    check_probability,
    counted,
)
from wdsvid.shards.catalog import Catalog
from wdsvid.shards.conditions import Condition
from wdsvid.shards.format.blocks import parsing
from wdsvid.shards.format.facts import FACTS, TEXT_COLUMNS, people_with
from wdsvid.shards.format.rows import shared_key
from wdsvid.shards.format.sample import Sample, make_key
from wdsvid.shards.joined import JoinedIndex
from wdsvid.shards.subset import Mask, Subset
from wdsvid.storage.cache import DiskCache
from wdsvid.storage.locations import Location, Locations, as_locations, is_http, parse_size
from wdsvid.storage.store import Store

_log = logging.getLogger("wdsvid")


class _DisplayedSample(Displayable, dict[str, Any]):
    """A sample that a notebook plays."""


class Dataset(Displayable):
    """Packed samples, by position, key or source path.

    `dataset[0]`, `dataset[key]` and `dataset[source]` give a sample, of which nothing is decoded
    yet. A source path finds a sample only if it has no other spans or rows. A slice, such as
    `dataset[:100]`, is a dataset too. A sample is a dict with these keys:

    - `__key__` is a unique name, made from the source path, the span and the row.
    - `source` is the input's relative path.
    - `span` is None, or has the `unit`, `start` and `end` of the part of the input that this is.
    - `video` is a `Video`. In a sample of flow or sound alone it has times but no pictures, and a
      still has one frame.
    - `tracks` maps the id of each person or other object to its parts.
    - `caption` is text, which is empty if there is none.
    - `label` is an integer, a list of integers, text or None.
    - `meta` is a dict of the other values that were packed.
    - `fields` maps the name of each further video, image or array to it.

    Args:
        location: A folder that `pack` wrote, a shard in one, a brace pattern such as
            "shards/shard-{000000..000009}.tar", or a list of these. Any may be a URL.
        where: A condition that the samples must meet, such as "frames >= 49 and has_audio". It is
            answered from the indexes. docs/reading.md lists the facts that it can name.
        layers: The layers to lay over the samples, by name, path or URL. A later one shadows an
            earlier one, sample by sample and value by value.
        storage_options: Options that are passed to fsspec, such as credentials, endpoints and
            headers.
        timeout: The seconds that a request may take without a byte over HTTP, or for a piece of up
            to 2 MiB elsewhere. Back ends that are not asynchronous keep their own time-outs.
        retries: How many failures in a row, with no progress, are tried again before a request is
            given up.
        cache_dir: A local folder that keeps what is read from URLs. All processes of a machine can
            share it. By default there is no cache.
        cache_size: The most that the cache holds, in bytes or as text such as "200GB". The least
            recently used pages go when it is full.

    Examples:
        >>> dataset = wdsvid.Dataset("shards", where="frames >= 49 and label == 1")
        >>> len(dataset), dataset[0]["source"], len(dataset[0]["video"])
        (2, 'walk_1.mp4', 72)
    """

    def __init__(
        self,
        location: Locations,
        where: str | None = None,
        *,
        layers: Locations = (),
        storage_options: Mapping[str, Any] | None = None,
        timeout: float = Store.timeout,
        retries: int = Store.retries,
        cache_dir: Location | None = None,
        cache_size: int | str = "20GB",
    ) -> None:
        condition = None if where is None else Condition(where)
        locations = as_locations(location)
        if not locations:
            raise UsageError("the list of datasets is empty. Give at least one folder or shard.")
        check_integer("retries", retries, 0)
        if not timeout > 0:
            raise UsageError(f"timeout is {timeout!r}; give a number of seconds above 0.")
        cache, cache_bytes = None, parse_size(cache_size, "cache_size")
        if cache_dir is not None:
            cache = DiskCache(Path(cache_dir).expanduser().absolute(), cache_bytes)
        store = Store(dict(storage_options or {}), timeout, retries, cache)
        layers = [layers] if isinstance(layers, str | os.PathLike) else list(layers)
        if any(urlsplit(one).password for one in map(str, [*locations, *layers]) if is_http(one)):
            raise UsageError(
                "a URL has a password in it, which messages and logs would show. Give it as "
                'storage_options={"headers": {"Authorization": ...}}.'
            )

        self._name = ", ".join(locations[:3]) + ", ..." * (len(locations) > 3)
        self._positions: dict[str, list[int]] | None = None
        self._subset = Subset(Catalog(locations, store, layers=layers))
        self._note_uncovered()
        if condition:
            (self._subset,) = self._subset.divide(
                lambda index, _: [condition.holds(index.column, index.count)], 1
            )
            condition.check_names()

    def _note_uncovered(self) -> None:
        for layer in self._subset.catalog.layers:
            covered = sum(cover.nsamples for _, cover in filter(None, layer.covers))
            if covered < len(self):
                _log.warning(
                    "wdsvid: the layer %s lacks %s of %s, which keep the base's values.",
                    *(layer.name, len(self) - covered, counted(len(self), "sample")),
                )

    def __len__(self) -> int:
        return len(self._subset)

    def keys(self) -> list[str]:
        """List the samples' keys, from the indexes.

        Returns:
            The key of each sample, in order of position.
        """
        return list(table_of(self._subset, ["key"])["key"])

    def table(self) -> dict[str, Any]:
        """Give the indexed facts as a table, without reading any sample.

        Returns:
            A dict of columns with a row for each sample, as `pandas.DataFrame` takes it. The
            columns are the facts of conditions, except `has`, `people_with`, `objects` and `meta`.

        Examples:
            >>> dataset.table()["duration"].tolist()
            [3.0, 3.0, 3.0, 3.0]
        """
        facts = indexed_facts(self._subset)
        return table_of(self._subset, ("key", "source", "label", *facts, "people"))

    def split(
        self, fraction: float, *, seed: int = 0, by: Literal["source", "key"] = "source"
    ) -> tuple["Dataset", "Dataset"]:
        """Divide the samples into a training set and a validation set.

        A sample's side depends only on its name and `seed`, so adding data, or filtering it, moves
        none across. The rows of a video always stay together.

        Args:
            fraction: About how much is held out for validation, from 0 to 1.
            seed: Another seed gives another split.
            by: "source" keeps the spans of one video on one side. "key" lets them fall on different
                sides.

        Returns:
            The training set and the validation set, each a `Dataset`.

        Examples:
            >>> training, validation = dataset.split(0.25)
            >>> len(training) + len(validation)
            4
        """
        check_probability("fraction", fraction)
        check_choice("by", by, ("source", "key"))

        def sides(index: JoinedIndex, present: Mask) -> list[Mask]:
            keys = map(shared_key if by == "key" else make_key, index.column(by))
            hashes = (hashlib.sha256(f"{seed}\0{key}".encode()) for key in keys)
            draws = np.frombuffer(b"".join(one.digest()[:4] for one in hashes), "<u4") / 2**32
            return [present & (draws >= fraction), present & (draws < fraction)]

        training, validation = self._subset.divide(sides, 2)
        return with_subset(self, training), with_subset(self, validation)

    def without(self, keys_or_positions: Iterable[str | int]) -> "Dataset":
        """Leave some samples out.

        Args:
            keys_or_positions: The keys, source paths or positions of the samples to leave out. It
                may also be a boolean for each sample, which is true for those to leave out.

        Returns:
            A `Dataset` of the other samples, in the same order.

        Examples:
            >>> dataset.without([0, "walk_3.mp4"]).table()["source"]
            ['walk_1.mp4', 'walk_2.mp4']
        """
        given = keys_or_positions
        given = (
            given.tolist()
            if hasattr(given, "tolist")
            else [given]
            if isinstance(given, str)
            else [*given]
        )
        kept = np.ones(len(self), bool)
        if not any(isinstance(one, bool | np.bool_) for one in given):
            kept[[self._position_of(one) for one in given]] = False
        elif len(given) == len(self) and np.asarray(given).dtype == bool:
            kept = ~np.asarray(given)
        else:
            raise UsageError(f"a mask needs a boolean for each of the {len(self)} samples.")
        return self._only(kept)

    def stream(
        self,
        seed: int = 0,
        shuffle: bool = True,
        *,
        pipeline: Iterable[Callable[[Sample], Sample]] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        process_group: Any = None,
        handler: Callable[[Exception], bool] | None = None,
        prefetch: int | None = None,
    ) -> Any:
        """Begin a webdataset pipeline with these samples, in place of `WebDataset` and `Parse`.

        A pass gives every sample once, over all ranks and workers. Each is as `dataset[i]` gives
        it, with a `__seed__` for the stages' draws. Every pass has another order and other draws,
        and the stream's `set_epoch(epoch)` chooses those of a `Loader` with that seed and epoch.

        Args:
            seed: With the epoch, it decides the order and every random draw. Give all ranks the
                same.
            shuffle: Whether to shuffle the whole dataset, so that no buffer is needed. False keeps
                its order.
            pipeline: Stages whose order is checked. Samples that they cannot use are left out, with
                a warning, and counted in the stream's `left_out`. They are not run, so give them to
                `map` too.
            rank: This process's number among those that share the data. By default it is torch's,
                or without a process group the variable `RANK`.
            world_size: How many processes share the data. By default it is torch's, or the variable
                `WORLD_SIZE`. 1 gives a process everything.
            process_group: A group to take the rank and the world size from.
            handler: A function, such as `wdsvid.warn_and_skip`, that gets the error of a sample
                that cannot be opened. By default that is raised. Errors of stages go to `map`'s own
                handler.
            prefetch: The number of samples whose bytes each worker fetches ahead. By default it is
                16 from URLs, and none from files. Give it for a network file system.

        Returns:
            A `webdataset.DataPipeline` with the fluid interface. Its `map` also takes a list of
            stages, its `shuffle` follows the seed and the epoch, and its `batched` gives a list for
            values that cannot be stacked.

        Examples:
            >>> pipeline = [stages.SampleClip(8), stages.Resize(64, 64), stages.Decode()]
            >>> batches = dataset.stream(pipeline=pipeline).map(pipeline).batched(4)
            >>> [batch["video"].shape for batch in batches]
            [torch.Size([4, 8, 3, 64, 64])]
        """
        return streams.make(
            self,
            seed=seed,
            shuffle=shuffle,
            pipeline=pipeline,
            rank=rank,
            world_size=world_size,
            process_group=process_group,
            handler=handler,
            prefetch=prefetch,
        )

    def _only(self, kept: Mask) -> "Dataset":
        starts = np.append(0, np.cumsum(self._subset.counts))

        def choose(index: JoinedIndex, present: Mask) -> list[Mask]:
            chosen = present.copy()
            chosen[present] = kept[starts[index.numbers.start] : starts[index.numbers.stop]]
            return [chosen]

        return with_subset(self, self._subset.divide(choose, 1)[0])

    @overload
    def __getitem__(self, key_or_position: str | int) -> Sample: ...

    @overload
    def __getitem__(self, key_or_position: slice) -> "Dataset": ...

    def __getitem__(self, key_or_position: str | int | slice) -> "Sample | Dataset":
        if isinstance(key_or_position, slice):
            if (key_or_position.step or 1) < 0:
                raise UsageError("a dataset keeps its order, so a slice cannot run backwards.")
            kept = np.zeros(len(self), bool)
            kept[key_or_position] = True
            return self._only(kept)
        catalog = self._subset.catalog
        number, row = self._subset.locate(self._position_of(key_or_position))
        return _DisplayedSample(catalog.read(number, row, catalog.open(number)))

    def __iter__(self) -> Iterator[Sample]:
        return (self[position] for position in range(len(self)))

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and bool(self._positions_of(key))

    def __repr__(self) -> str:
        samples, shards = counted(len(self), "sample"), counted(len(self._subset.counts), "shard")
        return f"<Dataset {self._name}: {samples} in {shards}>"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_positions": None}

    def _positions_of(self, name: str) -> list[int]:
        if self._positions is None:
            positions: dict[str, list[int]] = {}
            for names in table_of(self._subset, ("key", "source")).values():
                for position, one in enumerate(names):
                    positions.setdefault(one, []).append(position)
            self._positions = positions
        # File systems and keyboards compose accents differently.
        forms = name, normalize("NFC", name), normalize("NFD", name), name.replace("\\", "/")
        return next((self._positions[form] for form in forms if form in self._positions), [])

    def _position_of(self, key: str | int) -> int:
        if not isinstance(key, str):
            position = operator.index(key)
            if not -len(self) <= position < len(self):
                raise IndexError(f"{self._name}: no position {position} among {len(self)} samples.")
            return position % len(self)
        positions = self._positions_of(key)
        if not positions:
            raise KeyError(f"{self._name}: no sample has the key or source {key!r}. See keys().")
        if len(positions) > 1:
            raise Error(f"{self._name}: {key} is at positions {positions}. Ask for one of those.")
        return positions[0]


def indexed_facts(subset: Subset) -> list[str]:
    """The indexes of the first release lack some."""
    shards = subset.catalog.shards
    oldest = next((n for n, one in enumerate(shards) if one.index_crc is None), None)
    return list(FACTS if oldest is None else filter(subset.catalog.index(oldest).has, FACTS))


def table_of(subset: Subset, names: Iterable[str]) -> dict[str, Any]:
    pieces: dict[str, list[Any]] = {name: [] for name in names}
    for index, mask in subset.masked_indexes():
        with about(index.shard), parsing("index"):
            for name, its in pieces.items():
                column = people_with(index.column, ()) if name == "people" else index.column(name)
                if isinstance(column, np.ndarray):  # Signed, so that arithmetic does not wrap.
                    its.append(
                        column[mask].astype(np.int64 if column.dtype.kind == "u" else column.dtype)
                    )
                else:
                    its += map(json.loads if name == "label" else str, compress(column, mask))
    return {
        name: its if name in TEXT_COLUMNS else np.concatenate(its) for name, its in pieces.items()
    }


def subset_of(dataset: Dataset) -> Subset:
    """This is for the loader, and keeps `Dataset`'s public surface small."""
    return dataset._subset


def with_subset(dataset: Dataset, subset: Subset) -> Dataset:
    other = copy.copy(dataset)
    other._subset = subset
    return other
