"""Sending a batch from any DataLoader's worker in recycled memory, as the Loader's are sent.

torch would copy it into fresh shared pages, which can cost as much as decoding it did.
"""

import os
import threading
from collections.abc import Callable
from functools import lru_cache
from multiprocessing.reduction import DupFd, ForkingPickler
from secrets import token_hex
from typing import Any

import torch

from wdsvid.loading.runtime import endings, transport
from wdsvid.media.buffers import allocating_from
from wdsvid.shards.format.sample import Sample


class _Outgoing(dict[str, Any]):
    """It arrives as a plain dict."""

    def __copy__(self) -> "_Outgoing":  # As a DataLoader with no batch_size does.
        return _Outgoing(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _Sender:
    def __init__(self) -> None:
        self.name, self._is_known = token_hex(8), False
        self.pool = transport.SharedPool(self.name)
        endings.end_with_trainer()

    def reduced(self, batch: _Outgoing) -> tuple[Any, ...]:
        parcel, lifeline = self.pool.parcel(dict(batch)), None
        if not self._is_known:
            reading, _ = os.pipe()  # The other end closes when this process ends.
            lifeline, self._is_known = DupFd(reading), True
            os.close(reading)
        return _received, (self.name, lifeline, parcel)


@lru_cache(maxsize=1)
def _sender(process: int) -> _Sender:
    return _Sender()


ForkingPickler.register(_Outgoing, lambda batch: _sender(os.getpid()).reduced(batch))


def for_sending(make: Callable[[], Sample]) -> Sample:
    """Make a batch; in a worker, where the training process can see it."""
    if not (transport.IS_SUPPORTED and torch.utils.data.get_worker_info()):
        return make()
    with allocating_from(_sender(os.getpid()).pool):
        return _Outgoing(make())


def _received(name: str, lifeline: Any, batch: Sample) -> Sample:
    if lifeline:
        threading.Thread(target=_outlive, args=(name, lifeline.detach()), daemon=True).start()
    return batch


def _outlive(name: str, descriptor: int) -> None:
    """Nothing else tells when the worker has gone, and its memory can go too."""
    os.read(descriptor, 1)
    os.close(descriptor)
    transport.forget(name)
