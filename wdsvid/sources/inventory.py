"""The files of a pack's sources: listed once, claimed by layouts, and named if nothing does."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from wdsvid.errors import Error, UsageError
from wdsvid.shards.format.field_lookup import FIELDS_FOLDER
from wdsvid.sources.field_options import FieldOption
from wdsvid.sources.names import NUMBERED_IMAGE, TAR_SUFFIXES, VIDEO_SUFFIXES, is_image_name
from wdsvid.sources.tally import Tally
from wdsvid.storage.locations import is_url
from wdsvid.storage.paths import listing, path_of

_MOST_KINDS = 20
_OUTPUT = re.compile(r"shard-\d+\..*|wdsvid.*\.json|README\.md")
_HINTS = {
    **dict.fromkeys(VIDEO_SUFFIXES, " --layout folder packs videos wherever they are."),
    **dict.fromkeys(TAR_SUFFIXES, " Give tars by name, or use --layout webdataset."),
    **dict.fromkeys(
        (".jpg", ".jpeg"),
        " Give frame folders by themselves, and flow with --flow. --images packs stills.",
    ),
    **dict.fromkeys((".npy", ".npz", ".safetensors"), " --field packs arrays."),
}


class Folder(NamedTuple):
    """Numbered images, of which there may be millions, are only counted."""

    subfolders: list[str]
    files: list[str]
    images: Tally  # By suffix.

    @property
    def has_frames(self) -> bool:
        """PNGs alone are not taken for frames unless they are asked for: they are often masks."""
        return sum(count for suffix, (count, _) in self.images.items() if suffix != ".png") > 1


def unused(suffix: str, noun: str = "file") -> str:
    """The kind under which such files are tallied."""
    hint = _HINTS.get(suffix, "") if noun == "file" else ""
    return "Not used: {" + f"{suffix.replace('}', '') or 'other'} {noun}" + "}." + hint


class Inventory:
    def __init__(self, output: str = "", fields: Sequence[FieldOption] = ()) -> None:
        self.output = output  # It may lie in a source.
        self.tops: list[Path] = []  # The sources that are folders.
        self.unreadable: dict[Path, Error] = {}
        self.reserved: set[str] = set()  # A layout's own files and trees. They are no companions.
        self.claimed: set[str] = set()  # Files, and folders for their numbered images.
        self.companions: dict[str, dict[str, str]] = {}  # What could be one, by folder.
        self.captions: dict[str, list[str]] = {}  # From files that list them, by video.
        self.own_fields: set[str] = set()  # Those of `--field` that a layout fills, as by a column.
        self._endings = [one for one in fields if one.is_ending]
        self._field_folders = [path_of(one.where) for one in fields if not one.is_ending]
        self._folders: dict[Path, Folder] = {}

    def is_field(self, location: str, top: Path) -> bool:
        """Whether `--field` takes this file or folder of the source `top`."""
        return any(one.ends(location) for one in self._endings) or any(
            f"{location}/".startswith(f"{one}/") and top in one.parents
            for one in self._field_folders
        )

    def names_in(self, path: Path) -> list[str]:
        """Its files with its numbered images, for which it is listed again."""
        return listing(path)[1]

    def folder(self, path: Path, keep: bool = True) -> Folder:
        """One that cannot be listed is empty."""
        if path in self._folders:
            return self._folders[path]
        found = Folder([], [], Tally())
        try:
            found.subfolders[:], names = listing(path)
        except UsageError:
            raise
        except Error as error:
            names = []
            if keep:
                self.unreadable[path] = error
        images = [*filter(None, (NUMBERED_IMAGE.fullmatch(n) for n in names if n[-1] in "gG"))]
        frames = [one for one in images if one["tail"] == one["suffix"]]
        if not (frames or found.subfolders):  # 000001_left.jpg is a frame, and v1_thumb.jpg is not.
            frames = [one for one in images if len(one["number"]) > 2]
        for frame in frames:
            found.images.add(frame["suffix"].lower(), frame.string)
        found.files[:] = filterfalse({one.string for one in frames}.__contains__, names)
        if keep:
            self._folders[path] = found
        return found

    def files_like(self, path: Path, suffixes: tuple[str, ...]) -> list[str]:
        """The folder's files, or none if none has such a suffix. That is usual, and quick."""
        if path not in self._folders and not is_url(str(path)):
            with suppress(OSError, ValueError):
                names = "/".join([*os.listdir(path), ""]).lower()  # noqa: PTH208
                if not any(f"{suffix}/" in names for suffix in suffixes):
                    return []
        return self.folder(path, keep=False).files

    def has(self, folder: Path, name: str) -> bool:
        known = self._folders.get(folder)
        try:
            return name in known.files if known else (folder / name).is_file()
        except OSError:  # Whoever reads the folder says what is wrong with it.
            return False

    def walk(self, top: Path) -> Iterator[tuple[Path, Folder]]:
        """In sorted order, following each link once, and around reserved trees."""
        visited, waiting = set(), [top]
        while waiting:
            path = waiting.pop()
            real = str(path) if is_url(str(path)) else os.path.realpath(path)
            if real not in visited and str(path) not in self.reserved:
                visited.add(real)
                yield path, (folder := self.folder(path))
                waiting += [path / name for name in reversed(folder.subfolders)]

    def unclaimed(self) -> tuple[Tally, Tally]:
        """By kind; and PNGs by folder, as only a worker learns which of those are masks."""
        kinds, pngs = Tally(), Tally()
        outputs = self.output, f"{self.output}/{FIELDS_FOLDER}"
        singly = {one.rpartition("/")[0] for one in self.claimed if is_image_name(one)}
        for path, folder in dict(one for top in self.tops for one in self.walk(top)).items():
            left = Tally({} if str(path) in self.claimed else folder.images)
            names = folder.files
            if left and str(path) in singly:  # Some of its numbered images are stills or fields.
                left, names = Tally(), self.names_in(path)
            for name in names:
                location = f"{path}/{name}"
                if str(path) in outputs and _OUTPUT.fullmatch(name):
                    continue
                if not (name[0] == "." or location in self.claimed or location in self.reserved):
                    left.add(posixpath.splitext(name)[1].lower(), name)
            for suffix, (count, name) in left.items():
                if suffix == ".png":
                    pngs.add(str(path), path / name, count)
                    continue
                is_listed = len(kinds) < _MOST_KINDS or suffix in _HINTS or unused(suffix) in kinds
                kinds.add(unused(suffix if is_listed else ""), path / name, count)
            if path in self.unreadable and str(path) not in self.claimed:
                kinds.add("Could not be read: {folder}.", path)
        return kinds, pngs
