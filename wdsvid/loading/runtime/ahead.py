"""Work that waits for storage, done on threads before its turn."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from wdsvid.loading.runtime.endings import closed_at_exit, start_thread
from wdsvid.storage.faults import interest

Item = TypeVar("Item")
Result = TypeVar("Result")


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
    work: Callable[[Item], Result], count: int, items: Iterable[Item]
) -> Generator[tuple[Item, Future[Result]], None, None]:
    """Yield the items in order, while `count` later ones are being worked on."""

    def in_order() -> Generator[tuple[Item, Future[Result]], None, None]:
        begun: deque[tuple[Item, Future[Result]]] = deque()
        with FetchThreads(work, count) as submit:
            for item in items:
                begun.append((item, submit(item)))
                if len(begun) > count:
                    yield begun.popleft()
            while begun:
                yield begun.popleft()

    return closed_at_exit(in_order())
