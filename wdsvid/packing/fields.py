"""From the fields that come with an input to those of its sample: checked, cut and scaled alike."""

import dataclasses
import hashlib
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from math import ceil

import numpy as np

from wdsvid.errors import Error, about, counted
from wdsvid.media.ingest.files import ingest
from wdsvid.media.ingest.images import ingest_images
from wdsvid.media.ingest.selection import Choice
from wdsvid.media.read.native import stored_precision
from wdsvid.media.streams import VideoStream, all_rows
from wdsvid.media.write.lossless import write_frames
from wdsvid.media.write.splice import Excerpt
from wdsvid.media.write.transcode import transcode
from wdsvid.packing.assemble import Assembled, Assembler
from wdsvid.shards.format.field_members import NewArray
from wdsvid.shards.format.stored_fields import StoredArray, StoredVideo, rows_at
from wdsvid.sources.field_inputs import ArrayInput, FieldInput, ImageInput, VideoInput
from wdsvid.sources.layouts.packed import read_packed
from wdsvid.sources.origins import Images, MediaBytes, MediaFile, PackedSample
from wdsvid.sources.record import Record

Field = StoredVideo | NewArray
_Seconds = tuple[Fraction | int, Fraction]  # A start and an end.

# Seconds, besides a row, that an array may lack at each end: sound often ends before its pictures.
_SHORTFALL = Fraction(1, 10)
_ROUNDING = Fraction(1, 2000)


def fields_of(
    record: Record, inputs: Mapping[str, FieldInput], made: Assembled, assembler: Assembler
) -> dict[str, Field]:
    """A packed sample keeps those of its own that `inputs` does not replace."""
    sources: dict[str, FieldInput | StoredVideo | StoredArray] = {}
    if isinstance(record.origin, PackedSample):
        if record.span and (timed := [name for name, one in inputs.items() if _is_timed(one)]):
            raise Error(
                f"field {timed[0]}: the sample was cut from a longer video, whose times it no "
                "longer has. Give the field when packing that video."
            )
        stored = read_packed(record.origin)["fields"]
        if names := [name for name in stored if name not in inputs]:
            with about(f"field {', '.join(names)}"):
                stored.members().check()
            sources = {name: stored[name] for name in names}
    fields: dict[str, Field] = {}
    for name, source in sorted({**sources, **inputs}.items()):
        with about(f"field {name}"):
            if isinstance(source, ArrayInput):
                values = assembler.once(source.origin, source.origin.read)
                rows = None if source.rows is None else np.array(source.rows, np.int64)
                array = NewArray(*values, source.per_frame, source.rate, source.start, rows)
                fields[name] = _fitted_array(array, made, str(source.origin))
            elif isinstance(source, StoredArray):
                fields[name] = _fitted_array(_read(source), made, source.name)
            elif isinstance(source, StoredVideo):
                fields[name] = _fitted_pictures(source, made, assembler)
            else:
                fields[name] = _fitted_pictures(_ingested(source, assembler), made, assembler)
    return fields


def doubts_about_fields(
    inputs: Mapping[str, FieldInput], made: Assembled, assembler: Assembler
) -> Iterator[str]:
    """Kinds for a `Tally`: arrays that may be right, but look as if a setting were wrong."""
    frames = len(made.timeline.frames)
    for name, one in inputs.items():
        if not isinstance(one, ArrayInput):
            continue
        rows = assembler.once(one.origin, one.origin.read).array.shape[:1]
        if one.rate and one.rows is None:
            if one.start + (rows[0] - 1) / one.rate > made.timeline.duration + _SHORTFALL:
                yield (
                    f"The field {name} lasts longer than the pictures in {{video}}. Unless it is "
                    "padded, check its rate."
                )
        elif not _is_timed(one) and frames > 1 and rows == (frames,):
            yield (
                f"The field {name} has a row for each frame, but no time axis, in {{video}}. To "
                "make it follow clips, give it per=frame."
            )


def field_stamps(inputs: Mapping[str, FieldInput]) -> list[object]:
    """They change when a field may have."""
    return [(name, _settings(one), one.origin.stamps()) for name, one in sorted(inputs.items())]


