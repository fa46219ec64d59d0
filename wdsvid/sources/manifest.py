"""A table with a row for each video or span: VideoFolder, OpenVid, Open-Sora, Panda-70M's CSV."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from itertools import islice, repeat
from pathlib import Path
from typing import Any

from wdsvid.errors import Error, UsageError, about
from wdsvid.sources import columns, tables
from wdsvid.sources.columns import Roles, literal
from wdsvid.sources.frame_folders import FrameFolder
from wdsvid.sources.names import (
    SOUND_SUFFIXES,
    VIDEO_SUFFIXES,
    Finder,
    are_clean_videos,
    cleaned,
    is_sound_name,
    is_video_name,
    joined,
    name_below,
)
from wdsvid.sources.origins import MediaBytes, MediaFile, Origin
from wdsvid.sources.panda import span_details
from wdsvid.sources.record import Found, Options, Record, Refusal
from wdsvid.sources.tables import Header, Row
from wdsvid.sources.text import as_text
from wdsvid.storage.locations import is_url
from wdsvid.storage.paths import listing, path_of

_USUAL_FOLDERS = ("videos", "video")
_BATCH = 128


def recognises(path: Path, options: Options) -> bool:
    if path.is_dir():
        return bool(_metadata_in(path))
    if path.suffix.lower() in tables.TEXT_SUFFIXES and not options.columns:
        return bool(tables.find_header(path, partial(columns.is_header, {}), options.separator))
    return path.suffix.lower() in tables.SUFFIXES


def _metadata_in(folder: Path) -> list[Path]:
    """Hugging Face's VideoFolder has one such file, or one for each split."""
    subfolders, _ = listing(folder)
    names = [f"metadata{suffix}" for suffix in (".csv", ".jsonl", ".parquet")]
    for places in ([folder], [folder / name for name in subfolders[:16]]):
        with suppress(PermissionError):
            if files := [one / name for one in places for name in names if (one / name).is_file()]:
                return files
    return []


def find(path: Path, options: Options) -> Found:
    files = _metadata_in(path) if path.is_dir() else [path]
    if not files:
        raise Error(
            f"{path}: it has no metadata.csv, .jsonl or .parquet. Give the manifest itself."
        )
    root = path_of(options.root) if options.root else path if path.is_dir() else path.parent
    found = Found(root)
    found.records = (record for file in files for record in _Reader(file, found, options))
    return found


