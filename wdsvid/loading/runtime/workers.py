"""Running an epoch in this thread, in worker processes or in worker threads."""

import gc
import multiprocessing
import pickle
import signal
import sys
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice, starmap
from queue import Full, Queue
from secrets import token_hex
from traceback import clear_frames
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from wdsvid.errors import UsageError
from wdsvid.loading.runtime import endings, transport
from wdsvid.loading.runtime.epoch import Delivery, Epoch, Report
from wdsvid.media.buffers import Pool
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.tensors import each_tensor

_BATCHES_AHEAD = 2


@dataclass(frozen=True)
class Workers:
    count: int
    are_threads: bool
    context: Any
    pin_memory: bool

    def run(self, epoch: Epoch, seed: int) -> Generator[Delivery, None, None]:
        if not self.count:
            deliveries = self._share(epoch, 0, 1)
        elif self.are_threads:
            deliveries = self._in_threads(epoch)
        else:
            deliveries = self._in_processes(epoch, seed)
        return endings.closed_at_exit(deliveries)

    def _share(self, epoch: Epoch, worker: int, workers: int) -> Generator[Delivery, None, None]:
        for batch, report in epoch.as_webdataset(worker, workers, Pool()):
            yield _pinned(batch) if self.pin_memory else batch, report
            del batch

    def _in_processes(self, epoch: Epoch, seed: int) -> Generator[Delivery, None, None]:
        # A user's code may need the trainer's pipes, as a queue does.
        is_ours = not epoch.collate_fn and all(
            one.has_only_built_in_workers for one in epoch.pipelines
        )
        pipes = endings.open_pipes() if epoch.goes_on and is_ours else set()
        share = _ProcessShare(epoch, token_hex(8), pipes)
        loader = DataLoader(
            share,
            batch_size=None,
            collate_fn=_as_it_is,
            num_workers=self.count,
            prefetch_factor=_BATCHES_AHEAD,
            multiprocessing_context=self.context or _usual_context(),
            pin_memory=self.pin_memory,
            # Its own generator, so that loading leaves the model's random stream alone.
            generator=torch.Generator().manual_seed(seed),
        )
        try:
            for sent in _started(loader):
                yield sent.batch, sent.report
                del sent
        except Exception as error:
            clear_frames(error.__traceback__)  # They hold torch's iterator, and so the workers.
            raise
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

        threads = [
            endings.start_thread(partial(work, n), "wdsvid-worker") for n in range(self.count)
        ]
        try:
            for queue in cycle(queues):
                if (item := queue.get()) is None:
                    return
                if isinstance(item, BaseException):
                    raise item
                yield item
        finally:
            stop.set()
            endings.wait_briefly(threads)


class _ProcessShare(IterableDataset[Any]):
    def __init__(self, epoch: Epoch, pass_name: str, needless: endings.Pipes) -> None:
        self.epoch, self.pass_name, self._needless = epoch, pass_name, needless

    def __iter__(self) -> Iterator[Any]:
        worker = torch.utils.data.get_worker_info()
        assert worker
        endings.end_with_trainer()
        endings.let_go_of(self._needless)
        if self.epoch.goes_on:  # Ctrl-C reaches the whole group, and may be meant for other work.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        gc.freeze()  # Collecting what the parent made would pause this, and copy its pages.
        pool = transport.SharedPool(self.pass_name) if transport.IS_SUPPORTED else Pool()
        sent = starmap(_Sent, self.epoch.as_webdataset(worker.id, worker.num_workers, pool))
        return map(pool.parcel, sent) if isinstance(pool, transport.SharedPool) else sent


@dataclass
class _Sent:
    """A delivery that pins itself. torch would rebuild every mapping in it, such as `tracks`."""

    batch: Sample
    report: Report

    def pin_memory(self) -> "_Sent":
        return _Sent(_pinned(self.batch), self.report)


def _pinned(batch: Sample) -> Any:
    return each_tensor(lambda one: one.pin_memory() if one.is_cpu else one, batch)


def _usual_context() -> str | None:
    """Forking needs no guard in the script and no pickling, but Python 3.14 no longer chooses it.

    Its default, forkserver, cannot be told from a choice: any library's lock fixes it.
    """
    is_told_to_spawn = multiprocessing.get_start_method(allow_none=True) == "spawn"
    return "fork" if sys.platform == "linux" and not is_told_to_spawn else None


def _started(loader: DataLoader[Any]) -> Iterator[Any]:
    """Workers that are not forked fail to start in ways that do not say why."""
    method = (loader.multiprocessing_context or multiprocessing).get_start_method()
    try:
        deliveries = iter(loader)
        first = list(islice(deliveries, 1))
    except (AttributeError, ConnectionError, RuntimeError, TypeError, pickle.PickleError) as error:
        if method == "fork" or str(error).startswith("Caught "):  # By a worker that had started.
            raise
        raise UsageError(
            f"the workers could not be started by {method}, which imports the script again and "
            'pickles the stages. Put the script\'s work under `if __name__ == "__main__":`, and '
            'define your own stages at the top level; or use worker_kind="thread". The cause was '
            f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        ) from error
    while first:
        yield first.pop()
    yield from deliveries


def _as_it_is(value: Any) -> Any:
    return value
