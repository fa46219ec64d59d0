"""From a record's origins to the streams of one MP4."""

from bisect import bisect_left
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from fractions import Fraction
from math import ceil, floor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from wdsvid.errors import Error
from wdsvid.media.ingest.files import Ingested, ingest, ingest_sound
from wdsvid.media.ingest.images import ingest_images
from wdsvid.media.streams import AudioStream, Media, VideoStream, clock
from wdsvid.media.write.splice import Excerpt, SoundExcerpt, Splicer
from wdsvid.media.write.transcode import Transcode, transcode
from wdsvid.packing.settings import Settings
from wdsvid.shards.format.sample import OPEN_END, Span
from wdsvid.shards.format.tables import MOST_CLOCK_FRAMES
from wdsvid.sources.layouts.packed import read_packed
from wdsvid.sources.listed_frames import ListedFrames
from wdsvid.sources.names import without_suffix
from wdsvid.sources.origins import Images, MediaBytes, MediaFile, PackedSample
from wdsvid.sources.record import Record
from wdsvid.storage.paths import fetch
from wdsvid.storage.ranges import Bytes, MemoryBytes

Value = TypeVar("Value")

_SLACK = Fraction(1, 2000)  # Seconds. A time rounded to milliseconds still means its frame.
_TRIMMED_WITHIN = Fraction(1, 5)  # Seconds by which a clip that others cut may miss its span.
_ALL = 10**9  # Seconds of margin that keep a whole track.
_WINDOW_REACH = 10  # A window around a listed range's first or last frame reaches into this.


@dataclass
class Assembled:
    media: Media
    remarks: set[str]  # Keys of `summary.REMARKS`.
    source_frames: int  # What the annotations are numbered by,
    source_size: tuple[int, int]  # and measured in.
    frames: range  # The part of the source that this is.
    kept: NDArray[np.int64] | None  # Each frame's number there, unless they are all as they were.
    end: Fraction  # The second of the source at which it ends.
    timeline: VideoStream  # The frames and times of the whole source.
    transcode: Transcode | None  # As it applies to this sample.

    @property
    def numbers(self) -> range:
        """`frames`, also for sound alone, which is counted in no frames until it is stored."""
        return self.frames or range(len(self.timeline.frames))


@dataclass
class _Parts:
    """What is to be stored. `start` is the second of the source at which it begins."""

    fps: Fraction  # Of images.
    rgb: Excerpt | None = None
    flow: list[Excerpt] = field(default_factory=list)
    sound: AudioStream | None = None
    start: Fraction = Fraction(0)
    frames: range = range(0)
    source_frames: int = 0
    timeline: VideoStream | None = None  # The source's, if it is a video.
    is_image: bool = False
    whole: Media | None = None  # A file that holds just these, as long as nothing is added or cut.
    remarks: set[str] = field(default_factory=set)


