"""YUV to RGB, written straight into an array.

PyAV converts only into frames of its own, and copying from those doubles the cost. So this calls
the swscale library that PyAV has loaded, through functions that take no FFmpeg structures.
"""

import ctypes
import weakref
from ctypes import c_int, c_void_p
from functools import cache, lru_cache
from threading import get_ident

import av
import numpy as np
from av.video import reformatter
from av.video.reformatter import ColorRange, Interpolation
from numpy.typing import NDArray

from wdsvid.errors import Error

Box = tuple[int, int, int, int]  # Left, top, width and height.
Size = tuple[int, int]

# swscale converts these on a fast path, pixel by pixel, so cropping first changes nothing.
FAST_FORMATS = {"yuv420p", "yuv422p", "yuvj420p", "yuvj422p"}
FAST_COLUMNS = 16  # It works on this many at once: other widths are overrun or left unfinished.

_MATRICES = {1, 2, 4, 5, 6, 7, 9}  # Those that swscale numbers as FFmpeg's frames do.
_UNCHANGED = 0, 1 << 16, 1 << 16  # Brightness, contrast and saturation.
_Pointers, _Strides = c_void_p * 4, c_int * 4
_SIGNATURES = {
    "av_get_pix_fmt": (c_int, [ctypes.c_char_p]),
    "sws_getContext": (c_void_p, [c_int] * 7 + [c_void_p] * 3),
    "sws_getCoefficients": (c_void_p, [c_int]),
    "sws_setColorspaceDetails": (c_int, [c_void_p, c_void_p, c_int, c_void_p] + [c_int] * 4),
    "sws_scale": (c_int, [c_void_p] * 3 + [c_int] * 2 + [c_void_p] * 2),
    "sws_freeContext": (None, [c_void_p]),
}


@cache
def _library() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL(reformatter.__file__)  # Its dependencies are searched too.
        for name, (result, arguments) in _SIGNATURES.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError):
        return None
    return library


def can_convert(pixel_format: str, matrix: int, box: Box) -> bool:
    """Whether the fast path gives exactly this rectangle, and writes nothing else."""
    left, top, width, height = box
    remainders = left % 2, top % _rows_per_chroma(pixel_format), width % FAST_COLUMNS, height % 2
    is_fast = pixel_format in FAST_FORMATS and matrix in _MATRICES and not any(remainders)
    return is_fast and _library() is not None


class _Context:
    """It takes as long to make as a small frame takes to convert, so each `thread` keeps some."""

    def __init__(
        self, thread: int, formats: tuple[str, str], size: Size, matrix: int, is_full: bool
    ) -> None:
        library = _library()
        assert library
        source, target = (library.av_get_pix_fmt(name.encode()) for name in formats)
        flags, self.scale = int(Interpolation.BILINEAR), library.sws_scale
        self.address = library.sws_getContext(*size, source, *size, target, flags, None, None, None)
        if not self.address:
            raise MemoryError
        weakref.finalize(self, library.sws_freeContext, self.address).atexit = False
        table = library.sws_getCoefficients(matrix)
        library.sws_setColorspaceDetails(self.address, table, is_full, table, True, *_UNCHANGED)
        self.output = ctypes.c_char * (3 * size[0] * size[1])


_context = lru_cache(maxsize=64)(_Context)


class Converter:
    """Converts one rectangle of frames that all have the format, size and colours of the first."""

    def __init__(self, frame: av.VideoFrame, box: Box, packed: bool) -> None:
        left, top, width, self._height = box
        source, matrix = frame.format.name, frame.colorspace
        is_inside = 0 <= left <= frame.width - width and 0 <= top <= frame.height - self._height
        if not (is_inside and can_convert(source, matrix, box)):
            raise ValueError(f"{box} of {frame!r} is not for the fast path")
        is_full = frame.color_range == ColorRange.JPEG or source.startswith("yuvj")
        formats = source, "rgb24" if packed else "gbrp"
        self._context = _context(get_ident(), formats, (width, self._height), matrix, is_full)
        self._corners = left, top, left // 2, top // _rows_per_chroma(source)
        area = width * self._height
        self._shape = (self._height, width, 3) if packed else (3, self._height, width)
        self._offsets = (0,) if packed else (area, 2 * area, 0)  # Green, blue, red.
        self._strides = _Strides(3 * width) if packed else _Strides(width, width, width)

    def convert(self, frame: av.VideoFrame, out: NDArray[np.uint8]) -> None:
        if (out.shape, out.itemsize) != (self._shape, 1):
            raise ValueError(f"{out.dtype} of {out.shape} is not uint8 of {self._shape}")
        context = self._context
        # from_buffer refuses an array that is read-only or not contiguous.
        address = ctypes.addressof(context.output.from_buffer(out.data))
        left, top, chroma_left, chroma_top = self._corners
        y, u, v = frame.planes
        strides = y.line_size, u.line_size, v.line_size
        planes = _Pointers(
            y.buffer_ptr + top * strides[0] + left,
            u.buffer_ptr + chroma_top * strides[1] + chroma_left,
            v.buffer_ptr + chroma_top * strides[2] + chroma_left,
        )
        targets = _Pointers(*[address + offset for offset in self._offsets])
        rows = context.scale(
            context.address, planes, _Strides(*strides), 0, self._height, targets, self._strides
        )
        if rows != self._height:
            raise Error(f"swscale converted {rows} of {self._height} rows. Install PyAV's wheel.")


def _rows_per_chroma(pixel_format: str) -> int:
    return 2 if "420" in pixel_format else 1
