"""The dataset that a pack appends to."""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from wdsvid.errors import Error, MissingFileError
from wdsvid.packing.output import REPORT_NAME
from wdsvid.shards.catalog import Catalog
from wdsvid.shards.manifest import Shard, manifest_of, read_manifest
from wdsvid.shards.sample import make_key
from wdsvid.sources.record import Record, Refusal
from wdsvid.storage.store import Store


class Existing:
    """With no `location`, there is none."""

    def __init__(self, location: str | None = None) -> None:
        self._location = location
        self._catalog = Catalog([location] if location else [], Store())
        self.shards: list[Shard] = [
            replace(one, location=one.location.removeprefix(f"{location}/"))
            for one in self._catalog.shards
        ]
        self.digest = hashlib.sha256(manifest_of(self.shards)).digest()
        numbers = (re.fullmatch(r"shard-(\d+)\.tar", one.location) for one in self.shards)
        self.next_shard = max((int(match[1]) + 1 for match in numbers if match), default=0)
        self._keys: set[str] = set()
        self._input_ids: set[str] = set()
        for index in self._catalog.indexes():
            self._keys.update(index.column("key"))
            self._input_ids.update(index.column("input_id"))
        self.refused: dict[str, list[Refusal]] = {}  # By source.
        with suppress(MissingFileError, LookupError, TypeError, ValueError):
            report = json.loads(Store().read(f"{location}/{REPORT_NAME}") if location else "")
            for one in report["refused"] + report["refused_before"]:
                self.refused.setdefault(one["source"], []).append(Refusal(**one))

    def is_outdated(self) -> bool:
        now = read_manifest(self._location, Store()) if self._location else []
        return now != self._catalog.shards

    def has_input(self, record: Record) -> bool:
        with suppress(Error):  # If it cannot be read, its worker will say why.
            return record.input_id() in self._input_ids
        return False

    def has_name(self, record: Record) -> bool:
        return make_key(record.name, record.span) in self._keys

    def check_classes(self, classes: Sequence[str]) -> None:
        """Labels that number the class folders shift when one is added."""
        seen: set[str] = set()
        for number, index in enumerate(self._catalog.indexes() if classes else ()):
            for row, text in enumerate(index.column("label")):
                if text in seen:
                    continue
                seen.add(text)
                name = self._catalog.read(number, row, self._catalog.open(number))["meta"].get(
                    "class"
                )
                label = json.loads(text)
                if name and type(label) is int and list(classes[label : label + 1]) != [name]:
                    raise Error(
                        f"label {label} is {name} in the dataset, but not among these class "
                        "folders. Give the same folders, or pack everything again with --overwrite."
                    )
