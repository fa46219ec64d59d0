"""Copying batches to the device while the training loop works on the one before."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Any

import torch

from wdsvid.loading.runtime.epoch import Delivery
from wdsvid.loading.runtime.pipeline import run_stages
from wdsvid.stages.tensors import ToDevice, each_tensor, is_cuda


def copy_ahead(deliveries: Iterable[Delivery], stage: ToDevice) -> Iterator[Delivery]:
    """Start each batch's copy before handing over the last one. CUDA copies on a side stream."""
    side: Any = torch.cuda.Stream(stage.device) if is_cuda(stage) else None  # type: ignore[no-untyped-call]
    waiting = None
    for batch, report in deliveries:
        with torch.cuda.stream(side) if side else nullcontext():
            if not report.failure:
                batch = run_stages([stage], batch, report.stats)
        copied = side.record_event() if side else None
        if waiting:
            yield _arrived(*waiting, stage)
        waiting = (batch, report), copied
    if waiting:
        yield _arrived(*waiting, stage)


def _arrived(delivery: Delivery, copied: Any, stage: ToDevice) -> Delivery:
    if copied is not None:
        stream = torch.cuda.current_stream(stage.device)
        stream.wait_event(copied)
        # Otherwise this memory could be reused as soon as the side stream is done with it.
        each_tensor(lambda tensor: tensor.record_stream(stream), delivery[0])
    return delivery
