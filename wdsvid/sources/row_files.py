"""`NAME.rows.jsonl`, which lies beside a video and has a line for each of its rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from wdsvid.errors import Error, about
from wdsvid.sources.parsing.sidecar import details_of
from wdsvid.sources.parsing.text import TextReader, parse_json
from wdsvid.sources.parsing.values import as_object
from wdsvid.sources.record import Details, Record
from wdsvid.storage.paths import path_of

ROWS_SUFFIX = ".rows.jsonl"


def records_of_rows(record: Record, file: str, reader: TextReader) -> Iterator[Record]:
    """Only the lines are counted here. The worker reads them, and says what is wrong."""
    try:
        lines = [(n, one) for n, one in enumerate(reader.lines(path_of(file)), 1) if one.strip()]
        if not lines:
            raise Error(f"{file}: it lists no rows. Give it a line for each, or remove it.")
    except Error as error:
        yield record._replace(read_details=partial(_refuse, error))
        return
    for line in lines:
        yield record._replace(read_details=partial(_read, record.read_details, file, *line))


def _refuse(error: Error, _: TextReader) -> Details:
    raise error


def _read(
    own: Callable[[TextReader], Details], file: str, number: int, line: str, reader: TextReader
) -> Details:
    shared = own(reader)
    with about(f"{file}, line {number}"):
        fields = as_object(parse_json(line), "it")
        row = details_of(fields, path_of(file).parent, file)
        if row.drafts or row.fields:
            raise Error("rows share their tracks and fields. Give those in the video's JSON.")
    given = {key.lower() for key in fields} & {"caption", "label"}
    return replace(shared, meta=shared.meta | row.meta, **{key: vars(row)[key] for key in given})
