"""The .npy members of a foreign tar, which become fields when it is indexed."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

from wdsvid.errors import Error
from wdsvid.sources.array_origins import ArrayFile
from wdsvid.sources.field_inputs import ArrayInput
from wdsvid.sources.origins import MediaBytes, MediaFile
from wdsvid.sources.parsing.fields import check_names, merged
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.record import Details, Record

_NOT_NUMBERS = re.compile(rb"\x93NUMPY.{4,6}\{'descr': (?!'[<>|=][biuf][1248]')", re.DOTALL)
_LEFT_OUT = "Not used, as only real numbers and booleans can be a field: {.npy member}."


def arrays_of(video: str, videos: Collection[str], suffixes: Collection[str]) -> dict[str, str]:
    """By field name, the suffixes of the arrays that go with one of a key's `videos`."""
    starts = {one: one.removesuffix(".gz").rpartition(".")[0] + "." for one in videos}
    arrays: dict[str, str] = {}
    for suffix in sorted(one for one in suffixes if f".{one.lower()}".endswith(".npy")):
        owners = [one for one, start in starts.items() if suffix.startswith(start)]
        if owners and video not in owners:
            continue
        own = suffix.removeprefix(starts[video]) if owners else suffix
        name = re.sub(r"[^A-Za-z0-9_-]", "_", own[:-4]).lstrip("_")[:60] or "npy"
        try:
            check_names([name])
        except Error:
            name += "_npy"  # Samples have such a key already.
        if (other := arrays.setdefault(name, suffix)) != suffix:
            raise Error(f"{other} and {suffix} would both be {name}. Name one with --field.")
    return arrays


def with_arrays(record: Record, files: Mapping[str, MediaFile | MediaBytes]) -> Record:
    return record._replace(read_details=partial(_read, record.read_details, files))


def _read(
    own: Callable[[TextReader], Details],
    files: Mapping[str, MediaFile | MediaBytes],
    reader: TextReader,
) -> Details:
    details, arrays = own(reader), {}
    for name, file in files.items():
        if name in details.fields:
            raise Error(f"{file} would be the field {name}, as --field names another. Rename that.")
        if isinstance(file, MediaFile) and _NOT_NUMBERS.match(file.head()):
            reader.notes[str(file)] = _LEFT_OUT
        else:
            arrays[name] = ArrayInput(ArrayFile(file))
    return replace(details, fields=merged(arrays, details.fields))
