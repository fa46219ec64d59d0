"""A folder of numbered images: frames, x and y flow, or both."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from wdsvid.errors import Error, MissingFileError, UsageError
from wdsvid.sources.origins import MediaFile, Sequences
from wdsvid.storage.paths import Stamp, listing, path_of, read_file, stamp_or_blank

_NUMBERED = re.compile(r"(.*?)(\d{1,9})(\.(?:jpe?g|png))", re.IGNORECASE)
_FLOW_PREFIX = re.compile(r"(?:flow[_-]?|.*[_-](?=[xy][_-]$))?([xy])(?:[_-].*)?", re.IGNORECASE)
_TEMPLATE = re.compile(r"([^{}%]*)(?:\{0?(?::\d*d?)?\}|%\d*d)([^{}%]*)")
_LARGEST_IMAGE = 1 << 30
_IMAGES_COMPARED = 16


def check_template(template: str | None) -> None:
    if template is not None and not _TEMPLATE.fullmatch(template):
        raise UsageError(f"image_tmpl is {template!r}; give one such as img_{{:05d}}.jpg.")


def has_frames(names: list[str]) -> bool:
    """PNGs alone are not taken for frames unless they are asked for: they are often masks."""
    matches = filter(None, map(_NUMBERED.fullmatch, names))
    return sum(match[3].lower() != ".png" for match in matches) > 1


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
        files = self._files()
        leading = files.get("rgb") or files["flow_x"]
        return max(leading) + 1 - (min(leading) if self.base is None else self.base)

    def glimpse(self) -> bytes:
        firsts = (next(iter(names.values())) for names in self._files_if_any())
        return b"".join(MediaFile(f"{self.location}/{name}").glimpse() for name in firsts)

    def contents(self) -> Iterator[object]:
        yield from (stamp.size for stamp in self.stamps())
        for names in (list(one.values()) for one in self._files_if_any()):
            for name in names[:: -max(1, len(names) // _IMAGES_COMPARED)]:
                yield zlib.crc32(MediaFile(f"{self.location}/{name}").glimpse())

    def stamps(self) -> list[Stamp]:
        names = (name for names in self._files_if_any() for name in names.values())
        return [stamp_or_blank(f"{self.location}/{name}") for name in names]

    def sequences(self, frames: range | None) -> Sequences:
        files = self._files()
        leading = files.get("rgb") or files["flow_x"]
        base = min(leading) if self.base is None else self.base
        frames = frames or range(max(leading) + 1 - base)
        sequences = {}
        for stream, names in files.items():
            # Flow may be numbered from 0 where its frames are numbered from 1, or the reverse.
            first = frames.start + (min(names) if self.base is None and min(names) < 2 else base)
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

    def _read(self, names: list[str]) -> Iterator[tuple[str, bytes]]:
        folder = path_of(self.location)
        return ((name, read_file(folder / name, _LARGEST_IMAGE)) for name in names)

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
        wanted = self.template and _TEMPLATE.fullmatch(self.template)
        series: dict[str, dict[tuple[str, str], dict[int, str]]] = defaultdict(dict)
        for name in names:
            if not (match := _NUMBERED.fullmatch(name)):
                continue
            prefix, suffix = match[1], match[3].lower()
            flow = _FLOW_PREFIX.fullmatch(prefix)
            if wanted and (prefix, suffix) == (wanted[1], wanted[2].lower()):
                flow = None
            elif wanted and not flow:
                continue
            stream = f"flow_{flow[1].lower()}" if flow else "rgb"
            numbered = series[stream].setdefault((prefix, suffix), {})
            if numbered.setdefault(int(match[2]), name) != name:
                raise Error(f"{self}: two images have the number of {name}. Remove one.")
        for kinds in series.values():
            if len(kinds) > 1:
                a, b = (next(iter(one.values())) for one in list(kinds.values())[:2])
                raise Error(
                    f"{self}: it has images like {a} and like {b}. Choose with --image-tmpl."
                )
        if not series or ("flow_x" in series) != ("flow_y" in series):
            raise Error(
                f"{self}: it has no numbered images such as {self.template or '00001.jpg'}, or x "
                "flow without y. Check the folder, or give --image-tmpl."
            )
        return {stream: next(iter(series[stream].values())) for stream in sorted(series)}