class Assembler:
    """It decodes each file once, however many records use it."""

    def __init__(self, settings: Settings, scratch: Path, splicer: Splicer) -> None:
        self.splicer = splicer
        self.settings, self.scratch = settings, scratch
        self._opened: dict[object, Any] = {}

    def assemble(self, record: Record) -> Assembled:
        parts = self._gather(record)
        leading = parts.rgb or next(iter(parts.flow), None)
        size = leading.stream.picture.upright_size if leading else (0, 0)
        kept = np.array(parts.frames) if len(parts.frames) != parts.source_frames else None
        listed = record.listed_frames if isinstance(record.origin, MediaFile) else 0
        settings = parts.whole and parts.whole.transcode
        listed = listed or (parts.whole.listed_frames if parts.whole else 0)
        if listed not in (0, len(parts.frames)):
            parts.remarks.add("miscounted")
        wanted = self.settings.transcode
        if wanted and (parts.is_image or not parts.rgb):
            wanted = replace(wanted, fps=None)
        if wanted and parts.rgb:
            if wanted.fps and (parts.flow or "miscounted" in parts.remarks):
                raise Error(
                    "its flow or its list numbers its frames, which --fps would change. "
                    "Leave that out."
                )
            stream, kept, changes = transcode(parts.rgb, wanted, self.scratch)
            kept += parts.frames.start - parts.rgb.frames.start
            parts.rgb, parts.whole = Excerpt(stream, range(len(stream.frames))), None
            parts.remarks -= {"remuxed", "lossless"}
            parts.remarks |= {"transcoded", *changes}
            settings = (self.settings.transcode or wanted).as_dict()
        media = parts.whole or self._join(record, parts)
        listed = listed if "miscounted" in parts.remarks else 0
        media = replace(
            media, listed_frames=listed, transcode=settings or None, is_image=parts.is_image
        )
        end = parts.start + media.video.duration
        count, step = parts.source_frames, 1 / parts.fps
        timeline = parts.timeline or (clock(count, step) if count else media.video)
        return Assembled(
            media, parts.remarks, count, size, parts.frames, kept, end, timeline, wanted
        )

    def _gather(self, record: Record) -> _Parts:
        origin, parts = record.origin, _Parts(self.settings.source_fps)
        if isinstance(origin, ListedFrames):
            parts.fps = origin.fps or parts.fps / origin.step
        if isinstance(origin, PackedSample) and record.span and (record.flow or record.sound):
            raise Error("it was cut from a longer video. Join flow and sound when packing that.")
        if isinstance(origin, MediaFile | MediaBytes | PackedSample):
            self._take_video(
                parts, origin, None if isinstance(origin, PackedSample) else record.span
            )
        else:
            wanted = self._frames_at_source_rate(record)
            parts.start = (wanted.start if wanted else 0) / self.settings.source_fps
            length = origin.length() if origin else 0
            if wanted and record.span and wanted.start < length < wanted.stop:
                wanted = range(wanted.start, length)
                parts.remarks.update(["overhang"] * (record.span.end != OPEN_END))
            if origin:
                self._take_images(parts, origin, wanted, ("rgb", "flow_x", "flow_y"))
                count = len((parts.rgb or parts.flow[0]).frames)
                wanted = range(count) if wanted is None else wanted[:count]
            parts.frames = wanted or range(0)
            parts.source_frames = max(length, parts.frames.stop)
        if record.flow:
            parts.flow, parts.whole = [], None
            wanted = range(record.listed_frames) if record.listed_frames else parts.frames
            if isinstance(origin, MediaFile) and str(record.flow) == without_suffix(str(origin)):
                # Flow beside its video may end early, like flow among its frames.
                wanted = range(wanted.start, min(wanted.stop, record.flow.length())) or wanted
            self._take_images(parts, record.flow, wanted or None, ("flow_x", "flow_y"))
            if not parts.flow:
                raise Error(f"{record.flow}: it has no flow for these frames. Check the path.")
        if self.settings.choice.no_audio:
            parts.sound, parts.whole = None, None if parts.sound else parts.whole
        elif sound := record.sound:
            parts.sound = self.once(
                sound, lambda: ingest_sound(self.bytes_of(sound), str(sound), self.scratch)
            )
            parts.whole = None
            parts.remarks.add("sound beside" if parts.sound else "empty sound")
        return parts

    def _take_video(
        self, parts: _Parts, origin: MediaFile | MediaBytes | PackedSample, span: Span | None
    ) -> None:
        done = self.once(origin, lambda: self._ingest(origin))
        media, count = done.media, len(done.media.video.frames)
        parts.timeline, parts.is_image = media.video, media.is_image
        if media.is_image and span:
            parts.remarks.add("spanless")
            span = None
        parts.frames, parts.source_frames = _frames_in(media.video, span, parts.remarks), count
        parts.start, parts.sound = media.video.start_of(parts.frames.start), media.audio
        parts.rgb = Excerpt(media.video, parts.frames) if media.has_rgb else None
        parts.flow = [Excerpt(one, range(len(one.frames))) for one in media.flow]
        parts.whole = media if len(parts.frames) == count else None
        parts.remarks.add("still" if media.is_image else done.treatment)
        parts.remarks.update(filter(None, [done.sound_became, "streams" * done.had_a_choice]))
        if not parts.whole:
            parts.remarks.add("cut")

    def _ingest(self, origin: MediaFile | MediaBytes | PackedSample) -> Ingested:
        if isinstance(origin, PackedSample):
            return Ingested(read_packed(origin, verify=True)["video"].media, "kept")
        fault_tol, choice = self.settings.fault_tol, self.settings.choice
        return ingest(self.bytes_of(origin), str(origin), self.scratch, fault_tol, choice)

    def _take_images(
        self, parts: _Parts, origin: Images, frames: range | None, streams: tuple[str, ...]
    ) -> None:
        sequences, settings = origin.sequences(frames), self.settings
        for name in streams:
            if name in sequences:
                done = ingest_images(
                    sequences[name],
                    parts.fps,
                    str(origin),
                    self.scratch,
                    settings.fault_tol,
                )
                excerpt = Excerpt(done.media.video, range(len(done.media.video.frames)))
                parts.remarks |= {"images", done.treatment} - {"remuxed"}
                if name == "rgb":
                    parts.rgb, parts.whole = excerpt, done.media
                else:
                    parts.flow, parts.whole = [*parts.flow, excerpt], None
        if len(parts.flow) == 1 or len({len(one.frames) for one in parts.flow}) > 1:
            raise Error(f"{origin}: its x and y flow differ in length. Restore the missing images.")

    def _frames_at_source_rate(self, record: Record) -> range | None:
        if record.span is None:
            return range(record.listed_frames) or None
        scale = self.settings.source_fps if record.span.unit == "seconds" else 1
        if frames := range(*(ceil((time - _SLACK) * scale) for time in record.span[1:])):
            return frames
        raise Error("no frame is timed within it. Lengthen the span.")

    def _join(self, record: Record, parts: _Parts) -> Media:
        videos = [one for one in (parts.rgb, *parts.flow) if one]
        if videos:
            timeline, duration = None, videos[0].duration
        else:
            timeline = self._clock(parts)
            duration = timeline.duration
        margin = _ALL
        if record.span:
            margin = _WINDOW_REACH if record.sound and record.span.unit == "frames" else 0
        sound = SoundExcerpt(parts.sound, parts.start, duration, margin) if parts.sound else None
        streams, audio = self.splicer.splice(videos, sound)
        if not (streams or audio):
            raise Error("it has no sound there, and nothing else to pack. Check the file.")
        flow = tuple(streams[-2:]) if parts.flow else ()
        return Media(record.name, timeline or streams[0], audio, flow, bool(parts.rgb))

    def _clock(self, parts: _Parts) -> VideoStream:
        fps, sound = self.settings.source_fps, parts.sound
        heard = Fraction(sound.visible[1], sound.codec.sample_rate) if sound else 0
        count = len(parts.frames) or max(1, floor(heard * fps))
        if count > MOST_CLOCK_FRAMES:
            raise Error(
                f"it lasts {count} frames, over the limit of {MOST_CLOCK_FRAMES:,}. Cut it."
            )
        return clock(count, 1 / fps)

    def bytes_of(self, origin: MediaFile | MediaBytes) -> Bytes:
        if isinstance(origin, MediaBytes):
            return MemoryBytes(origin.data)
        return self.once(
            ("bytes", origin), lambda: fetch(origin.location, origin.place, self.scratch)
        )

    def once(self, origin: object, load: Callable[[], Value]) -> Value:
        if origin not in self._opened:
            try:
                self._opened[origin] = load()
            except Error as error:
                self._opened[origin] = error
        if isinstance(result := self._opened[origin], Error):
            raise copy(result)
        return result  # type: ignore[no-any-return]


def _frames_in(stream: VideoStream, span: Span | None, remarks: set[str]) -> range:
    frames = range(len(stream.frames))
    if span is None:
        return frames
    if span.unit == "frames":
        first, stop, is_late = int(span.start), int(span.end), span.end > len(frames)
    else:
        first, stop = (
            bisect_left(frames, time - _SLACK, key=stream.start_of)
            for time in (span.start, span.end)
        )
        is_late = span.end > stream.duration + Fraction(1, 2)
    length, lasts = span.end - span.start, len(frames) if span.unit == "frames" else stream.duration
    if is_late and span.start and abs(Fraction(length - lasts)) <= _TRIMMED_WITHIN:
        raise Error(
            "the span runs past the end of the video, which lasts just as long as it. If the "
            "videos are cut already, turn spans off with --column start=. If not, shorten it."
        )
    if not frames[first:stop]:
        raise Error(
            f"no frame lies within it: the video has {len(frames)} frames, and lasts "
            f"{float(stream.duration):.3f} seconds. Correct the span, or its unit."
        )
    remarks.update(["overhang"] * (is_late and span.end != OPEN_END))
    return frames[first:stop]
