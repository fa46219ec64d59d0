"""A video as the image files that a layout lists, whose numbers may have gaps."""

import posixpath
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from math import gcd
from pathlib import Path
from typing import Any, NamedTuple

from wdsvid.errors import Error, MissingFileError
from wdsvid.sources.frame_folders import LARGEST_IMAGE, spot_checks
from wdsvid.sources.inventory import Inventory
from wdsvid.sources.names import NUMBERED_IMAGE
from wdsvid.sources.origins import MediaFile, Sequences
from wdsvid.sources.parsing.values import as_number, wrong
from wdsvid.sources.tally import Tally
from wdsvid.storage.paths import Stamp, path_of, read_file, stamp_or_blank

_LONGEST_STEP = 30  # Numbers further apart are more likely milliseconds than frames.


class ListedFrames(NamedTuple):
    location: str
    names: tuple[str, ...]
    fps: Fraction | None = None  # Of these images, if the layout knows it.
    step: int = 1  # Otherwise they are every so many frames, at `--source-fps`.

    def size(self) -> int:
        return self._file(self.names[0]).size() * len(self.names)

    def length(self) -> int:
        return len(self.names)

    def glimpse(self) -> bytes:
        return self._file(self.names[0]).glimpse()

    def contents(self) -> Iterator[object]:
        yield from (stamp.size for stamp in self.stamps())
        yield from spot_checks(self.location, self.names)

    def stamps(self) -> list[Stamp]:
        return [stamp_or_blank(f"{self.location}/{name}") for name in self.names]

    def sequences(self, frames: range | None) -> Sequences:
        names = self.names[frames.start : frames.stop] if frames else self.names
        return {"rgb": ((name, self._read(name)) for name in names)}

    def __str__(self) -> str:
        return self.location

    def _file(self, name: str) -> MediaFile:
        return MediaFile(f"{self.location}/{name}")

    def _read(self, name: str) -> bytes:
        try:
            return read_file(path_of(f"{self.location}/{name}"), LARGEST_IMAGE)
        except MissingFileError:
            raise Error(f"its frame {name} is missing. Restore it.") from None


def listed_frames(
    folder: Path, names: Sequence[str], fps: Fraction | None, tally: Tally
) -> ListedFrames:
    shared = posixpath.commonpath([posixpath.dirname(name) for name in names])
    names = [name[len(shared) :].lstrip("/") for name in names]
    matches = [NUMBERED_IMAGE.fullmatch(name) for name in names]
    numbers = [int(one["number"]) for one in matches if one] if all(matches) else []
    step = gcd(*(later - number for number, later in pairwise(numbers)))
    step = step if not fps and 1 < step <= _LONGEST_STEP else 1
    if step > 1:
        kind = f"Numbered in steps of {step}, and so timed at --source-fps / {step}: {{video}}."
        tally.add(kind, folder / shared)
    return ListedFrames(str(folder / shared), tuple(names), fps, step)


def numbered_images(folder: Path, inventory: Inventory, only_png: bool = False) -> dict[int, str]:
    """Their names by number, in order. Where there are JPEGs, PNGs are no frames."""
    names = (name for name in inventory.names_in(folder) if name[0] != ".")
    matches = [one for one in map(NUMBERED_IMAGE.fullmatch, names) if one]
    pngs = [one for one in matches if one["suffix"].lower() == ".png"]
    others = [one for one in matches if one["suffix"].lower() != ".png"]
    found: dict[int, str] = {}
    for match in pngs if only_png else others or pngs:
        if (first := found.setdefault(int(match["number"]), match.string)) != match.string:
            raise Error(f"{folder}: {first} and {match.string} have the same number. Remove one.")
    return dict(sorted(found.items()))


def as_fps(value: Any, what: str) -> Fraction | None:
    """Converters write 0 or -1 where they do not know it."""
    if value in (None, "") or (number := as_number(value, what)) <= 0:
        return None
    if not 0.001 <= number <= 1000:
        raise wrong(what, value, "a frame rate")
    return Fraction(number).limit_denominator(1001)
