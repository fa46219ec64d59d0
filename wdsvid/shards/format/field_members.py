"""A sample's fields as members of a layer: `fields.mp`, and an MP4 or safetensors file for each."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsvid.errors import Error
from wdsvid.media.streams import Media, VideoStream
from wdsvid.shards.format.blocks import RESTORE, BlockReader, BlockWriter, parsing, within
from wdsvid.shards.format.requirements import check_requirements, requirements
from wdsvid.shards.format.stored_fields import StoredArray, StoredField, StoredVideo, chunk_crcs
from wdsvid.shards.format.tables import StoredTable, read_video, write_video
from wdsvid.storage.ranges import Bytes, MemoryBytes, crc_of

FIELDS_MEMBER = "fields.mp"

_WHAT = "description of fields"
_CHUNK_BYTES, _BLOCK_ROWS = 16 << 10, 1024
_CRC_ROW, _FRAME_ROW = np.dtype([("crc", "<u4")]), np.dtype([("row", "<i8")])
# By their names in safetensors.
_DTYPES = {
    "BOOL": np.dtype("?"),
    **{f"F{8 * n}": np.dtype(f"<f{n}") for n in (2, 4, 8)},
    **{f"{kind.upper()}{8 * n}": np.dtype(f"<{kind}{n}") for kind in "iu" for n in (1, 2, 4, 8)},
}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_DTYPES["BF16"] = np.dtype("<u2")


@dataclass(frozen=True)
class NewArray:
    """An array to be stored. `StoredArray` says what the parts mean."""

    values: NDArray[Any]
    is_bfloat16: bool = False
    per_frame: bool = False
    rate: Fraction | None = None
    start: Fraction = Fraction(0)
    frame_rows: NDArray[np.int64] | None = None
    npy: bytes | None = None  # A file that ends with just these values, and serves as the member.


def kind_of(field: StoredVideo | NewArray) -> str:
    return "array" if isinstance(field, NewArray) else "image" if field.is_image else "video"


def write_fields(
    fields: Mapping[str, StoredVideo | NewArray],
) -> tuple[dict[str, Bytes], dict[str, int]]:
    """Return the members, and the CRCs of all but `FIELDS_MEMBER`, by suffix."""
    writer, entries, members = BlockWriter(), {}, dict[str, Bytes]()
    for name, field in fields.items():
        if isinstance(field, NewArray):
            entry, data = _write_array(writer, name, field)
        else:
            entry, data = _write_pictures(writer, name, field), field.media.data
        entries[name], members[entry["member"]] = {"kind": kind_of(field), **entry}, data
    crcs = {suffix: crc_of(data) for suffix, data in members.items()}
    requires = requirements(*(one.media for one in fields.values() if isinstance(one, StoredVideo)))
    description = writer.finish({"requires": requires, "checksums": crcs, "fields": entries})
    return {FIELDS_MEMBER: description, **members}, crcs


def _write_pictures(writer: BlockWriter, name: str, field: StoredVideo) -> dict[str, Any]:
    return write_video(writer, field.media.video, f"{name}.mp4") | {
        "channels": field.channels,
        "dtype": _DTYPE_NAMES[field.dtype],
        "bit_depth": field.bit_depth,
        "interpolation": field.interpolation,
        "aligned": field.aligned,
    }


def _write_array(writer: BlockWriter, name: str, field: NewArray) -> tuple[dict[str, Any], Bytes]:
    values = field.values.astype(field.values.dtype.newbyteorder("<"), copy=False)
    tensor = {
        "dtype": "BF16" if field.is_bfloat16 else _DTYPE_NAMES[values.dtype],
        "shape": values.shape,
    }
    header = json.dumps({name: tensor | {"data_offsets": (0, values.nbytes)}}).encode()
    header += b" " * (-len(header) % 8)  # The values are then aligned.
    data = field.npy or len(header).to_bytes(8, "little") + header + values.tobytes()
    crcs = np.array(chunk_crcs(data, _CHUNK_BYTES), "<u4").view(_CRC_ROW)
    entry = tensor | {
        "member": f"{name}.npy" if field.npy else f"{name}.safetensors",
        "offset": len(data) - values.nbytes,
        "chunk_bytes": _CHUNK_BYTES,
        "chunks": writer.add_table(crcs, _BLOCK_ROWS),
        "per_frame": field.per_frame,
        # As text, because the terms of a start can outgrow msgpack's integers.
        "rate": field.rate and "{}/{}".format(*field.rate.as_integer_ratio()),
        "start": "{}/{}".format(*field.start.as_integer_ratio()),
    }
    if field.frame_rows is not None:
        rows = field.frame_rows.astype("<i8").view(_FRAME_ROW)
        entry["frame_rows"] = writer.add_table(rows, _BLOCK_ROWS)
    return entry, MemoryBytes(data)


class FieldMembers:
    """One sample's. `subject` names it in errors, and `timeline` has its frames."""

    def __init__(self, members: dict[str, Bytes], subject: str, timeline: VideoStream) -> None:
        self._members, self._subject, self._timeline = members, subject, timeline
        with parsing(_WHAT):
            self._reader = BlockReader(members[FIELDS_MEMBER], _WHAT)
            check_requirements(self._reader.directory["requires"])
        self.crc = self._reader.crc  # It covers, in the end, every byte of the members.

    def field(self, name: str) -> StoredField:
        with parsing(_WHAT):
            entry = self._reader.directory["fields"][name]
            read = {"video": self._pictures, "image": self._pictures, "array": self._array}
            return read[entry["kind"]](f"{self._subject}, field {name}", entry)

    def check(self) -> None:
        """Check every byte."""
        self._reader.check()
        with parsing(_WHAT):
            for suffix, crc in self._reader.directory["checksums"].items():
                if crc_of(self._members[suffix]) != crc:
                    raise Error(f"its {suffix} member fails its checksum. {RESTORE}")

    def _pictures(self, name: str, entry: dict[str, Any]) -> StoredField:
        stream = read_video(self._reader, entry, self._members)
        is_image = entry["kind"] == "image"
        count = 1 if is_image else len(self._timeline.frames)
        within(len(stream.frames), count, count)
        dtype = np.dtype({"U8": np.uint8, "U16": np.uint16}[entry["dtype"]])
        if entry["interpolation"] not in ("bilinear", "nearest"):
            raise ValueError(f"its interpolation is {entry['interpolation']!r}")
        return StoredVideo(
            Media(name, stream, None, is_image=is_image),
            within(entry["channels"], 1, 4),
            dtype,
            entry["interpolation"],
            is_image,
            bool(entry["aligned"]),
            within(entry["bit_depth"], 1, 16),
        )

    def _array(self, name: str, entry: dict[str, Any]) -> StoredField:
        data, dtype = self._members[entry["member"]], _DTYPES[entry["dtype"]]
        shape, rows = tuple(within(side, 0) for side in entry["shape"]), entry.get("frame_rows")
        return StoredArray(
            name=name,
            dtype=dtype,
            shape=shape,
            is_bfloat16=entry["dtype"] == "BF16",
            per_frame=bool(entry["per_frame"]),
            rate=entry["rate"] and _fraction(entry["rate"]),
            start=_fraction(entry["start"]),
            data=data,
            offset=within(entry["offset"], 0, data.size - prod(shape) * dtype.itemsize),
            chunk_bytes=within(entry["chunk_bytes"], 1),
            crcs=StoredTable(self._reader, entry["chunks"], _CRC_ROW),
            timeline=self._timeline,
            frame_rows=rows and StoredTable(self._reader, rows, _FRAME_ROW),
            crc=within(self._reader.directory["checksums"][entry["member"]], 0),
        )


def _fraction(text: str) -> Fraction:
    top, bottom = map(int, text.split("/"))
    return Fraction(top, bottom)
