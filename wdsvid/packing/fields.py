"""From the fields that come with an input to those of its sample: checked, cut and scaled alike."""

import hashlib
import zlib
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from math import ceil

import numpy as np

from wdsvid.errors import Error, about, counted
from wdsvid.media.ingest.files import ingest
from wdsvid.media.ingest.images import ingest_images
from wdsvid.media.ingest.selection import Choice
from wdsvid.media.read.native import layout_of
from wdsvid.media.write.splice import Excerpt
from wdsvid.packing.assemble import Assembled, Assembler
from wdsvid.shards.format.field_members import NewArray
from wdsvid.shards.format.stored_fields import StoredArray, StoredVideo, rows_at
from wdsvid.sources.field_inputs import ArrayInput, FieldInput, ImageInput, Values, VideoInput
from wdsvid.sources.layouts.packed import read_packed
from wdsvid.sources.origins import Images, MediaBytes, MediaFile, PackedSample
from wdsvid.sources.record import Record

Field = StoredVideo | NewArray

# Seconds, besides a row, that an array may lack at each end: sound often ends before its pictures.
_SHORTFALL = Fraction(1, 10)


def fields_of(
    record: Record, inputs: Mapping[str, FieldInput], made: Assembled, assembler: Assembler
) -> dict[str, Field]:
    """A packed sample keeps those of its own that `inputs` does not replace."""
    sources: dict[str, FieldInput | StoredVideo | StoredArray] = {}
    if isinstance(record.origin, PackedSample):
        stored = read_packed(record.origin)["fields"]
        if names := [name for name in stored if name not in inputs]:
            with about(f"field {', '.join(names)}"):
                stored.members().check()
            sources = {name: stored[name] for name in names}
    fields: dict[str, Field] = {}
    for name, source in sorted({**sources, **inputs}.items()):
        with about(f"field {name}"):
            if isinstance(source, ArrayInput):
                values = _values(source, assembler)
                array = NewArray(*values, source.per_frame, source.rate, source.start)
                fields[name] = _fitted_array(array, made, str(source.origin))
            elif isinstance(source, StoredArray):
                fields[name] = _fitted_array(_read(source), made, source.name)
            elif isinstance(source, StoredVideo):
                fields[name] = _fitted_pictures(source, made, assembler)
            else:
                fields[name] = _fitted_pictures(_ingested(source, assembler), made, assembler)
    return fields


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


def _settings(field: FieldInput) -> list[str]:
    return [f"{name} {value}" for name, value in sorted(vars(field).items()) if name != "origin"]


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
        channels, dtype = layout_of(media.video)
        return StoredVideo(media, channels, np.dtype(dtype), "bilinear", False, True)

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
    stream = media.video
    if settings := assembler.settings.transcode:
        raise NotImplementedError(settings)
    elif len(frames) != count:
        (stream,), _ = assembler.splicer.splice([Excerpt(stream, frames)], None)
    return replace(field, media=replace(media, video=stream, audio=None))


def _check_count(name: str, count: int, noun: str, made: Assembled) -> None:
    if count != (frames := len(made.timeline.frames)):
        raise Error(
            f"{name}: it has {counted(count, noun)}, but the video has {counted(frames, 'frame')}. "
            "Give one for each frame of the whole video."
        )


def _values(field: ArrayInput, assembler: Assembler) -> Values:
    origin = field.origin
    return assembler.once(("array", str(origin), ascii(origin.stamps())), origin.read)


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
        _check_cover(name, field, rate, (begins, ends) if field.start > 0 else (0, timeline.duration))
    kept = np.array(made.numbers) if made.kept is None else made.kept
    old = rows_at(timeline, kept, rate, field.start)
    old = (old if field.frame_rows is None else field.frame_rows[kept]).clip(0, len(values) - 1)
    if len(made.numbers) != len(timeline.frames):
        first, stop = int(old[0]), max(ceil((ends - field.start) * rate), int(old[-1]) + 1)
        values, old = values[first:stop], old - first
        field = replace(field, values=values, start=field.start + first / rate - begins)
    new = rows_at(made.media.video, np.arange(len(kept)), rate, field.start)
    is_as_timed = np.array_equal(new.clip(0, len(values) - 1), old)
    return replace(field, frame_rows=None if is_as_timed else old)


def _check_cover(
    name: str, field: NewArray, rate: Fraction, wanted: tuple[Fraction | int, Fraction]
) -> None:
    count, slack = len(field.values), _SHORTFALL + 1 / rate
    end = field.start + count / rate
    if not count or field.start > wanted[0] + slack or end < wanted[1] - slack:
        raise Error(
            f"{name}: its {counted(count, 'row')}, at {float(rate):g} a second, cover "
            f"{float(field.start):.3f} to {float(end):.3f} seconds, but the video runs from "
            f"{float(wanted[0]):.3f} to {float(wanted[1]):.3f}. Check the rate, and that time is "
            "its first axis."
        )
