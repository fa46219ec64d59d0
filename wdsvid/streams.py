"""The hook by which a dataset makes a stream. The package says where streams are made."""

from collections.abc import Callable
from typing import Any

_finders: list[Callable[[], Callable[..., Any]]] = []


def register(find_maker: Callable[[], Callable[..., Any]]) -> None:
    _finders[:] = [find_maker]


def make(dataset: object, **options: object) -> Any:
    return _finders[0]()(dataset, **options)
