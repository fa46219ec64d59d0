"""The lines of a recognition list: a path and numbers, and what the numbers mean."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from wdsvid.errors import Error
from wdsvid.sources.names import without_suffix
from wdsvid.sources.parsing.values import LONGEST_LABEL


class Form(NamedTuple):
    line: str
    frame_numbers: int


FORMS = {
    "range": Form("path start end label...", 2),
    "count": Form("path frames label...", 1),
    "labels": Form("path label...", 0),
    "label-range": Form("path label start end", 2),
    "offset": Form("path offset frames label...", 2),
}

_USUAL_SEPARATORS = r"[\s,;|]"
_NUMBER = re.compile(r"-?\d{1,15}(?:\.0*)?")
_DECIMAL = re.compile(r"-?\d*+\.\d++(?:e[+-]?\d++)?")
_WHOLE_WITH_COMMA = re.compile(r"(;\d++),0++(?=;|$)")
_MOST_PATH_PIECES = 24


class Line(NamedTuple):
    number: int
    path: str
    values: list[int]
    text_label: str | None = None
    mistake: str = ""


def read_list(
    texts: list[str], separator: str | None, exists: Callable[[str], bool]
) -> Iterator[Line]:
    """Numbers are taken from the right, so a path may hold the separator. `exists` settles ties."""
    gap = rf"(?:{_USUAL_SEPARATORS}|{re.escape(separator)})" if separator else _USUAL_SEPARATORS
    between = re.compile(f"({gap}+)")
    # A spreadsheet that separates by semicolons writes 3.0 as 3,0.
    mended = [_WHOLE_WITH_COMMA.sub(r"\1", text) if ";" in text else text for text in texts]
    has_commas = any("," in text.partition(";")[2] for text in mended)
    for number, text in enumerate(texts if has_commas else mended, 1):
        if len(text) > LONGEST_LABEL:
            mistake = f"it is over the limit of {LONGEST_LABEL:,} characters. Shorten it."
            yield Line(number, "", [], mistake=mistake)
            continue
        pieces = between.split(text.strip())  # Words and separators in turn.
        while pieces and not pieces[-1]:
            del pieces[-2:]
        if pieces:
            line = _divided(number, pieces, exists)
            if not pieces[0].startswith("#") or exists(line.path):
                yield line


def _divided(number: int, pieces: list[str], exists: Callable[[str], bool]) -> Line:
    def before(end: int) -> str:
        return "".join(pieces[:end]).strip('"')

    def is_number(word: str) -> bool:
        return bool(_NUMBER.fullmatch(word.strip('"')))

    first = len(pieces)  # Where the numbers at the end of the line begin.
    while first > 1 and is_number(pieces[first - 1]):
        first -= 2
    ends = [
        *range(first, len(pieces) + 1, 2)[:_MOST_PATH_PIECES],
        *range(1, min(first, _MOST_PATH_PIECES), 2),
    ]
    named = (end for end in ends if without_suffix(before(end)) != before(end))
    end = next((end for end in ends if exists(before(end))), None) or next(named, first)
    words = pieces[end + 1 :: 2]
    values = [int(float(word.strip('"'))) for word in takewhile(is_number, words)]
    if len(values) == len(words):
        return Line(number, before(end), values)
    numeric = list(takewhile(lambda word: is_number(word) or _DECIMAL.fullmatch(word), words))
    if len(numeric) > max(1, len(values)):
        mistake = (
            f"{numeric[len(values)]} is no frame number or label. If the columns are times, or "
            "boxes as in AVA, add a header row that names them, so that it is read as a manifest."
        )
        return Line(number, before(end), values, mistake=mistake)
    values = values[:2] if len(values) >= 2 else []  # One number is just how the text begins.
    return Line(
        number, before(end), values, "".join(pieces[end + 1 + 2 * len(values) :]).strip('"')
    )


def guess_form(path: Path, lines: Sequence[Line], images_in: Callable[[Line], int | None]) -> str:
    """Most lines decide, so that a few bad ones are refused by themselves."""

    def most(test: Callable[[Line], bool], among: Sequence[Line]) -> bool:
        return 2 * sum(map(test, among)) > len(among)

    lines = [line for line in lines if not line.mistake]
    if not lines or most(lambda line: len(line.values) < 2, lines):
        return "labels"
    has_single = any(len(line.values) == 1 for line in lines)
    lines = [line for line in lines if len(line.values) > 1]
    is_ordered = most(lambda line: line.values[0] <= line.values[1], lines)
    earliest = {line.path: line for line in sorted(lines, key=lambda one: -one.values[0])}
    if is_ordered and most(lambda line: line.values[0] <= 1, list(earliest.values())):
        return "range"
    if most(lambda line: images_in(line) == line.values[0], lines[:20]):
        return "count"
    if not (is_ordered or has_single) and most(lambda line: len(line.values) == 2, lines):
        return "count"
    if is_ordered and most(lambda line: bool(line.text_label), lines):
        return "range"
    a, b = lines[0].values[:2]
    forms = ", ".join(f"{name} (`{form.line}`)" for name, form in FORMS.items())
    raise Error(
        f"{path}, line {lines[0].number}: {a} and {b} could be frames, a count or labels. Say "
        f"which, with --list-form: {forms}."
    )
