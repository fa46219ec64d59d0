"""Writing packets into an MP4 whose bytes depend on nothing else."""

import heapq
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import IO, Any, cast

import av
import numpy as np
from av.container import OutputContainer

from wdsvid.errors import Error
from wdsvid.media.streams import IDENTITY_MATRIX, IMAGES_HANDLER, Picture
from wdsvid.media.timing import Ticks

Packets = Iterator["av.Packet[Any]"]

TICKS_A_FRAME = 16  # Where the frame rate is steady.

# With keyframes alone, a clip costs only its own frames. Packets have checksums already.
_FFV1 = {"level": "3", "g": "1", "slicecrc": "0", "coder": "range_tab"}


@contextmanager
def writing_mp4(
    out: IO[bytes], timescale: int | None, sample_rate: int | None = None
) -> Iterator[OutputContainer]:
    """Without a `timescale`, each video stream has that of its own time base."""
    options = {
        "fflags": "+bitexact",
        "video_track_timescale": str(timescale or 0),
        # Edit lists count in this unit, and the sound's offset should be exact to the sample.
        "movie_timescale": str(sample_rate or timescale or 90000),
        "avoid_negative_ts": "disabled",
        "movflags": "+write_colr",  # The original's container may be all that tags its colour.
    }
    try:
        with av.open(out, "w", format="mp4", container_options=options) as container:
            yield container
    except av.FFmpegError as error:
        raise Error(
            f"it cannot be rewritten as MP4 ({error.strerror}). Convert it first."
        ) from error


def interleave(container: OutputContainer, streams: Iterable[Packets]) -> None:
    container.start_encoding()
    for packet in heapq.merge(*streams, key=lambda p: (p.dts or 0) * p.time_base):
        container.mux(packet)


def average_rate(frames: int, seconds: Fraction) -> Fraction:
    return (frames / seconds).limit_denominator(1001) or Fraction(1)


def describe_picture(stream: av.VideoStream, picture: Picture) -> None:
    if picture.display_matrix != IDENTITY_MATRIX:
        stream.set_display_matrix(picture.display_matrix)
    stream.codec_context.sample_aspect_ratio = picture.pixel_aspect
    if picture.from_images:
        stream.metadata["handler_name"] = IMAGES_HANDLER


def add_encoder(
    container: OutputContainer,
    codec: str,
    picture: Picture,
    pixel_format: str,
    time_base: Fraction,
    rate: Fraction,
    options: dict[str, str] | None = None,
) -> av.VideoStream:
    options = dict(_FFV1) if codec == "ffv1" else options
    stream = cast(av.VideoStream, container.add_stream(codec, options=options))
    encoder = stream.codec_context
    encoder.width, encoder.height, encoder.pix_fmt = picture.width, picture.height, pixel_format
    encoder.time_base, encoder.framerate, encoder.thread_count = time_base, rate, 1
    describe_picture(stream, picture)
    return stream


def retimed(
    packets: Packets, times: Ticks, end: int, time_base: Fraction, stream: av.VideoStream
) -> Packets:
    """Give packets distinct presentation `times`, and decoding times that follow from those."""
    ordered = np.sort(times)
    slots = ordered - (ordered - times).max()
    durations = np.maximum(1, np.diff(ordered, append=end))[ordered.searchsorted(times)]
    for packet, *timing in zip(packets, times, slots, durations, strict=True):
        packet.stream, packet.time_base = stream, time_base
        packet.pts, packet.dts, packet.duration = map(int, timing)
        yield packet
