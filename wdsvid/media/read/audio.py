"""Decoding any stretch of an audio stream."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from math import ceil, gcd
from typing import Any, cast

import av
import numpy as np
from numpy.typing import NDArray

from wdsvid.errors import Error
from wdsvid.media.read.packets import prefetch_packets, read_packets
from wdsvid.media.streams import (
    AUDIO_SEEK_STEP,
    AudioCodec,
    AudioStream,
)

# The codecs that are stored as they are, and the packets each needs to settle after a jump.
PREROLL = {"aac": 2, "mp3": 10, "opus": 32, "flac": 0, "alac": 0, "ac3": 1, "eac3": 1}
PCM = {"s16": "pcm_s16le", "s32": "pcm_s24le"}  # For more channels than FLAC holds.
FLAC_CHANNELS = 8

READABLE = PREROLL | dict.fromkeys(PCM.values(), 0)
_PLAIN_AAC_SAMPLES = 1024  # In a packet. HE-AAC has twice as many.
_HE_AAC_HEADER_GAP = Fraction(11, 10)  # Seconds. Its upper band is silent until the next header.

_MOST_SAMPLES = 1 << 31
_RESAMPLER_REACH = Fraction(20, 1000)  # Seconds; well beyond the length of its filter.


def open_sound_decoder(codec: AudioCodec) -> av.AudioCodecContext:
    name = "mp3float" if codec.name == "mp3" else codec.name
    if codec.name not in READABLE:
        raise Error(
            f"its sound is in {codec.name!r}, which this version does not read. Upgrade wdsvid."
        )
    decoder = cast(av.AudioCodecContext, av.CodecContext.create(name, "r"))
    decoder.thread_count = 1
    decoder.extradata = codec.extradata or None
    decoder.sample_rate, decoder.layout = codec.sample_rate, codec.layout
    decoder.options = {"flags2": "+skip_manual"}  # Priming is cut by position instead.
    return decoder


def read_stretches(
    stream: AudioStream, stretches: Sequence[tuple[int, int]], rate: int, mono: bool
) -> list[NDArray[np.float32]]:
    """Return each range of samples. Those that lie near each other are decoded together."""
    runs: list[list[int]] = []
    for start, stop in sorted(stretches):
        if runs and start <= runs[-1][1] + rate // 2:
            runs[-1][1] = max(runs[-1][1], stop)
        else:
            runs.append([start, stop])
    sounds = [read_audio(stream, start, stop, rate, mono) for start, stop in runs]
    pieces = []
    for start, stop in stretches:
        number = bisect_right(runs, start, key=lambda run: run[0]) - 1
        first = runs[number][0]
        pieces.append(sounds[number][:, start - first : stop - first].copy())
    return pieces


def read_audio(
    stream: AudioStream, start: int, stop: int, rate: int, mono: bool
) -> NDArray[np.float32]:
    """Return samples `start` to `stop` at `rate`, with silence where the stream has none."""
    native = stream.codec.sample_rate
    # Begin where both rates' grids meet, so that every stretch is resampled in the same phase.
    period_in, period_out = native // gcd(native, rate), rate // gcd(native, rate)
    reach = 0 if rate == native else int(_RESAMPLER_REACH * rate)
    first, last = (start - reach) // period_out, -(-(stop + reach) // period_out)
    samples = _decode_stretch(stream, first * period_in, last * period_in)
    if samples.size and (rate != native or (mono and len(samples) > 1)):
        samples = _convert(samples, stream.codec, rate, mono)
    skipped = start - first * period_out
    return np.ascontiguousarray(samples[: 1 if mono else None, skipped : skipped + stop - start])


def prefetch_audio(stream: AudioStream, start: Fraction, end: Fraction) -> None:
    """Fetch what decoding the sound between these seconds will read."""
    rate, margin = stream.codec.sample_rate, 2 * _RESAMPLER_REACH
    low = max(int((start - margin) * rate), stream.visible[0])
    high = min(int((end + margin) * rate), stream.visible[1])
    if low < high:
        prefetch_packets(stream.data, packets_for(stream, low, high))


def _decode_stretch(stream: AudioStream, start: int, stop: int) -> NDArray[np.float32]:
    try:
        channels = av.AudioLayout(stream.codec.layout).nb_channels
    except ValueError as error:
        raise Error(
            f"its sound has the unknown layout {stream.codec.layout!r}. Pack it again."
        ) from error
    if (stop - start) * channels > _MOST_SAMPLES:
        hours = (stop - start) / stream.codec.sample_rate / 3600
        raise Error(f"{hours:.1f} hours of its sound are wanted at once. Ask for fewer frames.")
    out = np.zeros((channels, stop - start), np.float32)
    low, high = max(start, stream.visible[0]), min(stop, stream.visible[1])
    if low >= high:
        return out
    rows = packets_for(stream, low, high)
    decoder = open_sound_decoder(stream.codec)
    for position, packet in zip(
        rows["start"].tolist(), read_packets(stream.data, rows), strict=True
    ):
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError as error:
            raise Error(f"its sound does not decode ({error.strerror}). Pack it again.") from error
        for frame in frames:
            a, b = max(position, low), min(position + frame.samples, high)
            if a < b:
                out[:, a - start : b - start] = _as_float(frame)[:, a - position : b - position]
            position += frame.samples
    return out


def packets_for(stream: AudioStream, start: int, stop: int) -> NDArray[Any]:
    """The rows of the packets that these samples need."""
    first, end = _packet_at(stream, start), _packet_at(stream, stop - 1) + 1
    preroll = READABLE.get(stream.codec.name, 32)
    rows = stream.packets[max(0, first - preroll) : end]
    if stream.codec.name == "aac":
        # No header need say that it is HE-AAC, but the length of its packets does.
        samples = int(np.diff(rows["start"][: preroll + 1]).max(initial=0))
        if samples > 1.5 * _PLAIN_AAC_SAMPLES:
            preroll += ceil(_HE_AAC_HEADER_GAP * stream.codec.sample_rate / 2 / _PLAIN_AAC_SAMPLES)
            return stream.packets[max(0, first - preroll) : end]
    return rows


def _packet_at(stream: AudioStream, position: int) -> int:
    first = max(0, bisect_right(stream.seek, position) - 1) * AUDIO_SEEK_STEP
    starts = stream.packets[first : min(first + AUDIO_SEEK_STEP, len(stream.packets))]["start"]
    return first + max(0, int(np.searchsorted(starts, position, "right")) - 1)


def _as_float(frame: av.AudioFrame) -> NDArray[Any]:
    samples: NDArray[Any] = frame.to_ndarray()
    if not frame.format.is_planar:
        samples = samples.reshape(frame.samples, -1).T
    return samples / -np.iinfo(samples.dtype).min if samples.dtype.kind == "i" else samples


def _convert(
    samples: NDArray[np.float32], codec: AudioCodec, rate: int, mono: bool
) -> NDArray[np.float32]:
    if len(samples) > FLAC_CHANNELS:  # FFmpeg's downmix would leave most of them out.
        rows = samples.mean(0, keepdims=True) if mono else samples
        alone = replace(codec, layout="mono")
        return np.concatenate([_convert(row[None], alone, rate, True) for row in rows])
    frame = av.AudioFrame.from_ndarray(samples, format="fltp", layout=codec.layout)
    frame.sample_rate = codec.sample_rate
    layout = "mono" if mono else codec.layout
    # Without this limit, a downmix of floats can exceed ±1.
    resampler = av.AudioResampler("fltp", layout, rate, options={"rematrix_maxval": "1"}, threads=1)
    pieces = resampler.resample(frame) + resampler.resample(None)
    arrays = [piece.to_ndarray() for piece in pieces]
    if not arrays:
        raise Error(f"its sound, at {codec.sample_rate} Hz, cannot be resampled. Re-encode it.")
    return np.concatenate(arrays, axis=1, dtype=np.float32)
