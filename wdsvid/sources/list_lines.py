"""The lines of a recognition list: a path and numbers, and what the numbers mean."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from wdsvid.errors import Error
from wdsvid.sources.names import without_suffix
from wdsvid.sources.text import read_lines

FORMS = {
    "range": "path start end label...",
    "count": "path frames label...",
    "labels": "path label...",
}

_USUAL_SEPARATORS = r"[\s,;|]"
_NUMBER = re.compile(r"-?\d{1,15}(?:\.0*)?")
_MOST_PATH_PIECES = 24


class Line(NamedTuple):
    number: int
    path: str
    values: list[int]
    text_label: str | None = None


def read_list(path: Path, separator: str | None, exists: Callable[[str], bool]) -> Iterator[Line]:
    """Numbers are taken from the right, so a path may hold the separator. `exists` settles ties."""
    gap = rf"(?:{_USUAL_SEPARATORS}|{re.escape(separator)})" if separator else _USUAL_SEPARATORS
    between = re.compile(f"({gap}+)")
    for number, text in enumerate(read_lines(path), 1):
        pieces = between.split(text.strip())  # Words and separators in turn.
        while pieces and not pieces[-1]:
            del pieces[-2:]
        if not pieces or pieces[0].startswith("#"):
            continue
        yield Line(number, *_divided(pieces, exists))


def _divided(pieces: list[str], exists: Callable[[str], bool]) -> tuple[str, list[int], str | None]:
    def before(end: int) -> str:
        return "".join(pieces[:end]).strip('"')

    def is_number(word: str) -> bool:
        return bool(_NUMBER.fullmatch(word.strip('"')))

    first = len(pieces)  # Where the numbers at the end of the line begin.
    while first > 1 and is_number(pieces[first - 1]):
        first -= 2
    ends = [*range(first, len(pieces) + 1, 2), *range(1, min(first, _MOST_PATH_PIECES), 2)]
    named = (end for end in ends if without_suffix(before(end)) != before(end))
    end = next((end for end in ends if exists(before(end))), None) or next(named, first)
    words = pieces[end + 1 :: 2]
    values = [int(float(word.strip('"'))) for word in takewhile(is_number, words)]
    if len(values) == len(words):
        return before(end), values, None
    values = values[:2] if len(values) >= 2 else []  # One number is just how the text begins.
    return before(end), values, "".join(pieces[end + 1 + 2 * len(values) :]).strip('"')


def guess_form(path: Path, lines: Sequence[Line], images_in: Callable[[Line], int | None]) -> str:
    """Most lines decide, so that a few bad ones are refused by themselves."""

    def most(test: Callable[[Line], bool], among: Sequence[Line] = lines) -> bool:
        return 2 * sum(map(test, among)) > len(among)

    if most(lambda line: len(line.values) < 2):
        return "labels"
    has_single = any(len(line.values) == 1 for line in lines)
    lines = [line for line in lines if len(line.values) > 1]
    is_ordered = most(lambda line: line.values[0] <= line.values[1], lines)
    if is_ordered and most(lambda line: line.values[0] <= 1, lines):
        return "range"
    if most(lambda line: images_in(line) == line.values[0], lines[:20]):
        return "count"
    if not is_ordered and not has_single:
        return "count"
    if is_ordered and most(lambda line: len(line.values) > 2 or bool(line.text_label), lines):
        return "range"
    a, b = lines[0].values[:2]
    raise Error(
        f"{path}, line {lines[0].number}: {a} and {b} could be a first and a last frame, a count "
        "of frames and a label, or two labels. Say which, with --list-form range, count or labels."
    )
