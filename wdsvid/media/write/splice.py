"""Cutting and joining tabulated streams into one MP4, by copying packets.

Nothing is decoded: the new tables follow from the old. What is stored only so that the wanted part
can be decoded is hidden by the tables, and for other players by edit lists.
"""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from fractions import Fraction
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import OutputContainer

from wdsvid.errors import Error
from wdsvid.media.edit_lists import hide_tails
from wdsvid.media.ingest.container import Input, open_input
from wdsvid.media.ingest.selection import Choice, track_at
from wdsvid.media.muxing import Packets, describe_picture, interleave, retimed, writing_mp4
from wdsvid.media.read.audio import packets_for
from wdsvid.media.read.packets import check_packets, read_packets
from wdsvid.media.streams import AUDIO_SEEK_STEP, AudioStream, VideoStream, all_rows
from wdsvid.media.timing import NO_TIME, Ticks, as_tick, counted_from, packet_times
from wdsvid.storage.ranges import Bytes, TemporaryBytes


class Excerpt(NamedTuple):
    stream: VideoStream
    frames: range

    @property
    def start(self) -> Fraction:
        return self.stream.start_of(self.frames.start)

    @property
    def duration(self) -> Fraction:
        return self.stream.start_of(self.frames.stop) - self.start


@dataclass(frozen=True)
class SoundExcerpt:
    """Sound from `start` on. Only the tables show the `margin` on each side. All are seconds."""

    stream: AudioStream
    start: Fraction
    duration: Fraction
    margin: int = 0

    def cut(self) -> AudioStream | None:
        """The packets still lie in the old file. None if there is no sound at that time."""
        old, rate = self.stream, self.stream.codec.sample_rate
        origin, end = ceil(self.start * rate), ceil((self.start + self.duration) * rate)
        low = max(old.visible[0], origin - self.margin * rate)
        high = min(old.visible[1], end + self.margin * rate)
        if low >= high:
            return None
        packets = packets_for(old, low, high).copy()
        packets["start"] -= origin
        seek = tuple(packets["start"][::AUDIO_SEEK_STEP].tolist())
        visible = low - origin, high - origin
        return AudioStream(old.data, old.codec, visible[0] - seek[0], visible, seek, packets)


