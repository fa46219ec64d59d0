"""Shortening an MP4's edit lists, which FFmpeg always runs to the last packet."""

import struct
from collections.abc import Iterator
from fractions import Fraction
from itertools import chain, repeat
from math import floor
from typing import IO

_NEVER = Fraction(2**64)


def hide_tails(file: IO[bytes], seconds: list[Fraction]) -> None:
    """End the first tracks, in order, after that many seconds at the latest."""
    position, size = 0, 0
    kind = b""
    while kind != b"moov":
        position += size
        file.seek(position)
        size, kind, large_size = struct.unpack(">I4sQ", file.read(16))
        size = large_size if size == 1 else size
    file.seek(position)
    movie = memoryview(bytearray(file.read(size)))

    (header,) = _boxes(movie[8:], b"mvhd")
    timescale = int.from_bytes(header[20:24] if header[0] else header[12:16], "big")
    lengths = []
    for track, limit in zip(
        _boxes(movie[8:], b"trak"), chain(seconds, repeat(_NEVER)), strict=False
    ):
        (edits,) = (one for box in _boxes(track, b"edts") for one in _boxes(box, b"elst"))
        width, length = 8 if edits[0] else 4, 0
        for start in range(8, len(edits), 2 * width + 4):  # A pause may come first.
            room = max(0, floor(limit * timescale) - length)
            length += _lower(edits[start : start + width], room)
        (track_header,) = _boxes(track, b"tkhd")
        lengths.append(
            _lower(track_header[28:36] if track_header[0] else track_header[20:24], length)
        )
    _lower(header[24:32] if header[0] else header[16:20], max(lengths))
    file.seek(position)
    file.write(movie)


def _boxes(content: memoryview, kind: bytes) -> Iterator[memoryview]:
    while content:
        size = int.from_bytes(content[:4], "big")
        if content[4:8] == kind:
            yield content[8:size]
        content = content[size:]


def _lower(field: memoryview, limit: int) -> int:
    value = min(int.from_bytes(field, "big"), limit)
    field[:] = value.to_bytes(len(field), "big")
    return value
