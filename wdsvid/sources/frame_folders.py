"""A folder of numbered images: frames, x and y flow, or both."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from wdsvid.errors import Error, MissingFileError, UsageError
from wdsvid.sources.names import NUMBERED_IMAGE
from wdsvid.sources.origins import MediaFile, Sequences
from wdsvid.storage.paths import Stamp, listing, path_of, read_file, stamp_or_blank

_FLOW_PREFIX = re.compile(r"(?:flow[_-]?|.*[_-](?=[xy][_-]$))?([xy])(?:[_-].*)?", re.IGNORECASE)
_SURELY_FLOW = re.compile(r"flow.*|[xy][_-]?", re.IGNORECASE)
_TEMPLATE = re.compile(r"([^{}%]*)(?:\{0?(?::\d*d?)?\}|%\d*d)([^{}%]*)")
LARGEST_IMAGE = 1 << 30
_IMAGES_COMPARED = 16

Series = dict[tuple[str, str], dict[int, str]]  # Names by number, by what is before and after it.


def check_template(template: str | None) -> None:
    if template is not None and not _TEMPLATE.fullmatch(template):
        raise UsageError(f"image_tmpl is {template!r}; give one such as img_{{:05d}}.jpg.")


def spot_checks(folder: str, names: Sequence[str]) -> Iterator[int]:
    """Checksums of a few of these images, for `Images.contents`."""
    for name in names[:: -max(1, len(names) // _IMAGES_COMPARED)]:
        yield zlib.crc32(MediaFile(f"{folder}/{name}").glimpse())


class FrameFolder(NamedTuple):
    """`base` is the number in the name of frame 0; by default, the lowest there is."""

    location: str
    template: str | None = None
    base: int | None = None

    def size(self) -> int:
        files = self._files_if_any()
        firsts = (f"{self.location}/{next(iter(names.values()))}" for names in files)
        return sum(stamp_or_blank(one).size * len(n) for one, n in zip(firsts, files, strict=True))

    def length(self) -> int:
        leading, base = self._leading(self._files())
        return max(leading) + 1 - base

    def glimpse(self) -> bytes:
        firsts = (next(iter(names.values())) for names in self._files_if_any())
        return b"".join(MediaFile(f"{self.location}/{name}").glimpse() for name in firsts)

    def contents(self) -> Iterator[object]:
        yield from (stamp.size for stamp in self.stamps())
        for names in self._files_if_any():
            yield from spot_checks(self.location, list(names.values()))

    def stamps(self) -> list[Stamp]:
        names = (name for names in self._files_if_any() for name in names.values())
        return [stamp_or_blank(f"{self.location}/{name}") for name in names]

    def sequences(self, frames: range | None) -> Sequences:
        files = self._files()
        leading, base = self._leading(files)
        frames = frames or range(max(leading) + 1 - base)
        sequences = {}
        for stream, names in files.items():
            # Flow may be numbered from 0 where its frames are numbered from 1, or the reverse.
            is_from_start = min(names) < 2 and (self.base is None or min(leading) < 2)
            first = frames.start + base + (min(names) - min(leading)) * is_from_start
            numbers = range(first, first + len(frames))
            present = list(takewhile(names.__contains__, numbers))
            if len(present) < len(numbers):
                missing = first + len(present)
                ends_early = stream != "rgb" and missing > max(names)
                if not ends_early or (
                    "rgb" not in files and len(present) < max(1, len(numbers) - 1)
                ):
                    raise Error(
                        f"{self}: image number {missing} of its {stream} frames is missing. "
                        "Restore it, or correct the range of frames."
                    )
            if present:
                sequences[stream] = self._read([names[number] for number in present])
        return sequences

    def __str__(self) -> str:
        return self.location

    def _leading(self, files: dict[str, dict[int, str]]) -> tuple[dict[int, str], int]:
        """The images that count the frames, and the number in the name of frame 0."""
        leading = files.get("rgb") or files["flow_x"]
        is_own = self.base is None or ("rgb" not in files and min(leading) < 2)
        return leading, min(leading) if is_own else self.base or 0

    def _read(self, names: list[str]) -> Iterator[tuple[str, bytes]]:
        folder = path_of(self.location)
        return ((name, read_file(folder / name, LARGEST_IMAGE)) for name in names)

    def _files_if_any(self) -> list[dict[int, str]]:
        try:
            return list(self._files().values())
        except Error:
            return []  # The worker will say what is wrong.

    def _files(self) -> dict[str, dict[int, str]]:
        """Each stream's file names, by number."""
        try:
            _, names = listing(path_of(self.location))
        except MissingFileError:
            raise Error(f"{self}: there is no such folder. Check the path.") from None
        series = _by_stream(self._series(names), self.template)
        for kinds in series.values():
            if len(kinds) > 1:
                a, b = (next(iter(one.values())) for one in kinds[:2])
                raise Error(
                    f"{self}: it has images like {a} and like {b}. Choose with --image-tmpl."
                )
        if not series or ("flow_x" in series) != ("flow_y" in series):
            raise Error(
                f"{self}: it has no numbered images such as {self.template or '00001.jpg'}, or x "
                "flow without y. Check the folder, or give --image-tmpl."
            )
        return {stream: series[stream][0] for stream in sorted(series)}

    def _series(self, names: list[str]) -> Series:
        chosen = self.template and _TEMPLATE.fullmatch(self.template)
        pattern = NUMBERED_IMAGE
        if chosen:  # Its tail may hold digits too.
            prefix, tail = re.escape(chosen[1]), re.escape(chosen[2])
            pattern = re.compile(rf"(?P<prefix>{prefix})(?P<number>\d{{1,9}})(?P<tail>(?i:{tail}))")
        series: Series = defaultdict(dict)
        for name in names:
            if match := pattern.fullmatch(name) or NUMBERED_IMAGE.fullmatch(name):
                numbered = series[match["prefix"], match["tail"].lower()]
                if numbered.setdefault(int(match["number"]), name) != name:
                    raise Error(f"{self}: two images have the number of {name}. Remove one.")
        return series


def _by_stream(series: Series, template: str | None) -> dict[str, list[dict[int, str]]]:
    chosen = template and _TEMPLATE.fullmatch(template)
    axes = {key: m[1].lower() for key in series if (m := _FLOW_PREFIX.fullmatch(key[0]))}
    has_plain = any(tail.rfind(".") == 0 for _, tail in series)
    streams = defaultdict(list)
    for (prefix, tail), names in series.items():
        axis = axes.get((prefix, tail))
        if chosen and (prefix, tail) == (chosen[1], chosen[2].lower()):
            streams["rgb"].append(names)
        elif has_plain and tail.rfind("."):
            continue  # Such as 00001_vis.jpg beside 00001.jpg.
        elif axis and (len(set(axes.values())) == 2 or _SURELY_FLOW.fullmatch(prefix)):
            streams[f"flow_{axis}"].append(names)  # Otherwise it is named after a video.
        elif not chosen:
            streams["rgb"].append(names)
    return streams
