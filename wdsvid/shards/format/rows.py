"""Rows: samples that share all their members, and differ in their caption, label or metadata.

They are listed inside `meta`, so that the json member keeps its keys and types. A table says where
each one's text lies, and so one is read without the others.
"""

import json
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from wdsvid.errors import Error
from wdsvid.shards.format.blocks import RESTORE, BlockReader, BlockWriter, parsing, within
from wdsvid.storage.ranges import Bytes

MOST_ROWS = 100_000

_ROW_KEY = re.compile(r"(.+)-r([1-9][0-9]{0,8})", re.DOTALL)
_PLACE = np.dtype([("offset", "<i8"), ("size", "<u4"), ("crc", "<u4")])
_BLOCK_ROWS = 256


class SampleRow(NamedTuple):
    """What a sample does not share with the other rows of its video."""

    caption: str
    label: Any
    meta: dict[str, Any]

    @classmethod
    def of(cls, sample: Mapping[str, Any]) -> Self:
        return cls(sample["caption"], sample["label"], sample["meta"])


def row_key(key: str, number: int) -> str:
    """The first row has the key of the members."""
    return f"{key}-r{number}" if number else key


def split_key(key: str) -> tuple[str, int]:
    """The key of a sample's members, and its place among the rows that share them."""
    match = _ROW_KEY.fullmatch(key)
    return (match[1], int(match[2])) if match else (key, 0)


def shared_key(key: str) -> str:
    """The key that a row's members have in the tar."""
    return split_key(key)[0]


def write_rows(
    shared: dict[str, Any], rows: Sequence[SampleRow], tables: BlockWriter
) -> tuple[bytes, dict[str, Any]]:
    """Return the json member, and the directory's entry for the table that is added to `tables`."""

    def escaped(text: str) -> bytes:
        return json.dumps(text)[1:-1].encode()

    head = json.dumps(shared)[:-1].encode()
    first = json.dumps({"caption": rows[0].caption, "label": json.dumps(rows[0].label)})[1:-1]
    opening = b'%b, %b, "meta": "%b' % (head, first.encode(), escaped('{"rows": ['))
    texts = [escaped(json.dumps(row._asdict())) for row in rows]
    places = np.zeros(len(rows), _PLACE)
    places["size"], places["crc"] = [*map(len, texts)], [*map(zlib.crc32, texts)]
    steps = places["size"].astype(np.int64) + len(b",")
    places["offset"] = len(opening) + np.cumsum(steps) - steps
    entry = {"head": (len(head), zlib.crc32(head)), **tables.add_table(places, _BLOCK_ROWS)}
    return opening + b",".join(texts) + b']}"}', entry


def row_count(tables: BlockReader) -> int:
    with parsing(tables.what):
        entry = tables.directory.get("rows")
        return 1 if entry is None else within(entry["rows"], 2, MOST_ROWS)


def read_shared(text: Bytes, tables: BlockReader) -> Any:
    """The start of the json member, which holds `requires`, `source` and `span`."""
    with parsing("json member"):
        return json.loads(_checked(text, 0, *tables.directory["rows"]["head"]) + b"}")


def read_row(text: Bytes, tables: BlockReader, number: int) -> SampleRow:
    with parsing("json member"):
        table = tables.directory["rows"]
        block, place = divmod(within(number, 0, table["rows"] - 1), table["block_rows"])
        piece = _checked(text, *tables.rows(table["first_block"] + block, _PLACE)[place].item())
        return SampleRow.of(json.loads(json.loads(b'"%b"' % piece)))


def _checked(text: Bytes, offset: int, size: int, crc: int) -> bytes:
    piece = text.read(within(offset, 0), within(offset + size, offset, text.size))
    if zlib.crc32(piece) != crc:
        raise Error(f"its json member fails its checksum. {RESTORE}")
    return piece
