"""The one rule by which a video gets the caption, annotations and sound that lie beside it."""

import posixpath
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

from wdsvid.errors import Error, about
from wdsvid.sources.frame_folders import FrameFolder
from wdsvid.sources.names import SOUND_SUFFIXES, cleaned, joined, without_suffix
from wdsvid.sources.origins import MediaFile
from wdsvid.sources.parsing.sidecar import check_distinct, read_sidecar
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.parsing.values import as_caption
from wdsvid.sources.record import Details, Record, Source
from wdsvid.storage.locations import is_http, is_url
from wdsvid.storage.paths import path_of

_ENDINGS = (".txt", ".caption.txt"), (".json", ".info.json"), SOUND_SUFFIXES
_SUFFIXES = (".txt", ".json", *SOUND_SUFFIXES)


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
    video = normalize("NFC", video)
    stems = [video] if is_folder else [posixpath.splitext(video)[0], video]
    keys = ((stem + ending for ending in endings for stem in stems) for endings in _ENDINGS)
    return Companions(*(next(filter(None, map(beside.get, its)), None) for its in keys))


class Attacher:
    """It adds companions to a source's records. What the layout itself says comes first."""

    def __init__(self, source: Source) -> None:
        self._source, self._inventory = source, source.inventory
        self._is_remote = is_url(str(source.path))
        self._beside = source.inventory.companions
        self._by_name: dict[str, dict[str, Any]] = {}  # Each folder's captions.json.
        self._by_line = self._read_prompts(source.root)

    def attach(self, record: Record) -> Record:
        origin = record.origin
        if not (type(origin) is FrameFolder or (type(origin) is MediaFile and not origin.place)):
            return record
        folder, _, name = origin.location.rpartition("/")
        beside = self._names_in(folder)
        is_folder = type(origin) is FrameFolder
        if not (beside or self._by_line or is_folder):
            return record
        paths = (one and f"{folder}/{one}" for one in companions_of(name, beside, is_folder))
        text, json, sound = (None if one in self._inventory.reserved else one for one in paths)
        if is_folder and not sound and self._inventory.has(path_of(origin.location), "audio.wav"):
            sound = f"{origin.location}/audio.wav"
        if sound and not record.sound:
            record = record._replace(sound=MediaFile(sound))
        listed = self._by_line.get(origin.location) or self._listed_caption(folder, name)
        if not (text or json or listed):
            return record
        if self._inventory.tops:
            self._inventory.claimed.update(filter(None, (text, json)))
        return record._replace(read_details=partial(_read, record.read_details, listed, text, json))

    def _names_in(self, folder: str) -> dict[str, str]:
        if folder in self._beside:
            return self._beside[folder]
        # A web server lists nothing, and a bucket that a row points to may list without end.
        is_listed = not is_http(folder) and (self._is_remote or not is_url(folder))
        is_listed |= bool(self._inventory.tops) and folder.startswith(str(self._source.path))
        files = self._inventory.folder(path_of(folder or "/"), False).files if is_listed else []
        return self._beside.setdefault(folder, by_key(files))

    def _listed_caption(self, folder: str, name: str) -> Any:
        file = f"{folder}/{self._beside[folder].get('captions.json')}"
        if "captions.json" not in self._beside[folder] or file in self._inventory.reserved:
            return None
        if folder not in self._by_name:
            content = self._source.reader.json(path_of(file))
            self._by_name[folder] = content if isinstance(content, dict) else {}
        caption = self._by_name[folder].get(name) or self._by_name[folder].get(without_suffix(name))
        if not isinstance(caption, str | list):
            return None
        self._inventory.claimed.add(file)
        return caption

    def _read_prompts(self, folder: Path) -> dict[str, str]:
        """finetrainers keeps paths and captions in two files, line for line."""
        names = self._names_in(str(folder))
        prompts = names.get("prompt.txt") or names.get("prompts.txt")
        if not (prompts and "videos.txt" in names):
            return {}
        files = folder / names["videos.txt"], folder / prompts
        paths, captions = (self._source.reader.text(one).rstrip().split("\n") for one in files)
        if len(paths) != len(captions):
            paths, captions = (list(filter(str.strip, lines)) for lines in (paths, captions))
        if len(paths) != len(captions):
            raise Error(
                f"{files[0]} has {len(paths)} lines and {prompts} has {len(captions)}, so captions "
                "cannot be matched with videos. Give each video one line in both."
            )
        self._inventory.reserved.update(map(str, files))
        with about(files[0]):
            pairs = zip(paths, map(str.strip, captions), strict=True)
            return {joined(str(folder), cleaned(one)): text for one, text in pairs if one.strip()}


def _read(own: Any, listed: Any, text: str | None, json: str | None, reader: TextReader) -> Details:
    first: Details = own(reader)
    second = read_sidecar(path_of(json), reader) if json else Details()
    label = second.label if first.label is None else first.label
    details = Details(first.caption, label, second.meta | first.meta, first.drafts + second.drafts)
    with about(json):
        check_distinct(details.drafts)
    with about(text):
        written = as_caption(reader.text(path_of(text)).strip(), "txt", {}) if text else ""
    listed = as_caption(listed, "captions", details.meta)
    for name, caption in ("caption", second.caption), ("txt", written), ("captions", listed):
        details.caption = details.caption or caption
        if caption and caption != details.caption:
            details.meta.setdefault(name, caption)
    return details
