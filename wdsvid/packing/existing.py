"""The dataset that a pack appends to."""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from wdsvid.annotations.tracks import every_part
from wdsvid.errors import Error, MissingFileError, UnavailableError, UsageError, counted
from wdsvid.packing.fields import field_digests
from wdsvid.packing.output import REPORT_NAME
from wdsvid.packing.rows import value_digest
from wdsvid.shards.catalog import Catalog
from wdsvid.shards.format.manifest import Shard, manifest_of, read_manifest
from wdsvid.shards.format.rows import SampleRow
from wdsvid.shards.format.sample import Sample, input_of, make_key, read_rows
from wdsvid.shards.format.tar_members import members_at
from wdsvid.sources.origins import Images
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.parsing.values import as_meta
from wdsvid.sources.record import Details, Record, Refusal
from wdsvid.storage.store import Store

Digests = dict[str, str]
Place = tuple[int, int]  # A shard's number, and that of a video's first row in its index.
RowDigests = tuple[bytes, ...]  # Of a caption, label and meta as they are compared; and of all.

_LAYERS_CHANGE = {*SampleRow._fields, "set of tracks"}


class Meeting(NamedTuple):
    """`matches` has the packed videos that a record may be, and how what is stored once differs."""

    objection: str = ""
    matches: Sequence[tuple[Place, Sequence[str]]] = ()
    row: RowDigests = ()


class Existing:
    """With no `location`, there is none."""

    def __init__(self, location: str | None = None, encoding: str | None = None) -> None:
        self._location, self._reader = location, TextReader(encoding)
        self._catalog = Catalog([location] if location else [], Store(), literal=True)
        self.shards: list[Shard] = [
            replace(one, location=one.location.removeprefix(f"{location}/"))
            for one in self._catalog.shards
        ]
        self.digest = hashlib.sha256(manifest_of(self.shards)).digest()
        numbers = (re.fullmatch(r"shard-(\d+)\.tar", one.location) for one in self.shards)
        self.next_shard = max((int(match[1]) + 1 for match in numbers if match), default=0)
        self._keys: set[str] = set()
        self._places: dict[str, tuple[Place, ...]] = {}  # By input id.
        for number, index in enumerate(self._catalog.indexes()):
            keys, input_ids = index.column("key"), index.column("input_id")
            for row in (index.column("row") == 0).nonzero()[0].tolist():
                self._keys.add(keys[row])
                known = self._places.get(input_ids[row], ())
                self._places[input_ids[row]] = (*known, (number, row))
        self._packed_rows: dict[Place, list[RowDigests]] = {}
        self._met: dict[tuple[str, str], list[Meeting]] = {}  # By source and title.
        self._input_at = lru_cache(maxsize=256)(self._read_input)
        self.refused: dict[str, list[Refusal]] = {}  # By source.
        with suppress(MissingFileError, LookupError, TypeError, ValueError):
            report = json.loads(Store().read(f"{location}/{REPORT_NAME}") if location else "")
            for one in report["refused"] + report["refused_before"]:
                self.refused.setdefault(one["source"], []).append(Refusal(**one))

    def is_outdated(self) -> bool:
        now = read_manifest(self._location, Store()) if self._location else []
        return now != self._catalog.shards

    def meet(self, record: Record) -> Meeting:
        """Whether the dataset has this input's video, or why the input cannot be added."""
        try:
            places = self._places.get(record.input_id(), ())
        except (UnavailableError, UsageError):
            raise
        except Error:
            places = ()  # If it is new, its worker will say what is wrong.
        key = make_key(record.name, record.span)
        own = [one for one in places if self._catalog.locate(*one).key == key]
        try:
            meeting = self._compare(record, own or places) if places else Meeting()
        except (UnavailableError, UsageError):
            raise
        except Error as error:
            return Meeting(f"it cannot be compared with the one that is packed: {error}")
        if not meeting.matches and key in self._keys:
            return Meeting(
                "the dataset already has another file of this name. Rename it, or give a folder "
                "higher up, so that their paths differ."
            )
        return meeting

    def keep(self, record: Record, meeting: Meeting) -> None:
        """A record with matches waits for `settle`, since its other rows may come anywhere."""
        self._met.setdefault((record.name, record.title), []).append(meeting)

    def settle(self) -> tuple[int, list[Refusal]]:
        """How many of the kept records are packed as they are, and the refusals of the others."""
        unchanged, refusals = 0, []
        for (source, title), meetings in self._met.items():
            places = dict.fromkeys(place for one in meetings for place, _ in one.matches)
            verdicts = (self._changes(meetings, place) for place in places)
            for changes in min(verdicts, key=lambda its: sum(map(len, its))):
                unchanged += not changes
                if changes:
                    refusals.append(Refusal(source, f"{title}: {_objection(changes)}"))
        self._met, self._packed_rows = {}, {}
        return unchanged, refusals

    def _changes(self, meetings: list[Meeting], place: Place) -> list[list[str]]:
        """How each row of one input differs from the video that is packed there."""
        shared = [dict(one.matches).get(place, ["file"]) for one in meetings]
        # Packing leaves out repeats, and rows that disagree on what is stored once.
        alike = [one for one, its in zip(meetings, shared, strict=True) if not its] or meetings
        given, packed = dict.fromkeys(one.row for one in alike), self._packed_rows[place]
        if len(given) != len(packed):
            changes = [f"set of rows ({counted(len(packed), 'row')}, not {len(given):,})"]
        else:
            changes = [
                name
                for n, name in enumerate(SampleRow._fields)
                if [one[n] for one in given] != [one[n] for one in packed]
            ]
        return [[*changes, *its] for its in shared]

    def _compare(self, record: Record, places: Sequence[Place]) -> Meeting:
        details, matches = record.read_details(self._reader), []
        digests = record.input_digests(details) | field_digests(details.fields)
        for place in places:
            sample, packed = self._input_at(place)
            if _has_same_images(record, digests, sample, packed):
                matches.append((place, _differences(record, details, digests, sample, packed)))
        row = SampleRow(details.caption, details.label, as_meta(details.meta))
        return Meeting("", matches, _digests_of(row))

    def _read_input(self, place: Place) -> tuple[Sample, Digests]:
        """A video's first row, and the digests of what it was made from."""
        file = self._catalog.open(place[0])
        sample, (key, places, _) = self._catalog.read(*place, file), self._catalog.locate(*place)
        members = members_at(file, places)
        if place not in self._packed_rows:
            rows = read_rows(file.location, key, members)
            self._packed_rows[place] = [_digests_of(SampleRow.of(one)) for one in rows]
        return sample, input_of(members)[1]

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


def _digests_of(row: SampleRow) -> RowDigests:
    meta = row.meta
    if "class" in meta:  # A tree of classes names its split only when it is packed with the others.
        meta = {key: value for key, value in meta.items() if key != "split"}
    return tuple(map(value_digest, (row.caption, row.label, meta, row)))


def _objection(changes: list[str]) -> str:
    remedy = (
        "Put the new values in a layer, with `wdsvid layer add DATASET NAME FILE`, or pack"
        if _LAYERS_CHANGE.issuperset(changes)
        else "Pack"
    )
    return (
        f"it is already packed, with another {' and '.join(changes)}, and --append changes no "
        f"sample. {remedy} everything again with --overwrite."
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
    # Without digests, only what has come or gone shows.
    differs = {"tracks": parts != {(draft.person, draft.part) for draft in details.drafts}}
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
