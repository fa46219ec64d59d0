"""Writing chosen frames of a stream without loss, in its own channels and bit depth."""

import tempfile
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from wdsvid.errors import about
from wdsvid.media.ingest.files import scan
from wdsvid.media.muxing import TICKS_A_FRAME, add_encoder, average_rate, writing_mp4
from wdsvid.media.read.native import NativeCanvas, Resampling, stored_precision
from wdsvid.media.read.planes import frame_of
from wdsvid.media.read.render import render_each
from wdsvid.media.read.strips import Strip
from wdsvid.media.streams import IDENTITY_MATRIX, Media, Picture, VideoStream
from wdsvid.storage.ranges import TemporaryBytes


def write_frames(
    stream: VideoStream,
    numbers: ArrayLike,
    name: str,
    *,
    size: tuple[int, int] | None = None,
    interpolation: Resampling = "bilinear",
    scratch: Path | None = None,
) -> Media:
    """Store the frames at `numbers`, which may repeat, upright and at `size` (width, height).

    A `NativeCanvas` then reads just what it would have drawn from `stream`. The frames are timed
    evenly, at the stream's average rate. Only one is in memory at a time.
    """
    indices, old = np.asarray(numbers, np.int64), stream.picture
    if not len(indices) or indices.min() < 0 or indices.max() >= len(stream.frames):
        raise ValueError(f"give one or more frame numbers from 0 to {len(stream.frames) - 1}")
    old_width, old_height = old.upright_size
    width, height = size or old.upright_size
    strips = _whole(old_width, width, len(indices)), _whole(old_height, height, len(indices))
    picture = Picture(width, height, IDENTITY_MATRIX, old.upright_pixel_aspect)
    picture = replace(picture, had_alpha=old.had_alpha)
    rate = average_rate(len(stream.frames), stream.duration)
    step, time_base = rate.denominator * TICKS_A_FRAME, Fraction(1, rate.numerator * TICKS_A_FRAME)
    with about(name), tempfile.TemporaryFile(dir=scratch) as file:
        precision = stored_precision(stream)
        layout = precision.channels, precision.dtype
        canvas = NativeCanvas(old, indices, strips, layout, interpolation)
        with writing_mp4(file, time_base.denominator) as container:
            track = add_encoder(container, "ffv1", picture, precision.pixel_format, time_base, rate)
            for position, pixels in enumerate(render_each(stream, canvas)):
                frame = frame_of(pixels, precision)
                frame.pts, frame.time_base = position * step, time_base
                for packet in track.encode(frame):  # FFV1 holds no frame back.
                    packet.duration = step
                    container.mux(packet)
        media = scan(name, TemporaryBytes(file), picture)
    patched = tuple(np.flatnonzero(np.isin(indices, stream.patched)).tolist())
    return replace(media, video=replace(media.video, patched=patched))


def _whole(extent: int, size: int, count: int) -> Strip:
    zeros = np.zeros(count, np.int64)
    return Strip(0, extent, size, False, size, zeros, zeros, zeros + size)
