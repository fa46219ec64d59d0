"""A worker's share of an epoch, as a webdataset pipeline: fetch ahead, decode, batch."""

import copy
import pickle
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, count, groupby
from typing import Any, Literal, NamedTuple

import torch
import webdataset

from wdsvid.errors import Error, UnavailableError, UsageError, about
from wdsvid.loading.order.schedule import EpochOrder, Schedule, Slot
from wdsvid.loading.runtime.ahead import ahead
from wdsvid.loading.runtime.pipeline import Pipeline, run_stages
from wdsvid.loading.runtime.stats import Stats
from wdsvid.media.buffers import Allocator, BatchMemory, Pool, allocating_from
from wdsvid.samples.batches import BOOKKEEPING, COLLATED, DATASET, PADDING, collate
from wdsvid.samples.randomness import SEED
from wdsvid.shards.catalog import Catalog
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import describe, is_pure
from wdsvid.stages.decode import Decode, prefetched, reserve
from wdsvid.stages.load import loaded_by
from wdsvid.storage.ranges import File

_MOST_SPARES = 32  # For one slot. Beyond that, the damage is not the odd sample.


@dataclass
class Report:
    """What happened on the way to a batch. Errors travel as values, to be raised in their turn."""

    lane: int
    stats: Stats = field(default_factory=Stats)
    skipped: list[str] = field(default_factory=list)
    failure: Error | None = None


Delivery = tuple[Sample, Report]
Filled = list[tuple[Sample, bool]]  # Each sample, and whether evaluation should ignore it.
Planned = Future[list[Sample]] | None


class Step(NamedTuple):
    order: EpochOrder
    batch_size: int
    turn: threading.Lock  # Users' stages need not be thread-safe: they run one at a time.


