"""`Loader`: batches in an order that is a function of the seed, the epoch and the position."""

import copy
import logging
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, Literal

from numpy.typing import ArrayLike

from wdsvid.errors import Error, UsageError, check_choice, check_integer, counted
from wdsvid.loading.order.appends import appended_since
from wdsvid.loading.order.buckets import Bucket
from wdsvid.loading.order.mixing import Datasets, Mixture, as_datasets, explain, listed
from wdsvid.loading.order.schedule import Schedule
from wdsvid.loading.order.shuffles import ORDER_VERSION
from wdsvid.loading.order.state import Order, read_state, subsets_of
from wdsvid.loading.order.weighting import weighting_of
from wdsvid.loading.ranks import check_not_copied, check_still_alone, place_in_world
from wdsvid.loading.recorded import check_keeps_clips, recorded_buckets
from wdsvid.loading.runtime.device import copy_ahead, finish_ahead
from wdsvid.loading.runtime.endings import closed_at_exit
from wdsvid.loading.runtime.epoch import Epoch, Report
from wdsvid.loading.runtime.pipeline import Pipeline, Stages, pipelines_of, run_stages
from wdsvid.loading.runtime.stats import Stats
from wdsvid.loading.runtime.supply import Deliveries, Supply
from wdsvid.loading.runtime.workers import Workers
from wdsvid.media.buffers import Pool, allocating_from
from wdsvid.samples.batches import BOOKKEEPING, COLLATED
from wdsvid.samples.randomness import derive_seed
from wdsvid.shards.dataset import subset_of
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import Transform
from wdsvid.stages.steering import Needs
from wdsvid.stages.tensors import is_cuda

_log = logging.getLogger("wdsvid")


