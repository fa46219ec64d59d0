"""A worker's job: decode one source, check its annotations, and build its samples' members."""

import hashlib
import tempfile
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from wdsvid.annotations.drafts import CheckedPart, check
from wdsvid.annotations.following import renumbered, rescaled
from wdsvid.errors import Error, Outage, UnavailableError, UsageError
from wdsvid.media.splice import Splicer
from wdsvid.packing.assemble import Assembled, Assembler
from wdsvid.packing.plan import Job, input_bytes
from wdsvid.packing.settings import Settings
from wdsvid.shards.facts import facts_of
from wdsvid.shards.sample import Description, crc_of, make_key, write_members
from wdsvid.shards.tables import MEDIA_MEMBER
from wdsvid.shards.writer import Entry
from wdsvid.sources.record import Details, Record, Refusal
from wdsvid.sources.text import as_plain
from wdsvid.storage.ranges import Bytes, File, FileBytes, MemoryBytes, all_of, chunks
from wdsvid.storage.spool import MOST_IN_MEMORY, Spool

_NOT_THE_INPUTS = Outage, UnavailableError, UsageError, OSError, MemoryError


@dataclass(frozen=True)
class Prepared:
    entry: Entry
    temporary: list[Path]  # Files that only hold its members.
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
    drafts = []
    if isinstance(details, Details):
        facts += [details.caption, details.label, details.meta]
        drafts = details.drafts
    digest = hashlib.sha256()
    for fact in chain([facts], *(draft.stamps() for draft in drafts)):
        digest.update(f"{fact!a}\n".encode())
    return digest.digest()


def _prepare(record: Record, details: Details, assembler: Assembler, scratch: Path) -> Prepared:
    made = assembler.assemble(record)
    media, key = made.media, make_key(record.name, record.span)
    parts = _parts_of(details, made)
    temporary = []

    def in_file(data: Bytes) -> FileBytes:
        with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as file:
            file.writelines(chunks(data))
        temporary.append(Path(file.name))
        return FileBytes(File(file.name), 0, data.size)

    mp4 = media.data if isinstance(media.data, FileBytes) else in_file(media.data)
    crc = crc_of(mp4)
    description = Description(
        record.name,
        record.span,
        details.caption,
        details.label,
        details.meta,
        record.input_id(),
        record.input_digests(details),
    )
    members: dict[str, Bytes] = {
        suffix: MemoryBytes(all_of(data)) if data.size <= MOST_IN_MEMORY else in_file(data)
        for suffix, data in write_members(description, media, parts, crc).items()
    }
    facts = facts_of(record.name, key, {**members, MEDIA_MEMBER: mp4})
    made.remarks.update(name for name in ("is_hdr", "is_interlaced", "had_alpha") if facts[name])
    made.remarks.update(["deep"] * (facts["bit_depth"] > 8))
    if not parts:
        is_described = details.caption or details.label is not None
        made.remarks.add("trackless" if is_described else "unannotated")
    return Prepared(Entry(facts, members, mp4, crc), temporary, made.remarks, input_bytes(record))


def _parts_of(details: Details, made: Assembled) -> list[CheckedPart]:
    """The annotations, as they fit what is stored."""
    spool, old, new = Spool(), made.source_size, made.media.video.picture.upright_size
    parts = [check(draft, made.source_frames, old, spool) for draft in details.drafts]
    if made.kept is None:
        return parts
    return [
        rescaled(renumbered(one, made.kept, made.frames, spool), old, new, spool) for one in parts
    ]
