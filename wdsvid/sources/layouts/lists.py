"""Recognition lists, over videos, frame folders, sound files or an LMDB database."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import cast

from wdsvid.errors import Error
from wdsvid.shards.format.sample import Label, Span
from wdsvid.sources.frame_folders import FrameFolder
from wdsvid.sources.layouts import lmdb
from wdsvid.sources.names import (
    SOUND_SUFFIXES,
    VIDEO_SUFFIXES,
    Finder,
    cleaned,
    is_sound_name,
    joined,
    without_suffix,
)
from wdsvid.sources.origins import Images, MediaFile
from wdsvid.sources.parsing.columns import is_header
from wdsvid.sources.parsing.list_lines import FORMS, Line, guess_form, read_list
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.parsing.values import as_span
from wdsvid.sources.record import Details, Found, Record, Refusal, Source
from wdsvid.storage.paths import path_of

_SUFFIXES = (*VIDEO_SUFFIXES, *SOUND_SUFFIXES)


def recognises(source: Source) -> bool:
    is_text = source.path.suffix.lower() in (".txt", ".csv", ".tsv", ".list", ".lst")
    return (is_text and not source.is_folder) or lmdb.is_database(source.path)


def find(source: Source) -> Found:
    path = source.path
    source.inventory.reserved.add(str(path))
    if not lmdb.is_database(path):
        return _List(path, source, None).found
    database = lmdb.records_of(path)
    sibling = (path.parent if path.name == "data.mdb" else path).with_suffix(".txt")
    if not sibling.is_file():
        return Found(path, list(database.values()), reading="AdaMML's database (--layout lmdb)")
    found = _List(sibling, source, database).found
    found.root = path
    found.notes.append(f"{sibling} chose among the {len(database)} records of {path}.")
    return found


class _List:
    def __init__(self, path: Path, source: Source, database: dict[str, Record] | None) -> None:
        self._path, self._options, self._database = path, (options := source.options), database
        root = path_of(options.root) if options.root else path.parent
        self._finder = Finder(root)
        texts = list(source.reader.lines(path))
        lines = list(read_list(texts, options.separator, lambda name: bool(self._find(name))))
        if not lines:
            raise Error(f"{path}: it is empty. Check that it was saved.")
        if not any(self._find(line.path) for line in lines):
            raise Error(
                f"{path}: it is not a video, a folder, a manifest, or a list of files in {root}. "
                "If its paths start elsewhere, say where with --root."
            )
        width = next(len(line.values) for line in lines if self._find(line.path))
        titles = list(takewhile(partial(self._is_title, width), lines))
        lines = lines[len(titles) :]
        self._form = options.list_form or guess_form(path, lines, self._images_in)
        self._leading = FORMS[self._form].frame_numbers
        if self._form == "label-range":
            lines = [
                one._replace(values=one.values[1:3] + one.values[:1] + one.values[3:])
                for one in lines
            ]
        self._has_labels = 2 * sum(map(self._is_labelled, lines)) > len(lines)
        self._is_multiple = any(len(line.values) > self._leading + 1 for line in lines)
        self._uses = Counter(line.path for line in lines)
        self._base = int(not any(line.values[:1] == [0] for line in lines))
        self._base |= self._form == "offset"
        reading = f"a list of `{FORMS[self._form].line}` (--list-form {self._form})"
        self.found = Found(root, reading=reading)
        self.found.notes += [f"{path}, line {one.number} was taken for a title." for one in titles]
        self.found.records = self._records(lines)

    def _is_labelled(self, line: Line) -> bool:
        return len(line.values) > self._leading or bool(line.text_label)

    def _is_title(self, width: int, line: Line) -> bool:
        """A title or header names no file, and lacks the numbers of the lines that do."""
        if line.mistake or self._find(line.path) or without_suffix(line.path) != line.path:
            return False
        is_prose = bool(re.search(r"[\s,;|]", line.path)) or is_header({}, (line.path,))
        return len(line.values) < min(width, 2) or (not width and is_prose)

    def _find(self, written: str) -> tuple[str, bool] | None:
        with suppress(Error):
            name = cleaned(written)
            if self._database is None:
                return self._finder.find(name, _SUFFIXES)
            last = name.rpartition("/")[2]
            keys = name, last, without_suffix(last)
            return next(((key, True) for key in keys if key in self._database), None)
        return None

    def _images_in(self, line: Line) -> int | None:
        name, is_folder = self._find(line.path) or ("", False)
        with suppress(Error):
            if self._database is not None and is_folder:
                return cast(Images, self._database[name].origin).length()
            if is_folder:
                return FrameFolder(
                    joined(self._finder.root, name), self._options.image_tmpl
                ).length()
        return None

    def _records(self, lines: list[Line]) -> Iterator[Record]:
        for line in lines:
            try:
                yield self._record(line)
            except Error as error:
                place = f"line {line.number}"
                refusal = Refusal(f"{self._path.name}, {place}", f"{self._path}, {place}: {error}")
                self.found.refusals.append(refusal)

    def _record(self, line: Line) -> Record:
        if line.mistake:
            raise Error(line.mistake)
        if not (located := self._find(line.path)):
            where = self._finder.root if self._database is None else "the database"
            raise Error(f"{line.path} is not in {where}. Correct the line, or give --root.")
        name, is_images = located
        # With a number missing, its label would be taken for a frame.
        is_short = self._leading and self._has_labels and not self._is_labelled(line)
        if len(line.values) < self._leading or (
            is_short and self._images_in(line) != line.values[-1]
        ):
            raise Error(f"it has too few numbers for `{FORMS[self._form].line}`. Correct the line.")
        labels = line.values[self._leading :]
        if labels and line.text_label:
            raise Error(
                "it has both numbers and text for a label. Quote the text, or give --list-form."
            )
        label: Label = (
            labels if self._is_multiple and labels else next(iter(labels), line.text_label)
        )
        base = self._base if is_images and self._database is None else 1
        span, listed = self._frames(line, base)
        details = Details(label=label)
        if self._database is not None:
            record = self._database[name]
            own = partial(_relabelled, record, label) if self._is_multiple else record.read_details
            return record._replace(read_details=own, span=span, listed_frames=listed)
        location = joined(self._finder.root, name)
        name = name.removeprefix(f"{self._finder.root}/")
        if is_images:
            images = FrameFolder(
                location,
                self._options.image_tmpl,
                base if self._form in ("range", "offset") else None,
            )
            return Record(name, images, details, span, listed_frames=listed)
        if is_sound_name(name):
            return Record(name, None, details, span, MediaFile(location), listed_frames=listed)
        return Record(name, MediaFile(location), details, span, listed_frames=listed)

    def _frames(self, line: Line, base: int) -> tuple[Span | None, int]:
        """The span, or else the number of frames that the line gives the whole video."""
        if not self._leading:
            return None, 0
        if self._form in ("label-range", "offset"):
            start, end = line.values[:2]
            return as_span(start, start + end if self._form == "offset" else end, True), 0
        first, last = line.values[:2] if self._leading == 2 else (base, base + line.values[0] - 1)
        if not base <= first <= last < 2**31:
            raise Error(
                f"frames {first} to {last} are no range: they count from 1. Correct the line."
            )
        is_alone = self._uses[line.path] == 1 or self._leading == 1
        if first == base and is_alone and not self._options.exact_ranges:
            return None, last - first + 1
        return Span("frames", first - base, last - base + 1), 0


def _relabelled(record: Record, label: Label, reader: TextReader) -> Details:
    return replace(record.read_details(reader), label=label)
