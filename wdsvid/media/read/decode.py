"""Decoding chosen frames: packets go from the frame table to a bare decoder, with no seeking."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple, cast

import av
import numpy as np
from av.codec.context import Flags
from numpy.typing import NDArray

from wdsvid.errors import Error
from wdsvid.media.read.packets import prefetch_packets, read_packets
from wdsvid.media.read.tone_mapping import HDR_TRANSFERS
from wdsvid.media.streams import DISPOSABLE, Picture, Rows, VideoCodec, VideoStream

Decoder = Callable[[VideoStream, NDArray[np.int64]], Iterator[tuple[int, av.VideoFrame]]]

_DECODERS = {"av1": "libdav1d"}  # FFmpeg's own "av1" decoder works only with hardware.
_TABLE_GAP = 256  # Rows further apart than this are fetched separately.
_LONGEST_DISPOSABLE_RUN = 16  # Encoders put no more B-frames in a row.


def open_decoder(
    codec: VideoCodec, picture: Picture, threads: int = 1, rough: bool = False
) -> av.VideoCodecContext:
    """A `rough` one is faster and finds the same damage, but only IDR pictures are exact."""
    try:
        context = av.CodecContext.create(_DECODERS.get(codec.name, codec.name), "r")
    except ValueError as error:
        raise Error(f"this build of PyAV cannot decode {codec.name}. Install its wheel.") from error
    decoder = cast(av.VideoCodecContext, context)
    decoder.thread_count = threads
    if threads != 1:
        decoder.thread_type = "AUTO"
    if rough:
        decoder.options["skip_loop_filter"] = "nokey"
    if codec.crops_left:
        decoder.flags |= Flags.unaligned
    if codec.name == "ffv1":  # Only its container states the size.
        decoder.width, decoder.height = picture.width, picture.height
    decoder.extradata = codec.extradata or None
    decoder.reorder_depth = codec.reorder_depth
    # Colour may be tagged only in the container; tags in the bitstream override these.
    decoder.colorspace, decoder.color_range = codec.color_matrix, codec.color_range
    decoder.color_primaries, decoder.color_trc = codec.color_primaries, codec.color_transfer
    return decoder


def take(table: Rows, rows: NDArray[np.int64]) -> NDArray[Any]:
    """Return sorted `rows` of `table`, without fetching the long stretches between them."""
    first, last = rows.item(0), rows.item(-1)
    if last - first <= _TABLE_GAP:
        return table[first : last + 1][rows - first]
    groups = np.split(rows, np.flatnonzero(np.diff(rows) > _TABLE_GAP) + 1)
    return np.concatenate([table[g[0] : g[-1] + 1][g - g[0]] for g in groups])


class _Run(NamedTuple):
    """The packets to give one decoder. The `wanted` ones show the frames at `indices`."""

    numbers: NDArray[np.int64]
    rows: NDArray[Any]
    wanted: list[int]
    indices: list[int]


class Selection:
    """Sorted, distinct frames of a stream. Their packets are found once, to fetch and to decode."""

    def __init__(self, stream: VideoStream, indices: NDArray[np.int64]) -> None:
        self.indices, self._stream, self._runs = indices, stream, list(_runs(stream, indices))

    def prefetch(self) -> None:
        for run in self._runs:
            prefetch_packets(self._stream.data, run.rows)

    def decode(self, threads: int) -> Iterator[tuple[int, av.VideoFrame]]:
        for run in self._runs:
            yield from _decode_run(self._stream, run, threads, False)


def decode_frames(
    stream: VideoStream, indices: NDArray[np.int64], rough: bool = False
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Yield each of the sorted, distinct `indices` with its frame, in that order."""
    for run in _runs(stream, indices):
        yield from _decode_run(stream, run, 1, rough)


def sample_frame(stream: VideoStream) -> av.VideoFrame:
    """The first frame that is cheap to get, roughly decoded, for facts that no table holds."""
    entry = int(stream.frames[0:1]["entry"][0])
    decoder = open_decoder(stream.codec, stream.picture, rough=True)
    packets = read_packets(stream.data, stream.packets[entry : stream.last_packet_of(entry) + 1])
    with suppress(av.FFmpegError):
        for packet in chain(packets, [None]):
            for frame in decoder.decode(packet):
                return frame
    return next(decode_frames(stream, np.zeros(1, np.int64)))[1]


class Coding(NamedTuple):
    is_hdr: bool = False
    bit_depth: int = 0
    is_interlaced: bool = False


def coding_of(stream: VideoStream) -> Coding:
    frame = sample_frame(stream)
    depth = max(one.bits for one in frame.format.components)
    return Coding(frame.color_trc in HDR_TRANSFERS, depth, bool(frame.interlaced_frame))


def _runs(stream: VideoStream, indices: NDArray[np.int64]) -> Iterator[_Run]:
    if not len(indices):
        return
    # In lists, as a clip has too few frames to repay NumPy's calls.
    frames = take(stream.frames, indices)
    packets, entries, shown = frames["packet"].tolist(), frames["entry"].tolist(), indices.tolist()
    furthest = accumulate(packets, max)
    # Start afresh wherever that saves packets; otherwise keep the decoder running.
    restarts = [
        n
        for n, (reached, entry) in enumerate(zip(furthest, entries[1:], strict=False), 1)
        if reached + 1 < entry and not _is_free_to_cross(stream, reached + 1, entry)
    ]
    for start, stop in pairwise([0, *restarts, len(shown)]):
        wanted = packets[start:stop]
        first, last = min(entries[start:stop]), stream.last_packet_of(max(wanted))
        rows = stream.packets[first : last + 1]
        needed = rows["flags"] & DISPOSABLE == 0
        needed[[packet - first for packet in wanted]] = True
        places = needed.nonzero()[0]
        yield _Run(places + first, rows.take(places), wanted, shown[start:stop])


def _is_free_to_cross(stream: VideoStream, start: int, stop: int) -> bool:
    """Whether a running decoder gets from packet `start` to `stop` with nothing to decode."""
    if stop - start > _LONGEST_DISPOSABLE_RUN:
        return False
    return bool((stream.packets[start:stop]["flags"] & DISPOSABLE).all())


def _decode_run(
    stream: VideoStream, run: _Run, threads: int, rough: bool
) -> Iterator[tuple[int, av.VideoFrame]]:
    def frames() -> Iterator[av.VideoFrame]:
        decoder = open_decoder(stream.codec, stream.picture, threads, rough)
        packets = read_packets(stream.data, run.rows)
        for number, packet in zip(map(int, run.numbers), packets, strict=True):
            packet.pts = number  # It comes back on the frame, and so identifies it.
            try:
                yield from decoder.decode(packet)
            except av.FFmpegError:
                continue  # Lead-in may be undecodable. A wanted frame's loss is caught below.
        with suppress(av.FFmpegError):
            yield from decoder.decode(None)

    decoded = frames()
    for number, index in zip(run.wanted, run.indices, strict=True):
        frame = next((frame for frame in decoded if frame.pts == number), None)
        if frame is None or frame.is_corrupt:
            raise Error(
                f"frame {index} does not decode as it did when the video was indexed. "
                "Pack the video again with this version of PyAV."
            )
        yield index, frame
