"""Re-encoding a video once, as progressive SDR whose clips are cheap to decode."""

import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import av
import numpy as np
from av.video.frame import PictureType
from av.video.reformatter import ColorRange
from numpy.typing import NDArray

from wdsvid.errors import Error, UsageError, check_choice, check_integer
from wdsvid.media.ingest.files import scan
from wdsvid.media.muxing import TICKS_A_FRAME, add_encoder, average_rate, writing_mp4
from wdsvid.media.read.decode import Decoder, coding_of, decode_frames
from wdsvid.media.read.filters import TONE_MAPPING, Graph, kind_of
from wdsvid.media.read.tone_mapping import HDR_TRANSFERS, tone_table
from wdsvid.media.streams import BT601, BT709, RGB_MATRIX, UNSPECIFIED, Picture, VideoStream
from wdsvid.media.timing import Ticks, duration_at
from wdsvid.media.write.deinterlace import deinterlaced_frames
from wdsvid.media.write.encode import REPEATABLE_X264
from wdsvid.media.write.splice import Excerpt
from wdsvid.storage.ranges import TemporaryBytes

# Fixed B-frames that nothing refers to can be left out when a clip does not want them.
_GOPS = "scenecut=0:open-gop=0:bframes=7:b-adapt=0:b-pyramid=none:ref=1"
# One motion vector for each macroblock, found the simplest way, is the least work for a decoder.
_BLOCKS = "analyse=none:direct=temporal:8x8dct=0"
_MPEG2 = {
    "bf": "7",
    "flags": "+cgop+bitexact",
    "g": "600",  # The most. Keyframes are forced, as its own would come early.
    "sc_threshold": "1000000000",
    "intra_vlc": "1",
    # A decoder's work follows the bits, and these save a third of them at nearly the same quality.
    "mbd": "rd",
    "trellis": "1",
}
_NOMINAL_RATE = Fraction(25)  # MPEG-2 knows only a few. The container keeps the real times.
_LARGEST_MPEG2_SIDE = 16382
_LAMBDA = 118  # FFmpeg's rate-distortion units to a step of the quantiser.


@dataclass(frozen=True)
class Transcode:
    short_side: int | None = None
    fps: Fraction | None = None
    crf: float = 18
    gop: int = 24
    codec: Literal["h264", "mpeg2"] = "h264"

    def __post_init__(self) -> None:
        check_integer("gop", self.gop)
        check_choice("codec", self.codec, ("h264", "mpeg2"))
        if self.short_side is not None:
            check_integer("short_side", self.short_side, 2)
        if not 1 <= self.crf <= 51:
            raise UsageError(f"crf is {self.crf!r}; give a number from 1, the finest, to 51.")

    def as_dict(self) -> dict[str, Any]:
        fps = self.fps and float(self.fps)
        return {"codec": self.codec, **asdict(self), "fps": fps, "crf": float(self.crf)}


def transcode(
    excerpt: Excerpt, settings: Transcode, scratch: Path | None = None
) -> tuple[VideoStream, NDArray[np.int64], list[str]]:
    """Return the new stream, which frame of the old one each frame is, and what else was done."""
    old, coding = excerpt.stream, coding_of(excerpt.stream)
    changes = ["tone-mapped"] * coding.is_hdr + ["deinterlaced"] * coding.is_interlaced
    kept, times, time_base = _timing(excerpt, settings.fps)
    duration = int(times[-1]) * time_base
    picture = _scaled(old.picture, settings.short_side)
    is_mpeg2 = settings.codec == "mpeg2"
    sides = picture.width, picture.height
    if is_mpeg2 and any(side > _LARGEST_MPEG2_SIDE or side % 4096 == 0 for side in sides):
        raise Error(
            f"MPEG-2 cannot hold frames of {sides[0]}x{sides[1]}. Give a smaller --short-side, or "
            "leave --codec out."
        )
    decode = deinterlaced_frames if coding.is_interlaced else decode_frames
    frames = _frames(old, kept, picture, decode, may_be_full_range=not is_mpeg2)
    first, (name, options) = next(frames), _encoder(settings)
    with tempfile.TemporaryFile(dir=scratch) as file:
        with writing_mp4(file, time_base.denominator) as container:
            rate = _NOMINAL_RATE if is_mpeg2 else average_rate(len(kept), duration)
            tick = 1 / rate if is_mpeg2 else time_base
            stream = add_encoder(container, name, picture, "yuv420p", tick, rate, options)
            encoder = stream.codec_context
            encoder.colorspace, encoder.color_range = first.colorspace, first.color_range
            encoder.color_primaries, encoder.color_trc = first.color_primaries, first.color_trc
            frame: av.VideoFrame | None = first
            for number, time in enumerate(map(int, times)):
                if frame:
                    frame.pts, frame.time_base = number if is_mpeg2 else time, tick
                    is_forced = is_mpeg2 and not number % settings.gop
                    frame.pict_type = PictureType.I if is_forced else PictureType.NONE
                for packet in stream.encode(frame):
                    if is_mpeg2:
                        _give_real_times(packet, times, time_base)
                    packet.duration = duration_at(packet.pts or 0, times)
                    container.mux(packet)
                frame = next(frames, None)
        new = scan("", TemporaryBytes(file), picture).video
    end = new.visible[0] + round(duration / new.time_base)
    patched = tuple(np.flatnonzero(np.isin(kept, old.patched)).tolist())
    return replace(new, visible=(new.visible[0], end), patched=patched), kept, changes


