"""Getting a batch ready while the training loop works on the one before."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, nullcontext
from functools import partial
from typing import Any, TypeVar

import torch

from wdsvid.loading.runtime.ahead import FetchThreads
from wdsvid.loading.runtime.epoch import Delivery
from wdsvid.loading.runtime.pipeline import run_stages
from wdsvid.media.buffers import Pool, allocating_from
from wdsvid.stages.base import Transform
from wdsvid.stages.tensors import ToDevice, each_tensor, is_cuda

Begun = TypeVar("Begun")


def copy_ahead(deliveries: Iterable[Delivery], stage: ToDevice) -> Iterator[Delivery]:
    """Start each batch's copy before handing over the last one. CUDA copies on a side stream."""
    side: Any = torch.cuda.Stream(stage.device) if is_cuda(stage) else None  # type: ignore[no-untyped-call]

    def begin(delivery: Delivery) -> tuple[Delivery, Any]:
        batch, report = delivery
        with torch.cuda.stream(side) if side else nullcontext():
            if not report.failure:
                batch = run_stages([stage], batch, report.stats)
        return (batch, report), side.record_event() if side else None

    return (_arrived(*begun, stage) for begun in _one_ahead(deliveries, begin))


def finish_ahead(
    deliveries: Generator[Delivery, None, None], stages: Sequence[Sequence[Transform]]
) -> Generator[Delivery, None, None]:
    """Run each lane's `stages` on a thread. They must be safe there."""
    with closing(deliveries), FetchThreads(partial(_finished, stages, Pool()), 1) as submit:
        yield from map(Future.result, _one_ahead(deliveries, submit))


def _finished(stages: Sequence[Sequence[Transform]], pool: Pool, delivery: Delivery) -> Delivery:
    batch, report = delivery
    if report.failure:
        return delivery
    with allocating_from(pool):
        return run_stages(stages[report.lane], batch, report.stats), report


def _one_ahead(
    deliveries: Iterable[Delivery], begin: Callable[[Delivery], Begun]
) -> Iterator[Begun]:
    waiting: list[Begun] = []
    try:
        for delivery in deliveries:
            waiting.append(begin(delivery))
            del delivery
            if len(waiting) > 1:
                yield waiting.pop(0)
    except Exception:  # The batch before it is sound, and comes first.
        yield from waiting
        raise
    yield from waiting


def _arrived(delivery: Delivery, copied: Any, stage: ToDevice) -> Delivery:
    if copied is not None:
        stream = torch.cuda.current_stream(stage.device)
        stream.wait_event(copied)
        # Otherwise this memory could be reused as soon as the side stream is done with it.
        each_tensor(lambda tensor: tensor.record_stream(stream), delivery[0])
    return delivery
