"""Reading annotation JSON of any length in little memory.

Python's own parser reads all but the outermost brackets and commas, because streaming parsers
refuse the NaN that Python writes.
"""

import json
import re
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from wdsvid.errors import Error, about
from wdsvid.sources.text import DECODER, LARGEST_TEXT, as_list, as_object, read_json, read_pieces
from wdsvid.storage.paths import stamp_or_blank
from wdsvid.storage.spool import Place, Spool

Value = TypeVar("Value")

_WINDOW = 32 << 10  # Characters. A list or object that is longer may be `_Large`.
_SPACE = re.compile(r"[ \t\n\r]*")
_CLOSING = {"[": "]", "{": "}"}


def convert_json(path: Path, convert: Callable[[Any], Value]) -> Value:
    """`convert` must look into lists and objects with `items_of`, `pairs_of` or `whole`."""
    with about(path):
        if _WINDOW < stamp_or_blank(str(path)).size <= LARGEST_TEXT:
            # Whatever is wrong or unusual is settled, and put into words, by the plain way.
            with suppress(Error, _Unusual, RecursionError), closing(read_pieces(path)) as pieces:
                return convert(_Parser(pieces).content())
        return convert(read_json(path))


def items_of(value: Any, what: str) -> Iterable[Any]:
    return value if isinstance(value, _Large) and not value.is_object else as_list(value, what)


def pairs_of(value: Any, what: str) -> Iterable[tuple[str, Any]]:
    is_large = isinstance(value, _Large) and value.is_object
    return value if is_large else as_object(value, what).items()


def whole(value: Any) -> Any:
    if not isinstance(value, _Large):
        return value
    return {key: whole(item) for key, item in value} if value.is_object else [*map(whole, value)]


@dataclass(frozen=True, repr=False)
class _Large:
    """A list's items or an object's pairs, in batches. Most of those are in the spool."""

    is_object: bool
    spool: Spool
    batches: list[Place | list[Any]]

    def __iter__(self) -> Iterator[Any]:
        for batch in self.batches:
            yield from batch if isinstance(batch, list) else self.spool.get(batch)


class _Unusual(Exception):
    """A mistake, a repeated key, or a text that is longer than the window."""


class _Parser:
    def __init__(self, pieces: Iterator[str]) -> None:
        self._pieces, self._spool = pieces, Spool()
        self._text, self._at, self._refills = "", 0, 0

    def content(self) -> Any:
        value = self._value()
        self._expect("")
        return value

    def _value(self) -> Any:
        first = self._peek()
        try:
            value, self._at = DECODER.raw_decode(self._text, self._at)
        except ValueError as error:
            if not (isinstance(error, json.JSONDecodeError) and first in _CLOSING):
                raise _Unusual from error
            return self._large(self._expect(first))
        return value

    def _large(self, opening: str) -> _Large:
        large, key_hashes = _Large(opening == "{", self._spool, []), array("q")
        batch, refills, has_more = [], self._refills, True
        while has_more:
            if large.is_object:
                if not isinstance(key := self._value(), str):
                    raise _Unusual
                key_hashes.append(hash(key))
                self._expect(":")
            item = self._value()
            batch.append((key, item) if large.is_object else item)
            has_more = self._expect(",", _CLOSING[opening]) == ","
            if self._refills != refills or not has_more:  # It always has, after a large item.
                large.batches.append(batch if isinstance(item, _Large) else self._spool.put(batch))
                batch, refills = [], self._refills
        if not np.diff(np.sort(key_hashes)).all():
            raise _Unusual
        return large

    def _expect(self, *marks: str) -> str:
        if (mark := self._peek()) not in marks:
            raise _Unusual
        self._at += len(mark)
        return mark

    def _peek(self) -> str:
        """The next character that is not space, with a window of text in hand. "" at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if len(self._text) - self._at >= _WINDOW or not (piece := next(self._pieces, "")):
                return self._text[self._at : self._at + 1]
            self._text, self._at = self._text[self._at :] + piece, 0
            self._refills += 1
