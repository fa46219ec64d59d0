"""Panda-70M as VILA keeps it: each long video has a JSON of parallel lists, a span an item."""

from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from wdsvid.errors import Error, UnavailableError, about
from wdsvid.shards.sample import Span
from wdsvid.sources.large_json import convert_json, pairs_of, whole
from wdsvid.sources.names import is_video_name, name_below
from wdsvid.sources.origins import MediaFile
from wdsvid.sources.record import Details, Found, Options, Record, Refusal
from wdsvid.sources.text import as_list, as_object, as_span, as_text, pop_key, read_json, wrong
from wdsvid.storage.paths import walk

_VIDEOS_TRIED, _FILES_TRIED = 64, 8


def recognises(path: Path, options: Options) -> bool:
    if not (path.is_dir() or is_video_name(path.name)):
        return False
    tried = islice(_pairs(path, Found(path)), _VIDEOS_TRIED)
    return any(map(_has_spans, islice((json for _, json in tried if json.is_file()), _FILES_TRIED)))


def _has_spans(path: Path) -> bool:
    def timestamps(content: Any) -> Any:
        return whole(pop_key(dict(pairs_of(content, "")), "timestamp"))

    try:
        spans = convert_json(path, timestamps)
    except Error:
        return False
    return isinstance(spans, list) and bool(spans) and isinstance(spans[0], list)


def _pairs(path: Path, found: Found) -> Iterator[tuple[Path, Path]]:
    def unreadable(folder: Path, error: Error) -> None:
        found.refusals.append(Refusal(name_below(folder, path), str(error)))

    if not path.is_dir():
        yield path, path.with_suffix(".json")
        return
    for folder, _, names in walk(path, unreadable):
        notes = {name[:-5]: name for name in names if name.lower().endswith(".json")}
        for name in filter(is_video_name, names):
            stem = name.rpartition(".")[0]
            yield folder / name, folder / notes.get(stem, f"{stem}.json")


def find(path: Path, options: Options) -> Found:
    root = path if path.is_dir() else path.parent
    found = Found(root)

    def records() -> Iterator[Record]:
        for video, json in _pairs(path, found):
            name = name_below(video, root)
            try:
                with about(json):
                    fields = as_object(read_json(json), "its content")
                    spans, captions = pop_key(fields, "timestamp"), pop_key(fields, "caption")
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
                    yield Record(name, MediaFile(str(video)), result[1], result[0])

    found.records = records()
    return found


def span_details(
    spans: Any, captions: Any, meta: Mapping[str, Any]
) -> Iterator[tuple[Span, Details] | Error]:
    """Each span, or what is wrong with it. Other lists of the same length are divided too."""
    count = len(as_list(spans, "timestamp"))
    captions = [""] * count if captions is None else as_list(captions, "caption")
    if len(captions) != count or not count:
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
                yield span, Details(as_text(caption, "its caption"), None, its_meta)
        except Error as error:
            yield error
