"""A worker's share of one epoch, as a webdataset pipeline: fetch ahead, decode, batch."""

import pickle
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from math import inf
from typing import Any, Literal, NamedTuple

import torch
import webdataset

from wdsvid.errors import Error, UnavailableError, UsageError, about
from wdsvid.loading.order.schedule import EpochOrder, Schedule, Slot
from wdsvid.loading.runtime.ahead import FetchThreads
from wdsvid.loading.runtime.pipeline import Pipeline, run_stages
from wdsvid.loading.runtime.stats import Stats
from wdsvid.media.buffers import BatchMemory, Pool, allocating_from
from wdsvid.samples.batches import BOOKKEEPING, COLLATED, DATASET, PADDING, collate
from wdsvid.samples.randomness import SEED
from wdsvid.shards.catalog import Catalog
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import describe, is_pure
from wdsvid.stages.decode import Decode, prefetched
from wdsvid.stages.load import loaded_by
from wdsvid.storage.ranges import File

_MOST_SPARES = 32  # For one slot. Beyond that, the damage is not the odd sample.
# If so many samples' reads each take so long, threads take over the next stretch of them.
_SLOW_IN_A_ROW, _SLOW_SECONDS, _THREADED_STRETCH = 3, 0.002, 64


@dataclass
class Report:
    """What happened on the way to a batch. Errors travel as values, to be raised in their turn."""

    lane: int
    stats: Stats = field(default_factory=Stats)
    skipped: list[str] = field(default_factory=list)
    failure: Error | None = None


Delivery = tuple[Sample, Report]


class Task(NamedTuple):
    slot: Slot
    batch_size: int
    turn: threading.Lock  # Users' stages need not be thread-safe: they run one at a time.
    file: File
    stats: Stats


