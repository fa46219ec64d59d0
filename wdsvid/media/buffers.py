"""Memory for decoded clips. It is recycled, because fresh pages cost as much as drawing on them."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from math import prod
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Memory = NDArray[np.uint8]

SMALLEST_RECYCLED = 64 << 10
_MOST_SLABS = 48  # Several arrays for each of the batches that are made, queued and in use.
_MOST_IDLE = 12  # Slabs of sizes that are no longer asked for make way beyond this.


class Allocator(Protocol):
    def take(self, size: int) -> Memory: ...


def lend(memory: Memory) -> Memory:
    """Going through a memoryview makes every later view and tensor keep the result alive."""
    return np.frombuffer(memory.data, np.uint8)


class Slab:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.loan: Any = lambda: None

    @property
    def is_free(self) -> bool:
        return self.loan() is None


class Pool:
    """Memory is lent again only once nothing refers to it, so what is kept is never overwritten."""

    def __init__(self, most_slabs: int = _MOST_SLABS, largest_bytes: float = float("inf")) -> None:
        self.slabs: list[Slab] = []  # The least recently lent first.
        self._most, self._largest = most_slabs, largest_bytes
        self._lock, self._process = threading.Lock(), os.getpid()

    def take(self, size: int) -> Memory:
        if not SMALLEST_RECYCLED <= size <= self._largest:
            return np.empty(size, np.uint8)
        if self._process != os.getpid():  # Another thread may have held the lock at the fork.
            self._lock, self._process = threading.Lock(), os.getpid()
        with self._lock:
            free = [one for one in self.slabs if one.is_free]
            slab = next((one for one in free[::-1] if size <= len(one.memory) < 2 * size), None)
            if slab is None and len(free) >= _MOST_IDLE:
                self.slabs.remove(free[0])
            slab = slab or self._new_slab(size)
            self.slabs = [*(one for one in self.slabs if one is not slab), slab][-self._most :]
            loan = lend(slab.memory[:size])
            slab.loan = weakref.ref(loan)
        return loan

    def _new_slab(self, size: int) -> Slab:
        return Slab(np.empty(size, np.uint8))


class BatchMemory:
    """Gives each sample its row of the batch's arrays, so that they need not be stacked."""

    def __init__(self, pool: Pool, rows: int) -> None:
        self.pool, self._rows = pool, rows
        self._blocks: list[Memory] = []

    def row(self, number: int) -> Allocator:
        return _Row(self, number)

    def part(self, row: int, number: int, size: int) -> Memory:
        """Every sample asks for the same sizes in the same order, unless the batch is ragged."""
        if number == len(self._blocks):
            self._blocks.append(self.pool.take(self._rows * size).reshape(self._rows, size))
        block = self._blocks[number]
        return block[row] if block.shape[1] == size else self.pool.take(size)

    def claim(self, addresses: list[int], size: int) -> Memory | None:
        """The block whose rows these are. It is given once, so that no two keys share it."""
        for number, block in enumerate(self._blocks):
            if block.shape[1] == size and [row.ctypes.data for row in block] == addresses:
                return self._blocks.pop(number)
        return None


class _Row:
    def __init__(self, batch: BatchMemory, row: int) -> None:
        self._batch, self._row, self._numbers = batch, row, count()

    def take(self, size: int) -> Memory:
        return self._batch.part(self._row, next(self._numbers), size)


_allocator: ContextVar[Allocator] = ContextVar("allocator")
_default = Pool(6, 128 << 20)  # Outside a loader, more should not be held on to.


@contextmanager
def allocating_from(allocator: Allocator) -> Iterator[None]:
    token = _allocator.set(allocator)
    try:
        yield
    finally:
        _allocator.reset(token)


def allocate(shape: tuple[int, ...], *, zeroed: bool) -> Memory:
    """Return an array that nothing else refers to."""
    memory = _allocator.get(_default).take(prod(shape))
    if zeroed:
        memory.fill(0)
    return memory.reshape(shape)
