"""A worker's job: decode one source, check its annotations, and build its samples' members."""

import hashlib
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from wdsvid.annotations.drafts import check
from wdsvid.annotations.following import renumbered, rescaled
from wdsvid.errors import Error, UnavailableError, UsageError
from wdsvid.media.splice import Splicer
from wdsvid.packing.assemble import Assembler
from wdsvid.packing.plan import Job, input_bytes
from wdsvid.packing.settings import Settings
from wdsvid.shards.facts import facts_of
from wdsvid.shards.sample import Description, crc_of, make_key, write_members
from wdsvid.shards.tables import MEDIA_MEMBER
from wdsvid.shards.writer import Entry
from wdsvid.sources.record import Details, Record, Refusal
from wdsvid.sources.text import as_plain
from wdsvid.storage.ranges import Bytes, File, FileBytes, MemoryBytes, chunks

_NOT_THE_INPUTS = UnavailableError, UsageError, OSError, MemoryError


@dataclass(frozen=True)
class Prepared:
    entry: Entry
    is_temporary: bool  # The file that holds its MP4.
    remarks: set[str]
    input_bytes: int


class Outcome(NamedTuple):
    results: list[Prepared | Refusal]  # One for each record.
    fingerprint: bytes


def prepare(settings: Settings, scratch: Path, job: Job) -> Outcome:
    results: list[Prepared | Refusal] = []
    digest = hashlib.sha256()
    with Splicer(scratch) as splicer:
        assembler = Assembler(settings, scratch, splicer)
        for record in job:
            details = _details_of(record)
            digest.update(_fingerprint(record, details))
            try:
                if isinstance(details, Error):
                    raise details
                results.append(_prepare(record, details, assembler, scratch))
            except _NOT_THE_INPUTS:
                raise
            except Exception as error:
                results.append(refusal_of(record, str(_as_error(error))))
    return Outcome(results, digest.digest())


def fingerprint(job: Job) -> bytes:
    """It changes if any file that the job reads does, or anything that is said about one."""
    return hashlib.sha256(b"".join(_fingerprint(one, _details_of(one)) for one in job)).digest()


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


def _details_of(record: Record) -> Details | Error:
    try:
        details = record.read_details()
        return Details(details.caption, details.label, as_plain(details.meta), details.drafts)
    except _NOT_THE_INPUTS:
        raise
    except Exception as error:
        return _as_error(error)


def _fingerprint(record: Record, details: Details | Error) -> bytes:
    facts: list[object] = [record.name, record.span, record.listed_frames]
    facts += [(origin.stamps(), getattr(origin, "template", None)) for origin in record.origins]
    if isinstance(details, Details):
        facts += [details.caption, details.label, details.meta]
        for one in details.drafts:
            facts += [one.person, one.part, one.detections, one.valid_frames, one.control_frame]
            facts += [one.masks and one.masks.stamps()]
    return hashlib.sha256(ascii(facts).encode()).digest()


def _prepare(record: Record, details: Details, assembler: Assembler, scratch: Path) -> Prepared:
    made = assembler.assemble(record)
    media, key = made.media, make_key(record.name, record.span)
    parts = [check(draft, made.source_frames, made.source_size) for draft in details.drafts]
    if made.kept is not None:
        size = media.video.picture.upright_size
        parts = [
            rescaled(renumbered(one, made.kept, made.frames), made.source_size, size)
            for one in parts
        ]

    mp4 = media.data
    if is_temporary := not isinstance(mp4, FileBytes):
        with tempfile.NamedTemporaryFile(dir=scratch, suffix=".mp4", delete=False) as file:
            file.writelines(chunks(mp4))
        mp4 = FileBytes(File(file.name), 0, mp4.size)
    assert isinstance(mp4, FileBytes)
    crc = crc_of(mp4)
    description = Description(
        record.name, record.span, details.caption, details.label, details.meta, record.input_id()
    )
    members = write_members(description, media, parts, crc)
    stored: dict[str, Bytes] = {suffix: MemoryBytes(data) for suffix, data in members.items()}
    facts = facts_of(record.name, key, {**stored, MEDIA_MEMBER: mp4})
    if not parts:
        is_described = details.caption or details.label is not None
        made.remarks.add("trackless" if is_described else "unannotated")
    return Prepared(
        Entry(facts, members, mp4, crc), is_temporary, made.remarks, input_bytes(record)
    )