class Loader:
    """Run a pipeline over a dataset and yield batches. One pass is one epoch.

    A batch is a dict. Numbers, and tensors of one shape, are stacked, and everything else is a
    list. Stages before `ToDevice` run on each sample, in the workers, and those after it run on
    each batch, in the training process. `len(loader)` is the number of batches in the epoch, which
    is the same on every rank.

    Args:
        dataset: A `Dataset`, anything that one is made from, or a list of either. With a list, a
            batch's `__dataset__` has each sample's position in it.
        pipeline: A list of stages. With `buckets`, it is a function from a bucket to such a list.
        batch_size: The number of samples for this rank at each step. Leave it out with `buckets`.
        num_workers: The number of workers. With 0, the training process does the work.
        worker_kind: Whether a worker is a "process" or a "thread". A thread needs no fork or
            pickling, but shares the interpreter's lock with the training loop.
        persistent_workers: Whether workers go straight on to the next epoch, so that it begins
            without a wait. They end when the loader is dropped. By default they do if all the
            stages that they run are built in and there is no `collate_fn`, because a function of
            yours would not see a global variable that changes between epochs. A `Parse` with a
            seed counts as yours, because of its `set_epoch`.
        seed: With the epoch, it decides the order and every random draw. Give all ranks the same.
        shuffle: Whether each epoch has another order. False keeps the dataset's.
        rank: This process's number among those that share the data. By default it is torch's, so
            make the loader after `torch.distributed` is initialised.
        world_size: How many processes share the data. Give it with `rank`, unless it is 1.
        process_group: In place of those two, a group to take them from, such as the data-parallel
            one.
        drop_last: Whether an epoch ends at the last whole global batch. By default it is as
            `shuffle`. False is for evaluation: every sample comes once, and each batch has
            `__padding__`, which is true for the extra samples that keep the ranks level.
        drop_unusable: Whether samples that the pipeline cannot use are left out, or are an error.
            By default it is as `drop_last`.
        weights: Each dataset's share of an epoch. By default the shares follow their sizes.
        sample_weights: Samples are drawn in proportion to these. It is an expression over the
            indexed facts, such as "meta.score", or a number for each sample. It needs `shuffle`.
        balance: In place of `sample_weights`, a fact whose values are drawn equally often, such as
            "label", "source" or "meta.NAME". It needs `shuffle`.
        epoch_size: The number of samples in an epoch. By default it is that of the usable samples
            whose weight is above 0.
        replacement: Whether each sample is drawn independently. It needs `shuffle`.
        repeats: How many draws in a row each sample gets, each with its own seed. Those in one
            rank's batch share a read and a decode. `batch_size` and `epoch_size` count draws, so an
            epoch is by default this many times as long.
        buckets: Clip shapes, each a `Bucket` with its own batch size. Every video goes to one, and
            all ranks take the same bucket at each step.
        collate_fn: A function that makes a batch from a list of samples, in place of stacking them.
            It runs in the workers and may return anything, but stages after `ToDevice` need a dict.
            In an evaluation, each sample that it gets has `__padding__`.
        on_error: "raise" stops at a damaged sample. "skip" logs it, and puts a spare from the same
            bucket in its place, so that the ranks stay in step.
        max_errors: How many samples a rank may skip in one pass before it raises.
        prefetch: The number of samples whose bytes each worker fetches ahead, concurrently if
            storage is remote or slow. 0 uses no threads.
        multiprocessing_context: How workers are started, as for `DataLoader`. By default Linux
            forks, on any Python. Workers that are not forked need stages that can be pickled, and
            `if __name__ == "__main__":` in the script.
        order_version: The rules that choose and order the samples, which docs/order.md specifies.
            By default they are version 2, or those of a state that is loaded.

    Attributes:
        left_out: The number of samples that the pipeline cannot use. They are found from the
            indexes, before anything is ordered.

    Examples:
        >>> pipeline = [stages.SampleClip(16, stride=2), stages.Resize(64, 96), stages.Decode()]
        >>> for batch in wdsvid.Loader("shards", pipeline, batch_size=2):
        ...     print(batch["video"].shape, len(batch["caption"]))
        torch.Size([2, 16, 3, 64, 96]) 2
        torch.Size([2, 16, 3, 64, 96]) 2
    """

    batch_sampler = None  # Lightning reads it of anything that has a `sampler`.

    def __init__(
        self,
        dataset: Datasets,
        pipeline: Stages | Callable[[Bucket], Stages],
        batch_size: int = 1,
        *,
        num_workers: int = 0,
        worker_kind: Literal["process", "thread"] = "process",
        persistent_workers: bool | None = None,
        seed: int = 0,
        shuffle: bool = True,
        rank: int | None = None,
        world_size: int | None = None,
        process_group: Any = None,
        drop_last: bool | None = None,
        drop_unusable: bool | None = None,
        weights: Sequence[float] | None = None,
        sample_weights: str | ArrayLike | None = None,
        balance: str | None = None,
        epoch_size: int | None = None,
        replacement: bool = False,
        repeats: int = 1,
        buckets: Iterable[Bucket] = (),
        collate_fn: Callable[[list[Sample]], Any] | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        max_errors: int = 100,
        prefetch: int = 16,
        multiprocessing_context: Any = None,
        order_version: Literal[1, 2] | None = None,
    ) -> None:
        check_integer("batch_size", batch_size)
        check_integer("seed", seed, -(2**63))
        check_choice("on_error", on_error, ("raise", "skip"))
        check_choice("worker_kind", worker_kind, ("process", "thread"))
        counts = {"num_workers": num_workers, "max_errors": max_errors, "prefetch": prefetch}
        for name, count in counts.items():
            check_integer(name, count, 0)
        if order_version not in (None, 1, ORDER_VERSION):
            raise UsageError(f"order_version is {order_version!r}; give 1 or {ORDER_VERSION}.")
        draws = {
            "replacement": replacement,
            "sample_weights": sample_weights is not None,
            "balance": balance is not None,
        }
        for name, is_given in draws.items():
            if is_given and not shuffle:
                raise UsageError(f"{name} draws at random, so it cannot go with shuffle=False.")
        self._workers = Workers(
            num_workers, worker_kind == "thread", multiprocessing_context, False
        )
        if collate_fn is not None and not callable(collate_fn):
            raise UsageError(f"collate_fn is {collate_fn!r}; give a function of a list of samples.")
        self._prefetch, self._collate_fn = prefetch, collate_fn
        self._skip_errors, self._max_errors = on_error == "skip", max_errors

        is_untold = world_size is None and process_group is None
        rank, world_size = place_in_world(rank, world_size, process_group)
        self._presumes_alone = is_untold and world_size == 1
        self._made_in = os.getpid(), not is_untold
        buckets, items = list(buckets), listed(dataset)
        self._pipelines = pipelines_of(pipeline, buckets, collate_fn is None)
        datasets, version = as_datasets(items, weights), order_version or ORDER_VERSION
        layers = [layer for one in datasets for layer in subset_of(one).catalog.layers]
        for one in self._pipelines:
            check_keeps_clips(one.stages, layers)
        sizes = _global_batch_sizes(int(batch_size), buckets, world_size)
        if not buckets and (buckets := recorded_buckets(self._pipelines[0].stages, layers, *sizes)):
            self._pipelines, sizes = self._pipelines * len(buckets), sizes * len(buckets)
        stages = [one.stages for one in self._pipelines]
        if persistent_workers is None:
            persistent_workers = not collate_fn and all(
                one.can_begin_an_epoch_early for one in self._pipelines
            )
        self._persists, self._supply = bool(persistent_workers and num_workers), Supply()
        self._finishes_ahead = bool(num_workers) and all(
            one.can_finish_on_a_thread for one in self._pipelines
        )
        needs = map(Needs.of, stages)
        self._may_pick_others = any(
            one.clip_follows and one.clip and one.clip.short == "drop" for one in needs
        )
        self._numbered_by: Literal["dataset", "location"] | None = None
        if len(items) > 1:
            self._numbered_by = "dataset" if len(datasets) > 1 else "location"
        weighting = weighting_of(sample_weights, balance, sum(map(len, datasets)))
        self._mixture = Mixture(
            datasets, weights, weighting, epoch_size, stages, buckets, sizes, version, repeats
        )
        (lanes, digest), left_out = self._mixture.lanes(), self._mixture.left_out
        flags = bool(shuffle), bool(replacement), bool(shuffle if drop_last is None else drop_last)
        schedule = Schedule(lanes, int(seed), *flags, version, rank, world_size)
        self._as_made = self._order = Order.of(schedule, digest)
        self._begun_earlier: dict[int, Order] = {}  # The epoch, if any, that an append interrupted.
        given = {"version": order_version, "drop_last": drop_last}
        self._adoptable = [name for name, value in given.items() if value is None]

        self.left_out: int = left_out.total()
        self._drop_unusable = drop_unusable
        self._unusable = (
            f"{self.left_out} of {sum(map(len, datasets))} samples: {explain(left_out)}"
        )
        if drop_last is not None or drop_unusable is not None:  # Or a state may yet say otherwise.
            self._check_nothing_is_lost()
        if self.left_out and rank == 0:
            _log.warning("wdsvid left out %s", self._unusable)
        _check_lanes(schedule, buckets)
        is_scattered = shuffle and version > 1 and rank == 0
        if is_scattered and any(subset_of(one).catalog.rereads_indexes for one in datasets):
            _log.warning(
                "wdsvid reads a whole index for most samples, as the indexes are many and from an "
                "earlier version. `wdsvid index` makes that unnecessary."
            )

        self._stats = Stats()
        self._epoch, self._step, self._is_loaded = 0, 0, False
        self._current_pass: object | None = None

    def __len__(self) -> int:
        """The number of batches in the whole of this epoch, which is the same on every rank."""
        return self._order_of(self._epoch).schedule.steps

    def __iter__(self) -> Iterator[Any]:
        check_not_copied(*self._made_in)
        self._check_nothing_is_lost()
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
                stages = () if self._finishes_ahead else self._pipelines[report.lane].on_device
                with allocating_from(pool):
                    finished = self._finished(batch, stages)
                self._step += self._current_pass is this_pass
                waited = time.perf_counter() - asked
                self._stats.add(Stats(1, len(batch["__key__"]), waiting_seconds=waited))
                yield finished
                asked = time.perf_counter()
        if self._current_pass is this_pass:
            self._go_to(self._epoch + 1, 0)

    def set_epoch(self, epoch: int, *, step: int | None = None) -> None:
        """Choose the next pass. Without this call, each pass is the next epoch.

        Args:
            epoch: The epoch's number, from 0. A position that was loaded or given within that same
                epoch is kept.
            step: How many of its batches to pass over, for a trainer that counts them itself.
        """
        check_integer("epoch", epoch, 0)
        if step is not None:
            order = self._order_of(int(epoch))
            self._go_to(*read_state(order.settings | {"epoch": epoch, "step": step}, order))
        is_resumed = step is not None or (self._is_loaded and epoch == self._epoch)
        self._go_to(int(epoch), self._step if is_resumed else 0)
        self._is_loaded = is_resumed

    @property
    def sampler(self) -> "Loader":
        """The loader itself. Lightning and many training loops call `sampler.set_epoch`."""
        return self

    def state_dict(self) -> dict[str, Any]:
        """Tell where the training loop is, for a checkpoint.

        It counts the batches that the loop received, not those that workers prepared.

        Returns:
            A few JSON values that are the same on every rank: the `epoch`, the `step` within it,
            and what the order depends on. They do not describe the stages.
        """
        settings = self._order_of(self._epoch).settings
        return {**copy.deepcopy(settings), "epoch": self._epoch, "step": self._step}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass continue from a checkpoint.

        The world size and the number of workers may differ, if the global batch size is the same.
        State from other data or settings is refused, with both values. If samples have been
        appended since, they join the next epoch that begins.

        Args:
            state: What `state_dict` returned.

        Examples:
            >>> pipeline = [stages.SampleClip(2), stages.Decode()]
            >>> loader, resumed = (wdsvid.Loader("shards", pipeline) for _ in range(2))
            >>> batch = next(iter(loader))
            >>> resumed.load_state_dict(loader.state_dict())
            >>> len(loader), len(list(resumed))
            (4, 3)
        """
        order = self._as_made
        if state.get("version") == 1:  # The first release's defaults were others.
            adopted: dict[str, Any] = {"version": 1, "drop_last": bool(state.get("drop_last"))}
            order = order.adopting({name: adopted[name] for name in self._adoptable})
        saved, schedule = order, order.schedule
        if appended := appended_since(state, subsets_of(schedule)):
            lanes, digest = self._mixture.lanes(without=appended)
            saved = Order.of(replace(schedule, lanes=lanes), digest)
        self._go_to(*read_state(state, saved))
        self._order = order
        self._begun_earlier = {self._epoch: saved} if appended and self._step else {}
        if len(self) != schedule.steps and schedule.rank == 0:
            _log.warning(
                "wdsvid finishes epoch %d without the %s appended since it began. len(loader) is "
                "%d until then, and %d afterwards. Lightning asks for it again only with "
                "reload_dataloaders_every_n_epochs=1.",
                self._epoch,
                counted(len(appended), "shard"),
                len(self),
                schedule.steps,
            )
        if schedule.version != self._as_made.schedule.version and self._may_pick_others:
            _log.warning(
                "wdsvid resumes a checkpoint of 0.1.0 in its order, but now draws only people with "
                'room for the whole clip. For the same draws, give SampleClip short="narrow".'
            )
        self._is_loaded = True
        if self._step == len(self):  # Unless set_epoch insists, go on to the next epoch.
            self._current_pass = object()

    def stats(self) -> dict[str, Any]:
        """Tell where the time went, for the batches that this rank has received.

        Times in workers are summed over workers and threads, so they can exceed the time on the
        clock. The totals are these:

        - `batches`, `samples` and `errors` are counts.
        - `waiting_seconds` is how long the training loop waited for batches. If it is small,
          loading is not the bottleneck.
        - `stalled_seconds` is how long workers waited for samples' bytes. If it is large, raise
          `prefetch`.
        - `reading_seconds`, `reads` and `read_bytes` measure the reading of shards, from storage or
          the cache.
        - `decoding_seconds` is the time inside `Decode`.
        - `stage_seconds` has the time of each stage by its name, without reading. On a GPU, that is
          only the time to queue the work.

        Returns:
            A dict of those totals.
        """
        return self._stats.as_dict()

    def _order_of(self, epoch: int) -> Order:
        return self._begun_earlier.get(epoch, self._order)

    def _finished(self, batch: Sample, stages: Sequence[Transform]) -> Any:
        hidden: Collection[str] = BOOKKEEPING
        if COLLATED in batch:
            collated = batch.pop(COLLATED)
            if not stages:
                return collated
            if not isinstance(collated, Mapping):
                raise UsageError("with stages after ToDevice, collate_fn must return a dict.")
            hidden, batch = batch.keys() - collated.keys(), {**batch, **collated}
        batch = run_stages(stages, batch, self._stats)
        return {name: value for name, value in batch.items() if name not in hidden}

    def _check_nothing_is_lost(self) -> None:
        drop_last = self._order.schedule.drop_last
        may_drop = drop_last if self._drop_unusable is None else self._drop_unusable
        if self.left_out and not may_drop:
            raise Error(
                f"an evaluation should see every sample, but the pipeline cannot use "
                f"{self._unusable}. Give SampleClip a `short` policy, such as "
                '"narrow" or "repeat", for videos that are too short; choose the samples with '
                "`where`; or give the Loader drop_unusable=True."
            )

    def _go_to(self, epoch: int, step: int) -> None:
        self._epoch, self._step, self._is_loaded = epoch, step, False
        self._current_pass = None

    def _deliveries(self) -> Deliveries:
        self._is_loaded = False
        schedule, to_device = self._order_of(self._epoch).schedule, self._pipelines[0].to_device
        # Workers are not sent the stages that they do not run, which may hold models on the GPU.
        pipelines = [Pipeline(one.planning, one.decoding, None, ()) for one in self._pipelines]
        epoch = Epoch(
            schedule,
            pipelines,
            self._epoch,
            self._step,
            self._prefetch,
            self._skip_errors,
            self._numbered_by,
            self._collate_fn,
            goes_on=self._persists and self._epoch not in self._begun_earlier,
        )
        with closing(self._supply.of(epoch, self._start)) as deliveries:
            yield from copy_ahead(deliveries, to_device) if to_device else deliveries

    def _start(self, epoch: Epoch) -> Deliveries:
        seed = derive_seed(epoch.schedule.seed, epoch.number, "workers", epoch.schedule.rank)
        pin_memory = is_cuda(self._pipelines[0].to_device)
        deliveries = replace(self._workers, pin_memory=pin_memory).run(epoch, seed)
        if not self._finishes_ahead:
            return deliveries
        return closed_at_exit(finish_ahead(deliveries, [one.on_device for one in self._pipelines]))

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
