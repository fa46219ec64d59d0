"""Making a layer's runs in this process: workers decode, and the model runs here."""

import logging
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from wdsvid.computing.feeding import FixedPass
from wdsvid.computing.results import results_of
from wdsvid.errors import Error
from wdsvid.loading.order.buckets import Bucket
from wdsvid.loading.order.schedule import Lane, Schedule, Slot
from wdsvid.loading.runtime.device import copy_ahead
from wdsvid.loading.runtime.epoch import Delivery
from wdsvid.loading.runtime.pipeline import Pipeline, run_stages
from wdsvid.loading.runtime.workers import Workers
from wdsvid.media.buffers import Pool, allocating_from
from wdsvid.packing.layers.folder import LayerFolder
from wdsvid.packing.layers.runs import Made, Run, RunReceipt, write_run
from wdsvid.samples.batches import BOOKKEEPING, TRACE
from wdsvid.samples.randomness import derive_seed
from wdsvid.shards.catalog import Catalog
from wdsvid.shards.format.sample import Sample
from wdsvid.shards.layers.manifest import JOURNAL
from wdsvid.shards.subset import Subset
from wdsvid.stages.tensors import is_cuda

_log = logging.getLogger("wdsvid")

_PREFETCH = 16
_models: dict[str, Any] = {}  # A Ray worker keeps the model of the last call that it served.


@dataclass(frozen=True)
class Encoder:
    """A run's `made_from` begins with the number of each row's pipeline."""

    location: str
    catalog: Catalog
    pipelines: Sequence[Pipeline]
    buckets: Sequence[Bucket]
    encode: Callable[..., Any]
    setup: Callable[[], Any] | None
    batch_size: int
    num_workers: int
    seed: int
    skip_errors: bool
    call: str  # It differs for each call of `compute_layer`.

    def make(
        self, runs: list[Run], scratch: Path, advance: Callable[[int], None]
    ) -> list[RunReceipt]:
        folder, batches = (
            LayerFolder(self.location, self.catalog.store),
            [*map(self._batches, runs)],
        )
        with closing(self._deliveries([slots for its in batches for slots in its])) as deliveries:
            return [
                write_run(folder, scratch, run, self._in_order(run, its, deliveries, advance))
                for run, its in zip(runs, batches, strict=True)
            ]

    def make_on_worker(self, run: Run) -> RunReceipt:
        folder = LayerFolder(self.location, self.catalog.store)
        if not folder.has(JOURNAL):
            raise Error(
                f"{self.location}: a Ray worker cannot see it. Use storage that all nodes share."
            )
        with folder.scratch(run.receipt_name) as scratch:
            return self.make([run], scratch, lambda _: None)[0]

    def forget_model(self) -> None:
        _models.pop(self.call, None)

    def _batches(self, run: Run) -> list[list[Slot]]:
        """They depend on nothing but the run, so any process makes the same bytes of it."""
        batches: list[list[Slot]] = []
        filling: dict[int, list[Slot]] = {}
        for row, lane in zip(run.rows, run.made_from[0], strict=True):
            if len(filling.get(lane, ())) % self.batch_size == 0:
                filling[lane] = []
                batches.append(filling[lane])
            seed = derive_seed(self.seed, self.catalog.locate(run.number, row).key)
            filling[lane].append(Slot(lane, row, 0, run.number, row, seed, False))
        return batches

    def _deliveries(self, steps: list[list[Slot]]) -> Generator[Delivery, None, None]:
        lanes = [Lane([Subset(self.catalog)], [1], 1)] * len(self.pipelines)
        schedule = Schedule(lanes, self.seed, False, False, True, 0, 0, 1)
        early = [replace(one, to_device=None, on_device=()) for one in self.pipelines]
        options = 0, 0, _PREFETCH, self.skip_errors, None, None
        to_device = self.pipelines[0].to_device
        workers = Workers(min(self.num_workers, len(steps)), False, None, is_cuda(to_device))
        seed = derive_seed(self.seed, "workers")
        with closing(workers.run(FixedPass(schedule, early, *options, steps=steps), seed)) as made:
            yield from copy_ahead(made, to_device) if to_device else made

    def _in_order(
        self,
        run: Run,
        batches: list[list[Slot]],
        deliveries: Iterator[Delivery],
        advance: Callable[[int], None],
    ) -> Iterator[Made | str]:
        """The batches are in the order of their first rows, so few samples wait."""
        waiting: dict[int, Made | None] = {}
        rows, pool = run.rows[::-1], Pool()
        for slots, (batch, report) in zip(batches, deliveries, strict=False):
            if report.failure:
                raise report.failure
            for message in report.skipped:
                _log.warning("wdsvid skipped %s", message)
                yield message
            waiting |= dict.fromkeys(slot.row for slot in slots)
            if "__key__" in batch:
                with allocating_from(pool):
                    batch = run_stages(self.pipelines[report.lane].on_device, batch, report.stats)
                bucket = self.buckets[report.lane] if self.buckets else None
                waiting |= {one.row: one for one in results_of(batch, self._encoded(batch), bucket)}
            while rows and rows[-1] in waiting:
                yield from filter(None, [waiting.pop(rows.pop())])
            advance(len(slots))

    def _encoded(self, batch: Sample) -> Any:
        given = {name: one for name, one in batch.items() if name not in (*BOOKKEEPING, *TRACE)}
        given["__key__"] = [*batch["__key__"]]
        if self.setup and self.call not in _models:
            _models.clear()
            _models[self.call] = self.setup()
        has_cuda = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
        devices = [torch.cuda.current_device()] if has_cuda else []
        with torch.random.fork_rng(devices), torch.no_grad():
            seed = derive_seed(self.seed, "encode", *batch["__key__"])
            torch.default_generator.manual_seed(seed)
            if has_cuda:
                torch.cuda.manual_seed(seed)
            return self.encode(given, _models[self.call]) if self.setup else self.encode(given)
