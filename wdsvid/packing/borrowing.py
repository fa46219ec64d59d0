"""Which parts of a sample can stay in the foreign tar that is being indexed."""

from collections.abc import Mapping
from dataclasses import replace

from wdsvid.media.streams import Media
from wdsvid.packing.assemble import Assembler
from wdsvid.packing.fields import Field
from wdsvid.shards.format.field_members import NewArray
from wdsvid.shards.format.foreign import Borrowing, Original
from wdsvid.shards.format.stored_fields import StoredVideo
from wdsvid.shards.format.tables import MEDIA_MEMBER
from wdsvid.shards.format.tar_members import Places
from wdsvid.sources.field_inputs import FieldInput
from wdsvid.sources.origins import MediaFile
from wdsvid.sources.record import Record
from wdsvid.storage.ranges import Bytes, File, FileBytes, all_of


def borrow_video(record: Record, media: Media, assembler: Assembler) -> FileBytes | None:
    """Its member, if packing would store that as it is."""
    return _member_of(record, record.origin, media.data, assembler)


def _member_of(
    record: Record, origin: object, data: Bytes, assembler: Assembler
) -> FileBytes | None:
    if not (isinstance(origin, MediaFile) and origin.place and origin in record.in_tar):
        return None
    is_unchanged = data is assembler.bytes_of(origin)
    return FileBytes(File(origin.location), *origin.place) if is_unchanged else None


def borrow_fields(
    record: Record, inputs: Mapping[str, FieldInput], fields: dict[str, Field], assembler: Assembler
) -> Places:
    """The members that can serve as they are. An array in `fields` is then given its file."""
    lent = Places()
    for name, given in inputs.items() if record.in_tar else ():
        field, file = fields[name], getattr(given.origin, "file", given.origin)
        if isinstance(field, StoredVideo):
            if member := _member_of(record, file, field.media.data, assembler):
                lent[f"{name}.mp4"] = member.offset, member.size
        elif isinstance(file, MediaFile) and file.place:
            content = all_of(assembler.bytes_of(file))
            if _holds_just(content, field):
                fields[name], lent[f"{name}.npy"] = replace(field, npy=content), file.place
    return lent


def _holds_just(content: bytes, field: NewArray) -> bool:
    """It does not in Fortran's order, or with big-endian numbers."""
    values = field.values.astype(field.values.dtype.newbyteorder("<"), copy=False)
    return content.startswith(b"\x93NUMPY") and content.endswith(values.tobytes())


def borrowing_of(
    record: Record, lent: Places, video_crc: int, assembler: Assembler
) -> Borrowing | None:
    originals = [
        Original.of(
            one.place[0],
            assembler.bytes_of(one),
            video_crc if one.place == lent.get(MEDIA_MEMBER) else None,
        )
        for one in record.in_tar
        if one.place
    ]
    return Borrowing(lent, sorted(originals)) if record.in_tar else None
