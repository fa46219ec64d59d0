"""Which of the records that name one video and span can be rows of one stored sample."""

import hashlib
import json
import operator

from wdsvid.errors import Error
from wdsvid.packing.fields import field_stamps
from wdsvid.shards.format.rows import MOST_ROWS, SampleRow
from wdsvid.sources.array_origins import InlineArray
from wdsvid.sources.field_inputs import FieldInput
from wdsvid.sources.origins import MediaBytes, MediaFile, Origin
from wdsvid.sources.record import Details, Record
from wdsvid.storage.locations import is_url


def by_span(records: list[Record]) -> list[list[Record]]:
    """The records of one source, with those of one span together and in their order."""
    groups: dict[str, list[Record]] = {}
    for record in records:
        groups.setdefault(record.span.identity if record.span else "", []).append(record)
    return list(groups.values())


def value_digest(value: object) -> bytes:
    """The order of a dict's keys does not count."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()[:12]


def has_same_drafts(details: Details, other: Details) -> bool:
    """Whether both have the very same objects, as rows get from one file beside their video."""
    mine, theirs = details.drafts, other.drafts
    return len(mine) == len(theirs) and all(map(operator.is_, mine, theirs))


class RowGroup:
    """The rows of one video. The first `record` and its `details` give all that is stored once."""

    def __init__(self, record: Record, details: Details) -> None:
        self.record, self.details = record, details
        self.records: list[Record] = []
        self._rows: dict[bytes, SampleRow] = {}

    def add(self, record: Record, details: Details) -> None:
        """Raise `Error` for a record that cannot be one of them."""
        hint = " Signatures do not tell URLs apart." * is_url(record.name)
        if not _is_same(record.origin, self.record.origin):
            raise Error(
                f"it is listed twice, as different files, and {self.record.origins[0]} comes "
                f"first. Give each a name of its own.{hint}"
            )
        if differences := self._differences(record, details):
            raise Error(
                f"its row {_shown(details)} has another {' and '.join(differences)} than its first "
                "row, and rows share all but their caption, label and metadata. Give them the "
                "same, or pack this one as a record with another `source`."
            )
        row = SampleRow(details.caption, details.label, details.meta)
        if self._rows.setdefault(value_digest(row), row) is not row:
            raise Error(f"it is listed twice, but is packed once. List it once.{hint}")
        self.records.append(record)

    def all(self) -> list[SampleRow]:
        if len(self._rows) > MOST_ROWS:
            raise Error(
                f"it has {len(self._rows):,} rows, over the limit of {MOST_ROWS:,}. Divide them "
                "among spans, or among datasets."
            )
        return list(self._rows.values())

    def _differences(self, record: Record, details: Details) -> list[str]:
        first, fields = self.record, self.details.fields
        differs = {
            "set of tracks": not has_same_drafts(details, self.details)
            and details.tracks_digest() != self.details.tracks_digest(),
            "sound": not _is_same(record.sound, first.sound),
            "flow": record.flow != first.flow,
            "number of frames": record.listed_frames != first.listed_frames,
        }
        for name in sorted({*fields, *details.fields}):
            differs[f"field {name}"] = not _is_same_field(
                fields.get(name), details.fields.get(name)
            )
        return [name for name in differs if differs[name]]


def _is_same(one: Origin | None, other: Origin | None) -> bool:
    if isinstance(one, MediaBytes) and isinstance(other, MediaBytes):
        return one.data == other.data
    if one == other:
        return True
    if isinstance(one, MediaFile) and isinstance(other, MediaFile):
        # Under another signature a URL may be the same file, or another.
        is_alike = (str(one), one.place) == (str(other), other.place)
        return is_alike and (one.size(), one.glimpse()) == (other.size(), other.glimpse())
    return False


def _is_same_field(one: FieldInput | None, other: FieldInput | None) -> bool:
    if one and other and all(isinstance(its.origin, InlineArray) for its in (one, other)):
        return field_stamps({"": one}) == field_stamps({"": other})
    return one == other


def _shown(details: Details) -> str:
    """Enough to find a row by, since a record does not know its line."""
    return f"({details.caption or details.meta or details.label!r:.100})"
