"""Each pass's batches, from workers that may have begun it during the pass before."""

import os
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

from wdsvid.loading.runtime.epoch import Delivery, Epoch

Deliveries = Generator[Delivery, None, None]


class _Waiting(NamedTuple):
    deliveries: Deliveries
    after: Epoch
    process: int

    def leads_to(self, epoch: Epoch) -> bool:
        is_next = (epoch.number, epoch.first_step) == (self.after.number + 1, 0)
        return is_next and epoch.schedule is self.after.schedule


class Supply:
    """Workers that wait here end when this is dropped, or when another epoch is asked for."""

    def __init__(self) -> None:
        self._waiting: _Waiting | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Supply, ()  # A copy of a loader starts its own workers.

    def of(self, epoch: Epoch, start: Callable[[Epoch], Deliveries]) -> Deliveries:
        steps = epoch.schedule.steps - epoch.first_step
        with ExitStack() as stack:
            deliveries = stack.enter_context(closing(self._begun(epoch) or start(epoch)))
            if not epoch.goes_on:
                yield from deliveries
                return
            for left in reversed(range(steps)):
                held = [next(deliveries)]
                if held[0][1].failure:  # Its worker has ended, so the others are out of turn.
                    yield held.pop()
                    return
                if not left:  # Now, as some trainers never ask beyond the last batch.
                    self._waiting = _Waiting(deliveries, epoch, os.getpid())
                    stack.pop_all()
                yield held.pop()

    def _begun(self, epoch: Epoch) -> Deliveries | None:
        waiting, self._waiting = self._waiting, None
        if not waiting or waiting.process != os.getpid():
            return None
        if waiting.leads_to(epoch):
            return waiting.deliveries
        waiting.deliveries.close()
        return None
