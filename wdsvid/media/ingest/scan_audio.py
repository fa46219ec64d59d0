"""Building the packet table of an audio stream."""

from array import array
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

import av

from wdsvid.errors import Error
from wdsvid.media.ingest.container import Input
from wdsvid.media.ingest.selection import WITHOUT_SOUND
from wdsvid.media.ingest.sound_timing import laid_out, stamped
from wdsvid.media.read.audio import READABLE, open_sound_decoder
from wdsvid.media.read.packets import NotAddressable, locate
from wdsvid.media.streams import (
    AUDIO_PACKET_ROW,
    AUDIO_SEEK_STEP,
    AudioCodec,
    AudioStream,
    rows_from,
)
from wdsvid.storage.ranges import Bytes

_REMEDY = f"Copy or download the file again, or {WITHOUT_SOUND}."


def priming_samples(packet: "av.Packet[Any]") -> int:
    """How many samples a player discards, counting from the start of this packet."""
    if not packet.has_sidedata("skip_samples"):
        return 0
    return int.from_bytes(bytes(packet.get_sidedata("skip_samples"))[:4], "little")


def listen(
    decoder: av.AudioCodecContext, packets: Iterable["av.Packet[Any]"]
) -> Iterator[tuple["av.Packet[Any]", list[av.AudioFrame]]]:
    """Yield packets with their sound, and refuse damage except at the ends, where files are cut."""
    first: tuple[int, int] | None = None
    failure: av.FFmpegError | None = None
    for packet in packets:
        if failure and first:
            raise Error(f"its sound is damaged ({failure.strerror}). {_REMEDY}") from failure
        try:
            frames, failure = decoder.decode(packet), None
        except av.FFmpegError as error:
            failure = error
            continue
        for frame in frames:
            shape = frame.sample_rate, frame.layout.nb_channels
            first = first or shape
            if shape != first:
                raise Error("its sample rate or channels change part-way. Re-encode the sound.")
        if frames:
            yield packet, frames
    if failure and not first:
        raise Error(f"its sound cannot be decoded ({failure.strerror}). {_REMEDY}") from failure


def scan_audio(opened: Input, data: Bytes, origin: Fraction) -> AudioStream | None:
    """Tabulate the sound. `origin` is when the first video frame appears, in seconds."""
    if opened.audio is None:
        return None
    context = opened.audio.codec_context
    name, extradata = context.codec.canonical_name, context.extradata or b""
    if name not in READABLE:
        raise NotAddressable
    codec = AudioCodec(name, extradata, context.sample_rate, context.layout.name)

    rows = array("q")
    priming = 0
    heard = stamped(listen(open_sound_decoder(codec), opened.packets(opened.audio)))
    for last, position in laid_out(heard, origin):
        if not rows:
            rate, priming = last.frames[0].sample_rate, priming_samples(last.packet)
            codec = AudioCodec(name, extradata, rate, last.frames[0].layout.name)
            tick = last.packet.time_base * rate
        start = max(position, rows[-1]) if rows else position
        for packet in *last.lead_in, last.packet:  # The later packet wins.
            rows.extend((*locate(packet, data), start))
    if not rows:
        return None
    # The last packet's duration leaves out the encoder's padding.
    end = rows[-1] + min(last.samples, round((last.packet.duration or 0) * tick) or last.samples)
    packets = rows_from(rows, AUDIO_PACKET_ROW)
    seek = tuple(packets["start"][::AUDIO_SEEK_STEP].tolist())
    if end <= seek[0] + priming:
        return None
    return AudioStream(data, codec, priming, (seek[0] + priming, end), seek, packets)
