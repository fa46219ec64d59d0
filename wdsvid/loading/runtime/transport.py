"""Handing batches from worker processes to the training process, without copying them.

A worker draws in slabs of shared memory, which the training process maps once. Each slab counts how
often it has been given back, so the worker reuses it only when the training loop has let go. The
slabs are anonymous files, and so do not need room in /dev/shm.
"""

import ctypes
import io
import os
import pickle
import sys
import weakref
from dataclasses import dataclass
from itertools import count
from multiprocessing.reduction import DupFd
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from wdsvid.media.buffers import SMALLEST_RECYCLED, Memory, Pool, Slab, lend
from wdsvid.samples.batches import is_plain

# Pythons that are built for old systems, as conda's and uv's are, lack os.memfd_create.
_libc: Any = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None
IS_SUPPORTED = hasattr(_libc, "memfd_create") and Path("/proc/self/fd").is_dir()

_CLOSE_ON_EXEC = 1
_HEADER = 4096  # It holds the count and a flag, and keeps the pixels aligned.
_mapped: dict[tuple[str, int], dict[int, Memory]] = {}  # By pass and worker, then by slab.
_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


if IS_SUPPORTED:
    os.register_at_fork(before=_count_fork)


def _map(descriptor: int, size: int) -> Memory:
    """Unlike Python's mmap, this keeps no descriptor, so any number of batches can be kept."""
    return torch.from_file(f"/proc/self/fd/{descriptor}", True, size, dtype=torch.uint8).numpy()


def _returns(whole: Memory) -> Any:
    return whole[:8].view(np.int64)


def _retired(whole: Memory) -> Memory:
    return whole[8:9]


class _SharedSlab(Slab):
    def __init__(self, number: int, size: int) -> None:
        self.number, self.sent = number, 0
        self.descriptor = _libc.memfd_create(b"wdsvid", _CLOSE_ON_EXEC)
        if self.descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self.close = weakref.finalize(self, os.close, self.descriptor)
        os.ftruncate(self.descriptor, _HEADER + size)
        self.whole = _map(self.descriptor, _HEADER + size)
        super().__init__(self.whole[_HEADER:])

    @property
    def is_free(self) -> bool:
        return super().is_free and _returns(self.whole)[0] == self.sent

    def offset_of(self, tensor: torch.Tensor) -> int | None:
        offset = tensor.data_ptr() - self.memory.ctypes.data
        return int(offset) if 0 <= offset < len(self.memory) else None


class SharedPool(Pool):
    """A worker's memory. `pass_name` tells one pass's slabs from another's."""

    def __init__(self, pass_name: str) -> None:
        super().__init__()
        self._owner, self._numbers = (pass_name, os.getpid()), count()

    def _new_slab(self, size: int) -> Slab:
        self.slabs = [one for one in self.slabs if not _retired(cast(_SharedSlab, one).whole)[0]]
        return _SharedSlab(next(self._numbers), size)

    def parcel(self, value: Any) -> "Parcel":
        """Return what becomes `value` again when it is unpickled in the training process."""
        used: dict[int, _SharedSlab] = {}
        copies = []  # Their slabs must stay lent until they count as sent.

        def place(tensor: Any) -> Any:
            if not is_plain(tensor):
                return None
            found = self._find(tensor) if tensor.is_contiguous() else None
            if found is None:
                data = (
                    tensor.resolve_conj()
                    .contiguous()
                    .as_strided([tensor.numel()], [1])
                    .view(torch.uint8)
                    .numpy()
                )
                if tensor.nbytes < SMALLEST_RECYCLED:
                    return data.tobytes(), tensor.dtype, tensor.shape
                copies.append(self.take(len(data)))
                copies[-1][:] = data
                found = self._find(torch.from_numpy(copies[-1]))
            assert found
            used[found[0].number] = found[0]
            return (found[0].number, found[1], tensor.nbytes), tensor.dtype, tensor.shape

        pickler = pickle.Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        pickler.persistent_id = place  # type: ignore[method-assign]
        pickler.dump(value)
        new = {}
        for number, slab in used.items():
            if not slab.sent:
                new[number] = DupFd(slab.descriptor), len(slab.whole)
                slab.close()
            slab.sent += 1
        live = [slab.number for slab in self.slabs if isinstance(slab, _SharedSlab)]
        return Parcel((self._owner, file.getvalue(), list(used), new, live))

    def _find(self, tensor: torch.Tensor) -> tuple[_SharedSlab, int] | None:
        for slab in self.slabs:
            if isinstance(slab, _SharedSlab) and (offset := slab.offset_of(tensor)) is not None:
                return slab, offset
        return None


@dataclass(frozen=True)
class Parcel:
    contents: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, self.contents


def _unpack(
    owner: tuple[str, int], data: bytes, used: list[int], new: dict[int, Any], live: list[int]
) -> Any:
    slabs = _mapped.get(owner, {})
    for number, (handle, size) in new.items():
        descriptor = handle.detach()
        try:
            slabs[number] = _map(descriptor, size)
        finally:
            os.close(descriptor)
    loans = {number: lend(slabs[number][_HEADER:]) for number in used}
    for number, loan in loans.items():
        weakref.finalize(loan, _give_back, slabs[number], os.getpid(), _forks).atexit = False
    _mapped[owner] = {number: slabs[number] for number in live if number in slabs}

    def tensor(description: Any) -> torch.Tensor:
        where, dtype, shape = description
        if isinstance(where, bytes):
            memory = np.frombuffer(where, np.uint8).copy()
        else:
            memory = loans[where[0]][where[1] : where[1] + where[2]]
        return torch.from_numpy(memory).view(dtype).view(shape)

    unpickler = pickle.Unpickler(io.BytesIO(data))  # From our own worker, and not from a dataset.
    unpickler.persistent_load = tensor  # type: ignore[method-assign]
    return unpickler.load()


def _give_back(whole: Memory, process: int, forks_before: int) -> None:
    if process != os.getpid():  # A forked copy of the batch does not speak for the original.
        return
    if forks_before != _forks:  # A child, such as a checkpoint's saver, may still be reading it.
        _retired(whole)[0] = True
    else:
        _returns(whole)[0] += 1


def forget(pass_name: str) -> None:
    """Unmap a finished pass's slabs, except for those of batches that are still held."""
    for owner in [one for one in list(_mapped) if one[0] == pass_name]:
        del _mapped[owner]