def _encoder(settings: Transcode) -> tuple[str, dict[str, str]]:
    if settings.codec == "mpeg2":  # As in x264, the quantiser doubles with every 6 of `crf`.
        quantiser = min(max(round(2 ** (settings.crf / 6 - 2)), 1), 31)
        limits = dict.fromkeys(("qmin", "qmax"), str(quantiser))
        return "mpeg2video", _MPEG2 | limits | dict.fromkeys(
            ("lmin", "lmax"), str(quantiser * _LAMBDA)
        )
    return "libx264", {
        "crf": str(settings.crf),
        "preset": "faster",
        "tune": "fastdecode",
        "x264-params": f"keyint={settings.gop}:{_GOPS}:{_BLOCKS}:{REPEATABLE_X264}",
    }


def _give_real_times(packet: "av.Packet[Any]", times: Ticks, time_base: Fraction) -> None:
    """In place of frame numbers. The first packet is decoded a frame before any is shown."""
    numbers = packet.pts or 0, packet.dts or 0
    packet.pts, packet.dts = (int(times[n] if n >= 0 else n * times[1]) for n in numbers)
    packet.time_base = time_base


def _timing(excerpt: Excerpt, fps: Fraction | None) -> tuple[NDArray[np.int64], Ticks, Fraction]:
    """The frames to keep; their new times, and then the end; and the seconds in a tick."""
    stream, wanted = excerpt
    ticks = stream.frames[wanted.start : wanted.stop]["time"]
    ticks = ticks - ticks[0]
    if fps is None:
        end = int(excerpt.duration / stream.time_base)
        return np.arange(wanted.start, wanted.stop), np.append(ticks, end), stream.time_base
    is_still = stream.picture.from_images and len(stream.frames) == 1
    count = 1 if is_still else max(1, round(excerpt.duration * fps))
    slots = np.arange(count) / float(fps * stream.time_base)
    slack = 0.499 * np.median(np.diff(ticks)) if len(ticks) > 1 else 0
    kept = wanted.start + ticks.searchsorted(slots + slack, "right") - 1
    times = np.arange(count + 1) * fps.denominator * TICKS_A_FRAME
    return kept, times, Fraction(1, TICKS_A_FRAME * fps.numerator)


def _scaled(picture: Picture, short_side: int | None) -> Picture:
    """Never larger, except to make a side even."""
    shorter = min(picture.width, picture.height)
    ratio = min(1, (short_side or shorter) / shorter)
    width, height = (2 * -(-round(side * ratio) // 2) for side in (picture.width, picture.height))
    return replace(picture, width=width, height=height, from_images=False)


def _frames(
    stream: VideoStream,
    kept: NDArray[np.int64],
    picture: Picture,
    decode: Decoder,
    may_be_full_range: bool,
) -> Iterator[av.VideoFrame]:
    """Scale in YUV, keeping the first frame's matrix and range. HDR becomes BT.709."""
    distinct, repeats = np.unique(kept, return_counts=True)
    graph, kind, colours = None, None, ""
    for (_, frame), count in zip(decode(stream, distinct), repeats, strict=True):
        tags, is_hdr = (frame.color_trc, frame.color_primaries), frame.color_trc in HDR_TRANSFERS
        frame.color_primaries = frame.color_trc = UNSPECIFIED  # swscale rejects some.
        if graph is None or kind != (kind_of(frame), tags):
            is_rgb = frame.colorspace == RGB_MATRIX
            is_full = frame.color_range == ColorRange.JPEG and not (is_rgb or is_hdr)
            is_full &= may_be_full_range
            matrix = BT709 if is_hdr else BT601 if is_rgb else frame.colorspace
            colours = colours or f"out_color_matrix={matrix}:out_range={'pc' if is_full else 'tv'}"
            scale = f"{picture.width}:{picture.height}:flags=bicubic+accurate_rnd"
            filters = [("scale", scale), *TONE_MAPPING] if is_hdr else []
            filters += [("scale", f"{scale}:{colours}"), ("format", "yuv420p")]
            graph = Graph(frame, filters, tone_table(*tags) if is_hdr else None)
            kind = kind_of(frame), tags
        scaled = graph(frame)
        scaled.color_trc, scaled.color_primaries = (BT709, BT709) if is_hdr else tags
        yield from [scaled] * count
