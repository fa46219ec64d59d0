"""The rows that `add_layer` takes, from a table or from Python, and what each says of a sample."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from wdsvid.errors import Error, UsageError, about
from wdsvid.shards.format.sample import Span
from wdsvid.sources.layouts.python_records import details_in, span_in
from wdsvid.sources.parsing import columns, tables
from wdsvid.sources.parsing.columns import Schema
from wdsvid.sources.parsing.tables import Header, Table
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.parsing.values import as_text
from wdsvid.sources.record import Details
from wdsvid.storage.paths import path_of

_NAMES = {"key": ["key"], "source": ["source", *columns.ROLES["path"].split()]}
# Three digits after the comma could be a thousand.
_DECIMAL_COMMA = re.compile(r"-?(?:0,\d+|\d+,(?:\d\d?|\d{4,}))")


class Said(NamedTuple):
    """`given` holds those of "caption", "label" and "tracks" that the row has a value for."""

    details: Details
    given: frozenset[str]


class Naming(NamedTuple):
    place: str
    name: str
    span: Span | None
    said: Said


def namings(rows: Any, on: str, encoding: str | None) -> Iterator[Naming]:
    """`on` is "source" or "key". A row that cannot be read is an error."""
    if isinstance(rows, str | os.PathLike):
        return _from_table(path_of(os.fspath(rows)), on, TextReader(encoding))
    if isinstance(rows, Mapping) or not isinstance(rows, Iterable):
        raise UsageError("give add_layer a table's path, or records as an iterable of dicts.")
    return (_from_record(f"record {number}", one, on) for number, one in enumerate(rows))


def _name_column(header: Iterable[Any], on: str) -> Any:
    by_plain = {columns.plain(str(name)): name for name in reversed([*header])}
    return next((by_plain[name] for name in _NAMES[on] if name in by_plain), None)


def _unnamed(on: str) -> Error:
    return Error(f"it has no column `{on}` that names the sample. Add one, or change `on` (--on).")


def _text(name: Any) -> str:
    name = os.fspath(name) if isinstance(name, os.PathLike) else name
    return as_text(str(name) if type(name) is int else name, "the sample's name")


def _is_blank(value: Any, is_text: bool = False) -> bool:
    """pandas writes NaN where it has no value."""
    return value is None or (isinstance(value, float) and value != value) or (is_text and not value)


def _from_record(place: str, record: Any, on: str) -> Naming:
    if not isinstance(record, Mapping):
        raise UsageError(f"{place} is a {type(record).__name__}. Give dicts.")
    with about(place):
        if (column := _name_column(values := dict(record), on)) is None:
            raise _unnamed(on)
        name = _text(values.pop(column))
        return Naming(place, name, span_in(values), said_in(values, place))


def said_in(values: Mapping[str, Any], origin: str) -> Said:
    """Arrays and tensors become fields. One that is a single number joins `meta` too."""
    given_fields = values.get("fields")
    if not isinstance(given_fields, Mapping | None):
        raise Error("`fields` is no dict of fields. Give that value another name.")
    plain, fields = {}, dict(given_fields or {})
    for name, value in values.items():
        is_array = hasattr(value, "__dlpack__") and getattr(value.dtype, "kind", "") != "U"
        if is_array and name != "label":
            fields[name] = {"array": value}
        if not _is_blank(value) and not (name in fields and is_array and value.ndim):
            plain[name] = value
    given = {"caption", "label", "tracks"}.intersection(str(name).lower() for name in plain)
    return Said(details_in(plain | {"fields": fields}, Path(), origin), frozenset(given))


def _from_table(path: Path, on: str, reader: TextReader) -> Iterator[Naming]:
    if path.suffix.lower() not in tables.SUFFIXES:
        raise Error(
            f"{path}: it is no table. Give a file that ends in {', '.join(tables.SUFFIXES)}."
        )
    table = Table(path, reader, lambda cells: _name_column(cells, on) is not None, None)
    is_text, has_commas = path.suffix.lower() in tables.TEXT_SUFFIXES, False
    if is_text:
        if not (header := table.find_header()):
            with about(path):
                raise _unnamed(on)
        cells = (one for row in table.rows() if isinstance(row.cells, list) for one in row.cells)
        has_commas = header[1] == ";" or any(map(_DECIMAL_COMMA.fullmatch, cells))

    @lru_cache(maxsize=256)
    def schema_of(header: Header) -> Schema:
        if (column := _name_column(header, on)) is None:
            raise _unnamed(on)
        roles = columns.roles_of(header, {"path": column}, False, ())
        return Schema(str(path), header, roles, False, has_commas, (), str(path.parent))

    for row in table.rows():
        with about(place := f"{path}, {row.place}"):
            if isinstance(row.cells, Error):
                raise row.cells
            roles = (schema := schema_of(row.header)).roles
            details = columns.details_of(schema, row.cells, reader)
            is_blank = partial(_is_blank, is_text=is_text)
            details.meta = {name: one for name, one in details.meta.items() if not is_blank(one)}
            given = {role for role, i in roles.items() if not is_blank(row.cells[i])}
            if "tracks" in given and row.header[roles["tracks"]] in details.meta:
                is_empty = columns.literal(details.meta[row.header[roles["tracks"]]]) == []
                given -= set() if is_empty else {"tracks"}
            said = Said(details, frozenset(given & {"caption", "label", "tracks"}))
            name = _text(row.cells[roles["path"]])
            yield Naming(place, name, columns.span_of(row.cells, roles), said)
