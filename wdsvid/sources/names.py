"""What file names say, and finding a file that is named loosely."""

import posixpath
import re
from collections.abc import Sequence
from functools import cache
from itertools import repeat
from pathlib import Path
from unicodedata import normalize

from wdsvid.errors import Error
from wdsvid.storage.locations import is_url
from wdsvid.storage.paths import listing, path_of

VIDEO_SUFFIXES = (
    *(".mp4", ".3gp", ".asf", ".avi", ".dv", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov"),
    *(".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv"),
)
SOUND_SUFFIXES = (".wav", ".flac", ".m4a", ".mp3", ".aac", ".ogg", ".opus", ".aiff", ".aif")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
# Pickles are among them so that they are refused with the remedy.
ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors", ".pt", ".pth", ".pkl", ".pickle")
FIELD_SUFFIXES = (*VIDEO_SUFFIXES, *IMAGE_SUFFIXES, *ARRAY_SUFFIXES)
TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")
NUMBERED_IMAGE = re.compile(
    r"(?P<prefix>.*?)(?P<number>\d{1,9})(?P<tail>\D*?(?P<suffix>\.jpe?g|\.png))", re.IGNORECASE
)

_LONGEST_PATH = 16_384
_UNCLEAN = re.compile(r"[\\\0]|/[/.\s]")


def is_video_name(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_sound_name(name: str) -> bool:
    return name.lower().endswith(SOUND_SUFFIXES)


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if is_video_name(name) or is_sound_name(name) else name


def stem_of(name: str) -> str:
    """A sample's name as other files share it, be it a video, a sound or a still."""
    return name.rpartition(".")[0] if is_image_name(name) else without_suffix(name)


def name_below(path: Path, root: Path) -> str:
    return posixpath.relpath(path.as_posix(), root.as_posix())


def cleaned(written: str) -> str:
    """A path as a list gives it, in one spelling."""
    written = written.strip()
    if "\0" in written or not 0 < len(written) <= _LONGEST_PATH:
        raise Error(f"the path {written[:200]!r} is not a possible file name. Correct it.")
    return written if is_url(written) else posixpath.normpath(written.replace("\\", "/"))


def are_clean_videos(names: Sequence[str]) -> bool:
    """Only if all are relative paths of videos or stills that `cleaned` would leave as they are."""
    is_clean = not _UNCLEAN.search("/" + "/".join(names))
    return is_clean and all(map(str.endswith, names, repeat(VIDEO_SUFFIXES + IMAGE_SUFFIXES)))


def joined(root: str, name: str) -> str:
    return name if name.startswith("/") or is_url(name) else f"{root}/{name}"


class Finder:
    """Finds listed names below `root`. Lists leave out suffixes, or have them in another case."""

    def __init__(self, root: Path) -> None:
        self.root = str(root).rstrip("/")
        self._entries = cache(_entries)

    def find(
        self, name: str, suffixes: tuple[str, ...], folders: bool = True
    ) -> tuple[str, bool] | None:
        """Return the name as it is spelt on disk, and whether it is a folder."""
        above, _, last = name.rpartition("/")
        entries = self._entries(joined(self.root, name).rpartition("/")[0] or "/")
        for suffix in ("", *suffixes):
            entry = entries.get(last + suffix) or entries.get(_loosely(last + suffix))
            if entry and (not entry[1] or (folders and not suffix)):
                return f"{above}/{entry[0]}" if "/" in name else entry[0], entry[1]
        return None


def _loosely(name: str) -> str:
    stem, suffix = posixpath.splitext(normalize("NFC", name))
    return stem + suffix.lower()


def _entries(folder: str) -> dict[str, tuple[str, bool]]:
    try:
        folders, files = listing(path_of(folder))
    except Error:
        return {}
    exact = {name: (name, False) for name in files} | {name: (name, True) for name in folders}
    return {_loosely(name): entry for name, entry in exact.items()} | exact
