"""Reading one object's masks from image files, however they were saved."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from io import BytesIO
from pathlib import Path
from posixpath import dirname
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from wdsvid.annotations.by_frame import frames_of
from wdsvid.annotations.masks import Mask, bounds, encode_mask
from wdsvid.errors import Error, MissingFileError, about
from wdsvid.media.ingest.png import GreyPngReader
from wdsvid.storage.paths import path_of, read_file, stamp_or_blank

_LARGEST_FILE = 1 << 30
COLOUR = 1 << 24  # Marks a value as a colour, and not a level or a palette index.


@dataclass(frozen=True)
class MaskFiles:
    """Where an object's masks are, and how to tell it from other objects in the same images.

    With `exact`, only pixels equal to `object_id` count. Otherwise each file is known to be this
    object's, so it may also be a plain black-and-white image.
    """

    folder: Path
    rows: list[tuple[int, str]]  # Their names in it.
    object_id: int | None = None
    exact: bool = False
    other_ids: frozenset[int] = frozenset()
    _crcs: dict[str, int] = field(default_factory=dict)  # Of all the files, once they were read.

    def stamps(self) -> Iterator[object]:
        return ((frame, *stamp_or_blank(str(path))) for frame, path in self._paths())

    def contents(self) -> Iterator[object]:
        yield from frames_of(self.rows)
        if "all" not in self._crcs:
            files = (read_mask_file(path) for _, path in self._paths())
            self._crcs["all"] = reduce(lambda crc, data: zlib.crc32(data, crc), files, 0)
        yield self._crcs["all"]

    def folders(self) -> set[str]:
        return {str(path_of(str(self.folder / one))) for one in {dirname(n) for _, n in self.rows}}

    def _paths(self) -> Iterator[tuple[int, Path]]:
        return ((frame, self.folder / name) for frame, name in self.rows)

    def read(self, size: tuple[int, int], valid: NDArray[np.bool_]) -> Iterator[tuple[int, Mask]]:
        """Yield the masks that are not empty. In the `valid` frames the object should appear."""
        has_appeared, crc = False, 0
        stranger: Path | None = None
        reader, wanted = GreyPngReader(), self.object_id if self.exact else None
        for frame, path in self._paths():
            with about(f"mask {path}"):
                crc = zlib.crc32(data := read_mask_file(path), crc)
                values, is_grey = read_values(data, size, wanted, reader)
                if (found := bounds(values)) is None:
                    continue
                chosen = self._choose(
                    values[found].astype(values.dtype.newbyteorder("=")), is_grey, valid[frame]
                )
            if mask := encode_mask(chosen, found[1].start, found[0].start):
                has_appeared = True
                yield frame, mask
            stranger = stranger or path
        self._crcs["all"] = crc
        if self.exact and stranger and not has_appeared:
            raise Error(
                f"mask {stranger} and the rest of its track have no pixel of value "
                f"{_shown(self.object_id or 0)}. Correct mask_id, or leave it out for "
                "black-and-white masks."
            )

    def _choose(self, values: NDArray[Any], is_grey: bool, is_valid: bool) -> NDArray[Any]:
        if self.exact:
            return np.asarray(values == self.object_id)
        filled: NDArray[np.bool_] = values != 0
        top = int(values.max())
        is_single = np.count_nonzero(values == top) == np.count_nonzero(filled)
        ids = [top] if is_single else np.unique(values[filled]).tolist()
        if is_grey and len(ids) > 2 and is_shaded(values, filled & (values != top)):
            return filled
        if self.object_id in ids:
            return np.asarray(values == self.object_id)
        is_anothers = self.other_ids.issuperset(ids)
        if is_anothers and not is_valid:
            return np.zeros_like(filled)
        if len(ids) == 1 and (top == 1 or not is_anothers):  # 1 is also how "true" is saved.
            return filled
        listed = ", ".join(map(_shown, ids[:8]))
        if self.object_id is None:
            raise Error(
                f"it holds several objects (values {listed}). Say which is meant, with mask_id in "
                "the track."
            )
        raise Error(f"it holds objects {listed}, but not {self.object_id}. Correct the object ids.")


def is_shaded(values: NDArray[Any], among: NDArray[np.bool_]) -> bool:
    """Objects are flat areas of one value. Soft edges are slopes."""
    corner = values[:-1, :-1]
    is_flat = (corner == values[1:, :-1]) & (corner == values[:-1, 1:])
    return bool(2 * np.count_nonzero(is_flat & among[:-1, :-1]) < np.count_nonzero(among))


def _shown(value: int) -> str:
    return str(list((value - COLOUR).to_bytes(3, "big")) if value >> 24 == 1 else value)


def read_mask_file(path: Path) -> bytes:
    try:
        return read_file(path, _LARGEST_FILE)
    except MissingFileError:
        raise Error("the file is missing. Restore it, or stop listing its frame.") from None


def read_values(
    data: bytes, size: tuple[int, int] | None, wanted: int | None, reader: GreyPngReader
) -> tuple[NDArray[Any], bool]:
    """Return a number for each pixel, 0 being background, and whether they are grey levels."""
    try:
        with Image.open(BytesIO(data), formats=("PNG",)) as image:
            if size and image.size != size:
                raise Error(
                    f"it is {image.width}x{image.height} but the upright video is "
                    f"{size[0]}x{size[1]}. Make the masks from this video, at its size."
                )
            if image.mode in ("RGB", "RGBA") and ";16" in str(image.tile[0][3]):
                raise Error("it is 16-bit colour, which would lose ids. Save it as 16-bit grey.")
            is_plain = image.tile[0][3] in ("L", "I;16B") and "transparency" not in image.info
            if is_plain and (values := reader.read(data)) is not None:
                return values, True
            return _values(image, wanted)
    except UnidentifiedImageError:
        raise Error("it is not a PNG. Save masks as PNG, which is lossless.") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise Error(f"it cannot be read ({error}). Save it again.") from error


def _values(image: Image.Image, wanted: int | None) -> tuple[NDArray[Any], bool]:
    if image.mode == "P" and _indices_are_ids(image, wanted):
        return np.asarray(image), False
    if image.mode == "1":
        return (np.asarray(image) != 0) * np.uint8(255 if wanted == 255 else 1), False
    if image.mode.startswith("I") or (image.mode == "L" and "transparency" not in image.info):
        return np.asarray(image), True

    red, green, blue, alpha = (np.asarray(band) for band in image.convert("RGBA").split())
    is_grey = np.array_equal(red, green) and np.array_equal(red, blue)
    values = red if is_grey else colour_value(red.astype(int), green.astype(int), blue.astype(int))
    if not alpha.all():
        values = np.where(alpha, values, 0)
        if not values.any():  # A black shape on a transparent ground.
            return alpha, True
    return values, is_grey


def _indices_are_ids(image: Image.Image, wanted: int | None) -> bool:
    """They are, unless a colour is wanted or an optimiser moved the background from index 0."""
    if wanted is not None:
        return wanted < COLOUR
    swatch = image.crop((0, 0, 256, 1))
    swatch.frombytes(bytes(range(256)))
    colours = np.asarray(swatch.convert("RGBA"))[0]
    is_clear = colours[:, 3] == 0
    is_background = is_clear if is_clear.any() else colours[:, :3].max(axis=1) == 0
    return bool(is_background[0] or not is_background[np.flatnonzero(image.histogram())].any())


def colour_value(red: Any, green: Any, blue: Any) -> NDArray[Any]:
    """A number for each colour. A grey's is its level, as if the image had been saved as grey."""
    packed = COLOUR | red << 16 | green << 8 | blue
    return np.asarray(np.where((red == green) & (red == blue), red, packed))
