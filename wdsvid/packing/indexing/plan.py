"""The tars that are to be indexed. Each is a shard, so planning reads none of them."""

import hashlib
import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from wdsvid.errors import Error, MissingFileError, UsageError, about, counted
from wdsvid.packing.output import REPORT_NAME, Output
from wdsvid.packing.ownership import listed_shards
from wdsvid.packing.settings import Settings
from wdsvid.packing.state import Outline
from wdsvid.redaction import redacted
from wdsvid.shards.catalog import each, expand
from wdsvid.shards.format.foreign import ForeignTar, supplement_of
from wdsvid.shards.format.manifest import Shard, check_shard_name
from wdsvid.sources.names import TAR_SUFFIXES
from wdsvid.sources.record import Refusal
from wdsvid.storage.locations import is_chained, is_http, is_url, split
from wdsvid.storage.paths import forget_listings, listing, path_of, reading, stamp_of


@dataclass(frozen=True)
class TarJob:
    number: int
    tar: ForeignTar
    url: str  # As the manifest is to give it.
    fingerprint: str
    earlier: Shard | None  # What the dataset has of it.
    refused_before: list[Refusal]

    @property
    def name(self) -> str:
        return split(self.tar.location)[1]


class NamedTars(NamedTuple):
    folder: str
    names: list[str]
    are_all: bool  # A name or a brace pattern says nothing of the folder's other tars.


def tars_at(given: str) -> NamedTars:
    location = str(path_of(given))
    if is_url(location) and (
        is_chained(location) or redacted(location) != location or "?" in given
    ):
        raise UsageError(
            f"{location}: the manifest will hold this URL, so it can have no password or query, "
            "and cannot be chained."
        )
    if location.lower().endswith(TAR_SUFFIXES) and (
        is_url(location) or not path_of(given).is_dir()
    ):
        folders, names = zip(*map(split, expand(location)), strict=True)
        if len(set(folders)) > 1:
            raise UsageError(f"{location}: its tars are in several folders. Index each by itself.")
        return NamedTars(folders[0], [*dict.fromkeys(names)], False)
    if is_http(location):
        raise UsageError(
            f"{location}: a web server lists no files. Give a pattern, such as "
            f"'{location}/{{00000..00099}}.tar'."
        )
    with reading(location):
        forget_listings(path_of(location))
    files = listing(path_of(location))[1]
    return NamedTars(location, [one for one in files if one.lower().endswith(TAR_SUFFIXES)], True)


class TarPlan:
    """With `overwrite`, nothing of an earlier index is kept but the order of its tars."""

    def __init__(
        self,
        tars: NamedTars,
        output: Output,
        settings: Settings,
        options: str,
        overwrite: bool,
    ) -> None:
        self._settings, self._refusals = settings.as_dict(), list[Refusal]()
        listed = listed_shards(output) or {}
        known = {name: one.foreign for name, one in listed.items() if one.foreign}
        if not overwrite and (others := {one.options for one in known.values()} - {options}):
            raise Error(
                f"{output.location}: it was indexed with the options {min(others)}, and not "
                f"{options}. Give the same, or --overwrite to index every tar again."
            )
        folder, names = tars.folder, tars.names
        if not (tars.are_all or overwrite):
            earlier_tars = (split(one.location) for one in known.values())
            names = [*dict.fromkeys(names + [name for its, name in earlier_tars if its == folder])]
        places = {name: place for place, name in enumerate(listed)}  # Checkpoints depend on it.
        names = sorted(names, key=lambda name: places.get(supplement_of(name), len(places)))
        found = each(_tar_at, [f"{folder}/{name}" for name in names], is_url(folder))
        refused, self.jobs = _refused_by_tar(output), list[TarJob]()
        for name, tar in zip(names, found, strict=True):
            if isinstance(tar, Error):
                if supplement_of(name) in known and not isinstance(tar, MissingFileError):
                    raise Error(
                        f"{folder}/{name}: it is in the dataset but cannot be read now, so nothing "
                        "was changed. Put that right, or move the tar away, and index again."
                    ) from tar
                self._refusals.append(Refusal(name, str(tar)))
                continue
            url, own = name if folder == output.location else tar.location, supplement_of(name)
            facts = [url, tar.size, tar.version, self._settings, options, overwrite]
            fingerprint = hashlib.sha256(json.dumps(facts).encode()).hexdigest()
            earlier = replace(listed[own], location=own) if own in known and not overwrite else None
            tar = replace(tar, options=options)
            self.jobs.append(TarJob(len(self.jobs), tar, url, fingerprint, earlier, refused[name]))
        sizes = {supplement_of(job.name): job.tar.size for job in self.jobs}
        for name, one in () if overwrite else known.items():
            if split(one.location)[0] != folder and sizes.get(name) != one.size:
                raise Error(
                    f"{output.location}: it holds the index of other tars, such as {one.location}. "
                    "Give -o another folder, or --overwrite to replace that index."
                )
        self.identity = hashlib.sha256(
            "".join(job.fingerprint for job in self.jobs).encode()
        ).hexdigest()
        gone = sorted(known.keys() - sizes.keys())
        self._notes = [
            f"{counted(len(gone), 'tar')}, such as {name}, left the dataset."
            for name in (split(known[one].location)[1] for one in gone[:1])
        ]

    def outline(self, tasks: int) -> Outline:
        return Outline(
            identity=self.identity,
            settings=self._settings,
            records=len(self.jobs),
            size_bytes=sum(job.tar.size for job in self.jobs),
            first_shard=0,
            shard_count=len(self.jobs),
            tasks=tasks,
            earlier_shards=[],
            already_packed=0,
            refusals=self._refusals,
            refused_before=[],
            notes=self._notes,
            unclaimed_pngs={},
            is_index=True,
        )


def _tar_at(location: str) -> ForeignTar | Error:
    try:
        with about(location):
            if not location.endswith(".tar"):
                raise Error(
                    "only a plain .tar can be read in place. Decompress or rename it, or copy it "
                    "with `wdsvid pack`."
                )
            try:
                check_shard_name(split(location)[1])
            except Error:
                raise Error("rename it, using letters, digits, spaces and _ . + = -.") from None
        with reading(location):
            return ForeignTar(location, *stamp_of(location))
    except UsageError:
        raise
    except Error as error:
        return error


def _refused_by_tar(output: Output) -> defaultdict[str, list[Refusal]]:
    refused = defaultdict(list)
    with suppress(LookupError, TypeError, ValueError):
        for one in json.loads(output.read(REPORT_NAME) or b"")["refused"]:
            refused[one["source"].partition("/")[0]].append(Refusal(**one))
    return refused