class _Reader:
    def __init__(self, file: Path, found: Found, options: Options) -> None:
        assert found.root
        self._file, self._found, self._options = file, found, options
        self._finder = Finder(found.root)
        self._folder = "." if options.root else name_below(file.parent, found.root)
        self._videos = self._folder
        self._roles = lru_cache(maxsize=256)(self._find_roles)
        self._is_first = True
        self._has_found_file = False  # Until then, the folder of the videos is not known.
        self._searches_left = 100  # Of remote storage, which may be unable to list anything.

    def __iter__(self) -> Iterator[Record]:
        rows = self._rows()
        while batch := list(islice(rows, _BATCH if self._has_found_file else 1)):
            yield from self._plain_records(batch) or self._one_by_one(batch)

    def _one_by_one(self, rows: list[Row]) -> Iterator[Record]:
        for row in rows:
            try:
                yield from self._records(row)
            except UsageError:
                raise
            except Error as error:
                self._refuse(row, error)

    def _rows(self) -> Iterator[Row]:
        is_header = partial(columns.is_header, self._options.columns)
        return tables.read_rows(self._file, is_header, self._options.separator)

    def _refuse(self, row: Row, error: Error) -> None:
        cause = f"{self._file}, {row.place}: {str(error).removeprefix(f'{self._file}: ')}"
        self._found.refusals.append(Refusal(f"{self._file.name}, {row.place}", cause))

    def _find_roles(self, header: Header) -> Roles:
        with about(self._file):
            return columns.roles_of(header, self._options.columns, self._is_first)

    @cached_property
    def _has_label_lists(self) -> bool:
        with suppress(Error):  # The main pass reports what is wrong with the file.
            return any(map(self._has_label_list, self._rows()))
        return False

    def _has_label_list(self, row: Row) -> bool:
        if not isinstance(row.cells, Error):
            with suppress(Error, KeyError):
                cell = row.cells[self._roles(row.header)["label"]]
                return isinstance(columns.label_in(cell), list)
        return False

    def _plain_records(self, rows: list[Row]) -> list[Record] | None:
        """Work a column at a time, which is quicker, if each row just names a local video."""
        _, headers, table = zip(*rows, strict=True)
        header = headers[0]
        is_uniform = headers.count(header) == len(rows)
        if not (self._has_found_file and is_uniform) or is_url(self._finder.root):
            return None
        try:
            roles, folder = self._roles(header), self._below_root("", self._videos)
            names = [cells[roles["path"]] for cells in table]
            if "audio" in roles or "timestamp" in roles or not are_clean_videos(names):
                return None
            names = [folder + name for name in names]
            locations = [f"{self._finder.root}/{name}" for name in names]
            sizes = [status.st_size for status in map(os.stat, locations)]
            files = map(MediaFile, locations, repeat(None), repeat(""), sizes)
            has_lists = "label" in roles and self._has_label_lists
            details = [partial(columns.details_of, header, one, roles, has_lists) for one in table]
            has_spans = "end" in roles or "end_frame" in roles
            spans = map(columns.span_of, table, repeat(roles)) if has_spans else repeat(None)
            return list(map(Record, names, files, details, spans))
        except (Error, OSError, TypeError, ValueError):
            return None  # Going through them one by one shows what is wrong.

    def _records(self, row: Row) -> Iterator[Record]:
        if isinstance(cells := row.cells, Error):
            raise cells
        roles = self._roles(row.header)
        name, origin = self._origin(cells[roles["path"]], row)
        self._is_first = False
        sound = self._sound(cells[roles["audio"]], row) if "audio" in roles else None
        if isinstance(origin, MediaBytes) or isinstance(sound, MediaBytes):
            cells = [
                cell.get("path") if isinstance(cell, dict) and "bytes" in cell else cell
                for cell in cells
            ]
        if "timestamp" in roles and _lists_spans(cells, roles):
            captions = literal(cells[roles["caption"]]) if "caption" in roles else None
            used = roles["path"], roles["timestamp"], roles.get("caption")
            meta = {row.header[i]: literal(cell) for i, cell in enumerate(cells) if i not in used}
            for result in span_details(literal(cells[roles["timestamp"]]), captions, meta):
                if isinstance(result, Error):
                    self._refuse(row, result)
                else:
                    yield Record(name, origin, result[1], result[0], sound)
            return
        has_lists = "label" in roles and self._has_label_lists
        details = partial(columns.details_of, row.header, cells, roles, has_lists)
        yield Record(name, origin, details, columns.span_of(cells, roles), sound)

    def _below_root(self, name: str, folder: str) -> str:
        if name.startswith("/"):
            return name.removeprefix(f"{self._finder.root}/")
        return name if folder == "." else joined(folder, name)

    def _origin(self, cell: Any, row: Row) -> tuple[str, Origin]:
        if isinstance(cell, dict):  # Hugging Face's Video feature.
            if data := cell.get("bytes"):
                name = f"{self._file.name}/{row.place}/{cell.get('path') or 'video'}"
                return name, MediaBytes(f"{self._file}, {row.place}", data)
            cell = cell.get("path")
        name = cleaned(str(cell) if type(cell) is int else as_text(cell, "the path"))
        if self._searches_left and not (self._has_found_file or is_url(name)):
            self._look_for_folder(name)
        name = self._below_root(name, self._videos)
        location = joined(self._finder.root, name)
        if is_url(name) or (is_url(location) and is_video_name(name)):
            return name, MediaFile(location)
        try:
            if is_video_name(name):
                return name, MediaFile(location, None, "", os.stat(location).st_size)  # noqa: PTH116
        except (OSError, ValueError):
            pass  # It may be spelt otherwise. If not, its worker says what is wrong.
        name, is_folder = self._finder.find(name, VIDEO_SUFFIXES) or (name, False)
        location = joined(self._finder.root, name)
        if is_folder:
            return name, FrameFolder(location, self._options.image_tmpl)
        return name, MediaFile(location)

    def _look_for_folder(self, name: str) -> None:
        """The first video that is there shows where they all are."""
        self._searches_left -= is_url(self._finder.root)
        for folder in (self._folder, *(_USUAL_FOLDERS if self._folder == "." else ())):
            if self._finder.find(self._below_root(name, folder), VIDEO_SUFFIXES):
                self._videos, self._has_found_file = folder, True
                return

    def _sound(self, cell: Any, row: Row) -> MediaFile | MediaBytes | None:
        """A column that was not named may also hold something else, such as "yes"."""
        if isinstance(cell, dict):
            if data := cell.get("bytes"):
                return MediaBytes(f"{self._file}, {row.place}, its audio", data)
            cell = cell.get("path")
        if not isinstance(cell, str) or not cell.strip():
            return None
        names = [self._below_root(cleaned(cell), one) for one in (self._folder, self._videos)]
        matches = (
            self._finder.find(name, SOUND_SUFFIXES, False) for name in names if not is_url(name)
        )
        match = next(filter(None, matches), None)
        if not (match or is_sound_name(cell) or "audio" in self._options.columns):
            return None
        return MediaFile(joined(self._finder.root, match[0] if match else names[0]))


def _lists_spans(cells: Sequence[Any], roles: Roles) -> bool:
    """Also if the list is damaged or missing: the whole video must not be packed in its place."""
    spans = cells[roles["timestamp"]]
    if isinstance(spans, list) or str(spans).startswith("["):
        return True
    return not spans and "caption" in roles and isinstance(literal(cells[roles["caption"]]), list)
