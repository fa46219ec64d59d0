"""A worker's job: decode one source, check its annotations, and build its samples' members."""

import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from wdsvid import watchdog
from wdsvid.annotations.drafts import CheckedPart, check
from wdsvid.annotations.following import renumbered, rescaled
from wdsvid.annotations.mask_files import MaskFiles
from wdsvid.errors import Error, Outage, UnavailableError, UsageError
from wdsvid.media.write.splice import Splicer
from wdsvid.packing.assemble import Assembled, Assembler
from wdsvid.packing.borrowing import borrow_fields, borrow_video, borrowing_of
from wdsvid.packing.fields import doubts_about_fields, field_digests, field_stamps, fields_of
from wdsvid.packing.plan import Job, input_bytes
from wdsvid.packing.rows import RowGroup, by_span, has_same_drafts
from wdsvid.packing.settings import Settings
from wdsvid.shards.format.blocks import BlockReader
from wdsvid.shards.format.facts import facts_of
from wdsvid.shards.format.field_lookup import FieldListing
from wdsvid.shards.format.field_members import FIELDS_MEMBER, kind_of, write_fields
from wdsvid.shards.format.rows import SampleRow
from wdsvid.shards.format.sample import OPEN_END, Description, make_key, write_members
from wdsvid.shards.format.tables import MEDIA_MEMBER
from wdsvid.shards.format.writer import Entry
from wdsvid.sources.origins import Origin
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.parsing.values import as_meta
from wdsvid.sources.record import Details, Record, Refusal
from wdsvid.sources.tally import Tally
from wdsvid.storage.ranges import Bytes, File, FileBytes, MemoryBytes, all_of, chunks, crc_of
from wdsvid.storage.spool import MOST_IN_MEMORY

_NOT_THE_INPUTS = Outage, UnavailableError, UsageError, OSError, MemoryError


@dataclass(frozen=True)
class Prepared:
    entry: Entry
    temporary: list[Path]  # Files that only hold its members.
    remarks: set[str]
    input_bytes: int
    doubts: list[str]  # Kinds for a `Tally`.


class Outcome(NamedTuple):
    results: list[Prepared | Refusal]  # Each record is refused, or a row of what is prepared.
    fingerprint: bytes
    notes: Tally | None = None
    mask_folders: Sequence[str] = ()


def prepare(settings: Settings, scratch: Path, job: Job) -> Outcome:
    results: list[Prepared | Refusal] = []
    digest, reader, notes = hashlib.sha256(), TextReader(settings.encoding), Tally()
    keys: set[str] = set()
    mask_folders: set[str] = set()
    with Splicer(scratch) as splicer:
        assembler = Assembler(settings, scratch, splicer)
        for records in by_span(job):
            rows = None
            for record, details, stamp in _with_details(records, reader):
                digest.update(stamp)
                with _refusing([record], results):
                    if isinstance(details, Error):
                        raise details
                    rows = rows or RowGroup(record, details)
                    rows.add(record, details)
            if rows is None:
                continue
            with _refusing(rows.records, results):
                record, details = rows.record, rows.details
                masks = (one.masks for one in details.drafts if isinstance(one.masks, MaskFiles))
                mask_folders.update(*(one.folders() for one in masks))
                prepared = _prepare(record, details, rows.all(), assembler, scratch)
                if prepared.entry.key in keys:  # A blank end turned out to be another row's end.
                    raise Error(
                        "it is listed twice, with spans that come to the same. Write them alike."
                    )
                keys.add(prepared.entry.key)
                results.append(prepared)
                for doubt in prepared.doubts:
                    notes.add(doubt, record.name)
    for file, kind in reader.notes.items():
        notes.add(kind, file)
    return Outcome(results, digest.digest(), notes, sorted(mask_folders))


def fingerprint(settings: Settings, job: Job) -> bytes:
    """It changes if any file that the job reads does, or anything that is said about one."""
    reader = TextReader(settings.encoding)
    stamps = (stamp for its in by_span(job) for _, _, stamp in _with_details(its, reader))
    return hashlib.sha256(b"".join(stamps)).digest()


@contextmanager
def _refusing(records: list[Record], results: list[Prepared | Refusal]) -> Iterator[None]:
    try:
        yield
    except _NOT_THE_INPUTS:
        raise
    except Exception as error:
        results += (refusal_of(record, str(_as_error(error))) for record in records)


def refusal_of(record: Record, cause: str) -> Refusal:
    file = str(record.origins[0])
    subject = f"{file}, {record.span}" if record.span else file
    return Refusal(record.name, f"{subject}: {cause.removeprefix(f'{file}: ')}")


def _as_error(error: Exception) -> Error:
    """One strange file should not cost the rest of a long run."""
    return (
        error
        if isinstance(error, Error)
        else Error(f"wdsvid failed on it ({error!r}). Please report this.")
    )


def _details_of(record: Record, reader: TextReader) -> Details | Error:
    try:
        details = record.read_details(reader)
        return replace(details, meta=as_meta(details.meta))
    except _NOT_THE_INPUTS:
        raise
    except Exception as error:
        return _as_error(error)


