"""A mask as its bounding rectangle's bits."""

import zlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from wdsvid.errors import Error


class Mask(NamedTuple):
    left: int
    top: int
    width: int
    height: int
    bits: bytes  # Rows padded to whole bytes, compressed alone so that a clip inflates few.

    @property
    def box(self) -> tuple[int, int, int, int]:
        return self.left, self.top, self.left + self.width, self.top + self.height

    def pixels(self, rows: slice = slice(None)) -> NDArray[np.uint8]:
        """The pixels in these `rows` of the rectangle, as 0 and 1."""
        size = self.height * -(-self.width // 8)
        try:
            bits = zlib_ng.decompressobj().decompress(self.bits, size + 1)
        except zlib_ng.error:  # type: ignore[misc]
            bits = b""
        if len(bits) != size:
            raise Error("one of its masks is malformed. Copy the shard again, or pack it again.")
        packed = np.frombuffer(bits, np.uint8).reshape(self.height, -1)
        return np.unpackbits(packed[rows], axis=1, count=self.width)


def bounds(pixels: NDArray[np.generic]) -> tuple[slice, slice] | None:
    """The rows and columns that hold everything non-zero."""
    pixels = pixels.view(f"u{pixels.itemsize}")  # The maximum of these is far quicker than any().
    rows = np.flatnonzero(pixels.max(axis=1, initial=0))
    if not len(rows):
        return None
    columns = np.flatnonzero(pixels[rows[0] : rows[-1] + 1].max(axis=0))
    return slice(int(rows[0]), int(rows[-1]) + 1), slice(int(columns[0]), int(columns[-1]) + 1)


def encode_mask(pixels: NDArray[np.bool_], left: int = 0, top: int = 0) -> Mask | None:
    """Encode pixels whose corner lies at `left`, `top` of the frame. An empty mask gives None."""
    found = bounds(pixels)
    if found is None:
        return None
    rows, columns = found
    height, width = pixels[found].shape
    bits = zlib.compress(np.packbits(pixels[found], axis=1).tobytes())
    return Mask(left + columns.start, top + rows.start, width, height, bits)
