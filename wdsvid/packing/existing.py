"""The dataset that a pack appends to."""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from wdsvid.annotations.tracks import every_part
from wdsvid.errors import Error, MissingFileError, UnavailableError, UsageError
from wdsvid.packing.fields import field_digests
from wdsvid.packing.output import REPORT_NAME
from wdsvid.shards.catalog import Catalog
from wdsvid.shards.format.manifest import Shard, manifest_of, read_manifest
from wdsvid.shards.format.sample import Sample, make_key
from wdsvid.sources.origins import Images
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.parsing.values import as_meta
from wdsvid.sources.record import Details, Record, Refusal
from wdsvid.storage.store import Store

Digests = dict[str, str]


class Meeting(NamedTuple):
    is_packed: bool
    objection: str


class Existing:
    """With no `location`, there is none."""

    def __init__(self, location: str | None = None, encoding: str | None = None) -> None:
        self._location, self._encoding = location, encoding
        self._catalog = Catalog([location] if location else [], Store(), literal=True)
        self.shards: list[Shard] = [
            replace(one, location=one.location.removeprefix(f"{location}/"))
            for one in self._catalog.shards
        ]
        self.digest = hashlib.sha256(manifest_of(self.shards)).digest()
        numbers = (re.fullmatch(r"shard-(\d+)\.tar", one.location) for one in self.shards)
        self.next_shard = max((int(match[1]) + 1 for match in numbers if match), default=0)
        self._keys: set[str] = set()
        self._rows: dict[str, tuple[tuple[int, int], ...]] = {}  # By input id.
        for number, index in enumerate(self._catalog.indexes()):
            self._keys.update(index.column("key"))
            for row, input_id in enumerate(index.column("input_id")):
                self._rows[input_id] = (*self._rows.get(input_id, ()), (number, row))
        self.refused: dict[str, list[Refusal]] = {}  # By source.
        with suppress(MissingFileError, LookupError, TypeError, ValueError):
            report = json.loads(Store().read(f"{location}/{REPORT_NAME}") if location else "")
            for one in report["refused"] + report["refused_before"]:
                self.refused.setdefault(one["source"], []).append(Refusal(**one))

    def is_outdated(self) -> bool:
        now = read_manifest(self._location, Store()) if self._location else []
        return now != self._catalog.shards

    def meet(self, record: Record) -> Meeting:
        """Whether the dataset has this input, and if it cannot be added, why."""
        try:
            rows = self._rows.get(record.input_id(), ())
        except (UnavailableError, UsageError):
            raise
        except Error:
            rows = ()  # If it is new, its worker will say what is wrong.
        key = make_key(record.name, record.span)
        own = [one for one in rows if self._catalog.locate(*one).key == key]
        try:
            changes = self._changes(record, own or rows) if rows else None
        except (UnavailableError, UsageError):
            raise
        except Error as error:
            return Meeting(False, f"it cannot be compared with the one that is packed: {error}")
        if changes:
            return Meeting(
                False,
                f"it is already packed, with another {' and '.join(changes)}, and --append changes "
                "no sample. Pack everything again with --overwrite.",
            )
        if changes is None and key in self._keys:
            return Meeting(
                False,
                "the dataset already has another file of this name. Rename it, or give a folder "
                "higher up, so that their paths differ.",
            )
        return Meeting(changes is not None, "")

    def _changes(self, record: Record, rows: Sequence[tuple[int, int]]) -> list[str] | None:
        """How it differs from the nearest of these samples. None if it is none of them."""
        details = record.read_details(TextReader(self._encoding))
        digests, nearest = record.input_digests(details) | field_digests(details.fields), None
        for row in rows:
            sample, packed = self._catalog.input_of(*row)
            if _has_same_images(record, digests, sample, packed):
                changes = _differences(record, details, digests, sample, packed)
                if not changes:
                    return []
                nearest = min(nearest or changes, changes, key=len)
        return nearest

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


def _has_same_images(record: Record, digests: Digests, sample: Sample, packed: Digests) -> bool:
    if "images" in packed and "images" in digests:
        return packed["images"] == digests["images"]
    # The first release kept no digests. One path is then the other, named from higher up.
    longer, shorter = sorted((f"/{record.name}", f"/{sample['source']}"), key=len, reverse=True)
    return not isinstance(record.origin, Images) or longer.endswith(shorter)


def _differences(
    record: Record, details: Details, digests: Digests, sample: Sample, packed: Digests
) -> list[str]:
    media = sample["video"].media
    parts = {(person, name) for person, name, _ in every_part(sample["tracks"])}
    said = {"caption": details.caption, "label": details.label, "meta": as_meta(details.meta)}
    if isinstance(said["meta"], dict) and "class" in said["meta"]:
        # A tree of classes names its split only when it is packed with the others.
        said["meta"].pop("split", None)
        said["meta"] |= {key: value for key, value in sample["meta"].items() if key == "split"}
    differs = {
        name: json.dumps(value, sort_keys=True) != json.dumps(sample[name], sort_keys=True)
        for name, value in said.items()
    }
    # Without digests, only what has come or gone shows.
    differs["tracks"] = parts != {(draft.person, draft.part) for draft in details.drafts}
    differs["sound"] = bool(record.sound and record.sound.size() and not media.audio)
    differs["flow"] = bool(record.flow and not media.flow)
    differs |= {
        name: packed[name] != digests[name]
        for name in differs
        if name in packed and name in digests
    }
    fields = sorted(name for name in {*packed, *digests} if name.startswith("field "))
    differs |= {name: packed.get(name) != digests.get(name) for name in fields}
    return ["set of tracks" if name == "tracks" else name for name in differs if differs[name]]
