"""A start-to-end decode, which defines a video's frames."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, cast

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from wdsvid.errors import Error
from wdsvid.media.ingest.container import GET_AGAIN
from wdsvid.media.streams import MOST_PIXELS

Play = Callable[[av.VideoCodecContext, Iterable["av.Packet[Any]"]], Iterator[av.VideoFrame]]

_MATRICES = {8: "YCgCo", 10: "BT.2020 constant luminance", 14: "ICtCp"}


class DamagedError(Error):
    """Some frames do not decode."""


def report_damage(decoder: av.VideoCodecContext) -> None:
    decoder.options["max_pixels"] = str(2 * MOST_PIXELS)  # The size may change part-way.
    if decoder.name in ("hevc", "mjpeg"):  # They would otherwise pass over broken data.
        decoder.options["err_detect"] = "explode"


def play(
    decoder: av.VideoCodecContext, packets: Iterable["av.Packet[Any]"]
) -> Iterator[av.VideoFrame]:
    """Yield the displayed frames, each with its packet's number as `pts`, and refuse damage.

    A capture may begin in the middle of a GOP, so errors before the first keyframe are passed over.
    """
    report_damage(decoder)
    shown, started = 0, False

    def damaged(cause: str) -> Error:
        return DamagedError(
            f"the video is damaged near frame {shown} ({cause}). Copy or download the file again, "
            "or let damaged frames be patched with --fault-tol."
        )

    def decode(packet: "av.Packet[Any] | None") -> Iterator[av.VideoFrame]:
        nonlocal shown
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError as error:
            if started or shown:
                raise damaged(error.strerror or "it does not decode") from error
            return
        for frame in frames:
            if frame.is_corrupt:
                raise damaged("part of the picture is missing")
            _check_convertible(frame.format.name, frame.colorspace)
            shown += 1
            yield frame

    for number, packet in enumerate(packets):
        started = started or packet.is_keyframe
        packet.pts, packet.dts = number, None
        yield from decode(packet)
    yield from decode(None)
    if not shown:
        raise Error(f"none of its frames can be decoded. {GET_AGAIN}")


def play_with_alpha(
    decoder: av.VideoCodecContext, packets: Iterable["av.Packet[Any]"]
) -> Iterator[av.VideoFrame]:
    """As `play`, for VP8 and VP9 whose transparency lies beside the frames. libvpx finds it."""
    name = {"vp8": "libvpx", "vp9": "libvpx-vp9"}[decoder.codec.canonical_name]
    libvpx = cast(av.VideoCodecContext, av.CodecContext.create(name, "r"))
    libvpx.thread_count = 1
    libvpx.colorspace, libvpx.color_range = decoder.colorspace, decoder.color_range
    libvpx.color_primaries, libvpx.color_trc = decoder.color_primaries, decoder.color_trc
    return play(libvpx, packets)


@cache
def _check_convertible(pixel_format: str, matrix: int) -> None:
    """What cannot become RGB is refused now, and not when it is first read."""
    frame = av.VideoFrame(16, 16, pixel_format)
    frame.colorspace = matrix
    try:
        VideoReformatter().reformat(frame, format="rgb24", threads=1)
    except av.FFmpegError as error:
        raise Error(
            f"its {pixel_format} frames, with the colour matrix {_MATRICES.get(matrix, matrix)}, "
            "cannot be converted to RGB. Convert it to BT.709 with FFmpeg's zscale filter."
        ) from error


def digest(frame: av.VideoFrame) -> int:
    """A checksum of the frame's pixels and their meaning, whatever padding its rows have."""
    is_full_range = frame.color_range == ColorRange.JPEG
    crc = zlib.crc32(repr((frame.width, frame.height, frame.colorspace, is_full_range)).encode())
    sample_bytes = (frame.format.components[0].bits + 7) // 8
    for plane in frame.planes:
        rows = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)  # type: ignore[call-overload]
        crc = zlib.crc32(np.ascontiguousarray(rows[:, : plane.width * sample_bytes]).data, crc)
    return crc
