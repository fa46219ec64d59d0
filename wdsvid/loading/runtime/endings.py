"""Ending workers, threads and unfinished passes when the training process ends."""

import atexit
import multiprocessing
import multiprocessing.util  # Its exit handler kills workers, and so must run after ours.
import os
import stat
import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakSet

Pass = TypeVar("Pass", bound=Generator[Any, None, None])
Pipes = set[tuple[int, int]]  # Descriptors, each with its inode.

_PATIENCE_SECONDS = 3  # For threads to finish what they have begun.
_passes: WeakSet[Generator[Any, None, None]] = WeakSet()
_inherited: list[Generator[Any, None, None]] = []
_threads: WeakSet[threading.Thread] = WeakSet()


def closed_at_exit(batches: Pass) -> Pass:
    """Python would close it only after taking apart the modules that it needs."""
    _passes.add(batches)
    return batches


def start_thread(work: Callable[[], None], name: str) -> threading.Thread:
    """The thread is waited for briefly at exit, but cannot keep the process alive."""
    thread = threading.Thread(target=work, name=name, daemon=True)
    thread.start()
    _threads.add(thread)
    return thread


def wait_briefly(threads: Iterable[threading.Thread]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))


def end_with_trainer() -> None:
    """For a worker. torch's own watch cannot end one that is stuck, or whose pipe is full."""
    trainer, parent_id = multiprocessing.parent_process(), os.getppid()
    if not trainer:
        return

    def watch() -> None:
        # A forked sibling can make the trainer seem alive, and a fork server stays the parent.
        while trainer.is_alive() and os.getppid() == parent_id:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, name="wdsvid-watch", daemon=True).start()


def open_pipes() -> Pipes:
    """This process's, apart from its standard streams."""
    pipes = set()
    for descriptor in (int(one.name) for one in Path("/dev/fd").glob("*")):
        with suppress(OSError):  # It has been closed since.
            if descriptor > 2 and stat.S_ISFIFO((facts := os.fstat(descriptor)).st_mode):
                pipes.add((descriptor, facts.st_ino))
    return pipes


def let_go_of(pipes: Pipes) -> None:
    """For a worker. A program that the trainer feeds, such as FFmpeg, waits for all to do so."""
    for descriptor, _ in pipes & open_pipes():
        nowhere = os.open(os.devnull, os.O_RDWR)
        os.dup2(nowhere, descriptor)  # Its number must stay taken, as some object still owns it.
        os.close(nowhere)


@atexit.register
def _end() -> None:
    for batches in list(_passes):
        with suppress(ValueError):  # Another thread is running it.
            batches.close()
    wait_briefly(list(_threads))  # One that Python stops inside torch aborts the process.


def _disown() -> None:
    """A forked process keeps its parent's passes for good: closing one would end the workers."""
    _inherited.extend(_passes)
    _passes.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
