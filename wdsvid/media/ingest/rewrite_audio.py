"""Carrying sound into a rewritten MP4: by stream copy, or as FLAC or PCM."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any, cast

import av
import numpy as np
from av.container import OutputContainer
from numpy.typing import NDArray

from wdsvid.errors import Error
from wdsvid.media.ingest.container import Input
from wdsvid.media.ingest.scan_audio import listen, priming_samples
from wdsvid.media.ingest.selection import WITHOUT_SOUND
from wdsvid.media.ingest.sound_timing import Heard, laid_out, stamped
from wdsvid.media.muxing import Packets
from wdsvid.media.read.audio import FLAC_CHANNELS, PCM, PREROLL
from wdsvid.media.streams import AudioStream

Timeline = Iterator[tuple["av.Packet[Any]", list[av.AudioFrame], int]]

_CLOCK_RESET = 0.25  # Seconds. A longer step back is a new clock, not an overlap.
# MP4 wants a place for each channel of PCM.
_PLACES = "FL FR FC LFE BL BR FLC FRC BC SL SR TC TFL TFC TFR TBL TBC TBR LFE2 TSL TSR BFC BFL BFR"
_MOST_CHANNELS = len(_PLACES.split())


def new_codec(source: av.AudioStream | None) -> str | None:
    """What this sound must become, "flac" or "pcm", if it cannot be stored as it is."""
    if source is None or source.codec_context.codec.canonical_name in PREROLL:
        return None
    return "flac" if source.codec_context.layout.nb_channels <= FLAC_CHANNELS else "pcm"


def layout_to_keep(source: av.AudioStream | None) -> str | None:
    """FLAC has one layout for each number of channels, so only the tables can hold the true one."""
    if source and new_codec(source) == "flac":
        layout = source.codec_context.layout
        if "channels" not in layout.name:
            with suppress(av.FFmpegError, ValueError):  # Readers must be able to mix it down.
                frame = av.AudioFrame("fltp", layout.name, 1)
                frame.sample_rate = 8000
                av.AudioResampler("fltp", "mono", 8000, threads=1).resample(frame)
                return layout.name
    return None


def with_layout(sound: AudioStream | None, layout: str | None) -> AudioStream | None:
    return replace(sound, codec=replace(sound.codec, layout=layout)) if sound and layout else sound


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
    if not (codec := new_codec(source)):
        return _copy(timeline, container.add_stream_from_template(source, opaque=True))
    if (channels := decoder.layout.nb_channels) > _MOST_CHANNELS:
        raise Error(
            f"its sound has {channels} channels, over the limit of {_MOST_CHANNELS}. "
            f"Mix it down first, or {WITHOUT_SOUND}."
        )
    sample_format = "s16" if decoder.format.bits <= 16 else "s32"
    layout = f"{channels}c"  # The usual layout for that many channels.
    if codec == "pcm":
        codec, layout = PCM[sample_format], "+".join(_PLACES.split()[:channels])
    stream = cast(av.AudioStream, container.add_stream(codec, decoder.sample_rate, layout=layout))
    stream.codec_context.format, stream.codec_context.thread_count = sample_format, 1
    return _encode(timeline, stream)


def _timeline(
    decoder: av.AudioCodecContext, packets: Packets, origin: Fraction, shifts: list[Fraction]
) -> Timeline:
    """Yield each packet with its sound and the sample at which that starts."""
    decoder.options = {"flags2": "+skip_manual"}
    previous: int | None = None
    length = 0
    heard = _on_one_clock(stamped(listen(decoder, packets)), shifts)
    for sound, position in laid_out(heard, origin):
        if previous is not None and position <= previous + (0 if sound.lead_in else length // 2):
            continue  # There is more sound than time; keeping all of it would lose sync.
        yield sound.packet, sound.frames, position
        previous, length = position, sound.samples


def _on_one_clock(sounds: Iterator[Heard], shifts: list[Fraction]) -> Iterator[Heard]:
    if (first := next(sounds, None)) is None:
        return
    rate, priming = first.frames[0].sample_rate, priming_samples(first.packet)
    previous, clock_shift = first.stamp or 0, 0
    # Matroska rounds times to milliseconds, but counts priming exactly.
    end = -priming if abs(previous + priming) < first.packet.time_base * rate else previous
    yield first._replace(stamp=end)
    end += first.samples
    for sound in sounds:
        if sound.stamp is not None:
            if sound.stamp < previous - _CLOCK_RESET * rate:
                # Move with the picture. Closing up the sound's own gap would lose sync.
                seamless = end - sound.stamp
                later = [
                    round(shift * rate) for shift in shifts if round(shift * rate) > clock_shift
                ]
                clock_shift = min(later, key=lambda shift: abs(shift - seamless), default=seamless)
            previous, end = sound.stamp, sound.stamp + clock_shift
        yield sound if sound.stamp is None else sound._replace(stamp=end)
        end += sound.samples


def _copy(timeline: Timeline, stream: av.AudioStream) -> Packets:
    for packet, frames, position in timeline:
        packet.stream, packet.time_base = stream, Fraction(1, frames[0].sample_rate)
        packet.pts = packet.dts = position
        packet.duration = sum(frame.samples for frame in frames)
        yield packet


def _encode(timeline: Timeline, stream: av.AudioStream) -> Packets:
    """The samples go in as plain numbers, since the encoder would remix another layout."""
    encoder = stream.codec_context
    channels, rate = encoder.layout.nb_channels, encoder.sample_rate
    resampler = av.AudioResampler(encoder.format, threads=1)
    end: int | None = None

    def encode(samples: NDArray[Any], position: int) -> Packets:
        row = samples.reshape(1, -1)
        frame = av.AudioFrame.from_ndarray(row, encoder.format.name, encoder.layout.name)
        frame.sample_rate, frame.pts, frame.time_base = rate, position, Fraction(1, rate)
        yield from stream.encode(frame)

    for _, frames, position in timeline:
        for frame in frames:
            frame.pts, rate = None, frame.sample_rate
        pieces = [one.to_ndarray() for frame in frames for one in resampler.resample(frame)]
        samples = np.concatenate(pieces, 1).reshape(-1, channels)
        end = position if end is None else end
        while end < position:  # The encoder would close up a gap.
            silence = np.zeros((min(position - end, rate), channels), samples.dtype)
            yield from encode(silence, end)
            end += len(silence)
        if len(samples := samples[end - position :]):
            yield from encode(samples, end)
            end += len(samples)
    yield from stream.encode(None)