class Task(NamedTuple):
    """A batch's draws from one sample, which are read and decoded together."""

    slots: Sequence[Slot]
    step: Step
    file: File
    stats: Stats

    @property
    def slot(self) -> Slot:
        return self.slots[0]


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
    goes_on: bool = False  # Whether the following epochs come after it, without end.
    turn: Any = None  # A lock, if several workers share a process.

    def as_webdataset(self, worker: int, workers: int, pool: Pool) -> Any:
        tasks, batches = partial(self._tasks, worker, workers), partial(self._batches, pool)
        return webdataset.DataPipeline(tasks, self._fetch_ahead, batches)

    def _steps(self, mine: int, workers: int) -> Iterator[tuple[EpochOrder, Sequence[Slot]]]:
        """Workers take steps in turn, which is the order in which they are collected."""
        steps, order = self.schedule.steps, None
        first = self.number * steps + self.first_step + mine
        end = (self.number + 1) * steps
        for position in count(first, workers) if self.goes_on else range(first, end, workers):
            epoch, step = divmod(position, steps)
            if not order or order.epoch != epoch:
                order = EpochOrder(self.schedule, epoch)
            yield order, order.slots(step)

    def _tasks(self, mine: int, workers: int) -> Iterator[Task]:
        turn, repeats = self.turn or threading.Lock(), self.schedule.lanes[0].repeats
        for order, slots in self._steps(mine, workers):
            step = Step(order, len(slots), turn)
            for _, draws in groupby(slots, lambda slot: slot.position // repeats):
                yield self._task([*draws], step)

    def _task(self, slots: Sequence[Slot], step: Step) -> Task:
        return Task(slots, step, self._catalog(slots[0]).open(slots[0].shard), Stats())

    def _catalog(self, slot: Slot) -> Catalog:
        return self.schedule.lanes[slot.lane].sources[slot.source].catalog

    def _fetch_ahead(self, tasks: Iterable[Task]) -> Iterator[tuple[Task, Planned]]:
        if not self.prefetch:
            return ((task, None) for task in tasks)
        catalogs = (one.catalog for lane in self.schedule.lanes for one in lane.sources)
        is_ours = all(is_pure(stage) for one in self.pipelines for stage in one.planning)
        may_be_quick = is_ours and not any(one.is_remote for one in catalogs)
        read_seconds = (lambda task: task.file.seconds) if may_be_quick else None
        return ahead(self._plan, self.prefetch, tasks, read_seconds)

    def _read(self, task: Task) -> Sample:
        slot, wanted = task.slot, loaded_by(self.pipelines[task.slot.lane].planning)
        return self._catalog(slot).read(slot.shard, slot.row, task.file, wanted)

    def _decode(self, task: Task) -> Decode | None:
        stages = self.pipelines[task.slot.lane].decoding
        return stages[0] if stages and isinstance(stages[0], Decode) else None

    def _plan(self, task: Task) -> list[Sample]:
        """Open the sample, choose each draw's clip, and fetch all that decoding them will read."""
        slot, stages = task.slot, self.pipelines[task.slot.lane].planning
        first = self._read(task) | {"__url__": task.file.location}
        if self.numbered_by:
            numbers, is_joined = self._catalog(slot).pattern_numbers, self.numbered_by == "location"
            first[DATASET] = int(numbers[slot.shard]) if is_joined else slot.source
        drawn = [first, *(_another(first) for _ in task.slots[1:])]
        samples = [
            run_stages(stages, sample | {SEED: its.seed}, task.stats, task.file, task.step.turn)
            for sample, its in zip(drawn, task.slots, strict=True)
        ]
        if decode := self._decode(task):
            with about(describe(samples[0])):
                return prefetched(decode, samples)
        return samples

    def _batches(self, pool: Pool, planned: Iterable[tuple[Task, Planned]]) -> Iterator[Delivery]:
        waiting, private = iter(planned), Pool()
        for first in waiting:
            report, step = Report(first[0].slot.lane), first[0].step
            members = chain([first], waiting)
            try:
                yield self._batch(members, step, pool, private, report), report
            except Error as error:
                report.failure = _portable(error)
                yield {}, report
                return

    def _batch(
        self,
        members: Iterator[tuple[Task, Planned]],
        step: Step,
        pool: Pool,
        private: Pool,
        report: Report,
    ) -> Sample:
        # A user's stage may keep the tensors that it sees, so those must not be the batch's.
        is_ours = not self.collate_fn and all(map(is_pure, self.pipelines[report.lane].decoding))
        memory = BatchMemory(pool, step.batch_size) if is_ours else None
        rows = [memory.row(n) if memory else private for n in range(step.batch_size)]
        filled: Filled = []
        while rows:
            task, future = next(members)
            filled += self._fill(task, future, rows[: len(task.slots)], report)
            del rows[: len(task.slots)]
        if self.collate_fn:
            with step.turn:
                return self._collated(filled, self.collate_fn)
        with allocating_from(pool):
            batch = collate([sample for sample, _ in filled], memory)
        if not self.schedule.drop_last:
            batch[PADDING] = torch.tensor([is_padding for _, is_padding in filled])
        return batch

    def _collated(self, filled: Filled, collate_fn: Callable[[list[Sample]], Any]) -> Sample:
        """What the function returns may be anything, so it travels inside a batch."""
        own, given = [], []
        for sample, is_padding in filled:
            own.append({key: sample[key] for key in ("__key__", *BOOKKEEPING) if key in sample})
            given.append({key: value for key, value in sample.items() if key not in BOOKKEEPING})
            if not self.schedule.drop_last:
                given[-1][PADDING] = is_padding
        return collate(own) | {COLLATED: collate_fn(given)}

    def _fill(
        self, task: Task, future: Planned, rows: Sequence[Allocator], report: Report
    ) -> Filled:
        try:
            return self._finish(task, future, rows, report.stats)
        except (UsageError, UnavailableError):
            raise  # Skipping would not help, or would make the order depend on the network.
        except Error as error:
            if len(task.slots) == 1:
                return self._recover(task, error, rows, report)
        # The damage may lie in only some of the clips.
        alone = (self._task([slot], task.step) for slot in task.slots)
        pairs = zip(alone, rows, strict=True)
        return [one for its, row in pairs for one in self._fill(its, None, [row], report)]

    def _recover(
        self, task: Task, error: Error, rows: Sequence[Allocator], report: Report
    ) -> Filled:
        """Return the slot's sample after all, or a spare."""
        slot, spares, is_reread = task.slot, 0, False
        others = sum(self.schedule.lanes[slot.lane].quotas) - 1
        while True:
            # The cache has just dropped the damage, which the source may no longer have.
            if is_reread := self._catalog(task.slot).may_be_cached and not is_reread:
                following = task.slot
            elif self.skip_errors and spares < min(_MOST_SPARES, 4 * others):
                report.skipped.append(str(error))
                following, spares = task.step.order.spare(slot, spares), spares + 1
            elif self.skip_errors:
                raise Error(f"{error} No sound spare was found to take its place.") from error
            else:
                raise error
            task = self._task([following], task.step)
            try:
                return self._finish(task, None, rows, report.stats)
            except (UsageError, UnavailableError):
                raise
            except Error as later:
                error = later

    def _finish(
        self, task: Task, future: Planned, rows: Sequence[Allocator], total: Stats
    ) -> Filled:
        try:
            began = time.perf_counter()
            samples = future.result() if future else self._plan(task)
            task.stats.stalled_seconds = time.perf_counter() - began
            for sample, row in zip(samples[1:], rows[1:], strict=True):
                with allocating_from(row):
                    reserve(sample)
            stages, filled = self.pipelines[task.slot.lane].decoding, []
            for sample, row, slot in zip(samples, rows, task.slots, strict=True):
                with allocating_from(row):
                    done = run_stages(stages, sample, task.stats, task.file, task.step.turn)
                filled.append((done, slot.is_padding))
            return filled
        finally:
            total.add(task.stats)
            total.add_reads(task.file)


def _another(sample: Sample) -> Sample:
    """For a further draw. A stage may change a list or a dict in place."""
    changeable = (name for name, value in sample.items() if type(value) in (list, dict))
    return sample | {name: copy.deepcopy(sample[name]) for name in changeable}


def _portable(error: Error) -> Error:
    """A user's subclass may not survive the way to the training process."""
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return Error(str(error))
    return error
