"""Rewriting a video as an MP4 with the same pixels: by stream copy, or by lossless encoding."""

import zlib
from array import array
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain, islice
from math import lcm
from typing import IO, cast

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from wdsvid.errors import Error
from wdsvid.media.edit_lists import hide_tails
from wdsvid.media.ingest.container import Input, open_input
from wdsvid.media.ingest.playback import Play, digest
from wdsvid.media.ingest.rewrite_audio import add_audio, layout_to_keep
from wdsvid.media.ingest.scan import describe_codec
from wdsvid.media.ingest.selection import Choice
from wdsvid.media.muxing import (
    Packets,
    add_encoder,
    average_rate,
    describe_picture,
    interleave,
    retimed,
    writing_mp4,
)
from wdsvid.media.read.packets import NotAddressable
from wdsvid.media.read.planes import Precision, converted, precision_of
from wdsvid.media.read.tone_mapping import HDR_TRANSFERS
from wdsvid.media.streams import Picture, VideoCodec
from wdsvid.media.timing import (
    NO_TIME,
    Ticks,
    as_tick,
    clock_shifts,
    counted_from,
    display_times,
    duration_at,
    on_the_beat,
    packet_times,
    rounded_rate,
)
from wdsvid.storage.ranges import Bytes

_FINEST_TICKS = 10_000  # A second has at least this many, so that there is room between frames.
_X264_FORMATS = {
    f"{family}{chroma}p{depth}"
    for chroma in (420, 422, 444)
    for family, depth in (("yuv", ""), ("yuvj", ""), ("yuv", "10le"))
}


@dataclass(frozen=True)
class Survey:
    """What a start-to-end decode of the original shows. Times are ticks after the first frame."""

    codec: VideoCodec
    picture: Picture
    crcs: "array[int]"  # Of each packet.
    time_base: Fraction
    origin: Fraction  # Seconds on the original's clock at which the first frame appears.
    clock_shifts: list[Fraction]  # Seconds added to that clock after each time it was reset.
    times: Ticks  # Of each frame, and then of the end.
    first_useful: int  # The packets before it can be left out.
    packet_times: Ticks  # Of the rest.
    shown: NDArray[np.int64]  # Each frame's packet.
    digests: "array[int]"  # Of each frame, if all were decoded.
    pixel_format: str | None  # None if it, the size or the colour tags change part-way.
    precision: Precision  # What holds every frame.
    colors: tuple[int, int, int, int]
    is_interlaced: bool
    play: Play
    choice: Choice
    layout: str | None  # Of the sound, if the new file will not say it.