def field_digests(inputs: Mapping[str, FieldInput]) -> dict[str, str]:
    """For `input_digests`. Unlike stamps, they stay the same when files are copied."""
    digests = {}
    for name, one in sorted(inputs.items()):
        with about(f"field {name}"):
            content = ascii([_settings(one), _content(one)]).encode()
        digests[f"field {name}"] = hashlib.sha256(content).hexdigest()[:16]
    return digests


def _is_timed(field: FieldInput) -> bool:
    if isinstance(field, ArrayInput):
        return bool(field.per_frame or field.rate)
    return isinstance(field, VideoInput)


def _settings(field: FieldInput) -> list[str]:
    """Without defaults, so that a setting of a later version changes no digest."""
    given = ((one, getattr(field, one.name)) for one in dataclasses.fields(field)[1:])
    return [f"{one.name} {value}" for one, value in given if value != one.default]


def _content(field: FieldInput) -> object:
    if isinstance(field, ArrayInput):
        array, is_bfloat16 = field.origin.read()
        return array.dtype.str, is_bfloat16, array.shape, zlib.crc32(array.tobytes())
    if isinstance(field.origin, Images):
        return [*field.origin.contents()]
    return field.origin.size(), zlib.crc32(field.origin.glimpse())


def _ingested(field: VideoInput | ImageInput, assembler: Assembler) -> StoredVideo:
    origin, scratch = field.origin, assembler.scratch

    def load() -> StoredVideo:
        if isinstance(origin, MediaFile | MediaBytes):
            data = assembler.bytes_of(origin)
            media = ingest(data, str(origin), scratch, choice=Choice(no_audio=True)).media
        elif images := origin.sequences(None).get("rgb"):
            media = ingest_images(images, assembler.settings.source_fps, str(origin), scratch).media
        else:
            raise Error(f"{origin}: it holds no frames. Check the path.")
        precision = stored_precision(media.video)
        layout, bits = (precision.channels, precision.dtype), min(max(precision.bits, 8), 16)
        return StoredVideo(media, *layout, "bilinear", False, True, bits)

    whole = replace(assembler.once(("field", origin), load), interpolation=field.interpolation)
    if isinstance(field, ImageInput):
        return replace(whole, is_image=True, aligned=field.aligned)
    return whole


def _fitted_pictures(field: StoredVideo, made: Assembled, assembler: Assembler) -> StoredVideo:
    media, count = field.media, len(field.media.video.frames)
    if field.is_image and count != 1:
        raise Error(f"{media.name}: it has {count} frames. Give it as a video, not as an image.")
    if not field.is_image:
        _check_count(media.name, count, "frame", made)
    frames = range(1) if field.is_image else made.numbers
    if made.transcode:
        stream = _transcoded(field, frames, made, assembler)
    else:
        stream = _cut(media.video, frames, assembler)
    return replace(field, media=replace(media, video=stream, audio=None))


def _cut(stream: VideoStream, frames: range, assembler: Assembler) -> VideoStream:
    if len(frames) == len(stream.frames):
        return stream
    return assembler.splicer.splice([Excerpt(stream, frames)], None)[0][0]


def _transcoded(
    field: StoredVideo, frames: range, made: Assembled, assembler: Assembler
) -> VideoStream:
    stream, settings = field.media.video, made.transcode
    assert settings
    kept = np.array(frames) if field.is_image or made.kept is None else made.kept
    if field.is_ordinary:
        if field.is_image:
            timed, settings = stream, replace(settings, fps=None)
        else:  # Whatever its own times are, with the video's it keeps the same frames.
            rows, timeline = all_rows(stream.frames).copy(), made.timeline
            rows["time"] = all_rows(timeline.frames)["time"]
            timed = replace(
                stream, frames=rows, time_base=timeline.time_base, visible=timeline.visible
            )
        lossy, its_kept, _ = transcode(Excerpt(timed, frames), settings, assembler.scratch)
        if np.array_equal(its_kept, kept):
            return lossy
    width, height = old = stream.picture.upright_size
    ratio = min(1, (settings.short_side or width) / min(old))
    size = round(width * ratio), round(height * ratio)
    if field.aligned and old == made.source_size:  # The video's sides were also made even.
        size = made.media.video.picture.upright_size
    if size == old and np.array_equal(kept, frames):
        return _cut(stream, frames, assembler)
    return write_frames(
        stream,
        kept,
        field.media.name,
        size=size,
        interpolation=field.interpolation,
        scratch=assembler.scratch,
    ).video


