"""Giving a dataset that was packed from a subset of another its part of that one's layers."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from wdsvid.errors import UsageError
from wdsvid.packing.layers.folder import LayerFolder
from wdsvid.packing.layers.runs import Made, Run, RunReceipt, write_run
from wdsvid.packing.layers.writing import LayerJob, report
from wdsvid.shards.catalog import Catalog
from wdsvid.shards.format.facts import FIELD_KINDS
from wdsvid.shards.format.rows import row_key, shared_key
from wdsvid.shards.layers.index import CoverIndex, LayerRow
from wdsvid.shards.layers.layer import Layer
from wdsvid.shards.layers.manifest import NAME, Cover
from wdsvid.shards.layers.overlay import stand_in
from wdsvid.shards.subset import Subset
from wdsvid.storage.locations import split
from wdsvid.storage.store import Store


def check_can_copy(catalog: Catalog, is_transcoded: bool, is_task: bool) -> None:
    """Before anything is packed."""
    names = [*map(_name_of, catalog.layers)]
    for layer, name in zip(catalog.layers, names, strict=True):
        if not NAME.fullmatch(name) or names.count(name) > 1:
            raise UsageError(f"{layer.name}: its copy cannot be called {name}. Rename its folder.")
        if is_task:
            raise UsageError("tasks cannot copy layers. Use `ray`, or `workers`.")
        indexes = (CoverIndex(*one, catalog.store) for one in filter(None, layer.covers))
        if is_transcoded and any({FIELD_KINDS, "presence"} & {*one.names} for one in indexes):
            raise UsageError(
                f"the arrays and tracks of the layer {layer.name} might not fit re-encoded videos. "
                "Leave the layer out, and make it again afterwards."
            )


def copy_layers(
    subset: Subset, out: str, refused: Collection[str], overwrite: bool, quiet: bool
) -> None:
    """`refused` has the sources that were not packed."""
    if not subset.catalog.layers:
        return
    catalog, places, rows = Catalog([out], Store(), literal=True), {}, Counter[str]()
    for number, (index, mask) in enumerate(subset.masked_indexes()):
        keys, sources = index.column("key"), index.column("source")
        for row in (row for row in np.flatnonzero(mask).tolist() if sources[row] not in refused):
            key = shared_key(keys[row])  # The rows that are kept are numbered afresh.
            places[row_key(key, rows[key])] = number, row
            rows[key] += 1
    for depth, layer in enumerate(subset.catalog.layers):
        folder = LayerFolder.of(_name_of(layer), catalog)
        covered = {
            key: place for key, place in places.items() if subset.catalog.is_covered(depth, *place)
        }
        if covered:
            recipe = next(iter(layer.manifests.values())).recipe
            copier = _Copier(folder, subset.catalog, depth, catalog, covered)
            report(LayerJob(folder, catalog, recipe, overwrite, quiet).run(copier), quiet)


def _name_of(layer: Layer) -> str:
    return split(layer.name)[1]


@dataclass(frozen=True)
class _Copier:
    folder: LayerFolder
    old: Catalog
    depth: int
    new: Catalog
    places: dict[str, tuple[int, int]]  # By new key, the old shard's number and row.

    def runs(self, covers: Sequence[Cover | None], rows_of: Callable[[int], Any]) -> list[Run]:
        runs = []
        for number, index in enumerate(self.new.indexes()):
            kept, keys = rows_of(number), enumerate(index.column("key"))
            if rows := [row for row, key in keys if key in self.places and row not in kept]:
                runs.append(Run(number, self.new.shards[number], rows, None))
        return runs

    def make(
        self, runs: list[Run], scratch: Path, advance: Callable[[int], None]
    ) -> list[RunReceipt]:
        return [write_run(self.folder, scratch, run, self._samples(run, advance)) for run in runs]

    def _rows(self, number: int) -> dict[int, LayerRow]:
        cover = self.old.layers[self.depth].covers[number]
        return CoverIndex(*cover, self.old.store).rows() if cover else {}

    def _samples(self, run: Run, advance: Callable[[int], None]) -> Iterator[Made]:
        rows_of = lru_cache(maxsize=64)(self._rows)
        for row in run.rows:
            sample = self.new.read(run.number, row, self.new.open(run.number))
            key, video = sample["__key__"], sample["video"]
            number, old_row = self.places[key]
            stored = self.old.read_layer(self.depth, number, old_row, self.old.open(number))
            changes = stored.as_changes(video.media.video)
            changes.base, facts = changes.base and stand_in(sample), rows_of(number)[old_row].facts
            more: dict[str, Any] = {
                name: facts[name] for name in ("digest", "inputs") if name in facts
            }
            yield Made(
                row, key, sample["source"], changes, len(video), (video.width, video.height), more
            )
            advance(1)
