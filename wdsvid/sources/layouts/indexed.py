"""The folder that `wdsvid index -o` wrote, whose tars are elsewhere."""

from wdsvid.shards.catalog import Catalog
from wdsvid.shards.format.blocks import SUPPLEMENT_SUFFIX
from wdsvid.shards.format.manifest import MANIFEST_NAME
from wdsvid.shards.subset import Subset
from wdsvid.sources.layouts import datasets
from wdsvid.sources.record import Found, Source
from wdsvid.storage.store import Store


def recognises(source: Source) -> bool:
    names = source.inventory.folder(source.path).files if source.is_folder else []
    has_tars = any(name.endswith(".tar") for name in names)
    has_supplements = any(name.endswith(SUPPLEMENT_SUFFIX) for name in names)
    return MANIFEST_NAME in names and has_supplements and not has_tars


def find(source: Source) -> Found:
    source.inventory.reserved.add(str(source.path))
    return datasets.find(Subset(Catalog([str(source.path)], Store(), literal=True)))
