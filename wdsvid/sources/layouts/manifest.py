"""A table with a row for each video or span: VideoFolder, OpenVid, Open-Sora, Panda-70M's CSV."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

from wdsvid.errors import Error, UsageError, about
from wdsvid.sources.field_files import claim_fields
from wdsvid.sources.frame_folders import FrameFolder
from wdsvid.sources.layouts.folder import videos_in
from wdsvid.sources.layouts.panda import span_details
from wdsvid.sources.names import (
    SOUND_SUFFIXES,
    VIDEO_SUFFIXES,
    Finder,
    are_clean_videos,
    cleaned,
    is_image_name,
    is_sound_name,
    is_video_name,
    joined,
    name_below,
)
from wdsvid.sources.origins import MediaBytes, MediaFile, Origin
from wdsvid.sources.parsing import columns, tables
from wdsvid.sources.parsing.columns import Roles, Schema, literal
from wdsvid.sources.parsing.tables import Header, Row, Table
from wdsvid.sources.parsing.values import as_text
from wdsvid.sources.record import Found, Record, Refusal, Source
from wdsvid.storage.forking import cached_property
from wdsvid.storage.locations import is_url
from wdsvid.storage.paths import path_of

_USUAL_FOLDERS = ("videos", "video")
_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_BATCH = 128


def recognises(source: Source) -> bool:
    if source.is_folder:
        return _has_metadata(source)
    if source.path.suffix.lower() in tables.TEXT_SUFFIXES and not source.options.columns:
        return bool(_table(source.path, source).find_header())
    return source.path.suffix.lower() in tables.SUFFIXES


def _table(file: Path, source: Source) -> Table:
    is_header = partial(columns.is_header, source.options.columns)
    return Table(file, source.reader, is_header, source.options.separator)


def _metadata_in(source: Source) -> list[Path]:
    """Hugging Face's VideoFolder has one such file, or one in each of its parts."""
    walked = source.inventory.walk(source.path)
    files = [path / name for path, one in walked for name in one.files if name.lower() in _METADATA]
    folders = {file.parent for file in files}
    return [file for file in files if folders.isdisjoint(file.parent.parents)]


def _has_metadata(source: Source) -> bool:
    """A stray one, deep in a tree, must not hide the videos elsewhere."""
    folders = {file.parent for file in _metadata_in(source)}
    if not folders or any(source.path in (one, one.parent) for one in folders):
        return bool(folders)
    with suppress(Error):
        table = _table(_metadata_in(source)[0], source)
        if any(table.is_header(row.header) for row in islice(table.rows(), 1)):
            return not any(folders.isdisjoint(video.parents) for video in videos_in(source))
    return False


def find(source: Source) -> Found:
    files = _metadata_in(source) if source.is_folder else [source.path]
    if not files:
        raise Error(
            f"{source.path}: it has no metadata.csv, .jsonl or .parquet. Give the manifest itself."
        )
    source.inventory.reserved.update(map(str, files))
    found = Found(path_of(source.options.root) if source.options.root else source.root)
    found.reading = "a manifest (--layout manifest)"
    found.records = chain.from_iterable(_Rows(file, found, source) for file in files)
    return found


