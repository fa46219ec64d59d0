"""Giving records the fields that `--field` names, by the names of their files."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any
from unicodedata import normalize

from wdsvid.errors import Error, MissingFileError, UnreadableError, counted
from wdsvid.sources.field_options import FieldOption
from wdsvid.sources.frame_folders import FrameFolder
from wdsvid.sources.inventory import Inventory
from wdsvid.sources.listed_frames import ListedFrames
from wdsvid.sources.names import FIELD_SUFFIXES, stem_of
from wdsvid.sources.origins import MediaFile
from wdsvid.sources.parsing.fields import merged
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.record import Details, Record
from wdsvid.storage.locations import is_http
from wdsvid.storage.paths import listing, path_of, stamp_or_blank


def join_field(
    records: Iterable[Record], option: FieldOption, inventory: Inventory, notes: list[str]
) -> Iterator[Record]:
    search, matched, unmatched = _Search(option), 0, []
    for record in records:
        if option.name in inventory.own_fields:
            yield record if option.is_optional else with_field(record, option, [])
            continue
        files = search.files_of(record)
        inventory.claimed.update(files)
        matched += bool(files)
        unmatched += [record.name] * (not files)
        yield with_field(record, option, files)
    if not unmatched or option.name in inventory.own_fields:
        return
    if not (option.is_ending or search.folder):
        raise Error(
            f"field {option.name}: {option.where} is not a folder, a column, or an ending such as "
            ".depth.mkv. A folder's path starts at the working directory."
        )
    if not (matched or option.is_optional):
        raise Error(
            f"field {option.name}: {option.where} has it for none of the videos, such as "
            f"{unmatched[0]}. Name each file as its video is named."
        )
    if option.is_optional:
        notes.append(
            f"{counted(len(unmatched), 'video')}, such as {unmatched[0]}, had no {option.name} in "
            f"{option.where}."
        )


def with_field(record: Record, option: FieldOption, files: list[Any]) -> Record:
    """Its worker checks it, since only that learns what an annotation JSON gives."""
    return record._replace(read_details=partial(_read, record.read_details, option, files))


def _read(
    own: Callable[[TextReader], Details], option: FieldOption, files: list[Any], reader: TextReader
) -> Details:
    details = own(reader)
    if len(files) > 1:
        raise Error(f"field {option.name}: {files[0]} and {files[1]} could each be it. Move one.")
    fields = merged(details.fields, {option.name: option.input_of(files[0])} if files else {})
    if option.name not in fields and not option.is_optional:
        raise Error(
            f"field {option.name}: it is missing from {option.where}. Add it, or let samples lack "
            "it by adding the setting `optional` to its --field."
        )
    return replace(details, fields=fields)


class _Search:
    def __init__(self, option: FieldOption) -> None:
        self._option, self._entries = option, cache(_entries)
        path = path_of(option.where)
        is_folder = not option.is_ending and (is_http(option.where) or path.is_dir())
        self.folder = path if is_folder else None
        self._owners: dict[str, str] = {}

    def files_of(self, record: Record) -> list[str]:
        """Several, if its name fits several."""
        origin = record.origins[0]
        is_file = isinstance(origin, MediaFile) and not origin.place
        own = str(getattr(origin, "location", "")) * (
            is_file or isinstance(origin, FrameFolder | ListedFrames)
        )
        if self._option.is_ending:
            names = dict.fromkeys([stem_of(own), own] if own else [])
            return self._first([name + self._option.where for name in names], own)
        if not self.folder:
            return []
        return self._below(record.name.lstrip("/"), own) or self._beside(own)

    def _below(self, name: str, own: str) -> list[str]:
        return self._first([f"{self.folder}/{one}" for one in (name, stem_of(name))], own)

    def _beside(self, own: str) -> list[str]:
        """The folder may stand for the one beside it, as depth/a.mkv does for videos/a.mp4."""
        assert self.folder
        above = f"{str(self.folder.parent).rstrip('/')}/"
        name = own.removeprefix(above).partition("/")[2] if own.startswith(above) else ""
        files = self._below(name, own) if name else []
        if files and (other := self._owners.setdefault(files[0], stem_of(own))) != stem_of(own):
            raise Error(
                f"field {self._option.name}: {files[0]} could be that of {other} or of "
                f"{stem_of(own)}. Repeat their folders in {self.folder}."
            )
        return files

    def _first(self, locations: list[str], own: str) -> list[str]:
        for location in locations:
            folder, _, name = location.rpartition("/")
            if (entries := self._entries(folder or "/")) is not None:
                names = entries.get(_loosely(name), [])
            else:
                is_there = name.lower().endswith(FIELD_SUFFIXES) and any(stamp_or_blank(location))
                names = [name] * is_there
            if files := [file for one in names if (file := f"{folder}/{one}") != own]:
                return files
        return []


def _loosely(name: str) -> str:
    stem, dot, suffix = normalize("NFC", name).rpartition(".")
    return stem + dot + (suffix.lower() if name.lower().endswith(FIELD_SUFFIXES) else suffix)


def _entries(folder: str) -> dict[str, list[str]] | None:
    """What it holds, by name and by name without the suffix. None if it cannot be listed."""
    if is_http(folder):
        return None
    try:
        folders, files = listing(path_of(folder))
    except MissingFileError:
        return {}
    except UnreadableError:
        return None
    entries = defaultdict(list)
    for name in *folders, *files:
        entries[_loosely(name)].append(name)
    for name in files:
        if name.lower().endswith(FIELD_SUFFIXES):
            entries[_loosely(name.rpartition(".")[0])].append(name)
    return entries