def _with_details(
    records: list[Record], reader: TextReader
) -> Iterator[tuple[Record, Details | Error, bytes]]:
    """Each with a fingerprint. Files that a row shares with the one before are not looked up."""
    origins: list[Origin] = []
    before = Details()
    for record in records:
        watchdog.note_progress()
        details = _details_of(record, reader)
        facts: list[object] = [record.name, record.span, record.listed_frames]
        if record.origins != origins:
            facts += [(one.stamps(), getattr(one, "template", None)) for one in record.origins]
        drafts, origins = [], record.origins
        if isinstance(details, Details):
            facts += [details.caption, details.label, details.meta, len(details.drafts)]
            facts += [details.fields == before.fields or field_stamps(details.fields)]
            drafts, before = [] if has_same_drafts(details, before) else details.drafts, details
        digest = hashlib.sha256()
        for fact in chain([facts], *(draft.stamps() for draft in drafts)):
            digest.update(f"{fact!a}\n".encode())
        yield record, details, digest.digest()


def _prepare(
    record: Record, details: Details, rows: list[SampleRow], assembler: Assembler, scratch: Path
) -> Prepared:
    made = assembler.assemble(record)
    span = None if made.media.is_image else record.span
    if span and span.end == OPEN_END:
        span = span._replace(end=made.frames.stop if span.unit == "frames" else made.end)
    media, key = made.media, make_key(record.name, span)
    parts = _parts_of(details, made)
    fields = fields_of(record, details.fields, made, assembler)
    lent = borrow_fields(record, details.fields, fields, assembler)
    field_members, field_crcs = write_fields(fields) if fields else ({}, {})
    field_members = {suffix: one for suffix, one in field_members.items() if suffix not in lent}
    listing = None
    if fields:
        kinds = {name: kind_of(one) for name, one in fields.items()}
        listing = FieldListing(kinds, BlockReader(field_members[FIELDS_MEMBER], "fields").crc)
        made.remarks.add("fields")
    temporary = []

    def in_file(data: Bytes) -> FileBytes:
        with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as file:
            file.writelines(chunks(data))
        temporary.append(Path(file.name))
        return FileBytes(File(file.name), 0, data.size)

    def portable(members: dict[str, Bytes]) -> dict[str, Bytes]:
        """As they can be sent to the process that writes them."""
        return {
            suffix: data
            if isinstance(data, FileBytes)
            else MemoryBytes(all_of(data))
            if data.size <= MOST_IN_MEMORY
            else in_file(data)
            for suffix, data in members.items()
        }

    if mp4 := borrow_video(record, media, assembler):
        lent[MEDIA_MEMBER] = mp4.offset, mp4.size
    else:
        mp4 = media.data if isinstance(media.data, FileBytes) else in_file(media.data)
        made.remarks.update(["stored again"] * bool(record.in_tar))
    crc = crc_of(media.data)
    # Spans of one video share their fields, which are then read once.
    digests = assembler.once((*details.fields.items(),), lambda: field_digests(details.fields))
    description = Description(
        record.name,
        span,
        rows,
        record.input_id(),
        record.input_digests(details) | digests,
        listing,
        borrowing_of(record, lent, crc, assembler),
    )
    members = portable(write_members(description, media, parts, crc))
    facts = facts_of(record.name, key, {**members, MEDIA_MEMBER: media.data})
    first = facts[0]
    made.remarks.update(name for name in ("is_hdr", "is_interlaced", "had_alpha") if first[name])
    made.remarks.update(["deep"] * (first["bit_depth"] > 8), ["rows"] * (len(rows) > 1))
    if not parts:
        is_described = any(row.caption or row.label is not None for row in rows)
        made.remarks.add("trackless" if is_described else "unannotated")
    entry = Entry(
        facts, members, mp4, crc, portable(field_members), field_crcs, MEDIA_MEMBER in lent
    )
    doubts = [*filter(None, [_doubt_about_boxes(details, made.source_size)])]
    doubts += doubts_about_fields(details.fields, made, assembler)
    return Prepared(entry, temporary, made.remarks, input_bytes(record), doubts)


def _doubt_about_boxes(details: Details, size: tuple[int, int]) -> str | None:
    for boxes in ([row[1] for row in draft.detections] for draft in details.drafts):
        if boxes and 0 < max(map(max, boxes)) <= 1.1:
            return "Boxes lie between 0 and 1, though they are taken as pixels, in {video}."
        outside = (x1 >= size[0] or y1 >= size[1] or min(x2, y2) < 0 for x1, y1, x2, y2 in boxes)
        if 2 * sum(outside) > len(boxes):
            return "Most boxes of a track lie outside the picture in {video}. Check their scale."
    return None


def _parts_of(details: Details, made: Assembled) -> list[CheckedPart]:
    """The annotations, as they fit what is stored."""
    old, new = made.source_size, made.media.video.picture.upright_size
    parts = [check(draft, made.source_frames, old) for draft in details.drafts]
    if made.kept is None:
        return parts
    return [rescaled(renumbered(one, made.kept, made.frames), old, new) for one in parts]
