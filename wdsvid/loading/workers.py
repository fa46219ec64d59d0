"""Running an epoch in this thread, in worker processes or in worker threads."""

import gc
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import cycle
from queue import Full, Queue
from secrets import token_hex
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from wdsvid.loading import transport
from wdsvid.loading.epoch import Delivery, Epoch
from wdsvid.media.buffers import Pool
from wdsvid.stages.tensors import each_tensor

_BATCHES_AHEAD = 2
_PATIENCE_SECONDS = 5  # For a thread to finish its batch.


@dataclass(frozen=True)
class Workers:
    count: int
    are_threads: bool
    context: Any
    pin_memory: bool

    def run(self, epoch: Epoch, seed: int) -> Generator[Delivery, None, None]:
        if self.count and not self.are_threads:
            return self._in_processes(epoch, seed)
        return self._in_threads(epoch) if self.count else self._share(epoch, 0, 1)

    def _share(self, epoch: Epoch, worker: int, workers: int) -> Generator[Delivery, None, None]:
        for batch, report in epoch.as_webdataset(worker, workers, Pool()):
            if self.pin_memory:
                batch = each_tensor(lambda one: one.pin_memory() if one.is_cpu else one, batch)
            yield batch, report
            del batch

    def _in_processes(self, epoch: Epoch, seed: int) -> Generator[Delivery, None, None]:
        share = _ProcessShare(epoch, token_hex(8))
        try:
            yield from DataLoader(
                share,
                batch_size=None,
                collate_fn=_as_it_is,
                num_workers=self.count,
                prefetch_factor=_BATCHES_AHEAD,
                multiprocessing_context=self.context,
                pin_memory=self.pin_memory,
                # Its own generator, so that loading leaves the model's random stream alone.
                generator=torch.Generator().manual_seed(seed),
            )
        finally:
            transport.forget(share.pass_name)

    def _in_threads(self, epoch: Epoch) -> Generator[Delivery, None, None]:
        epoch, stop = replace(epoch, turn=threading.Lock()), threading.Event()
        queues: list[Queue[Any]] = [Queue(_BATCHES_AHEAD) for _ in range(self.count)]

        def hand_over(queue: Queue[Any], item: object) -> bool:
            while not stop.is_set():
                with suppress(Full):
                    queue.put(item, timeout=0.1)
                    return True
            return False

        def work(number: int) -> None:
            try:
                with closing(self._share(epoch, number, self.count)) as deliveries:
                    all(hand_over(queues[number], one) for one in deliveries)
                hand_over(queues[number], None)
            except BaseException as error:
                hand_over(queues[number], error)

        threads = [threading.Thread(target=work, args=(n,), daemon=True) for n in range(self.count)]
        for thread in threads:
            thread.start()
        try:
            for queue in cycle(queues):
                if (item := queue.get()) is None:
                    return
                if isinstance(item, BaseException):
                    raise item
                yield item
        finally:
            stop.set()
            for thread in threads:
                thread.join(_PATIENCE_SECONDS)


class _ProcessShare(IterableDataset[Any]):
    def __init__(self, epoch: Epoch, pass_name: str) -> None:
        self.epoch, self.pass_name = epoch, pass_name

    def __iter__(self) -> Iterator[Any]:
        worker = torch.utils.data.get_worker_info()
        assert worker
        gc.freeze()  # Collecting what the parent made would pause this, and copy its pages.
        if not transport.IS_SUPPORTED:
            return map(tuple, self.epoch.as_webdataset(worker.id, worker.num_workers, Pool()))
        pool = transport.SharedPool(self.pass_name)
        return map(pool.parcel, self.epoch.as_webdataset(worker.id, worker.num_workers, pool))


def _as_it_is(value: Any) -> Any:
    return value
