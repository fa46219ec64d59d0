"""Checking a dataset against its manifest, its indexes and its checksums."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from wdsvid.annotations.tracks import every_part, stored_masks
from wdsvid.errors import Error, MissingFileError, UnavailableError, about, counted
from wdsvid.media.read.audio import read_audio
from wdsvid.media.read.decode import decode_frames
from wdsvid.media.streams import VideoStream
from wdsvid.packing.executors import Death, ProcessPool
from wdsvid.packing.layers.inspecting import cover_problems, covers_to_check, layer_names
from wdsvid.packing.terminal import progress_bar
from wdsvid.shards.catalog import Catalog
from wdsvid.shards.format.blocks import RESTORE
from wdsvid.shards.format.facts import FIELD_KINDS, NUMBER_COLUMNS, TEXT_COLUMNS, facts_of
from wdsvid.shards.format.field_lookup import fields_location
from wdsvid.shards.format.fields_tar import FieldsIndex, FieldsTar, TarFile
from wdsvid.shards.format.foreign import ForeignTar, shard_file
from wdsvid.shards.format.index import PAGE_ROWS, Index
from wdsvid.shards.format.manifest import Shard
from wdsvid.shards.format.sample import Sample, check_members, read_sample, sample_name
from wdsvid.shards.format.stored_fields import StoredVideo
from wdsvid.shards.format.tar_members import Places, members_at, tar_samples
from wdsvid.sources.tar_listing import list_tar
from wdsvid.storage.faults import given_up
from wdsvid.storage.paths import stamp_of
from wdsvid.storage.ranges import File, FileBytes, sha256_of
from wdsvid.storage.store import Store

PATIENCE_SECONDS = 600
_REINDEX = "Make it again with `wdsvid index`."


@dataclass(frozen=True)
class Problem:
    shard: str
    key: str | None
    cause: str  # It names the shard and the key too.


@dataclass
class Verdict:
    shards: int
    samples: int
    layers: int = 0
    problems: list[Problem] = field(default_factory=list)


def verify(location: str, deep: bool, workers: int, layers: Sequence[str] = ()) -> Verdict:
    """It checks the layers in the dataset's folder, and those that are named."""
    shards = (catalog := Catalog([location], Store())).shards
    verdict = Verdict(len(shards), sum(shard.count for shard in shards))
    with (
        ProcessPool(max(1, min(workers, len(shards))), PATIENCE_SECONDS) as pool,
        progress_bar("Verifying", len(shards), False) as advance,
    ):
        for shard, problems in pool.map(partial(problems_of, deep), shards):
            if isinstance(problems, Death):
                problems = [Problem(shard.location, None, f"{shard.location}: {problems.cause}")]
            verdict.problems += problems
            advance(1)
        for layer in dict.fromkeys([*layer_names(catalog), *layers]):
            verdict.layers += 1
            verdict.problems += (
                Problem(layer, None, one) for one in _of_layer(catalog, layer, pool)
            )
    if not verdict.problems:
        verdict.problems += repeated_keys(
            shards, lambda number: catalog.index(number).column("key")
        )
    return verdict


def _of_layer(catalog: Catalog, layer: str, pool: ProcessPool) -> Iterator[str]:
    try:
        for (folder, _), causes in pool.map(cover_problems, covers_to_check(catalog, layer)):
            yield from [f"{folder}: {causes.cause}"] if isinstance(causes, Death) else causes
    except Error as error:
        yield str(error)


def repeated_keys(
    shards: Sequence[Shard], keys_of: Callable[[int], list[str]]
) -> Iterator[Problem]:
    """One problem for each shard that has a key of an earlier one, or one key twice."""
    hashes = [np.fromiter(map(hash, keys_of(n)), np.int64) for n in range(len(shards))]
    ordered = np.sort(np.concatenate([np.zeros(0, np.int64), *hashes]))
    suspects = set(ordered[1:][ordered[1:] == ordered[:-1]].tolist())
    homes: dict[str, str] = {}
    for number, shard in enumerate(shards if suspects else ()):
        repeated = []
        for key in (key for key in keys_of(number) if hash(key) in suspects):
            repeated += [key] * (key in homes)
            homes.setdefault(key, shard.location)
        if repeated:
            yield Problem(
                shard.location,
                repeated[0],
                f"{shard.location}: it repeats {counted(len(repeated), 'key')}, such as "
                f"{repeated[0]} of {homes[repeated[0]]}. If one is a copy, move it out of the "
                "folder and run `wdsvid index`.",
            )


def whole_tar(location: str) -> FileBytes:
    try:
        return FileBytes(File(location), 0, stamp_of(location, Store()).size)
    except (FileNotFoundError, MissingFileError) as error:
        raise MissingFileError(f"{location}: the file is missing. Check the path.") from error
    except OSError as error:
        raise given_up(location, error) from error