class _Rows:
    def __init__(self, file: Path, found: Found, source: Source) -> None:
        assert found.root
        self._file, self._found, self._options = file, found, (options := source.options)
        self._source, self._table = source, _table(file, source)
        self._finder = Finder(found.root)
        self._folder = "." if options.root else name_below(file.parent, found.root)
        self._videos, self._parent = self._folder, str(file.parent)
        self._roles = lru_cache(maxsize=256)(self._find_roles)
        self._is_first = True
        self._has_found_file = False  # Until then, the folder of the videos is not known.
        self._searches_left = 100  # Of remote storage, which may be unable to list anything.

    def __iter__(self) -> Iterator[Record]:
        rows = self._table.rows()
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

    def _refuse(self, row: Row, error: Error) -> None:
        cause = f"{self._file}, {row.place}: {str(error).removeprefix(f'{self._file}: ')}"
        self._found.refusals.append(Refusal(f"{self._file.name}, {row.place}", cause))

    def _find_roles(self, header: Header) -> Roles:
        fields = columns.field_columns(header, self._options.fields)
        self._source.inventory.own_fields.update(option.name for option, _ in fields)
        with about(self._file):
            roles = columns.roles_of(header, self._options.columns, self._is_first, fields)
        if self._is_first:
            taken = ", ".join(f"{role}={header[i]}" for role, i in roles.items())
            self._found.reading = f"a manifest with {taken} (--layout manifest, --column)"
        is_told = self._options.columns.keys() & {"start", "end", "start_frame", "end_frame"}
        if not is_told and (note := columns.unpaired(header, roles)):
            self._found.tally.add(f"In {{manifest}}, the column {note}", self._file)
        return roles

    def _schema(self, header: Header) -> Schema:
        roles = self._roles(header)
        has_lists = "label" in roles and self._has_label_lists
        fields = columns.field_columns(header, wanted) if (wanted := self._options.fields) else ()
        root = self._finder.root if self._options.root else self._parent
        file, has_commas = str(self._file), self._has_decimal_commas
        return Schema(file, header, roles, has_lists, has_commas, fields, root or "/")

    def _note_fields(self, schema: Schema, cells: Sequence[Any]) -> None:
        if "fields" in schema.roles:
            with suppress(Error):  # Its worker says what is wrong.
                value = columns.fields_cell(schema, cells)
                claim_fields(value, path_of(schema.field_root), self._source)
        if schema.field_columns:
            named = {option.name: cells[i] for option, i in schema.field_columns}
            claim_fields(named, path_of(schema.field_root), self._source)

    @cached_property
    def _has_decimal_commas(self) -> bool:
        is_text = self._file.suffix.lower() in tables.TEXT_SUFFIXES
        return is_text and (self._table.find_header() or (0, ""))[1] == ";"

    @cached_property
    def _has_label_lists(self) -> bool:
        with suppress(Error):  # The main pass reports what is wrong with the file.
            return any(map(self._has_label_list, self._table.rows()))
        return False

    def _has_label_list(self, row: Row) -> bool:
        if not isinstance(row.cells, Error):
            with suppress(Error, KeyError):
                cell = row.cells[self._roles(row.header)["label"]]
                return isinstance(columns.label_in(cell, self._has_decimal_commas), list)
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
            schema = self._schema(header)
            for cells in table if "fields" in roles or schema.field_columns else ():
                self._note_fields(schema, cells)
            details = map(partial, repeat(columns.details_of), repeat(schema), table)
            has_spans = "end" in roles or "end_frame" in roles
            spans = map(columns.span_of, table, repeat(roles)) if has_spans else repeat(None)
            return list(map(Record, names, files, details, spans))
        except (Error, OSError, TypeError, ValueError):
            return None  # Going through them one by one shows what is wrong.

    def _records(self, row: Row) -> Iterator[Record]:
        if isinstance(cells := row.cells, Error):
            raise cells
        roles = self._roles(row.header)
        if cells[path := roles["path"]] in (None, "") and self._names_a_still(row.header, cells):
            header = (*row.header[:path], *row.header[path + 1 :])
            yield from self._records(Row(row.place, header, [*cells[:path], *cells[path + 1 :]]))
            return
        name, origin = self._origin(cells[roles["path"]], row)
        self._is_first = False
        sound = self._sound(cells[roles["audio"]], row) if "audio" in roles else None
        self._note_fields(schema := self._schema(row.header), cells)
        if isinstance(origin, MediaBytes) or isinstance(sound, MediaBytes):
            kept = {i for _, i in schema.field_columns}
            cells = [
                cell.get("path")
                if isinstance(cell, dict) and "bytes" in cell and i not in kept
                else cell
                for i, cell in enumerate(cells)
            ]
        if "timestamp" in roles and _lists_spans(cells, roles):
            captions = literal(cells[roles["caption"]]) if "caption" in roles else None
            fields, taken = columns.fields_in(schema, cells)
            used = roles["path"], roles["timestamp"], roles.get("caption"), *taken
            meta = {row.header[i]: literal(cell) for i, cell in enumerate(cells) if i not in used}
            for result in span_details(literal(cells[roles["timestamp"]]), captions, meta):
                if isinstance(result, Error):
                    self._refuse(row, result)
                else:
                    yield Record(name, origin, replace(result[1], fields=fields), result[0], sound)
            return
        details = partial(columns.details_of, schema, cells)
        yield Record(name, origin, details, columns.span_of(cells, roles), sound)

    def _names_a_still(self, header: Header, cells: Sequence[Any]) -> bool:
        """A table of videos and stills may have a column for each."""
        taken = [i for _, i in columns.field_columns(header, self._options.fields)]
        stills = (cells[i] for i in columns.image_columns(header) if i not in taken)
        return "path" not in self._options.columns and any(stills)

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
        is_file = is_video_name(name) or is_image_name(name)
        if is_url(name) or (is_url(location) and is_file):
            return name, MediaFile(location)
        try:
            if is_file:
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
