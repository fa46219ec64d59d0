"""Work that waits for storage, done on threads before its turn."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from wdsvid.storage.faults import interest

Item = TypeVar("Item")
Result = TypeVar("Result")


@contextmanager
def fetch_threads(count: int) -> Iterator[ThreadPoolExecutor]:
    """On leaving, nothing is waited for, and requests are no longer tried again."""
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(count, "wdsvid-fetch", setattr, (interest, "lost", abandoned))
    try:
        yield pool
    finally:
        abandoned.set()
        pool.shutdown(wait=False, cancel_futures=True)


def ahead(
    work: Callable[[Item], Result], count: int, items: Iterable[Item]
) -> Iterator[tuple[Item, Future[Result]]]:
    """Yield the items in order, while `count` later ones are being worked on."""
    begun: deque[tuple[Item, Future[Result]]] = deque()
    with fetch_threads(count) as pool:
        for item in items:
            begun.append((item, pool.submit(work, item)))
            if len(begun) > count:
                yield begun.popleft()
        while begun:
            yield begun.popleft()