def _check_count(name: str, count: int, noun: str, made: Assembled) -> None:
    if count != (frames := len(made.timeline.frames)):
        raise Error(
            f"{name}: it has {counted(count, noun)}, but the video has {counted(frames, 'frame')}. "
            "Give one for each frame of the whole video."
        )


def _read(stored: StoredArray) -> NewArray:
    frames = np.arange(len(stored.timeline.frames))
    rows = None if stored.frame_rows is None else stored.rows_of(frames)
    timing = stored.per_frame, stored.rate, stored.start
    return NewArray(stored.read(), stored.is_bfloat16, *timing, rows)


def _fitted_array(field: NewArray, made: Assembled, name: str) -> NewArray:
    values = field.values
    if not (field.per_frame or field.rate):
        return field
    if not values.ndim:
        raise Error(f"{name}: it is a single number, which has no rows. Give it no time axis.")
    if field.rate is None:
        _check_count(name, len(values), "row", made)
        return field if made.kept is None else replace(field, values=values[made.kept])

    rate, timeline = field.rate, made.timeline
    begins, ends = timeline.start_of(made.numbers.start), timeline.start_of(made.numbers.stop)
    if field.frame_rows is None:
        # One that starts later may have been computed for just this span.
        _check_cover(
            name, field, rate, (begins, ends) if field.start > 0 else (0, timeline.duration)
        )
    else:
        _check_count(f"{name}, `rows`", len(field.frame_rows), "item", made)
        if (last := field.frame_rows.max()) >= len(values):
            raise Error(f"{name}: it has no row {last}, which `rows` names. Count them from 0.")
    kept = np.array(made.numbers) if made.kept is None else made.kept
    # Times in whole milliseconds put a frame just before the row that was made for it.
    rows_a_frame = rate * timeline.duration / len(timeline.frames)
    is_by_frames = abs(rows_a_frame - round(rows_a_frame)) < rows_a_frame / 100 and rate <= 250
    old = rows_at(timeline, kept, rate, field.start - _ROUNDING * is_by_frames)
    old = (old if field.frame_rows is None else field.frame_rows[kept]).clip(0, len(values) - 1)
    if len(made.numbers) != len(timeline.frames):
        first, stop = int(old[0]), max(ceil((ends - field.start) * rate), int(old[-1]) + 1)
        values, old = values[first:stop], old - first
        field = replace(field, values=values, start=field.start + first / rate - begins)
    new = rows_at(made.media.video, np.arange(len(kept)), rate, field.start)
    is_as_timed = np.array_equal(new.clip(0, len(values) - 1), old)
    # A low --fps may lengthen the video, and packing it again must not find the array short.
    is_as_timed &= _covers(field, rate, (0, made.media.video.duration))
    return replace(field, frame_rows=None if is_as_timed else old)


def _covers(field: NewArray, rate: Fraction, wanted: _Seconds) -> bool:
    count, slack = len(field.values), _SHORTFALL + 1 / rate
    end = field.start + count / rate
    return count > 0 and field.start <= wanted[0] + slack and end >= wanted[1] - slack


def _check_cover(name: str, field: NewArray, rate: Fraction, wanted: _Seconds) -> None:
    if not _covers(field, rate, wanted):
        count = len(field.values)
        end = field.start + count / rate
        raise Error(
            f"{name}: its {counted(count, 'row')}, at {float(rate):g} a second, cover "
            f"{float(field.start):.3f} to {float(end):.3f} seconds, but the video runs from "
            f"{float(wanted[0]):.3f} to {float(wanted[1]):.3f}. Check the rate, and that time is "
            "its first axis."
        )
