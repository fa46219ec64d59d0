"""Running jobs in worker processes, so that one that crashes or hangs costs only its own job."""

import faulthandler
import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from wdsvid import watchdog
from wdsvid.storage.inputs import witnesses

Item = TypeVar("Item")
Result = TypeVar("Result")

_JOBS_AHEAD = 8  # For each worker, so that one long video does not idle the others.
_ATTEMPTS = 2  # A worker may also be killed for reasons that are not its job's.
_LONGEST_ALARM = 2**31 - 1  # Seconds.


def usable_cores() -> int:
    """As the scheduler and a container's quota allow."""
    from joblib import cpu_count

    return int(cpu_count())


@dataclass(frozen=True)
class Death:
    cause: str


class ProcessPool:
    """Each worker process is fed by a thread, so they go on while the caller writes a shard."""

    def __init__(self, workers: int, patience_seconds: int) -> None:
        self._patience = min(int(patience_seconds), _LONGEST_ALARM)
        self._is_closed, self._starting = False, threading.Lock()
        self._workers = [self._start() for _ in range(workers)]
        self._idle: SimpleQueue[int] = SimpleQueue()
        for number in range(workers):
            self._idle.put(number)
        self._threads = ThreadPoolExecutor(workers, "wdsvid-pack")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._starting:
            self._is_closed = True
            for process, _connection in self._workers:
                process.kill()
        self._threads.shutdown(cancel_futures=True)
        for process, connection in self._workers:
            process.join()
            connection.close()

    def map(
        self, work: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Result | Death]]:
        """Yield results in order. What `work` raises is raised here."""
        ahead: deque[tuple[Item, Future[Result | Death]]] = deque()
        for item in items:
            ahead.append((item, self._threads.submit(self._run, work, item)))
            if len(ahead) >= _JOBS_AHEAD * len(self._workers):
                yield ahead[0][0], ahead.popleft()[1].result()
        while ahead:
            yield ahead[0][0], ahead.popleft()[1].result()

    def _start(self) -> tuple[Any, Connection]:
        # Forking spares scripts the `if __name__ == "__main__"` guard; only Linux does it safely.
        context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        ours, theirs = context.Pipe()
        process = context.Process(
            target=_serve, args=(theirs, self._patience, os.getpid(), witnesses), daemon=True
        )
        process.start()
        theirs.close()
        return process, ours

    def _run(self, work: Callable[[Item], Result], item: Item) -> Result | Death:
        number = self._idle.get()
        try:
            for _ in range(_ATTEMPTS):
                process, connection = self._workers[number]
                try:
                    connection.send((work, item))
                    result, error = connection.recv()
                except (EOFError, OSError):
                    with self._starting:
                        if self._is_closed:
                            break
                        process.kill()
                        process.join()
                        connection.close()
                        self._workers[number] = self._start()
                    continue
                if error:
                    raise error
                return result  # type: ignore[no-any-return]
            return Death(self._explain(process.exitcode or 0))
        finally:
            self._idle.put(number)

    def _explain(self, exit_code: int) -> str:
        if exit_code == -signal.SIGALRM:
            return (
                f"reading it made no progress for {self._patience} seconds, twice. Check that it "
                "plays, or raise --timeout."
            )
        how = signal.strsignal(-exit_code) if exit_code < 0 else "out of memory"
        return (
            f"it crashed the decoder's process twice ({how}). Check that it plays, and convert it."
        )


def _serve(
    connection: Connection, patience_seconds: int, parent: int, served: dict[str, tuple[str, ...]]
) -> None:
    witnesses.update(served)
    faulthandler.disable()
    gc.freeze()  # Collecting what the parent made would copy its pages.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends its workers itself.
    for inherited in (signal.SIGALRM, signal.SIGTERM, signal.SIGSEGV, signal.SIGABRT):
        signal.signal(inherited, signal.SIG_DFL)
    watchdog.follow(parent)
    with suppress(EOFError, OSError):
        while True:
            watchdog.allow(0)
            while not connection.poll(0.5):
                watchdog.note_progress()
            work, item = connection.recv()
            watchdog.allow(patience_seconds)
            try:
                answer: tuple[Any, Exception | None] = work(item), None
            except MemoryError:
                os._exit(1)
            except Exception as error:
                answer = None, error
            connection.send(answer)