@dataclass(frozen=True)
class Epoch:
    schedule: Schedule
    pipelines: Sequence[Pipeline]
    number: int
    first_step: int
    prefetch: int
    skip_errors: bool
    numbered_by: Literal["dataset", "location"] | None  # What the loader was given a list of.
    collate_fn: Callable[[list[Sample]], Any] | None
    turn: Any = None  # A lock, if several workers share a process.

    def as_webdataset(self, worker: int, workers: int, pool: Pool) -> Any:
        tasks, batches = partial(self._tasks, worker, workers), partial(self._batches, pool)
        return webdataset.DataPipeline(tasks, self._fetch_ahead, batches)

    def _tasks(self, mine: int, workers: int) -> Iterator[Task]:
        """Workers take steps in turn, which is the order in which they are collected."""
        order, turn = EpochOrder(self.schedule, self.number), self.turn or threading.Lock()
        for step in range(self.first_step + mine, self.schedule.steps, workers):
            slots = order.slots(step)
            yield from (self._task(slot, len(slots), turn) for slot in slots)

    def _task(self, slot: Slot, batch_size: int, turn: threading.Lock) -> Task:
        return Task(slot, batch_size, turn, self._catalog(slot).open(slot.shard), Stats())

    def _catalog(self, slot: Slot) -> Catalog:
        return self.schedule.lanes[slot.lane].sources[slot.source].catalog

    def _fetch_ahead(self, tasks: Iterable[Task]) -> Iterator[tuple[Task, Future[Sample] | None]]:
        if not self.prefetch:
            yield from ((task, None) for task in tasks)
            return
        ahead: deque[tuple[Task, Future[Sample]]] = deque()
        catalogs = (one.catalog for lane in self.schedule.lanes for one in lane.sources)
        is_ours = all(is_pure(stage) for one in self.pipelines for stage in one.planning)
        # Handing a sample to a thread costs more than reading it from a quick disk.
        for_threads = 0 if is_ours and not any(one.is_remote for one in catalogs) else inf
        slow_in_a_row = 0
        with FetchThreads(self._plan, self.prefetch) as submit:
            for task in tasks:
                if (for_threads := for_threads - 1) >= 0:
                    ahead.append((task, submit(task)))
                else:
                    ahead.append((task, self._planned_here(task)))
                    slow_in_a_row = (slow_in_a_row + 1) * (task.file.seconds > _SLOW_SECONDS)
                    for_threads = _THREADED_STRETCH * (slow_in_a_row >= _SLOW_IN_A_ROW)
                if len(ahead) > self.prefetch:
                    yield ahead.popleft()
            while ahead:
                yield ahead.popleft()

    def _planned_here(self, task: Task) -> Future[Sample]:
        future: Future[Sample] = Future()
        try:
            future.set_result(self._plan(task))
        except Exception as error:  # It is raised in its turn.
            future.set_exception(error)
        return future

    def _read(self, task: Task) -> Sample:
        slot, wanted = task.slot, loaded_by(self.pipelines[task.slot.lane].planning)
        return self._catalog(slot).read(slot.shard, slot.row, task.file, wanted)

    def _plan(self, task: Task) -> Sample:
        """Open the sample, choose its clip, and fetch all that decoding it will read."""
        slot, pipeline = task.slot, self.pipelines[task.slot.lane]
        catalog = self._catalog(slot)
        sample = self._read(task)
        sample |= {"__url__": task.file.location, SEED: slot.seed}
        if self.numbered_by:
            is_joined = self.numbered_by == "location"
            sample[DATASET] = int(catalog.pattern_numbers[slot.shard]) if is_joined else slot.source
        sample = run_stages(pipeline.planning, sample, task.stats, task.file, task.turn)
        if pipeline.decoding and isinstance(pipeline.decoding[0], Decode):
            with about(describe(sample)):
                sample = prefetched(pipeline.decoding[0], sample)
        return sample

    def _batches(
        self, pool: Pool, planned: Iterable[tuple[Task, Future[Sample] | None]]
    ) -> Iterator[Delivery]:
        order, waiting, private = EpochOrder(self.schedule, self.number), iter(planned), Pool()
        for first in waiting:
            report, size = Report(first[0].slot.lane), first[0].batch_size
            members = chain([first], islice(waiting, size - 1))
            # A user's stage may keep the tensors that it sees, so those must not be the batch's.
            is_ours = not self.collate_fn and all(
                map(is_pure, self.pipelines[report.lane].decoding)
            )
            memory = BatchMemory(pool, size) if is_ours else private
            try:
                yield self._batch(members, memory, pool, order, report), report
            except Error as error:
                report.failure = _portable(error)
                yield {}, report
                return
            del memory

    def _batch(
        self,
        members: Iterable[tuple[Task, Future[Sample] | None]],
        memory: BatchMemory | Pool,
        pool: Pool,
        order: EpochOrder,
        report: Report,
    ) -> Sample:
        filled: list[tuple[Sample, bool]] = []
        rows = memory if isinstance(memory, BatchMemory) else None
        for row, (task, future) in enumerate(members):
            if rows:
                rows.start_row(row)
            with allocating_from(memory):
                filled += filter(None, [self._fill(task, future, order, report)])
        if self.collate_fn:
            with task.turn:
                return self._collated(filled, self.collate_fn)
        with allocating_from(pool):
            batch = collate([sample for sample, _ in filled], rows)
        if not self.schedule.drop_last:
            batch[PADDING] = torch.tensor([is_padding for _, is_padding in filled])
        return batch

    def _collated(
        self, filled: list[tuple[Sample, bool]], collate_fn: Callable[[list[Sample]], Any]
    ) -> Sample:
        """What the function returns may be anything, so it travels inside a batch."""
        own, given = [], []
        for sample, is_padding in filled:
            own.append({key: sample[key] for key in ("__key__", *BOOKKEEPING) if key in sample})
            given.append({key: value for key, value in sample.items() if key not in BOOKKEEPING})
            if not self.schedule.drop_last:
                given[-1][PADDING] = is_padding
        return collate(own) | {COLLATED: collate_fn(given)}

    def _fill(
        self, task: Task, future: Future[Sample] | None, order: EpochOrder, report: Report
    ) -> tuple[Sample, bool] | None:
        """Return the slot's sample or a spare, and whether evaluation should ignore it."""
        slot, spares, is_reread = task.slot, 0, False
        others = self.schedule.lanes[slot.lane].samples - 1
        while True:
            try:
                return self._finish(task, future, report.stats), task.slot.is_padding
            except (UsageError, UnavailableError):
                raise  # Skipping would not help, or would make the order depend on the network.
            except Error as error:
                # The cache has just dropped the damage, which the source may no longer have.
                was_cached = self._catalog(task.slot).may_be_cached
                if is_reread := was_cached and not is_reread:
                    following = task.slot
                elif self.skip_errors and spares < min(_MOST_SPARES, 4 * others):
                    report.skipped.append(str(error))
                    following, spares = order.spare(slot, spares), spares + 1
                elif self.skip_errors:
                    raise Error(f"{error} No sound spare was found to take its place.") from error
                else:
                    raise
            task, future = self._task(following, task.batch_size, task.turn), None

    def _finish(self, task: Task, future: Future[Sample] | None, total: Stats) -> Sample:
        try:
            began = time.perf_counter()
            sample = future.result() if future else self._plan(task)
            task.stats.stalled_seconds = time.perf_counter() - began
            decoding = self.pipelines[task.slot.lane].decoding
            return run_stages(decoding, sample, task.stats, task.file, task.turn)
        finally:
            total.add(task.stats)
            total.add_reads(task.file)


def _portable(error: Error) -> Error:
    """A user's subclass may not survive the way to the training process."""
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return Error(str(error))
    return error