class Splicer(ExitStack):
    """Each source is opened once, however many excerpts are taken from it."""

    def __init__(self, scratch: Path | None = None) -> None:
        super().__init__()
        self._scratch = scratch
        self._sources: dict[VideoStream | AudioStream, Input] = {}
        self._stamps: dict[VideoStream, Ticks] = {}

    def splice(
        self, videos: Sequence[Excerpt], sound: SoundExcerpt | None
    ) -> tuple[list[VideoStream], AudioStream | None]:
        """Return the excerpts as streams of one new temporary file."""
        audio = sound.cut() if sound else None
        if not videos and not audio:
            return [], None
        timescales = {excerpt.stream.time_base.denominator for excerpt in videos}
        timescale = timescales.pop() if len(timescales) == 1 else None
        sample_rate = audio.codec.sample_rate if audio else None
        with tempfile.TemporaryFile(dir=self._scratch) as file:
            with writing_mp4(file, timescale, sample_rate) as container:
                added = [self._add_video(excerpt, container) for excerpt in videos]
                packets, limits = [one for _, one in added], [one.duration for one in videos]
                if sound and audio:
                    packets.append(self._add_audio(sound.stream, audio, container))
                    limits.append(sound.duration)
                interleave(container, packets)
            hide_tails(file, limits)
            data = TemporaryBytes(file)

        with open_input(data, sound_only=not videos, ignore_editlist="1") as written:
            tracks = iter(written.container.streams)
            streams = [replace(one, **_moved(one, next(tracks), data)) for one, _ in added]
            return streams, audio and replace(audio, **_moved(audio, next(tracks), data))

    def _source(self, stream: VideoStream | AudioStream) -> Input:
        if stream not in self._sources:
            is_sound = isinstance(stream, AudioStream)
            opening = open_input(stream.data, Choice(no_audio=not is_sound), sound_only=is_sound)
            self._sources[stream] = self.enter_context(opening)
        return self._sources[stream]

    def _add_video(
        self, excerpt: Excerpt, container: OutputContainer
    ) -> tuple[VideoStream, Packets]:
        old, wanted = excerpt
        source = self._source(old)
        track = track_at(source.container.streams.video, _first_offset(old))
        if old not in self._stamps:  # The tables do not time the packets that show nothing.
            ticks = (as_tick(packet.pts) for packet in source.packets(track))
            self._stamps[old] = np.fromiter(ticks, np.int64)
        frames = old.frames[wanted.start : wanted.stop].copy()
        first, last = int(frames["entry"].min()), old.last_packet_of(int(frames["packet"].max()))
        origin, end = int(frames["time"][0]), int(excerpt.duration / old.time_base)
        frames["time"] -= origin
        frames["packet"] -= first
        frames["entry"] -= first
        rows = old.packets[first : last + 1]

        stamps = counted_from(origin, self._stamps[old][first : last + 1])
        given = np.where(stamps >= end, stamps, NO_TIME)
        given[frames["packet"]] = frames["time"]
        times = packet_times(stamps, given)
        stream = container.add_stream_from_template(track, opaque=True)
        stream.time_base = old.time_base
        describe_picture(stream, old.picture)

        def packets() -> Packets:
            entries = set(np.unique(frames["entry"]).tolist())
            for number, packet in enumerate(read_packets(old.data, rows)):
                packet.is_keyframe = number in entries
                yield packet

        patched = tuple(frame - wanted.start for frame in old.patched if frame in wanted)
        new = replace(old, visible=(0, end), frames=frames, packets=rows, patched=patched)
        return new, retimed(packets(), times, end, old.time_base, stream)

    def _add_audio(self, old: AudioStream, new: AudioStream, container: OutputContainer) -> Packets:
        template = track_at(self._source(old).container.streams.audio, _first_offset(old))
        stream = container.add_stream_from_template(template, opaque=True)
        rows = all_rows(new.packets)
        steps = np.arange(len(rows))
        starts = np.maximum.accumulate(rows["start"] - steps) + steps  # MP4 wants them distinct.
        durations = np.maximum(np.diff(starts, append=new.visible[1]), 1)

        def packets() -> Iterator["av.Packet[Any]"]:
            timed = zip(read_packets(old.data, rows), starts, durations, strict=True)
            for packet, start, duration in timed:
                packet.stream, packet.time_base = stream, Fraction(1, new.codec.sample_rate)
                packet.pts, packet.dts, packet.duration = int(start), int(start), int(duration)
                packet.is_keyframe = True
                yield packet

        return packets()


def _first_offset(stream: VideoStream | AudioStream) -> int:
    return int(stream.packets[0:1]["offset"][0])


def _moved(old: VideoStream | AudioStream, track: av.stream.Stream, data: Bytes) -> dict[str, Any]:
    """The fields of a stream that change when its packets become `track` of `data`."""
    rows = all_rows(old.packets).copy()
    entries = np.fromiter(((one.pos, one.size) for one in track.index_entries), (np.int64, 2))
    sizes = rows["size"].astype(np.int64)
    if entries[:, 1].sum() != sizes.sum():
        raise Error("its packets change when they are copied into a new MP4. Convert it first.")
    # The index groups PCM in its own way, so packets are found by how many bytes precede them.
    before, before_entry = (np.cumsum(one) - one for one in (sizes, entries[:, 1]))
    holders = before_entry.searchsorted(before, "right") - 1
    rows["offset"] = entries[holders, 0] + before - before_entry[holders]
    check_packets(data, rows)
    return {"data": data, "packets": rows}
