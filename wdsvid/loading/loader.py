"""`Loader`: batches in an order that is a function of the seed, the epoch and the position."""

import copy
import logging
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, Literal

from wdsvid.errors import Error, UsageError, check_choice, check_integer, counted
from wdsvid.loading.buckets import Bucket
from wdsvid.loading.device import copy_ahead
from wdsvid.loading.epoch import Delivery, Epoch, Report
from wdsvid.loading.lanes import Datasets, as_datasets, explain, make_lanes
from wdsvid.loading.pipeline import Pipeline, run_stages
from wdsvid.loading.ranks import check_still_alone, place_in_world
from wdsvid.loading.schedule import Schedule
from wdsvid.loading.state import read_state, settings_of
from wdsvid.loading.stats import Stats
from wdsvid.loading.workers import Workers
from wdsvid.media.buffers import Pool, allocating_from
from wdsvid.shards.sample import Sample
from wdsvid.stages.base import Transform
from wdsvid.stages.batches import BOOKKEEPING
from wdsvid.stages.randomness import derive_seed
from wdsvid.stages.tensors import is_cuda

_log = logging.getLogger("wdsvid")

Stages = Iterable[Transform]


class Loader:
    """Runs `pipeline` over `dataset` and yields batches. One pass is one epoch.

    `batch_size` is for one rank. With `buckets`, `pipeline` is a function from a bucket to its
    stages. Samples that fail a stage's `condition` are left out beforehand, and counted in
    `left_out`. docs/loader.md describes every argument.
    """

    def __init__(
        self,
        dataset: Datasets,
        pipeline: Stages | Callable[[Bucket], Stages],
        batch_size: int = 1,
        *,
        num_workers: int = 0,
        worker_kind: Literal["process", "thread"] = "process",
        seed: int = 0,
        shuffle: bool = True,
        rank: int | None = None,
        world_size: int | None = None,
        process_group: Any = None,
        drop_last: bool = True,
        weights: Sequence[float] | None = None,
        epoch_size: int | None = None,
        replacement: bool = False,
        buckets: Iterable[Bucket] = (),
        on_error: Literal["raise", "skip"] = "raise",
        max_errors: int = 100,
        prefetch: int = 16,
        multiprocessing_context: Any = None,
    ) -> None:
        check_integer("batch_size", batch_size)
        check_integer("seed", seed, -(2**63))
        check_choice("on_error", on_error, ("raise", "skip"))
        check_choice("worker_kind", worker_kind, ("process", "thread"))
        counts = {"num_workers": num_workers, "max_errors": max_errors, "prefetch": prefetch}
        for name, count in counts.items():
            check_integer(name, count, 0)
        if replacement and not shuffle:
            raise UsageError("replacement draws at random, so it cannot go with shuffle=False.")
        self._workers = Workers(
            num_workers, worker_kind == "thread", multiprocessing_context, False
        )
        self._prefetch = prefetch
        self._skip_errors, self._max_errors = on_error == "skip", max_errors

        is_untold = world_size is None and process_group is None
        rank, world_size = place_in_world(rank, world_size, process_group)
        self._presumes_alone = is_untold and world_size == 1
        buckets = list(buckets)
        self._pipelines = _pipelines(pipeline, buckets)
        sizes = _global_batch_sizes(int(batch_size), buckets, world_size)
        stages = [one.stages for one in self._pipelines]
        datasets = as_datasets(dataset, weights)
        lanes, left_out = make_lanes(datasets, weights, epoch_size, stages, buckets, sizes)
        flags = bool(shuffle), bool(replacement), bool(drop_last)
        self._schedule = Schedule(lanes, int(seed), *flags, rank, world_size)
        self._settings = settings_of(self._schedule)

        self.left_out: int = left_out.total()
        if self.left_out and rank == 0:
            total = sum(map(len, datasets))
            _log.warning(
                "wdsvid left out %d of %d samples: %s", self.left_out, total, explain(left_out)
            )
        _check_lanes(self._schedule, buckets)

        self._stats = Stats()
        self._epoch, self._step, self._is_loaded = 0, 0, False
        self._current_pass: object | None = None

    def __len__(self) -> int:
        """The number of batches in a whole epoch, which is the same on every rank."""
        return self._schedule.steps

    def __iter__(self) -> Iterator[Sample]:
        if self._presumes_alone:
            check_still_alone()
        if self._current_pass:  # It was abandoned, and must not be served again.
            self._go_to(self._epoch + 1, 0)
        self._current_pass = this_pass = object()
        errors_before, asked = self._stats.errors, time.perf_counter()
        pool = Pool()
        with closing(self._deliveries()) as deliveries:
            for batch, report in deliveries:
                self._account(report, errors_before)
                with allocating_from(pool):
                    batch = run_stages(self._pipelines[report.lane].on_device, batch, self._stats)
                self._step += self._current_pass is this_pass
                waited = time.perf_counter() - asked
                self._stats.add(Stats(1, len(batch["__key__"]), waiting_seconds=waited))
                yield {name: value for name, value in batch.items() if name not in BOOKKEEPING}
                asked = time.perf_counter()
        if self._current_pass is this_pass:
            self._go_to(self._epoch + 1, 0)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. A loaded position within that same epoch is kept."""
        check_integer("epoch", epoch, 0)
        is_resumed = self._is_loaded and epoch == self._epoch
        self._go_to(int(epoch), self._step if is_resumed else 0)
        self._is_loaded = is_resumed

    @property
    def sampler(self) -> "Loader":
        """The loader itself. Lightning and many training loops call `sampler.set_epoch`."""
        return self

    def state_dict(self) -> dict[str, Any]:
        """Where the training loop is, as a few JSON values that are the same on every rank."""
        return {**copy.deepcopy(self._settings), "epoch": self._epoch, "step": self._step}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass continue from `state`."""
        self._go_to(*read_state(state, self._settings, len(self)))
        self._is_loaded = True
        if self._step == len(self):  # Unless set_epoch insists, go on to the next epoch.
            self._current_pass = object()

    def stats(self) -> dict[str, Any]:
        """Totals for the batches that this rank has received: time, reads and errors."""
        return self._stats.as_dict()

    def _go_to(self, epoch: int, step: int) -> None:
        self._epoch, self._step, self._is_loaded = epoch, step, False
        self._current_pass = None

    def _deliveries(self) -> Generator[Delivery, None, None]:
        self._is_loaded = False
        schedule, to_device = self._schedule, self._pipelines[0].to_device
        # Workers are not sent the stages that they do not run, which may hold models on the GPU.
        pipelines = [Pipeline(one.planning, one.decoding, None, ()) for one in self._pipelines]
        epoch = Epoch(
            schedule, pipelines, self._epoch, self._step, self._prefetch, self._skip_errors
        )
        seed = derive_seed(schedule.seed, self._epoch, "workers", schedule.rank)
        workers = replace(self._workers, pin_memory=is_cuda(to_device))
        with closing(workers.run(epoch, seed)) as deliveries:
            yield from copy_ahead(deliveries, to_device) if to_device else deliveries

    def _account(self, report: Report, errors_before: int) -> None:
        self._stats.add(report.stats)
        for message in report.skipped:
            self._stats.errors += 1
            if self._stats.errors - errors_before > self._max_errors:
                raise Error(
                    f"more than max_errors={self._max_errors} samples were damaged in this pass. "
                    f"Repair the data, or raise the limit. The last was {message}"
                )
            _log.warning("wdsvid skipped %s", message)
        if report.failure:
            self._stats.errors += 1
            raise report.failure


