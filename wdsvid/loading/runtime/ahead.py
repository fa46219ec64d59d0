"""Work that waits for storage, done on threads before its turn."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from wdsvid.loading.runtime.endings import start_thread
from wdsvid.storage.faults import interest

Item = TypeVar("Item")
Result = TypeVar("Result")

# If so many items' reads each take so long, threads take over the next stretch of them.
_SLOW_IN_A_ROW, _SLOW_SECONDS, _THREADED_STRETCH = 3, 0.002, 64


class FetchThreads(Generic[Item, Result]):
    """A ThreadPoolExecutor would keep the process alive after Ctrl-C, while a stage is stuck.

    On leaving, nothing is waited for, and requests are no longer tried again.
    """

    def __init__(self, work: Callable[[Item], Result], count: int) -> None:
        self._work, self._count, self._started = work, count, 0
        self._waiting: SimpleQueue[tuple[Item, Future[Result]] | None] = SimpleQueue()
        self._abandoned = threading.Event()

    def __enter__(self) -> Callable[[Item], Future[Result]]:
        return self._submit

    def __exit__(self, *_: Any) -> None:
        self._abandoned.set()
        for _thread in range(self._started):
            self._waiting.put(None)

    def _submit(self, item: Item) -> Future[Result]:
        future: Future[Result] = Future()
        self._waiting.put((item, future))
        if self._started < self._count:
            self._started += 1
            start_thread(self._serve, "wdsvid-fetch")
        return future

    def _serve(self) -> None:
        interest.lost = self._abandoned
        while (task := self._waiting.get()) and not self._abandoned.is_set():
            try:
                task[1].set_result(self._work(task[0]))
            except BaseException as error:  # It is raised in its turn.
                task[1].set_exception(error)
            del task


def ahead(
    work: Callable[[Item], Result],
    count: int,
    items: Iterable[Item],
    read_seconds: Callable[[Item], float] | None = None,
) -> Generator[tuple[Item, Future[Result]], None, None]:
    """Yield the items in order, while up to `count` later ones are being worked on.

    Given each item's `read_seconds`, it works in this thread while they are few. Handing an item to
    a thread costs more than reading it from a quick disk. And several in a row cost less than as
    many between decodes, each of which leaves the processor's caches cold.
    """
    begun: deque[tuple[Item, Future[Result]]] = deque()
    for_threads, slow_in_a_row = 0, 0
    with FetchThreads(work, count) as submit:
        for item in items:
            for_threads, burst = for_threads - 1, 1
            if for_threads >= 0 or read_seconds is None:
                begun.append((item, submit(item)))
            else:
                begun.append((item, _done_here(work, item)))
                slow_in_a_row = (slow_in_a_row + 1) * (read_seconds(item) > _SLOW_SECONDS)
                for_threads = _THREADED_STRETCH * (slow_in_a_row >= _SLOW_IN_A_ROW)
                burst += count // 2
            if len(begun) > count:
                for _ in range(burst):
                    yield begun.popleft()
        while begun:
            yield begun.popleft()


def _done_here(work: Callable[[Item], Result], item: Item) -> Future[Result]:
    future: Future[Result] = Future()
    try:
        future.set_result(work(item))
    except Exception as error:  # It is raised in its turn.
        future.set_exception(error)
    return future
