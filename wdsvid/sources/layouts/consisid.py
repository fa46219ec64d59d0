"""The ConsisID layout: finding its datasets and their videos."""

import csv
from collections.abc import Iterator
from functools import partial
from itertools import dropwhile
from pathlib import Path
from typing import Any
from unicodedata import normalize

from wdsvid.errors import Error, about
from wdsvid.sources.layouts.consisid_tracks import BOXES_FOLDER, TRACKS_FOLDER, read_drafts
from wdsvid.sources.names import is_video_name, name_below
from wdsvid.sources.origins import MediaFile
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.parsing.values import (
    as_caption,
    as_list,
    as_name,
    as_object,
)
from wdsvid.sources.record import Details, Found, Record, Refusal, Source
from wdsvid.storage.paths import path_of, stamp_or_blank

_LINE_FORM = "video_dir,captions.json,annotation_base"


def recognises(source: Source) -> bool:
    if source.is_folder:
        return bool(_datasets_in(source) or _lists_in(source))
    return _is_list(source.path, source)


def find(source: Source) -> Found:
    found = _find_below(source) if source.is_folder else _find_listed(source.path, source)
    found.reading = "ConsisID's datasets, by their captions files (--layout consisid)"
    return found


def _find_below(source: Source) -> Found:
    path, lists = source.path, _lists_in(source)
    if len(lists) > 1:
        names = ", ".join(one.name for one in lists)
        raise Error(f"{path}: it holds several ConsisID lists ({names}). Give the one to pack.")
    if lists:
        return _find_listed(lists[0], source)
    datasets = _datasets_in(source)
    if not datasets:
        raise Error(
            f"{path}: it has no list of lines `{_LINE_FORM}`, and no videos folder with "
            f"{BOXES_FOLDER} or {TRACKS_FOLDER} beside it. Give one of those."
        )
    found = Found(datasets[0].parent)
    for dataset in datasets:
        _add_dataset(found, dataset / "videos", _caption_files(dataset, source), dataset, source)
    return found


def _caption_files(dataset: Path, source: Source) -> list[Path]:
    has_any = "captions" in source.inventory.folder(dataset).subfolders
    names = source.inventory.folder(dataset / "captions").files if has_any else []
    return [dataset / "captions" / name for name in names if name.lower().endswith(".json")]


def _datasets_in(source: Source) -> list[Path]:
    def is_dataset(path: Path) -> bool:
        names = source.inventory.folder(path).subfolders
        is_annotated = BOXES_FOLDER in names or TRACKS_FOLDER in names
        return "videos" in names and (is_annotated or bool(_caption_files(path, source)))

    below = (source.path / name for name in source.inventory.folder(source.path).subfolders)
    return [source.path] if is_dataset(source.path) else list(filter(is_dataset, below))


def _lists_in(source: Source) -> list[Path]:
    folder = source.inventory.folder(source.path)
    captions = {Path(name).stem for name in folder.files if is_video_name(name)}
    captions.update(filter(is_video_name, folder.files))
    texts = (source.path / n for n in folder.files if n.lower().endswith(".txt") and n[0] != ".")
    return [path for path in texts if path.stem not in captions and _is_list(path, source)]


def _is_list(path: Path, source: Source) -> bool:
    if is_video_name(path.name) or not 0 < stamp_or_blank(str(path)).size < 1 << 24:
        return False
    try:
        lines = _lines(path, TextReader(source.options.encoding))
        return any(len(fields) == 3 and fields[1].lower().endswith(".json") for _, fields in lines)
    except Error:
        return False