def _pipelines(
    given: Stages | Callable[[Bucket], Stages], buckets: Sequence[Bucket]
) -> list[Pipeline]:
    if not buckets:
        return [Pipeline.of(given)]  # type: ignore[arg-type]
    if not callable(given) or not all(isinstance(bucket, Bucket) for bucket in buckets):
        raise UsageError(
            "with a list of wdsvid.Bucket as `buckets`, the pipeline is a function that takes a "
            "bucket and returns its stages."
        )
    pipelines = [Pipeline.of(given(bucket)) for bucket in buckets]
    if len({pipeline.to_device for pipeline in pipelines}) > 1:
        raise UsageError("give every bucket's pipeline the same ToDevice.")
    return pipelines


def _global_batch_sizes(batch_size: int, buckets: Sequence[Bucket], world_size: int) -> list[int]:
    if buckets and batch_size != 1:
        raise UsageError("with buckets, leave batch_size out: each has its global_batch_size.")
    for bucket in buckets:
        if bucket.global_batch_size % world_size:
            raise UsageError(f"{bucket} cannot be shared by {world_size} ranks. Use a multiple.")
    return [bucket.global_batch_size for bucket in buckets] or [batch_size * world_size]


def _check_lanes(schedule: Schedule, buckets: Sequence[Bucket]) -> None:
    remedy = "Use more data, a smaller batch or drop_last=False."
    shortfalls = [
        f"{buckets[number] if buckets else 'an epoch'} has "
        f"{counted(lane.samples, 'usable sample')}, too few "
        f"for a batch of {lane.global_batch_size} across all ranks."
        for number, lane in enumerate(schedule.lanes)
        if any(len(source) for source in lane.sources) and not schedule.lane_steps[number]
    ]
    if not schedule.steps:
        raise Error(" ".join([*shortfalls, remedy]))
    if shortfalls and schedule.rank == 0:
        _log.warning("wdsvid: %s %s", " ".join(shortfalls), remedy)
