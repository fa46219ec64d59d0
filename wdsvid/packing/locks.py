"""Keeping packs that share a local folder out of each other's way.

These are POSIX record locks: they work over NFS, are not inherited by workers, and end with their
process. Each byte of one file stands for something: setting up, the plan, or a shard.
"""

import errno
import fcntl
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from wdsvid.errors import Error
from wdsvid.packing.output import STATE_FOLDER, Output

_SETUP, _PLAN, _FIRST_SHARD = range(3)
_held: dict[Path, "Locks"] = {}  # The system cannot tell the threads of a process apart.


class Locks:
    """Where there are none, as on object storage, every lock is granted."""

    def __init__(self, output: Output) -> None:
        self._file = None if output.is_remote else output.folder.resolve() / STATE_FOLDER / "lock"
        self._output, self._descriptor = output, -1

    def __enter__(self) -> "Locks":
        if self._file and _held.setdefault(self._file, self) is not self:
            raise self._busy()
        return self

    def __exit__(self, *_: object) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        if self._file:
            del _held[self._file]

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        """Wait for other processes to finish theirs."""
        while self._file:
            with suppress(FileNotFoundError):  # A pack that finishes removes the file.
                self._file.parent.mkdir(parents=True, exist_ok=True)
                self._descriptor = os.open(self._file, os.O_RDWR | os.O_CREAT, 0o666)
                self._lock(fcntl.LOCK_EX, _SETUP)
                if os.path.samestat(os.fstat(self._descriptor), self._file.stat()):
                    break
            if self._descriptor >= 0:
                os.close(self._descriptor)
                self._descriptor = -1
        try:
            yield
        finally:
            self._lock(fcntl.LOCK_UN, _SETUP)

    def hold_plan(self, *, alone: bool) -> None:
        self._lock((fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB, _PLAN)

    def hold_shards(self, numbers: range) -> None:
        if numbers:
            self._lock(fcntl.LOCK_EX | fcntl.LOCK_NB, _FIRST_SHARD + numbers.start, len(numbers))

    def _lock(self, command: int, start: int, length: int = 1) -> None:
        if not self._output.has_locks:
            return
        try:
            fcntl.lockf(self._descriptor, command, length, start)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                raise self._busy() from None
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            self._output.has_locks = False
            warnings.warn(
                f"{self._output.location}: its file system has no locks, so a second pack is not "
                "turned away. If one takes the folder over, this one stops.",
                stacklevel=1,
            )

    def _busy(self) -> Error:
        folder = self._file and self._file.parent.parent
        return Error(
            f"{folder}: another pack, index or layer is writing there. Wait for it, or stop it."
        )
