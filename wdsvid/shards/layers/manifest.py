"""A layer's manifest: how it was made, and its files for each base shard."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from wdsvid.errors import Error, UsageError, about
from wdsvid.shards.format.blocks import within
from wdsvid.shards.format.manifest import Shard, read_manifest
from wdsvid.shards.format.requirements import ALWAYS_REQUIRED, check_requirements
from wdsvid.storage.locations import Location, absolute, split
from wdsvid.storage.store import Store

LAYERS_FOLDER = "layers"
LAYER_MANIFEST = "wdsvid-layer.json"
JOURNAL = ".packing/layer.json"  # It is there while the layer is being written.
MAKE_AGAIN = "Copy the layer again, or make it again with `overwrite`."

NAME = re.compile(r"[A-Za-z0-9_-]{1,200}")


@dataclass(frozen=True)
class LayerFile:
    url: str
    filesize: int
    sha256: str

    @classmethod
    def of(cls, entry: dict[str, Any]) -> Self:
        return cls(_plain(entry["url"]), within(entry["filesize"], 0), str(entry["sha256"]))


@dataclass(frozen=True)
class Cover:
    """What a layer has for one base shard."""

    base_url: str
    base_sha256: str
    nsamples: int
    index: str
    index_crc: int
    tars: list[LayerFile]
    inputs: list[int | None]  # The `index_crc` of each layer that it was computed from.
    retired: list[str]  # Earlier indexes, which a running job may still read.

    @property
    def files(self) -> list[str]:
        return [self.index, *self.retired, *(tar.url for tar in self.tars)]


@dataclass(frozen=True)
class LayerManifest:
    recipe: dict[str, Any]
    covers: list[Cover] = field(default_factory=list)
    clip_fields: list[str] = field(default_factory=list)  # Those computed from a decoded clip.
    buckets: list[list[int]] = field(default_factory=list)  # Their heights, widths and frames.

    @property
    def files(self) -> list[str]:
        return [name for cover in self.covers for name in cover.files]

    def as_bytes(self) -> bytes:
        return json.dumps({"requires": ALWAYS_REQUIRED, **asdict(self)}, indent=1).encode() + b"\n"

    @classmethod
    def parse(cls, text: bytes, folder: str) -> Self:
        with about(f"{folder}/{LAYER_MANIFEST}"):
            try:
                given = json.loads(text)
                check_requirements(given["requires"])
                return cls(
                    dict(given["recipe"]),
                    [*map(_cover, given["covers"])],
                    [*map(str, given["clip_fields"])],
                    [[within(one, 1) for one in (h, w, n)] for h, w, n in given["buckets"]],
                )
            except Error:
                raise
            except (LookupError, TypeError, ValueError, RecursionError) as error:
                raise Error(f"it is damaged ({error}). {MAKE_AGAIN}") from error

    def covers_of(self, shards: Sequence[Shard], folder: str, store: Store) -> list[Cover | None]:
        """For each of `shards`. A layer of other data is refused."""
        by_digest = {cover.base_sha256: cover for cover in self.covers}
        found = [by_digest.get(shard.sha256) for shard in shards]
        digests = {shard.sha256 for shard in shards}
        # Another program's tar may change and be indexed again. It is then no longer covered.
        uncovered = (one for one in shards if one.sha256 not in by_digest and not one.foreign)
        bare = {split(one.location)[1] for one in uncovered}
        strays = (cover for cover in self.covers if cover.base_sha256 not in digests)
        is_related = any(found) or not by_digest.keys().isdisjoint(_siblings(shards, store))
        if not is_related or any(cover.base_url in bare for cover in strays):
            raise Error(
                f"{folder}: the layer was made for other data, or for this dataset before it was "
                "packed again. Name the right layer, or make it again with `overwrite`."
            )
        return found


def _siblings(shards: Sequence[Shard], store: Store) -> Iterator[str]:
    """The digests of all the shards of the datasets that these belong to."""
    for folder in {split(shard.location)[0] for shard in shards}:
        with suppress(Error):
            yield from (one.sha256 for one in read_manifest(folder, store))


def _cover(entry: dict[str, Any]) -> Cover:
    return Cover(
        str(entry["base_url"]),
        str(entry["base_sha256"]),
        within(entry["nsamples"], 1),
        _plain(entry["index"]),
        within(entry["index_crc"], 0),
        [*map(LayerFile.of, entry["tars"])],
        [one and within(one, 0) for one in entry["inputs"]],
        [*map(_plain, entry["retired"])],
    )


def is_layer_file(name: str) -> bool:
    """A manifest decides what is deleted, so it can name nothing else."""
    return bool(re.fullmatch(r"[\w .+=-]+-[0-9a-f]{12}\.(tar|wdsidx)", name))


def _plain(name: str) -> str:
    if not is_layer_file(name):
        raise ValueError(f"it lists {name!r}, which is no file of a layer")
    return name


def is_name(layer: Location) -> bool:
    """Whether a layer is given by its name, and not by a path or URL."""
    if not isinstance(layer, str | os.PathLike):
        raise UsageError(f"a layer is {layer!r}; give its name, or the path or URL of its folder.")
    if not isinstance(layer, str) or "/" in layer or os.sep in layer:
        return False
    if not NAME.fullmatch(layer):
        raise UsageError(
            f"a layer is called {layer!r}. Use letters, digits, _ and - for a name, or give the "
            "path of its folder, with a slash in it."
        )
    return True


def layer_folder(layer: Location, dataset_folder: str) -> str:
    if is_name(layer):
        return f"{dataset_folder}/{LAYERS_FOLDER}/{layer}"
    return absolute(os.fspath(layer))