def problems_of(deep: bool, shard: Shard) -> list[Problem]:
    location = shard.location
    problems: list[Problem] = []

    def note(error: object, key: str | None = None) -> None:
        problems.append(_problem(location, error, key))

    try:
        data = replace(whole_tar(location), file=shard_file(location, Store(), shard.foreign))
        is_intact = data.size == shard.size and sha256_of(data) == shard.sha256
        if shard.foreign:
            _check_listing(shard.foreign)
    except Error as error:
        note(error)
        return problems
    if data.size != shard.size:
        note(f"it has {data.size} bytes, not {shard.size}. {RESTORE}")
    elif not is_intact:
        note(f"it fails its checksum. {RESTORE}")

    rows: list[dict[str, Any]] = []
    samples: list[tuple[str, Places]] = []
    try:
        rows = list(_index_rows(shard))
        samples = [(row["key"], row["places"]) for row in rows if not row.get("row")]
    except Error as error:
        note(str(error).replace(RESTORE, _REINDEX))
    try:
        samples = samples or list(tar_samples(data))
    except Error as error:
        note(error)

    with_fields: list[str] = []
    starts = [number for number, row in enumerate(rows) if not row.get("row")] + [len(rows)]
    for number, (key, places) in enumerate(samples):
        members = members_at(data.file, places)
        try:
            facts = facts_of(location, key, members)
            with_fields += [key] * (facts[0][FIELD_KINDS] != "{}")
            if shard.foreign or not is_intact:
                check_members(members)
            if rows and not _describe(rows[starts[number] : starts[number + 1]], facts, places):
                raise Error(f"the index does not describe it. {_REINDEX}")
            if deep:
                _decode_all(read_sample(location, key, members))
        except Error as error:
            note(error, key)
    if with_fields or shard.fields:
        places_of = dict(samples)
        read = (
            read_sample(location, one, members_at(data.file, places_of[one])) for one in with_fields
        )
        problems += _field_problems(deep, shard, read)
    return problems


def _check_listing(tar: ForeignTar) -> None:
    tar.stamp(Store())
    if list_tar(tar, Store()).digest != tar.listing:
        raise tar.changed("it has other members")


def _describe(rows: list[dict[str, Any]], facts: list[dict[str, Any]], places: Places) -> bool:
    """Whether these rows of an index are those of one stored sample."""
    return len(rows) == len(facts) and all(
        row.items() <= (its | {"places": places}).items()
        for row, its in zip(rows, facts, strict=True)
    )


def _field_problems(deep: bool, shard: Shard, samples: Iterable[Sample]) -> Iterator[Problem]:
    location = fields_location(shard.location)

    def problem(error: object, key: str | None = None) -> Problem:
        return _problem(location, error, key)

    try:
        data = whole_tar(location)
        found = TarFile(data.size, sha256_of(data))
        places = dict(tar_samples(data))
    except Error as error:
        yield problem(error)
        return
    expected = shard.fields  # A shard that is given by itself has no manifest.
    try:
        index = FieldsIndex(FieldsTar(location, base_sha256=shard.sha256))
        indexed_tar = TarFile(index.filesize, index.sha256)
        expected = expected or indexed_tar
        if indexed_tar != expected or (found == expected and index.all_places() != places):
            yield problem(f"its index does not describe it. {_REINDEX}")
    except MissingFileError:
        yield problem(f"its index is missing. {_REINDEX}")
    except UnavailableError:
        raise
    except Error as error:
        yield problem(str(error).replace(RESTORE, _REINDEX))
    if expected not in (None, found):
        yield problem(f"it fails its checksum. {RESTORE}")
    for sample in samples:
        key, fields = sample["__key__"], sample["fields"]
        try:
            members = fields.adopt(members_at(data.file, places.get(key, {})))
            if expected != found:
                members.check()
            for one in fields.values():
                if deep and isinstance(one, StoredVideo):
                    with about(one.media.name):
                        _decode_stream(one.media.video)
                elif deep:
                    one.read()
        except Error as error:
            yield problem(error, key)


def _problem(location: str, error: object, key: str | None) -> Problem:
    if isinstance(error, UnavailableError):
        raise error
    subject, cause = sample_name(location, key) if key else location, str(error)
    is_named = cause.startswith((f"{subject}: ", f"{subject}, "))
    return Problem(location, key, cause if is_named else f"{subject}: {cause}")


def _index_rows(shard: Shard) -> Iterator[dict[str, Any]]:
    (index := Index(shard.location, Store())).check()
    if (index.count, index.filesize, index.sha256) != (shard.count, shard.size, shard.sha256):
        raise Error(f"its index and the manifest disagree. {_REINDEX}")
    names = filter(index.has, (*NUMBER_COLUMNS, *TEXT_COLUMNS))
    columns = {name: list(index.column(name)) for name in names}
    columns |= {"meta": index.meta_rows()} if index.has("meta") else {}
    pages = [*map(index.page, range(-(-index.count // PAGE_ROWS)))]
    for row in range(index.count):
        key, places, digest = pages[row // PAGE_ROWS].locate(row)
        if key != columns["key"][row]:
            raise Error(f"its index contradicts itself. {_REINDEX}")
        facts = {name: one[row] for name, one in columns.items()}
        yield {"places": places, **facts} | ({} if digest is None else {"digest": digest})


def _decode_stream(stream: VideoStream) -> None:
    deque(decode_frames(stream, np.arange(len(stream.frames))), maxlen=0)


def _decode_all(sample: Sample) -> None:
    media, frames = sample["video"].media, sample["video"].frame_indices
    for stream in [media.video] * media.has_rgb + list(media.flow):
        _decode_stream(stream)
    if sound := media.audio:
        rate, (first, stop) = sound.codec.sample_rate, sound.visible
        for start in range(first, stop, 60 * rate):
            read_audio(sound, start, min(start + 60 * rate, stop), rate, False)
    for _, _, part in every_part(sample["tracks"]):
        part.detections()
        part.keypoints()
        deque((mask.pixels() for mask in stored_masks(part, frames) if mask), maxlen=0)
