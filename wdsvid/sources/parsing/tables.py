"""The rows of a CSV, TSV, JSON, JSON Lines or Parquet file, one at a time."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from wdsvid.errors import Error, require
from wdsvid.sources.names import is_video_name
from wdsvid.sources.parsing.text import TextReader, parse_json
from wdsvid.sources.parsing.values import as_object, check_depth
from wdsvid.storage.paths import reading

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SUFFIXES = (*TEXT_SUFFIXES, *JSON_SUFFIXES, ".parquet")

_TITLE_LINES = 30
_LONGEST_ROW = 4_000_000

Header = tuple[str, ...]


class Row(NamedTuple):
    """`cells` is an error if the row cannot be read."""

    place: str
    header: Header
    cells: Sequence[Any] | Error


@dataclass(frozen=True)
class Table:
    path: Path
    reader: TextReader
    is_header: Callable[[Header], bool]
    separator: str | None

    def rows(self) -> Iterator[Row]:
        suffix = self.path.suffix.lower()
        if suffix == ".parquet":
            return _parquet_rows(self.path)
        if suffix in (".jsonl", ".ndjson"):
            return _line_rows(self)
        return _json_rows(self) if suffix == ".json" else _delimited_rows(self)

    def find_header(self) -> tuple[int, str] | None:
        """The number of lines above the header, and the delimiter. A title has fewer cells."""
        best, widest = None, 0
        with closing(self.reader.lines(self.path)) as lines:
            for number, line in enumerate(islice(lines, _TITLE_LINES)):
                for delimiter in self.separator[0] if self.separator else ",;\t|":
                    row = next(_reader([line[: _LONGEST_ROW - 1]], delimiter), "")
                    cells = tuple(filter(None, map(str.strip, row)))
                    if len(cells) > widest and self.is_header(cells):
                        best, widest = (number, delimiter), len(cells)
                if widest > 1:
                    break
        return best


def _reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_ROW))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _cells(table: Table, above: int, delimiter: str) -> Iterator[tuple[str, list[str] | Error]]:
    """Each row's place and cells. Quotation marks that are not CSV's are kept as text."""
    gap = re.escape(delimiter)
    padded = re.compile(rf'((?<!")(?:"")*+"|(?<={gap}) *+"") ++(?={gap}|$)')  # Spaces after a cell.
    held: list[str] = []

    def lines() -> Iterator[str]:
        for line in islice(table.reader.lines(table.path), above, None):
            held.append(line)
            if len(line) > _LONGEST_ROW:
                yield "\n"
            else:
                yield padded.sub(r"\1", line) if '" ' in line else line

    def run_together() -> Error:
        return Error(
            f"{table.path}, {place}: a quotation mark is not closed, so the rows after it run "
            "together. Close it, or double it inside a quoted cell."
        )

    reader = _reader(lines(), delimiter, strict=True)
    while True:
        place = f"line {above + reader.line_num + 1}"
        held.clear()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if len(held) > 1 or (held[0].count('"') % 2 and delimiter != "\t"):
                raise run_together() from error
            cells = held[0].split(delimiter)
        if len(held) > 1 and any(_holds_row(cell, delimiter) for cell in cells):
            raise run_together()
        if len(held[-1]) > _LONGEST_ROW:
            yield place, Error(f"it is over the limit of {_LONGEST_ROW:,} characters. Shorten it.")
        else:
            yield place, [*map(str.strip, cells)]


def _holds_row(cell: str, delimiter: str) -> bool:
    """Two stray quotation marks make one cell of the rows between them."""
    pieces = (line.split(delimiter) for line in cell.split("\n")[1:] if delimiter in line)
    return any(
        (delimiter == "\t" and one[0].strip()) or any(map(is_video_name, one)) for one in pieces
    )


def _delimited_rows(table: Table) -> Iterator[Row]:
    if not (found := table.find_header()):
        raise Error(
            f"{table.path}: no header row names a column of paths. Name it with --column "
            "path=NAME, or for a file with no header use --layout list."
        )
    rows = _cells(table, *found)
    place, names = next(rows)
    if isinstance(names, Error):
        raise Error(f"{table.path}, {place}: {names}")
    header = tuple(names)
    while not header[-1]:
        header = header[:-1]
    width = len(header)
    for place, cells in rows:
        if isinstance(cells, Error):
            yield Row(place, header, cells)
        elif len(cells) > width and any(cells[width:]):
            remedy = f"Quote the text that has {found[1]!r}."
            yield Row(place, header, Error(f"it has {len(cells)} cells, not {width}. {remedy}"))
        elif any(cells) and (cells[0] != header[0] or tuple(cells) != header):
            cells = cells if len(cells) == width else (cells + [""] * width)[:width]
            yield Row(place, header, cells)


def _object_row(place: str, value: Any) -> Row:
    try:
        fields = as_object(value, "it")
        check_depth(cells := list(fields.values()))
    except Error as error:
        return Row(place, (), error)
    return Row(place, tuple(fields), cells)


def _line_rows(table: Table) -> Iterator[Row]:
    for number, line in enumerate(table.reader.lines(table.path), 1):
        if line.strip():
            try:
                yield _object_row(f"line {number}", parse_json(line))
            except Error as error:
                yield Row(f"line {number}", (), error)


def _json_rows(table: Table) -> Iterator[Row]:
    path = table.path
    with suppress(Error), closing(table.reader.lines(path)) as lines:  # One line may be too long.
        first, second = islice(chain(filter(str.strip, lines), ["", ""]), 2)
        if first.strip().endswith("}") and second.startswith("{"):  # JSON Lines by another name.
            return _line_rows(table)
    content = table.reader.json(path)
    if isinstance(content, dict):
        lists = [
            v for v in content.values() if isinstance(v, list) and v and isinstance(v[0], dict)
        ]
        content = lists[0] if len(lists) == 1 else [content]
    if not isinstance(content, list):
        raise Error(f"{path}: it is not a list of objects, one for each video. Correct it.")
    return (_object_row(f"entry {number}", value) for number, value in enumerate(content))


def _parquet_rows(path: Path) -> Iterator[Row]:
    arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    with reading(path), path.open("rb") as file:
        try:
            table, number = parquet.ParquetFile(file), 0
            header = tuple(table.schema_arrow.names)
            for batch in table.iter_batches(256, use_threads=False):
                for cells in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                    yield Row(f"row {number}", header, cells)
                    number += 1
        except arrow.ArrowException as error:
            raise Error(
                f"{path}: it cannot be read as Parquet ({error}). Check the file."
            ) from error
