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
from wdsvid.shards.format.index import Index
from wdsvid.shards.format.rows import shared_key
from wdsvid.shards.format.sample import Sample, make_key
from wdsvid.shards.subset import Mask, Subset
from wdsvid.storage.cache import DiskCache
from wdsvid.storage.locations import Location, Locations, as_locations, is_http, parse_size
from wdsvid.storage.store import Store

_log = logging.getLogger("wdsvid")


class _DisplayedSample(Displayable, dict[str, Any]):
    """A sample that a notebook plays."""


class Dataset(Displayable):
    """Packed samples, by position, key or source path.

    Args:
        location: A folder or URL that `pack` wrote, a shard in one, a brace pattern of either, or
            a list of these.
        where: Keeps the samples that meet a condition, such as "frames >= 49".
        layers: Those to lay over the samples, by name, path or URL. A later one shadows an earlier.
        storage_options: For fsspec.
        timeout: Seconds that a request may go without progress.
        retries: Of a request that meets a passing fault.
        cache_dir: A local folder for what is read from URLs.
        cache_size: The most that it holds.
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
        """The samples' keys, in order of position."""
        return list(table_of(self._subset, ["key"])["key"])

    def table(self) -> dict[str, Any]:
        """The indexed facts, a column each and a row a sample, as `pandas.DataFrame` takes them."""
        facts = indexed_facts(self._subset)
        return table_of(self._subset, ("key", "source", "label", *facts, "people"))

    def split(
        self, fraction: float, *, seed: int = 0, by: Literal["source", "key"] = "source"
    ) -> tuple["Dataset", "Dataset"]:
        """Return a training set, and a validation set.

        A sample's side depends only on its name and `seed`, so adding data moves none across.

        Args:
            fraction: About how much is held out, from 0 to 1.
            seed: Another gives another split.
            by: "source" keeps the spans of one video on one side. "key" splits them, and keeps
                only the rows of one video and span together.
        """
        check_probability("fraction", fraction)
        check_choice("by", by, ("source", "key"))

        def sides(index: Index, present: Mask) -> list[Mask]:
            keys = map(shared_key if by == "key" else make_key, index.column(by))
            hashes = (hashlib.sha256(f"{seed}\0{key}".encode()) for key in keys)
            draws = np.frombuffer(b"".join(one.digest()[:4] for one in hashes), "<u4") / 2**32
            return [present & (draws >= fraction), present & (draws < fraction)]

        training, validation = copy.copy(self), copy.copy(self)
        training._subset, validation._subset = self._subset.divide(sides, 2)
        return training, validation

    def without(self, keys_or_positions: Iterable[str | int]) -> "Dataset":
        """Return the other samples.

        `keys_or_positions` may also be a boolean for each sample, true for those to leave out.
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
        """Return a `webdataset.DataPipeline` of lazy samples, with the fluid interface.

        Ranks and workers share the samples. Every pass draws anew, and `set_epoch` chooses one.

        Args:
            seed: With the epoch, it decides the order and every random draw.
            shuffle: False keeps the dataset's order.
            pipeline: Samples that these stages cannot use are left out. It does not run them:
                give them to `map` too.
            rank: This process's number among those that share the data; by default torch's.
            world_size: How many they are.
            process_group: A group to take the rank and the world size from.
            handler: As in webdataset, for samples that cannot be opened. By default they raise.
            prefetch: Samples whose bytes each worker fetches ahead; by default 16 from URLs.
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
        pieces = iter(np.split(kept, np.cumsum(self._subset.counts)))

        def choose(_: Index, present: Mask) -> list[Mask]:
            chosen = present.copy()
            chosen[present] = next(pieces)
            return [chosen]

        rest = copy.copy(self)
        (rest._subset,) = self._subset.divide(choose, 1)
        return rest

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
