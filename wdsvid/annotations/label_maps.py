"""Reading all objects at once from PNGs in which a pixel's value is its object."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from wdsvid import watchdog
from wdsvid.annotations.drafts import ReadyMasks
from wdsvid.annotations.mask_files import COLOUR, is_shaded, read_mask_file, read_values
from wdsvid.annotations.masks import Mask, bounds, encode_mask
from wdsvid.errors import Error, about
from wdsvid.media.ingest.png import GreyPngReader

_VOID = 255


def objects_in(folder: Path, rows: list[tuple[int, str]]) -> dict[int, ReadyMasks]:
    """By value, without the void. Each file is decoded once, however many objects it has."""
    masks: dict[int, list[tuple[int, Mask | None]]] = defaultdict(list)
    reader, size, are_grey = GreyPngReader(), (0, 0), True
    for place, (frame, name) in enumerate(rows):
        watchdog.note_progress()
        with about(f"mask {folder / name}"):
            values, is_grey = read_values(read_mask_file(folder / name), None, 1, reader)
            height, width = values.shape
            if place and size != (width, height):
                raise Error(
                    f"it is {width}x{height}, and {rows[0][1]} is {size[0]}x{size[1]}. Make all "
                    "masks at the video's size."
                )
            size = width, height
            if (found := bounds(values)) is None:
                continue
            values = values[found].astype(values.dtype.newbyteorder("="))
            are_grey &= is_grey
            if (top := values.max()) >= COLOUR:
                raise Error("it has colours, and no palette. Save the objects' numbers in it.")
            numbers = (np.flatnonzero(np.bincount(values.ravel())[1:]) + 1).tolist()
            if is_grey and len(numbers) > 2 and is_shaded(values, (values > 0) & (values < top)):
                raise Error("it has soft edges, whose greys would be objects. Threshold it.")
        for number in numbers:
            mask = encode_mask(values == number, found[1].start, found[0].start)
            masks[number].append((frame, mask))
    if are_grey and masks.keys() == {_VOID}:  # White on black, as in DAVIS 2016.
        return {1: ReadyMasks(masks[_VOID], size, _VOID)}
    return {n: ReadyMasks(masks[n], size, n) for n in sorted(masks) if n != _VOID}
