"""Keeping fsspec's file systems sound on both sides of a fork."""

import os
from collections.abc import Iterator
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.asyn import reset_lock

_inherited: list[list[Any]] = []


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
