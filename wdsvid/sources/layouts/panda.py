"""Panda-70M as VILA keeps it: each long video has a JSON of parallel lists, a span an item."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from wdsvid.errors import Error, UnavailableError, about
from wdsvid.shards.format.sample import Span
from wdsvid.sources.companions import by_key, companions_of
from wdsvid.sources.field_files import claim_fields, fields_among
from wdsvid.sources.layouts.folder import videos_in
from wdsvid.sources.names import is_video_name, name_below
from wdsvid.sources.origins import MediaFile
from wdsvid.sources.parsing.fields import fields_of
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.parsing.values import as_caption, as_list, as_object, as_span, pop_key, wrong
from wdsvid.sources.record import Details, Found, Record, Refusal, Source
from wdsvid.storage.paths import stamp_or_blank

_VIDEOS_TRIED, _FILES_TRIED = 64, 8
_LARGEST_TRIED = 16 << 20  # Larger ones are annotations, and are left to the workers.


def recognises(source: Source) -> bool:
    if not (source.is_folder or is_video_name(source.path.name)):
        return False
    tried = (json for _, json in islice(_pairs(source), _VIDEOS_TRIED))
    present = (json for json in tried if 0 < stamp_or_blank(str(json)).size <= _LARGEST_TRIED)
    reader = TextReader(source.options.encoding)
    return any(_has_spans(json, reader) for json in islice(present, _FILES_TRIED))


def _has_spans(path: Path, reader: TextReader) -> bool:
    try:
        spans = pop_key(as_object(reader.json(path), ""), "timestamp")
    except Error:
        return False
    return isinstance(spans, list) and bool(spans) and isinstance(spans[0], list)


def _pairs(source: Source) -> Iterator[tuple[Path, Path]]:
    for folder, videos in groupby(videos_in(source), lambda video: video.parent):
        beside = by_key(source.inventory.folder(folder).files if source.is_folder else ())
        for video in videos:
            name = companions_of(video.name, beside).annotations
            yield video, folder / (name or f"{video.stem}.json")


def find(source: Source) -> Found:
    root = source.root
    found = Found(root, reading="long videos with a JSON of spans each (--layout panda)")

    def records() -> Iterator[Record]:
        others = fields_among([*videos_in(source)], [], source)
        for video, json in _pairs(source):
            if video in others:
                continue
            source.inventory.reserved.add(str(json))
            source.inventory.claimed.add(str(video))
            name = name_below(video, root)
            try:
                with about(json):
                    fields = as_object(source.reader.json(json), "its content")
                    spans, captions = pop_key(fields, "timestamp"), pop_key(fields, "caption")
                    claim_fields(value := pop_key(fields, "fields"), json.parent, source)
                    named = fields_of(value, json.parent)
                    results = list(span_details(spans, captions, fields))
            except UnavailableError:
                raise
            except Error as error:
                results = [error]
            for result in results:
                if isinstance(result, Error):
                    cause = str(result).removeprefix(f"{json}: ")
                    found.refusals.append(Refusal(name, f"{json}: {cause}"))
                else:
                    details = replace(result[1], fields=named)
                    yield Record(name, MediaFile(str(video)), details, result[0])
        found.refusals += source.unreadable_folders()

    found.records = records()
    return found


def span_details(
    spans: Any, captions: Any, meta: Mapping[str, Any]
) -> Iterator[tuple[Span, Details] | Error]:
    """Each span, or what is wrong with it. Other lists of the same length are divided too."""
    count = len(as_list(spans, "timestamp"))
    if captions is None or (isinstance(captions, str) and not captions.startswith(("['", '["'))):
        captions = [captions] * count  # Open-Sora gives a row's spans one caption.
    if len(as_list(captions, "caption")) != count or not count:
        raise Error(
            f"it has {count} timestamps and {len(captions)} captions. Give one of each "
            "for each span."
        )
    for number, (pair, caption) in enumerate(zip(spans, captions, strict=True)):
        its_meta = {
            name: value[number] if isinstance(value, list) and len(value) == count else value
            for name, value in meta.items()
        }
        try:
            with about(f"timestamp[{number}]"):
                span = as_span(*pair) if isinstance(pair, list | tuple) and len(pair) == 2 else None
                if span is None:
                    raise wrong("it", pair, "a start and an end")
                yield span, Details(as_caption(caption, "caption", its_meta), None, its_meta)
        except Error as error:
            yield error
