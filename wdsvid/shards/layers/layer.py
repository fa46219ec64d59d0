"""`Layer`: one that is open, beside the base shards that it covers."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from wdsvid.errors import Error, MissingFileError, UnavailableError
from wdsvid.shards.format.field_members import FIELDS_MEMBER
from wdsvid.shards.format.manifest import Shard
from wdsvid.shards.format.sample import sample_name
from wdsvid.shards.format.tar_members import Places, members_at
from wdsvid.shards.layers.index import in_layer, placed_in
from wdsvid.shards.layers.manifest import (
    JOURNAL,
    LAYER_MANIFEST,
    Cover,
    LayerManifest,
    is_name,
    layer_folder,
)
from wdsvid.shards.layers.members import LayerSample
from wdsvid.storage.locations import Location, is_url, split
from wdsvid.storage.ranges import File
from wdsvid.storage.store import Store

_CHEAP_BYTES = 64 << 10  # Fetching so many in vain is quicker than another request.
_HEADER_BYTES = 2048  # They reach the header of the first array.


@dataclass(frozen=True)
class Layer:
    name: str  # As it was given.
    manifests: dict[str, LayerManifest]  # By folder. Each of a dataset's folders has its own.
    covers: list[tuple[str, Cover] | None]  # For each base shard, with its folder.

    @classmethod
    def open(cls, layer: Location, shards: Sequence[Shard], store: Store) -> "Layer":
        numbers: dict[str, list[int]] = {}
        for number, shard in enumerate(shards):
            numbers.setdefault(layer_folder(layer, split(shard.location)[0]), []).append(number)
        manifests = {folder: read_layer_manifest(folder, store) for folder in numbers}
        covers: list[tuple[str, Cover] | None] = [None] * len(shards)
        for folder, its in numbers.items():
            found = manifests[folder].covers_of([shards[n] for n in its], folder, store)
            for number, cover in zip(its, found, strict=True):
                covers[number] = (folder, cover) if cover else None
        return cls(str(layer) if is_name(layer) else layer_folder(layer, ""), manifests, covers)

    @property
    def clip_fields(self) -> set[str]:
        return {name for one in self.manifests.values() for name in one.clip_fields}

    def read(
        self, number: int, key: str, packed: bytes, payer: File, wanted: Collection[str]
    ) -> LayerSample:
        """`packed` is the sample's item in a page of the index."""
        found = self.covers[number]
        assert found
        folder, cover = found
        with in_layer(f"{folder}/{cover.index}"):
            placed = placed_in(packed)
            tar = cover.tars[placed.tar]
        file = File(f"{folder}/{tar.url}", payer.store, tar.sha256, payer=payer)
        subject = sample_name(file.location, key)
        with in_layer(subject):
            file.prefetch(*_first_read(placed.places, wanted, is_url(folder)))
        return LayerSample(subject, key, members_at(file, placed.places), placed.crc)


def _first_read(places: Places, wanted: Collection[str], is_remote: bool) -> tuple[int, int]:
    """The descriptions; and from afar the `wanted` arrays too, if little else lies between."""
    start, described = places["json"][0], sum(places.get(FIELDS_MEMBER, places["json"]))
    arrays = [places[one] for name in wanted if (one := f"{name}.safetensors") in places]
    stop, needed = max(map(sum, arrays), default=described), sum(size for _, size in arrays)
    is_worth_it = is_remote and stop - described < 1.2 * needed + _CHEAP_BYTES
    return start, stop if is_worth_it else min(stop, described + _HEADER_BYTES)


def read_layer_manifest(folder: str, store: Store) -> LayerManifest:
    try:
        return LayerManifest.parse(store.read(f"{folder}/{LAYER_MANIFEST}"), folder)
    except MissingFileError as error:
        with suppress(MissingFileError, UnavailableError):
            store.read(f"{folder}/{JOURNAL}", 0, 1)
            raise Error(
                f"{folder}: the layer is unfinished. Run what was making it again, and it "
                "continues where it stopped."
            ) from error
        raise Error(
            f"{folder}: there is no finished layer there. `wdsvid layer list` shows a dataset's."
        ) from error
