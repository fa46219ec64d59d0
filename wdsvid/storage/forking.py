"""Keeping file systems and locks sound on both sides of a fork."""

import functools
import os
from collections.abc import Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from fsspec import AbstractFileSystem
from fsspec.asyn import reset_lock

_inherited: list[list[Any]] = []

if TYPE_CHECKING:
    from functools import cached_property as cached_property  # noqa: TID251
else:

    class cached_property(functools.cached_property):  # noqa: TID251
        """Python 3.11's has one lock for all instances, which a fork can catch held for good."""

        def __init__(self, func):
            super().__init__(func)
            self.lock = nullcontext()


def _cached(kind: type[Any]) -> Iterator[Any]:
    yield from list(getattr(kind, "_cache", {}).values())
    for subclass in kind.__subclasses__():
        yield from _cached(subclass)


def guard_forks() -> None:
    """A child keeps its parent's file systems for good, though it makes its own.

    Finalising one would take its sockets off the epoll set that the two processes share, and the
    parent would then wait in vain for its next answer.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lambda: _inherited.append(list(_cached(AbstractFileSystem))),
            after_in_parent=_inherited.pop,
            after_in_child=reset_lock,  # An older fsspec would wait for its parent's event loop.
        )
