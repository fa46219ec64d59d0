"""Counting what the summary mentions, with an example of each kind."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from wdsvid.errors import counted


class Tally(dict[str, tuple[int, str]]):
    """A kind is a sentence with a noun in braces, such as "Not used: {PNG file}."."""

    def add(self, kind: str, example: object, count: int = 1) -> None:
        before, first = self.get(kind, (0, str(example)))
        self[kind] = before + count, first

    def add_all(self, other: Mapping[str, Sequence[Any]]) -> None:
        for kind, (count, example) in other.items():
            self.add(kind, example, count)

    def sentences(self) -> list[str]:
        return [_sentence(kind, *found) for kind, found in self.items()]


def _sentence(kind: str, count: int, example: str) -> str:
    such_as = ", such as" if count > 1 else ","
    return re.sub("{(.*?)}", lambda m: f"{counted(count, m[1])}{such_as} {example}", kind, count=1)
