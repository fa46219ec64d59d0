"""Fetching packets by byte range, checked against their CRCs."""

from collections import deque
from collections.abc import Iterator
from itertools import chain
from typing import Any

import av
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from wdsvid import watchdog
from wdsvid.errors import Error
from wdsvid.storage.ranges import Bytes, distrust

_LARGEST_READ, _MOST_AT_ONCE = 4 << 20, 1024  # Bytes, and packets.
_MADE_TOGETHER = 32
_LARGEST_GAP = 256 << 10  # Reading through a smaller gap is cheaper than another request.


def read_packets(data: Bytes, rows: NDArray[Any]) -> Iterator["av.Packet[Any]"]:
    """Yield the packets that `rows` of a packet table describe."""
    for group in _neighbours(rows):
        start = group[0][0]
        chunk = memoryview(data.read(start, group[-1][0] + group[-1][1]))
        # Several are made together, because a decode leaves the processor's caches cold.
        for first in range(0, len(group), _MADE_TOGETHER):
            places = group[first : first + _MADE_TOGETHER]
            made = [_packet(data, chunk[at - start :][:size], at, crc) for at, size, crc in places]
            for packet in made:
                watchdog.note_progress()
                yield packet


def _packet(data: Bytes, payload: memoryview, offset: int, crc: int) -> "av.Packet[Any]":
    if crc32(payload) != crc:
        distrust(data, 0, data.size)
        raise Error(
            f"the packet at byte {offset} of the video fails its checksum, so the file "
            "was damaged or changed. Restore it, or pack it again."
        )
    packet = av.Packet(len(payload))  # Unlike Packet(payload), this adds the padding decoders need.
    packet.update(payload)  # type: ignore[arg-type]
    return packet


def check_packets(data: Bytes, rows: NDArray[Any]) -> None:
    deque(read_packets(data, rows), maxlen=0)


def prefetch_packets(data: Bytes, rows: NDArray[Any]) -> None:
    for group in _neighbours(rows):
        data.prefetch(group[0][0], group[-1][0] + group[-1][1])


def _neighbours(rows: NDArray[Any]) -> Iterator[list[tuple[int, int, int]]]:
    """Group the packets' offsets, sizes and CRCs into runs that are each read at once."""
    group: list[tuple[int, int, int]] = []
    end = 0
    places = rows[["offset", "size", "crc"]]
    pieces = (places[n : n + _MOST_AT_ONCE].tolist() for n in range(0, len(rows), _MOST_AT_ONCE))
    for place in chain.from_iterable(pieces):
        offset, size, _ = place
        is_full = len(group) == _MOST_AT_ONCE or (group and end - group[0][0] >= _LARGEST_READ)
        if is_full or (group and not 0 <= offset - end <= _LARGEST_GAP):
            yield group
            group = []
        group.append(place)
        end = offset + size
    if group:
        yield group


class NotAddressable(Exception):
    """This file's frames cannot be decoded from byte ranges, so it has to be rewritten."""


def locate(packet: "av.Packet[Any]", data: Bytes) -> tuple[int, int, int]:
    """Return the offset, size and CRC of a demuxed packet that lies in `data` just as it is."""
    payload, offset = bytes(packet), packet.pos
    if (
        offset is None
        or offset + len(payload) > data.size
        or data.read(offset, offset + len(payload)) != payload
    ):
        raise NotAddressable
    return offset, len(payload), crc32(payload)
