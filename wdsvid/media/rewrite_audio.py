"""Carrying sound into a rewritten MP4: by stream copy, or as FLAC."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av
from av.container import OutputContainer

from wdsvid.errors import Error
from wdsvid.media.audio import LARGEST_DRIFT, PREROLL, listen, priming_samples
from wdsvid.media.container import Input
from wdsvid.media.muxing import Packets

Timeline = Iterator[tuple["av.Packet[Any]", list[av.AudioFrame], int]]

_CLOCK_RESET = 0.25  # Seconds. A longer step back is a new clock, not an overlap.
_FLAC_CHANNELS = 8


def needs_flac(opened: Input) -> bool:
    return bool(opened.audio and opened.audio.codec_context.codec.canonical_name not in PREROLL)


def add_audio(
    opened: Input,
    source: av.AudioStream,
    origin: Fraction,
    shifts: list[Fraction],
    container: OutputContainer,
) -> Packets:
    """Add a stream to `container` and return its packets, timed so that `origin` becomes 0."""
    decoder = source.codec_context
    timeline = _timeline(decoder, opened.packets(source), origin, shifts)
    if needs_flac(opened):
        if (channels := decoder.layout.nb_channels) > _FLAC_CHANNELS:
            raise Error(
                f"its sound has {channels} channels, and FLAC holds at most {_FLAC_CHANNELS}. "
                "Mix it down first."
            )
        layout = f"{channels}c"  # The usual layout for that many channels.
        stream = container.add_stream("flac", decoder.sample_rate, layout=layout)
        stream.codec_context.format = "s16" if decoder.format.bits <= 16 else "s32"
        stream.codec_context.thread_count = 1
        return _encode(timeline, stream)
    return _copy(timeline, container.add_stream_from_template(source, opaque=True))


def _timeline(
    decoder: av.AudioCodecContext, packets: Packets, origin: Fraction, shifts: list[Fraction]
) -> Timeline:
    """Yield each packet with its sound and the sample at which that starts."""
    decoder.options = {"flags2": "+skip_manual"}
    position: int | None = None
    clock_shift = previous = 0
    for packet, frames in listen(decoder, packets):
        if position is None:
            rate = frames[0].sample_rate
            tick, zero = packet.time_base * rate, round(origin * rate)
            slack = int(LARGEST_DRIFT * rate)
        stamp = round((packet.pts or 0) * tick)
        if position is None:
            priming, previous = priming_samples(packet), stamp
            # Matroska rounds times to milliseconds, but counts priming exactly.
            position = -priming if abs(stamp + priming) < tick else stamp
        elif packet.pts is not None:
            if stamp < previous - _CLOCK_RESET * rate:
                # Move with the picture. Closing up the sound's own gap would lose sync.
                seamless = position - stamp
                later = [
                    round(shift * rate) for shift in shifts if round(shift * rate) > clock_shift
                ]
                clock_shift = min(later, key=lambda shift: abs(shift - seamless), default=seamless)
            previous, drift = stamp, stamp + clock_shift - position
            if drift < -slack:
                continue  # There is more sound than time; keeping all of it would lose sync.
            if drift > slack:
                position += drift
        yield packet, frames, position - zero
        position += sum(frame.samples for frame in frames)


def _copy(timeline: Timeline, stream: av.AudioStream) -> Packets:
    for packet, frames, position in timeline:
        packet.stream, packet.time_base = stream, Fraction(1, frames[0].sample_rate)
        packet.pts = packet.dts = position
        packet.duration = sum(frame.samples for frame in frames)
        yield packet


def _encode(timeline: Timeline, stream: av.AudioStream) -> Packets:
    end: int | None = None

    def encode(frame: av.AudioFrame, position: int) -> Packets:
        frame.pts, frame.time_base = position, Fraction(1, frame.sample_rate)
        yield from stream.encode(frame)

    for _, frames, position in timeline:
        while end is not None and end < position:  # The encoder would close up a gap.
            silence = _silence(frames[0], min(position - end, frames[0].sample_rate))
            yield from encode(silence, end)
            end += silence.samples
        end = position
        for frame in frames:
            yield from encode(frame, end)
            end += frame.samples
    yield from stream.encode(None)


def _silence(like: av.AudioFrame, samples: int) -> av.AudioFrame:
    frame = av.AudioFrame(like.format.name, like.layout, samples)
    frame.sample_rate = like.sample_rate
    level = b"\x80" if like.format.name.startswith("u8") else b"\0"
    for plane in frame.planes:
        plane.update(level * plane.buffer_size)
    return frame
