"""The ConsisID layout: finding its datasets and their videos."""

import csv
import os
from collections.abc import Iterator
from functools import partial
from itertools import dropwhile
from pathlib import Path
from typing import Any
from unicodedata import normalize

from wdsvid.errors import Error, about
from wdsvid.sources.consisid_tracks import BOXES_FOLDER, TRACKS_FOLDER, read_drafts
from wdsvid.sources.names import is_video_name, name_below
from wdsvid.sources.origins import MediaFile
from wdsvid.sources.record import Details, Found, Options, Record, Refusal
from wdsvid.sources.text import (
    as_caption,
    as_list,
    as_name,
    as_object,
    read_json,
    read_text,
)
from wdsvid.storage.locations import is_url
from wdsvid.storage.paths import listing, path_of, stamp_of, walk

_LINE_FORM = "video_dir,captions.json,annotation_base"


def recognises(path: Path, options: Options) -> bool:
    if path.is_dir():
        return _is_dataset(path) or bool(_lists_in(path) or _datasets_in(path))
    return _is_list(path)


def find(path: Path, options: Options) -> Found:
    if not path.is_dir():
        return _find_listed(path)
    found = _find_below(path)
    if strays := _videos_elsewhere(
        path, {str(one.origin).rpartition("/")[0] for one in found.records}
    ):
        found.notes.append(
            f"{len(strays)} of the videos in {path}, such as {strays[0]}, belong to no ConsisID "
            "dataset and were not packed. Use --layout folder to pack videos wherever they are."
        )
    return found


def _videos_elsewhere(path: Path, known: set[str]) -> list[Path]:
    strays = []
    for folder, subfolders, names in walk(path, lambda *_: None):
        subfolders[:] = [name for name in subfolders if name != TRACKS_FOLDER]
        if str(folder) not in known:
            strays += [folder / name for name in filter(is_video_name, names)]
    return strays


def _find_below(path: Path) -> Found:
    lists = _lists_in(path)
    if len(lists) > 1:
        names = ", ".join(one.name for one in lists)
        raise Error(f"{path}: it holds several ConsisID lists ({names}). Give the one to pack.")
    if lists:
        return _find_listed(lists[0])
    datasets = [path] if _is_dataset(path) else _datasets_in(path)
    if not datasets:
        raise Error(
            f"{path}: it has no list of lines `{_LINE_FORM}`, and no videos folder with "
            f"{BOXES_FOLDER} or {TRACKS_FOLDER} beside it. Give one of those."
        )
    found = Found(datasets[0].parent)
    for dataset in datasets:
        _add_dataset(found, dataset / "videos", _caption_files(dataset), dataset)
    return found


def _caption_files(dataset: Path) -> list[Path]:
    names = listing(dataset / "captions")[1] if (dataset / "captions").is_dir() else []
    return [dataset / "captions" / name for name in names if name.lower().endswith(".json")]


def _is_dataset(folder: Path) -> bool:
    annotated = any((folder / name).is_dir() for name in (BOXES_FOLDER, TRACKS_FOLDER))
    return (folder / "videos").is_dir() and (annotated or bool(_caption_files(folder)))


def _datasets_in(folder: Path) -> list[Path]:
    subfolders = (folder / name for name in listing(folder)[0])
    return [
        one
        for one in subfolders
        if (is_url(str(one)) or os.access(one, os.X_OK)) and _is_dataset(one)
    ]


def _lists_in(folder: Path) -> list[Path]:
    _, names = listing(folder)
    captions = {Path(name).stem for name in names if is_video_name(name)}
    texts = (folder / name for name in names if name.lower().endswith(".txt") and name[0] != ".")
    return [path for path in texts if path.stem not in captions and _is_list(path)]


def _is_list(path: Path) -> bool:
    try:
        is_text = (
            path.is_file() and not is_video_name(path.name) and stamp_of(str(path)).size < 1 << 24
        )
        return is_text and any(
            len(fields) == 3 and fields[1].lower().endswith(".json") for _, fields in _lines(path)
        )
    except Error:
        return False


def _lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(read_text(path).split("\n"), 1):
        delimiter = max(",;\t", key=line.count)
        try:
            cells = next(csv.reader([line.strip()], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            cells = [line]
        fields = [cell.strip() for cell in cells if cell.strip()]
        if fields and not fields[0].startswith("#"):
            yield number, fields


def _find_listed(path: Path) -> Found:
    found = Found(path.parent)
    # Title rows come first, and have no captions file.
    lines = dropwhile(
        lambda line: ".json" not in " ".join(line[1]).lower() and "/" not in line[1][0],
        _lines(path),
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
        _add_dataset(found, videos, [captions], base)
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


def _add_dataset(found: Found, videos: Path, caption_files: list[Path], base: Path) -> None:
    names = list(filter(is_video_name, listing(videos)[1]))
    entries: list[tuple[str, dict[str, Any], Path | None]] = []
    for file in caption_files:
        try:
            with about(file):
                listed = as_list(read_json(file), "its content")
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
        found.notes.append(
            f"{len(unlisted)} of the videos in {videos}, such as {unlisted[0]}, are not listed in "
            "its captions file, and so are not part of the dataset."
        )


def _read_details(entry: dict[str, Any], origin: Path | None, base: Path, stem: str) -> Details:
    meta = {key: value for key, value in entry.items() if key not in ("path", "cap")}
    with about(origin):
        caption = as_caption(entry.get("cap"), "cap", meta)
    return Details(caption, None, meta, read_drafts(base, stem))
