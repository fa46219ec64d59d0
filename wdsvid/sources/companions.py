"""The one rule by which a video gets the caption, annotations and sound that lie beside it."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

from wdsvid.errors import Error, about
from wdsvid.sources.frame_folders import FrameFolder
from wdsvid.sources.listed_frames import ListedFrames
from wdsvid.sources.names import (
    SOUND_SUFFIXES,
    VIDEO_SUFFIXES,
    Finder,
    cleaned,
    is_image_name,
    joined,
)
from wdsvid.sources.origins import MediaFile
from wdsvid.sources.parsing.fields import merged
from wdsvid.sources.parsing.sidecar import check_distinct, read_sidecar
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.parsing.values import as_caption, as_object, is_only_numbers, pop_key
from wdsvid.sources.record import Details, Record, Source
from wdsvid.sources.row_files import ROWS_SUFFIX, records_of_rows
from wdsvid.sources.tally import Tally
from wdsvid.storage.locations import is_http, is_url
from wdsvid.storage.paths import path_of

_ENDINGS = (".txt",), (".json",), SOUND_SUFFIXES
_SUFFIXES = (".txt", ".json", ROWS_SUFFIX, *SOUND_SUFFIXES)
_FOLDERS = FrameFolder, ListedFrames


class Companions(NamedTuple):
    caption: str | None
    annotations: str | None
    sound: str | None


def by_key(names: Iterable[str]) -> dict[str, str]:
    """The names that could be companions. Suffixes may have any letter case."""
    parts = (posixpath.splitext(name) for name in names if name.lower().endswith(_SUFFIXES))
    return {normalize("NFC", stem) + suffix.lower(): stem + suffix for stem, suffix in parts}


def companions_of(video: str, beside: Mapping[str, str], is_folder: bool = False) -> Companions:
    """Those of `a.mp4` are named like `a.txt` or `a.mp4.txt`. `beside` is from `by_key`."""
    stems = _stems_of(video, is_folder)
    keys = ((stem + ending for ending in endings for stem in stems) for endings in _ENDINGS)
    return Companions(*(next(filter(None, map(beside.get, its)), None) for its in keys))


def _stems_of(video: str, is_folder: bool) -> list[str]:
    video = normalize("NFC", video)
    return [video] if is_folder else [posixpath.splitext(video)[0], video]


class Attacher:
    """It adds companions to a source's records. What the layout itself says comes first."""

    def __init__(self, source: Source, tally: Tally) -> None:
        self._source, self._inventory, self._tally = source, source.inventory, tally
        self._is_remote = is_url(str(source.path))
        self._beside = source.inventory.companions
        self._names_in(str(source.root))

    def attach(self, records: Iterable[Record]) -> Iterator[Record]:
        """Most rows of a large manifest have none, and pass with one look-up."""
        beside, captions = self._beside, self._inventory.captions
        for record in records:
            origin = record.origin
            is_bare = type(origin) is MediaFile and not beside.get(
                origin.location.rpartition("/")[0], True
            )
            if is_bare and not captions:
                yield record
            elif isinstance(origin, _FOLDERS) or (type(origin) is MediaFile and not origin.place):
                place = origin.location, isinstance(origin, _FOLDERS)
                yield from self._rows_of(self._attached(record, *place), *place)
            else:
                yield record

    def _rows_of(self, record: Record, location: str, is_folder: bool) -> Iterable[Record]:
        folder, _, name = location.rpartition("/")
        beside = self._names_in(folder)
        for stem in _stems_of(name, is_folder):
            file = f"{folder}/{beside.get(stem + ROWS_SUFFIX)}"
            if stem + ROWS_SUFFIX in beside and file not in self._inventory.reserved:
                self._inventory.claimed.add(file)
                return records_of_rows(record, file, self._source.reader)
        return [record]

    def _attached(self, record: Record, location: str, is_folder: bool) -> Record:
        folder, _, name = location.rpartition("/")
        beside = self._names_in(folder)
        if not (beside or self._inventory.captions or is_folder):
            return record
        paths = (one and f"{folder}/{one}" for one in companions_of(name, beside, is_folder))
        text, json, sound = (None if one in self._inventory.reserved else one for one in paths)
        if is_folder and not sound and self._inventory.has(path_of(location), "audio.wav"):
            sound = f"{location}/audio.wav"
        if sound and not record.sound:
            record = record._replace(sound=MediaFile(sound))
        listed = self._inventory.captions.get(location)
        if not (text or json or listed):
            return record
        if self._inventory.tops:
            self._inventory.claimed.update(filter(None, (text, json)))
            self._source.annotations.extend(filter(None, [json]))
        is_still = is_image_name(name)
        read = partial(_read, record.read_details, bool(record.span), is_still, listed, text, json)
        return record._replace(read_details=read)

    def _names_in(self, folder: str) -> dict[str, str]:
        if folder in self._beside:
            return self._beside[folder]
        # A web server lists nothing, and a bucket that a row points to may list without end.
        is_listed = not is_http(folder) and (self._is_remote or not is_url(folder))
        is_listed |= bool(self._inventory.tops) and folder.startswith(str(self._source.path))
        files = self._inventory.files_like(path_of(folder or "/"), _SUFFIXES) if is_listed else []
        names = self._beside[folder] = by_key(files)
        if "captions.json" in names:
            self._read_captions(path_of(f"{folder}/{names['captions.json']}"))
        if (
            prompts := names.get("prompt.txt") or names.get("prompts.txt")
        ) and "videos.txt" in names:
            self._read_prompts(
                *(path_of(f"{folder}/{one}") for one in (names["videos.txt"], prompts))
            )
        return names

    def _read_captions(self, file: Path) -> None:
        """diffusion-pipe's, from file name to captions. The name is common, so it may be other."""
        if str(file) in self._inventory.reserved:
            return
        try:
            self._keep(as_object(self._source.reader.json(file), "it").items(), file)
        except Error as error:
            self._tally.add(f"Not read as captions: {{file}}. {error}", file)

    def _read_prompts(self, videos: Path, prompts: Path) -> None:
        """finetrainers keeps paths and captions in two files, line for line."""
        paths = self._source.reader.text(videos).rstrip().split("\n")
        captions = self._source.reader.text(prompts).removesuffix("\n").split("\n")
        if len(captions) < len(paths) or any(map(str.strip, captions[len(paths) :])):
            paths, captions = (list(filter(str.strip, lines)) for lines in (paths, captions))
        if len(captions) >= len(paths) and not any(map(str.strip, captions[len(paths) :])):
            pairs = zip(paths, map(str.strip, captions), strict=False)
            self._keep((pair for pair in pairs if pair[0].strip()), videos, prompts)
        elif self._source.is_folder or self._source.path == videos:
            raise Error(
                f"{videos} has {len(paths)} lines and {prompts.name} has {len(captions)}, so "
                "captions cannot be matched with videos. Give each video one line in both, or "
                "move one of the files away."
            )

    def _keep(self, pairs: Iterable[tuple[str, Any]], file: Path, *others: Path) -> None:
        finder = Finder(file.parent)
        for name, value in pairs:
            captions, match = value if isinstance(value, list) else [value], None
            with suppress(Error):
                places = cleaned(name), f"videos/{cleaned(name)}"
                match = next(
                    filter(None, (finder.find(one, VIDEO_SUFFIXES) for one in places)), None
                )
            if match and all(isinstance(one, str) for one in captions):
                self._inventory.captions.setdefault(joined(finder.root, match[0]), []).extend(
                    captions
                )
                self._inventory.claimed.update(map(str, (file, *others)))
            else:
                kind = "Not used, for lack of a video or a text: {listed caption}."
                self._tally.add(kind, f"{name[:200]} in {file}")


def _read(
    own: Any,
    is_span: bool,
    is_still: bool,
    listed: Any,
    text: str | None,
    json: str | None,
    reader: TextReader,
) -> Details:
    first: Details = own(reader)
    second = read_sidecar(path_of(json), reader) if json else Details()
    if is_span and isinstance(pop_key(dict(second.meta), "timestamp"), list):
        second = replace(second, caption="")  # Panda-70M's first caption is its first span's.
    label = second.label if first.label is None else first.label
    details = Details(first.caption, label, second.meta | first.meta, first.drafts + second.drafts)
    with about(json):
        check_distinct(details.drafts)
        details.fields = merged(second.fields, first.fields)
    with about(text):
        written = as_caption(reader.text(path_of(text)).strip(), "txt", {}) if text else ""
    if is_still and written and is_only_numbers(written):
        details.meta.setdefault("txt", written)
        written = ""
    listed = as_caption(
        listed[0] if listed and len(listed) == 1 else listed, "captions", details.meta
    )
    for name, caption in ("caption", second.caption), ("txt", written), ("captions", listed):
        details.caption = details.caption or caption
        if caption and caption != details.caption:
            details.meta.setdefault(name, caption)
    return details
