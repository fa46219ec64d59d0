"""Checking a dataset, and making its indexes and manifest again from its tars."""

import hashlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from wdsvid.annotations.tracks import every_part, stored_masks
from wdsvid.errors import Error, UnavailableError, about
from wdsvid.media.audio import read_audio
from wdsvid.media.decode import decode_frames
from wdsvid.media.video import parts_of
from wdsvid.packing.executors import Death, Pool
from wdsvid.packing.finish import locks_for, publish_manifest, tidy
from wdsvid.packing.output import Output, explaining_failures
from wdsvid.packing.state import OUTLINE_NAME
from wdsvid.packing.terminal import progress_bar
from wdsvid.shards.blocks import RESTORE
from wdsvid.shards.catalog import Catalog
from wdsvid.shards.facts import NUMBER_COLUMNS, TEXT_COLUMNS, facts_of
from wdsvid.shards.index import Index, index_location
from wdsvid.shards.manifest import Shard, check_shard_name
from wdsvid.shards.sample import MEMBERS, Sample, check_members, read_sample, sample_name
from wdsvid.shards.tar_members import Places, members_at, tar_samples
from wdsvid.shards.writer import indexed
from wdsvid.storage.paths import reading, stamp_of
from wdsvid.storage.ranges import Bytes, File, FileBytes, chunks
from wdsvid.storage.store import Store

_PATIENCE_SECONDS = 600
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
    problems: list[Problem] = field(default_factory=list)


def verify(location: str, deep: bool, workers: int) -> Verdict:
    shards = Catalog([location], Store()).shards
    verdict = Verdict(len(shards), sum(shard.count for shard in shards))
    with (
        Pool(max(1, min(workers, len(shards))), _PATIENCE_SECONDS) as pool,
        progress_bar("Verifying", len(shards), False) as advance,
    ):
        for shard, problems in pool.map(partial(_problems, deep), shards):
            if isinstance(problems, Death):
                problems = [Problem(shard.location, None, f"{shard.location}: {problems.cause}")]
            verdict.problems += problems
            advance(1)
    return verdict


def _whole(location: str) -> FileBytes:
    with reading(location):
        return FileBytes(File(location), 0, stamp_of(location).size)


def _sha256(data: Bytes) -> str:
    digest = hashlib.sha256()
    deque(map(digest.update, chunks(data)), maxlen=0)
    return digest.hexdigest()


def _problems(deep: bool, shard: Shard) -> list[Problem]:
    location = shard.location
    problems: list[Problem] = []

    def note(error: object, key: str | None = None) -> None:
        if isinstance(error, UnavailableError):
            raise error
        subject = sample_name(location, key) if key else location
        problems.append(
            Problem(location, key, f"{subject}: {str(error).removeprefix(f'{subject}: ')}")
        )

    try:
        data = _whole(location)
        is_intact = data.size == shard.size and _sha256(data) == shard.sha256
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
        samples = [(row["key"], row.pop("places")) for row in rows]
    except Error as error:
        note(str(error).replace(RESTORE, _REINDEX))
    try:
        samples = samples or list(tar_samples(data))
    except Error as error:
        note(error)

    for number, (key, places) in enumerate(samples):
        members = members_at(data.file, places)
        try:
            facts = facts_of(location, key, members)
            if not is_intact:
                check_members(members)
            if rows and facts != rows[number]:
                raise Error(f"the index does not describe it. {_REINDEX}")
            if deep:
                _decode_all(read_sample(location, key, members))
        except Error as error:
            note(error, key)
    return problems


def _index_rows(shard: Shard) -> Iterator[dict[str, Any]]:
    index = Index(shard.location, Store())
    if (index.count, index.filesize, index.sha256) != (shard.count, shard.size, shard.sha256):
        raise Error(f"its index and the manifest disagree. {_REINDEX}")
    columns = {name: list(index.column(name)) for name in (*NUMBER_COLUMNS, *TEXT_COLUMNS)}
    for row in range(index.count):
        yield {"places": index.places(row)} | {name: one[row] for name, one in columns.items()}


def _decode_all(sample: Sample) -> None:
    media, frames, _ = parts_of(sample["video"])
    for stream in [media.video] * media.has_rgb + list(media.flow):
        deque(decode_frames(stream, np.arange(len(stream.frames))), maxlen=0)
    if sound := media.audio:
        rate = sound.codec.sample_rate
        for start in range(*sound.visible, 60 * rate):
            read_audio(sound, start, min(start + 60 * rate, sound.visible[1]), rate, False)
    for _, _, part in every_part(sample["tracks"]):
        part.detections()
        deque((mask.pixels() for mask in stored_masks(part, frames) if mask), maxlen=0)


def reindex(location: str, workers: int) -> list[Shard]:
    """Nothing is written unless every tar is sound."""
    output = Output(location)
    if output.read(OUTLINE_NAME) is not None:
        raise Error(f"{output.location}: it holds an unfinished pack. Run that again to finish it.")
    names = [name for name in output.files() if name.endswith(".tar")]
    if not names:
        raise Error(f"{output.location}: it has no tars. Give the folder that `wdsvid pack` wrote.")
    for name in names:
        with about(output.location):
            check_shard_name(name)
    with (
        Pool(min(workers, len(names)), _PATIENCE_SECONDS) as pool,
        progress_bar("Indexing", len(names), False) as advance,
    ):
        results = []
        for name, result in pool.map(partial(_index_of, output.location), names):
            if isinstance(result, Death):
                raise Error(f"{output.location}/{name}: {result.cause}")
            results.append(result)
            advance(1)
    shards = [shard for shard, _ in results]
    with explaining_failures(output.location), locks_for(output) as locks, locks.setting_up():
        locks.hold_plan(alone=True)
        with output.scratch("all") as scratch:
            for shard, index in results:
                output.write(index_location(shard.location), index, scratch)
            publish_manifest(output, shards, scratch)
        tidy(output)
    return shards


def _index_of(folder: str, name: str) -> tuple[Shard, bytes]:
    location = f"{folder}/{name}"
    data, facts, places = _whole(location), [], []
    with about(location):
        samples = list(tar_samples(data))
        if not samples:
            raise Error("it has no samples. Remove it.")
    for key, its_places in samples:
        members = members_at(data.file, its_places)
        with about(sample_name(location, key)):
            facts.append(facts_of(location, key, members))
            check_members(members)
        places.append([its_places[suffix] for suffix in MEMBERS])
    return indexed(name, facts, places, data.size, _sha256(data))