def _lines(path: Path, reader: TextReader) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(reader.text(path).split("\n"), 1):
        delimiter = max(",;\t", key=line.count)
        try:
            cells = next(csv.reader([line.strip()], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            cells = [line]
        fields = [cell.strip() for cell in cells if cell.strip()]
        if fields and not fields[0].startswith("#"):
            yield number, fields


def _find_listed(path: Path, source: Source) -> Found:
    source.inventory.reserved.add(str(path))
    found = Found(path.parent)
    # Title rows come first, and have no captions file.
    lines = dropwhile(
        lambda line: ".json" not in " ".join(line[1]).lower() and "/" not in line[1][0],
        _lines(path, source.reader),
    )
    for number, fields in lines:
        line = f"{path}, line {number}"
        try:
            with about(line):
                if len(fields) != 3:
                    raise Error(f"it has {len(fields)} fields, not 3. Write `{_LINE_FORM}`.")
                listed = [Path(as_name(field, "a path")) for field in fields]
                videos, captions, base = _resolve(listed, path.parent)
        except Error as error:
            found.refusals.append(Refusal(f"{path.name}, line {number}", str(error)))
            continue
        _add_dataset(found, videos, [captions], base, source)
    return found


def _resolve(listed: list[Path], folder: Path) -> list[Path]:
    """Find a line's paths. They were written for a working directory that is no longer known.

    A dataset that was moved with its list is preferred to one under today's working directory.
    """
    lost = [path for path in listed if not (path.is_absolute() and path.exists())]
    # Leading folders are dropped from all three alike, so that datasets are not confused.
    moves = [(folder, count) for count in range(max(1, min(map(_depth, lost), default=0)))]
    moves += [(above, 0) for above in (*folder.parents, Path.cwd())]
    if listed[2].name == folder.name:  # The list lies in its own dataset.
        moves.append((folder, _depth(listed[2])))

    def moved(start: Path, dropped: int) -> list[Path]:
        return [_below(start, path.parts[dropped:]) if path in lost else path for path in listed]

    readings = [moved(*move) for move in moves]
    best = max(readings, key=lambda paths: sum(path.exists() for path in paths))
    for path, original in zip(best, listed, strict=True):
        if not path.exists():
            raise Error(
                f"{original} is not in {folder}, above it or in the working directory, with or "
                "without its leading folders. Correct the line."
            )
    if not best[0].is_dir():
        raise Error(f"{listed[0]} is not a folder of videos. Write `{_LINE_FORM}`.")
    return best


def _below(start: Path, parts: tuple[str, ...]) -> Path:
    written = str(start.joinpath(*parts))
    forms = [
        path_of(one)
        for one in dict.fromkeys([written, normalize("NFC", written), normalize("NFD", written)])
    ]
    return next((form for form in forms if form.exists()), forms[0])


def _depth(path: Path) -> int:
    return len(path.parts)


def _add_dataset(
    found: Found, videos: Path, caption_files: list[Path], base: Path, source: Source
) -> None:
    names = list(filter(is_video_name, source.inventory.folder(videos).files))
    names = [name for name in names if not source.inventory.is_field(name, videos)]
    if error := source.inventory.unreadable.get(videos):
        raise error
    own = *caption_files, base / BOXES_FOLDER, base / TRACKS_FOLDER
    source.inventory.reserved.update(map(str, own))
    entries: list[tuple[str, dict[str, Any], Path | None]] = []
    for file in caption_files:
        try:
            with about(file):
                listed = as_list(source.reader.json(file), "its content")
        except Error as error:
            found.refusals.append(Refusal(file.name, str(error)))
            continue
        for number, entry in enumerate(listed):
            try:
                with about(file):
                    path = as_object(entry, f"entry {number}").get("path")
                    name = Path(as_name(path, f"the path of entry {number}")).name
                entries.append((name, entry, file))
            except Error as error:
                found.refusals.append(Refusal(f"{file.name}, entry {number}", str(error)))
    if not caption_files:
        entries = [(name, {}, None) for name in names]
    records = (
        Record(
            name_below(videos / name, found.root or videos),
            MediaFile(str(videos / name)),
            partial(_read_details, entry, origin, base, Path(name).stem),
        )
        for name, entry, origin in entries
    )
    found.records = [*found.records, *records]
    if unlisted := sorted(set(names) - {name for name, _, _ in entries}):
        source.inventory.claimed.update(str(videos / name) for name in unlisted)
        found.notes.append(
            f"{len(unlisted)} of the videos in {videos}, such as {unlisted[0]}, are not listed in "
            "its captions file, and so are not part of the dataset."
        )


def _read_details(
    entry: dict[str, Any], origin: Path | None, base: Path, stem: str, reader: TextReader
) -> Details:
    meta = {key: value for key, value in entry.items() if key not in ("path", "cap")}
    with about(origin):
        caption = as_caption(entry.get("cap"), "cap", meta)
    return Details(caption, None, meta, read_drafts(base, stem, reader))
