"""The hook by which a notebook shows wdsvid's objects. The package says how they are drawn."""

from collections.abc import Callable
from typing import Any, ClassVar


class Displayable:
    __slots__ = ()

    _as_html: ClassVar[Callable[[Any], str]]

    def _repr_html_(self) -> str:
        return Displayable._as_html(self)


def register(as_html: Callable[[Any], str]) -> None:
    Displayable._as_html = as_html
