"""The manifest, which lists a dataset's shards, and the dataset card."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from wdsvid.errors import Error, MissingFileError, about
from wdsvid.shards.format.blocks import parsing, within
from wdsvid.shards.format.field_lookup import fields_location
from wdsvid.shards.format.fields_tar import TarFile
from wdsvid.shards.format.foreign import ForeignTar
from wdsvid.shards.format.index import MOST_SAMPLES
from wdsvid.shards.format.sample import FORMAT_VERSION, MEMBERS
from wdsvid.storage.locations import is_chained, is_url
from wdsvid.storage.store import Store

MANIFEST_NAME = "wdsvid.json"
CARD_NAME = "README.md"
# A manifest has no `requires`, and a reader that knows no rows would miscount its samples.
_VERSION_WITH_ROWS = 2
_VERSION_WITH_FOREIGN = 3

CARD = """\
---
configs:
- config_name: default
  data_files:
  - split: train
    path: "*.tar"
tags:
- video
- webdataset
- wdsvid
---

# Video dataset

WebDataset shards in the wdsvid format. `wdsvid.json` lists them.

```python
import wdsvid

dataset = wdsvid.Dataset("path/to/this/folder")
first_frame = dataset[0]["video"][0]
```
"""


@dataclass(frozen=True)
class Shard:
    location: str
    count: int
    size: int
    sha256: str
    transcodes: tuple[str, ...] = ()  # As JSON, the settings that its videos were re-encoded with.
    index_crc: int | None = None  # The first release has none, and no locators in its indexes.
    fields: TarFile | None = None
    further_rows: int = 0  # How many of `count` share the members of an earlier sample.
    foreign: ForeignTar | None = None  # The tar that this is the supplement of.

    @property
    def tars(self) -> dict[str, TarFile]:
        """By location, in the order in which they are put in place."""
        fields = {fields_location(self.location): self.fields} if self.fields else {}
        return fields | {self.location: TarFile(self.size, self.sha256)}


def manifest_of(shards: Sequence[Shard]) -> bytes:
    """Each shard's location must be its name in the dataset's folder."""
    transcodes = sorted({text for shard in shards for text in shard.transcodes})
    has_rows = any(shard.further_rows for shard in shards)
    head = {
        "__kind__": "wids-shard-index-v1",
        "wids_version": 1,
        "wdsvid_version": _VERSION_WITH_ROWS if has_rows else FORMAT_VERSION,
    }
    if any(shard.foreign for shard in shards):  # Supplements are of no use to wids.
        head = {"wdsvid_version": _VERSION_WITH_FOREIGN}
    manifest = {
        **head,
        "members": MEMBERS,
        "transcode": [*map(json.loads, transcodes)],
        "shardlist": [
            {"url": one.location, "nsamples": one.count - one.further_rows}  # As wids counts.
            | ({"nrows": one.count} if one.further_rows else {})
            | {"filesize": one.size, "sha256": one.sha256}
            | ({} if one.index_crc is None else {"index_crc": one.index_crc})
            | _fields_entry(one)
            | _foreign_entry(one.foreign)
            for one in shards
        ],
    }
    return json.dumps(manifest, indent=1).encode() + b"\n"


def _fields_entry(shard: Shard) -> dict[str, Any]:
    if not (tar := shard.fields):
        return {}
    url = fields_location(shard.location)
    return {"fields": {"url": url, "filesize": tar.size, "sha256": tar.sha256}}


def _foreign_entry(tar: ForeignTar | None) -> dict[str, Any]:
    return {"foreign": {"url": tar.location, **tar.as_entry()}} if tar else {}


def _foreign(folder: str, entry: dict[str, Any]) -> ForeignTar:
    url = entry["url"]
    if not url.startswith("/") and (not is_url(url) or is_chained(url)):
        url = f"{folder}/{check_shard_name(url)}"
    return ForeignTar.of(url, entry)


def read_manifest(folder: str, store: Store) -> list[Shard]:
    location = f"{folder}/{MANIFEST_NAME}"
    try:
        text = store.read(location)
    except MissingFileError as error:
        raise Error(
            f"{folder}: there is no {MANIFEST_NAME} there, so it is not a finished dataset. "
            "Check the path: give the folder that `wdsvid pack` wrote; if that was stopped, "
            "run it again. For tars that another program wrote, run `wdsvid index` on their folder."
        ) from error
    with about(location), parsing("content"):
        manifest = json.loads(text)
        if manifest["wdsvid_version"] not in range(FORMAT_VERSION, _VERSION_WITH_FOREIGN + 1):
            raise Error(
                f"it is in format {manifest['wdsvid_version']}, and this version reads formats "
                f"up to {_VERSION_WITH_FOREIGN}. Upgrade wdsvid."
            )
        transcodes = tuple(map(json.dumps, manifest["transcode"]))
        return [_shard(folder, entry, transcodes) for entry in manifest["shardlist"]]


def _shard(folder: str, entry: dict[str, Any], transcodes: tuple[str, ...]) -> Shard:
    stored = within(entry["nsamples"], 1, MOST_SAMPLES)
    count = within(entry.get("nrows", stored), stored, MOST_SAMPLES)
    return Shard(
        f"{folder}/{check_shard_name(entry['url'])}",
        count,
        within(entry["filesize"], 0),
        str(entry["sha256"]),
        transcodes,
        within(entry["index_crc"], 0) if "index_crc" in entry else None,
        TarFile(within(entry["fields"]["filesize"], 0), str(entry["fields"]["sha256"]))
        if "fields" in entry
        else None,
        count - stored,
        _foreign(folder, entry["foreign"]) if "foreign" in entry else None,
    )


def check_shard_name(url: str) -> str:
    # Servers decode %2e%2e, and fsspec gives meanings to ":" and "?", so only plain names will do.
    if not re.fullmatch(r"[\w .+=/-]+", url) or {"", ".."} & set(url.split("/")):
        raise Error(f"it lists {url!r}, which could lie outside the dataset. Use plain names.")
    return url
