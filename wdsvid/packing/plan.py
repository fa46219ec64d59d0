"""Assigning inputs to shards, from their sizes alone, before anything is decoded."""

import hashlib
import json
import pickle
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import IO, Any

import numpy as np

from wdsvid.packing.existing import Existing, Meeting
from wdsvid.packing.settings import Settings
from wdsvid.sources.array_origins import InlineArray
from wdsvid.sources.origins import MediaBytes, MediaFile, PackedSample
from wdsvid.sources.record import Details, Found, Record, Refusal
from wdsvid.storage.locations import is_url

Job = list[Record]  # Those of one source, which is then read once.

_SAMPLE_OVERHEAD = 6 << 10  # Tar headers and the small members.
_FEW_ROWS = 4  # So many further rows of a video fit in that.
_BATCH = 128
_CONCURRENT_LOOKUPS = 32


class _WaitingRecords:
    """They are in a private temporary file, so that only a few numbers are held for each."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._count = file, 0
        self._starts, self._offsets = array("q"), array("q")
        self._load = lru_cache(maxsize=4)(self._read)

    def extend(self, records: list[Record]) -> None:
        if records:
            self._starts.append(self._count)
            self._offsets.append(self._file.tell())
            self._count += len(records)
            # Named tuples and partials take several times as long to pickle as plain tuples.
            names, origins, details, *others = zip(*records, strict=True)
            plain = [tuple(one) if type(one) is MediaFile else one for one in origins]
            calls = [
                (one.func, *one.args) if type(one) is partial and not one.keywords else one
                for one in details
            ]
            pickle.dump([names, plain, calls, *others], self._file, pickle.HIGHEST_PROTOCOL)

    def __getitem__(self, number: int) -> Record:
        batch = bisect_right(self._starts, number) - 1
        return self._load(batch)[number - self._starts[batch]]

    def _read(self, batch: int) -> list[Record]:
        self._file.seek(self._offsets[batch])
        names, plain, calls, *others = pickle.load(self._file)
        origins = (MediaFile(*one) if type(one) is tuple else one for one in plain)
        details = (one if callable(one) else partial(*one) for one in calls)
        return list(map(Record, names, origins, details, *others))


class Plan:
    def __init__(
        self, found: Found, settings: Settings, existing: Existing, spool: IO[bytes]
    ) -> None:
        self.settings, self.existing = settings, existing
        self.refusals, self.notes = found.refusals, found.notes
        self.has_content = False
        self._waiting = _WaitingRecords(spool)
        self._digest = hashlib.sha256(json.dumps(settings.as_dict()).encode() + existing.digest)
        self._jobs: dict[bytes, int] = {}  # By a hash of the name.
        self._is_whole = bytearray()  # Whether each job has a record with no span.
        self._spans: set[bytes] = set()
        self._further_rows: Counter[int] = Counter()  # By job.
        self._job_of, self._sizes = array("q"), array("q")
        with ThreadPoolExecutor(_CONCURRENT_LOOKUPS) as pool:
            for batch in _batches(found.records):
                is_remote = is_url(getattr(batch[0].origins[0], "location", ""))
                each: Any = pool.map if is_remote else map
                sizes = list(each(input_bytes, batch))
                meetings = list(each(existing.meet, batch)) if existing.shards else None
                self._waiting.extend(self._admitted(batch, sizes, meetings))
        self.already_packed, refusals = existing.settle()
        self.refusals += refusals
        for refusal in self.refusals:
            existing.refused.pop(refusal.source, None)

        self.unclaimed_pngs = found.unclaimed_pngs
        self.identity, self.records = self._digest.hexdigest(), len(self._job_of)
        self.size_bytes, count = sum(self._sizes), len(self._jobs)
        order = (
            np.argsort(np.array(list(self._jobs), "S12")) if settings.shuffle else np.arange(count)
        )
        places = np.argsort(order)[np.asarray(self._job_of, np.int64)]
        self._order = np.argsort(places, kind="stable")  # Of records.
        self._job_starts = np.searchsorted(places[self._order], np.arange(count + 1))
        sizes = np.asarray(self._sizes, np.int64)[order].tolist()
        self._shard_starts = _divide(sizes, settings.shard_bytes)
        self.shards = range(existing.next_shard, existing.next_shard + len(self._shard_starts) - 1)
        del self._jobs, self._spans, self._further_rows

    def _is_new(self, record: Record, meeting: Meeting) -> bool:
        self.existing.refused.pop(record.name, None)
        if meeting.objection:
            self.refusals.append(Refusal(record.name, f"{record.title}: {meeting.objection}"))
        elif meeting.matches:
            self.existing.keep(record, meeting)
        return not (meeting.objection or meeting.matches)

    def _admitted(
        self, batch: list[Record], sizes: list[int], meetings: list[Meeting] | None
    ) -> list[Record]:
        admitted, lines = [], []
        jobs, totals, is_whole = self._jobs, self._sizes, self._is_whole
        for number, (record, size) in enumerate(zip(batch, sizes, strict=True)):
            if meetings and not self._is_new(record, meetings[number]):
                continue
            name = record.name.encode("utf-8", "surrogatepass")
            span = record.span.identity.encode() if record.span else b""
            job = jobs.setdefault(hashlib.sha256(name).digest()[:12], len(jobs))
            if job == len(totals):
                totals.append(size + _SAMPLE_OVERHEAD)
                is_whole.append(not span)
            elif b"%d%b" % (job, span) in self._spans if span else is_whole[job]:
                # Only its worker can tell another row from a repeat. Rows count for more than
                # their text, which keeps the shard's index small.
                self._further_rows[job] += 1
                totals[job] += _SAMPLE_OVERHEAD * (self._further_rows[job] > _FEW_ROWS)
            else:
                shares_file = not isinstance(record.origin, PackedSample)
                totals[job] += _SAMPLE_OVERHEAD + (0 if shares_file else size)
                is_whole[job] |= not span
            if span:
                self._spans.add(b"%d%b" % (job, span))
            self.has_content |= size > 0
            self._job_of.append(job)
            admitted.append(record)
            lines.append(b"%b\0%b\0%d\n" % (name, span, size))
        self._digest.update(b"".join(lines))
        return admitted

    def job_count(self, shard: int) -> int:
        return len(self._jobs_of(shard))

    def jobs(self, shard: int) -> Iterator[Job]:
        for job in self._jobs_of(shard):
            numbers = self._order[self._job_starts[job] : self._job_starts[job + 1]]
            yield [self._waiting[number] for number in numbers.tolist()]

    def _jobs_of(self, shard: int) -> range:
        number = shard - self.shards.start
        return range(self._shard_starts[number], self._shard_starts[number + 1])


def _batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    batch = []
    for record in records:
        batch.append(record)
        if len(batch) == _BATCH or _holds_content(record):
            yield batch
            batch = []
    if batch:
        yield batch


def _holds_content(record: Record) -> bool:
    """Whether it may be large, so that a batch of such records would fill memory."""
    if isinstance(details := record.read_details, Details):
        for field in details.fields.values():
            if isinstance(getattr(field.origin, "file", field.origin), MediaBytes | InlineArray):
                return True
    return isinstance(record.origin, MediaBytes)


def input_bytes(record: Record) -> int:
    size = record.origin.size() if record.origin else 0
    return (
        size
        + (record.sound.size() if record.sound else 0)
        + (record.flow.size() if record.flow else 0)
    )


def _divide(sizes: list[int], shard_bytes: int) -> list[int]:
    """Where each shard starts, and then the end."""
    starts, room = [], 0
    for number, size in enumerate(sizes):
        if size > room:
            starts.append(number)
            room = shard_bytes
        room -= size
    return [*starts, len(sizes)]
