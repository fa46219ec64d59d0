"""Listing a dataset's layers, and checking every byte of one."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rich.filesize import decimal

from wdsvid.errors import Error, UnavailableError, counted
from wdsvid.shards.catalog import Catalog
from wdsvid.shards.layers.index import CoverIndex, in_layer
from wdsvid.shards.layers.layer import Layer
from wdsvid.shards.layers.manifest import LAYERS_FOLDER, MAKE_AGAIN, NAME, Cover
from wdsvid.storage.locations import Location, split
from wdsvid.storage.paths import listing, path_of, reading, stamp_of
from wdsvid.storage.ranges import File, FileBytes, sha256_of
from wdsvid.storage.store import Store


@dataclass(frozen=True)
class LayerFacts:
    name: str
    samples: int = 0
    size_bytes: int = 0
    recipe: dict[str, Any] | None = None
    problem: str = ""  # Why it cannot be opened.

    def __str__(self) -> str:
        if self.recipe is None:
            return f"{self.name}: {self.problem}"
        version = f", version {self.recipe['version']}" if self.recipe.get("version") else ""
        return (
            f"{self.name}: {counted(self.samples, 'sample')} ({decimal(self.size_bytes)}), "
            f"from {self.recipe.get('maker')}{version}"
        )


def layer_names(catalog: Catalog) -> list[str]:
    """Those in the dataset's folders. A web server may list none."""
    names = set()
    for folder in {split(shard.location)[0] for shard in catalog.shards}:
        with suppress(Error):
            names.update(listing(path_of(f"{folder}/{LAYERS_FOLDER}"), catalog.store)[0])
    return sorted(filter(NAME.fullmatch, names))


def layers_of(catalog: Catalog) -> Iterator[LayerFacts]:
    opened = {layer.name: layer for layer in catalog.layers}
    for name in dict.fromkeys([*layer_names(catalog), *opened]):
        try:
            layer = opened.get(name) or Layer.open(name, catalog.shards, catalog.store)
        except UnavailableError:
            raise
        except Error as error:
            yield LayerFacts(name, problem=str(error))
            continue
        covers = [cover for _, cover in filter(None, layer.covers)]
        size = sum(tar.filesize for cover in covers for tar in cover.tars)
        recipe = next(iter(layer.manifests.values())).recipe
        yield LayerFacts(name, sum(cover.nsamples for cover in covers), size, recipe)


def covers_to_check(catalog: Catalog, layer: Location) -> list[tuple[str, Cover]]:
    return [*filter(None, Layer.open(layer, catalog.shards, catalog.store).covers)]


def cover_problems(found: tuple[str, Cover]) -> list[str]:
    """The manifest has a digest of each file, so nothing need be parsed to be sure of it."""
    (folder, cover), problems = found, []
    try:
        CoverIndex(folder, cover, Store()).rows()
    except Error as error:
        problems.append(str(error))
    for tar in cover.tars:
        location = f"{folder}/{tar.url}"
        try:
            with in_layer(location), reading(location):
                if sha256_of(FileBytes(File(location), 0, stamp_of(location).size)) != tar.sha256:
                    raise Error(f"it fails its checksum. {MAKE_AGAIN}")
        except Error as error:
            problems.append(str(error))
    return problems