def survey(opened: Input, play: Play, *, decode: bool = True) -> Survey:
    """Without `decode`, it stops decoding at the first frame, and assumes one for each packet."""
    source_base = Fraction(opened.video.time_base or 1)
    rate = rounded_rate(source_base, opened.video.guessed_rate)
    timescale = lcm(source_base.denominator, rate.numerator if rate else 1)
    timescale *= -(-_FINEST_TICKS // timescale)
    scale = int(source_base * timescale)
    noted, durations, is_keyframe = array("q"), array("q"), bytearray()
    codec, crcs = describe_codec(opened.video.codec_context), array("I")
    hidden = array("q")

    def noted_packets() -> Packets:
        for packet in opened.packets(opened.video):
            if not decode and (packet.is_discard or packet.pts is None):
                raise NotAddressable
            if packet.is_discard:
                hidden.append(len(noted))
            noted.append(as_tick(packet.dts if packet.pts is None else packet.pts, scale))
            durations.append(packet.duration or 0)
            crcs.append(zlib.crc32(bytes(packet)))
            is_keyframe.append(packet.is_keyframe)
            yield packet

    packets = noted_packets()
    frames = play(opened.video.codec_context, packets)
    picture = opened.picture(first := next(frames))
    played, digests, kinds = array("q"), array("I"), set()
    colors, precision = (0, 0, 0, 0), precision_of(first, codec.name)
    for frame in chain([first], frames) if decode else ():
        played.append(frame.pts or 0)
        digests.append(digest(frame))
        colors = frame.colorspace, frame.color_range, frame.color_primaries, frame.color_trc
        kinds.add((frame.format.name, frame.width, frame.height, colors[:2]))
        precision = Precision(*map(max, precision, precision_of(frame, codec.name)))
    if any(depth in kind[0] for kind in kinds for depth in ("f16", "f32", "32le", "32be")):
        raise Error(
            "its samples are floats or have 32 bits, which cannot be stored without loss. "
            "Convert it to 16-bit integers."
        )
    picture = replace(picture, had_alpha=picture.had_alpha or precision.channels == 4)
    deque(packets, maxlen=0)
    stamps = np.asarray(noted)
    shown = np.asarray(played) if decode else np.argsort(stamps, kind="stable")
    if not decode and not (is_keyframe[0] and np.diff(stamps[shown]).all()):
        raise NotAddressable

    usual = durations[shown[-1]] * scale
    usual = usual or round(timescale / (opened.video.guessed_rate or 25)) or 1
    times = display_times(stamps[shown], usual)
    shifts, origin = clock_shifts(stamps[shown], times), int(times[0])
    times = np.append(times, times[-1] + usual) - origin
    if rate:
        times = on_the_beat(times, int(timescale / rate), scale)
    given = np.full_like(stamps, NO_TIME)
    tail = np.asarray(hidden)[stamps[np.asarray(hidden)] > stamps[shown].max()]
    if len(tail):
        given[tail] = stamps[tail] - stamps[tail].min() + times[-1]  # For an edit list to hide.
    given[shown] = times[:-1]
    first_useful = min(int(shown.min()), (is_keyframe + b"\1").index(1))
    return Survey(
        codec=codec,
        picture=picture,
        crcs=crcs,
        time_base=Fraction(1, timescale),
        origin=Fraction(origin, timescale),
        clock_shifts=[Fraction(shift, timescale) for shift in shifts],
        times=times,
        first_useful=first_useful,
        packet_times=packet_times(
            counted_from(origin, stamps[first_useful:]), given[first_useful:]
        ),
        shown=shown,
        digests=digests,
        pixel_format=kinds.pop()[0] if len(kinds) == 1 else None,
        precision=precision,
        colors=colors,
        is_interlaced=bool(first.interlaced_frame),
        play=play,
        choice=opened.choice,
        layout=layout_to_keep(opened.audio),
    )


def needs_ffv1(seen: Survey) -> bool:
    """Whether lossless H.264 would lose bits or alpha, or turn grey into colour."""
    return seen.precision != (3, 8) and not _fits_x264(seen)


def _fits_x264(seen: Survey) -> bool:
    is_even = seen.picture.width % 2 == seen.picture.height % 2 == 0
    return seen.pixel_format in _X264_FORMATS and is_even


def rewrite(data: Bytes, seen: Survey, out: IO[bytes], *, copy: bool) -> None:
    """Write `data` to `out` as an MP4."""
    with ExitStack() as stack:
        video = sound = stack.enter_context(open_input(data, seen.choice))
        if video.audio:  # Each stream is read at its own pace, so each needs its own opening.
            sound = stack.enter_context(open_input(data, seen.choice, sound_only=True, glance=True))
        sample_rate = sound.audio.codec_context.sample_rate if sound.audio else None
        container = stack.enter_context(writing_mp4(out, seen.time_base.denominator, sample_rate))
        streams = [(_copy if copy else _encode)(video, seen, container)]
        if sound.audio:
            streams.append(add_audio(sound, sound.audio, seen.origin, seen.clock_shifts, container))
        interleave(container, streams)
    if copy and seen.packet_times.max() >= seen.times[-1]:
        hide_tails(out, [int(seen.times[-1]) * seen.time_base])


def _copy(opened: Input, seen: Survey, container: OutputContainer) -> Packets:
    stream = container.add_stream_from_template(opened.video, opaque=True)
    describe_picture(stream, seen.picture)
    useful = islice(opened.packets(opened.video), seen.first_useful, None)
    return retimed(useful, seen.packet_times, int(seen.times[-1]), seen.time_base, stream)


def _encode(opened: Input, seen: Survey, container: OutputContainer) -> Packets:
    """Keep the samples where the codec can hold them; otherwise keep the RGB that readers get."""
    picture = seen.picture
    if needs_ffv1(seen):
        codec, pixel_format = "ffv1", seen.precision.pixel_format
        is_as_decoded = seen.pixel_format in {
            one.name for one in av.Codec(codec, "w").video_formats or ()
        }
    else:
        is_as_decoded = _fits_x264(seen)
        codec, pixel_format = "libx264" if is_as_decoded else "libx264rgb", "rgb24"
    pixel_format = cast(str, seen.pixel_format) if is_as_decoded else pixel_format
    options = {"qp": "0", "preset": "veryfast", "g": "24"}
    if seen.is_interlaced and picture.height % (4 if "420" in pixel_format else 2) == 0:
        options["flags"] = "+ildct"  # So that it can still be found, and deinterlaced.
    rate = average_rate(len(seen.digests), int(seen.times[-1]) * seen.time_base)
    stream = add_encoder(container, codec, picture, pixel_format, seen.time_base, rate, options)
    encoder = stream.codec_context
    if is_as_decoded:
        encoder.colorspace, encoder.color_range = seen.colors[:2]
    if is_as_decoded or seen.colors[3] in HDR_TRANSFERS:
        encoder.color_primaries, encoder.color_trc = seen.colors[2:]

    def frames() -> Iterator[av.VideoFrame | None]:
        reformatter = VideoReformatter()
        decoded = seen.play(opened.video.codec_context, opened.packets(opened.video))
        for frame, time in zip(decoded, seen.times, strict=False):
            if not is_as_decoded:
                frame = converted(frame, pixel_format, reformatter, (picture.width, picture.height))
            frame.pts, frame.time_base = int(time), seen.time_base
            frame.pict_type = av.video.frame.PictureType.NONE
            yield frame
        yield None

    def packets() -> Packets:
        for frame in frames():
            for packet in stream.encode(frame):
                packet.duration = duration_at(packet.pts or 0, seen.times)
                yield packet

    return packets()
