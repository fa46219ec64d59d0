"""The values of `sample["fields"]`: handles that read just what they are asked for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import prod
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray
from zlib_ng.zlib_ng import crc32  # Ten times as fast as zlib's, which would halve the rate.

from wdsvid.errors import Error, about
from wdsvid.media.buffers import allocate
from wdsvid.media.read.decode import take
from wdsvid.media.read.native import NativeCanvas
from wdsvid.media.read.render import Canvas, render
from wdsvid.media.read.strips import Strip
from wdsvid.media.streams import Media, Rows, VideoStream
from wdsvid.shards.format.blocks import RESTORE
from wdsvid.storage.ranges import Bytes, distrust, expect, read_into

Numbers = NDArray[np.int64]

_LARGEST_GAP = 4  # Chunks. Reading through a smaller gap is cheaper than another request.


@dataclass(frozen=True, eq=False, repr=False)
class StoredVideo:
    """A video whose frame n belongs to the sample's frame n, or an image, which is one frame."""

    media: Media
    channels: int
    dtype: np.dtype[Any]
    interpolation: Literal["bilinear", "nearest"]
    is_image: bool
    aligned: bool  # Whether it follows the sample's crops and flips.
    bit_depth: int = 16  # The most that its values have.

    @property
    def is_ordinary(self) -> bool:
        """Whether it is a picture to look at, so that its exact values do not matter."""
        return (self.channels, self.dtype.itemsize, self.interpolation) == (3, 1, "bilinear")

    def __len__(self) -> int:
        return len(self.media.video.frames)

    def canvas(self, indices: Numbers, strips: tuple[Strip, Strip]) -> Canvas | NativeCanvas:
        """For `render`. It draws each frame as (C, H, W) of `dtype`."""
        picture = self.media.video.picture
        if self.is_ordinary:
            return Canvas(picture, indices, strips, layout="planar")
        return NativeCanvas(
            picture, indices, strips, (self.channels, self.dtype), self.interpolation
        )

    def frames(self, indices: slice | Sequence[int] | NDArray[Any] | None = None) -> NDArray[Any]:
        """Decode the given frames, or all, upright and as (T, H, W, C)."""
        numbers = np.arange(len(self))
        numbers = numbers if indices is None else np.ravel(numbers[indices])
        width, height = self.media.video.picture.upright_size
        out = np.zeros((len(numbers), self.channels, height, width), self.dtype)
        if len(numbers):
            strips = _whole(width, len(numbers)), _whole(height, len(numbers))
            with about(self.media.name):
                render(self.media.video, self.canvas(numbers, strips), out)
        return np.ascontiguousarray(np.moveaxis(out, 1, -1))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.frames(), dtype)

    def __repr__(self) -> str:
        width, height = self.media.video.picture.upright_size
        kind = "image" if self.is_image else "video"
        return f"<{kind} field: {(len(self), height, width, self.channels)} {self.dtype}>"


def _whole(size: int, count: int) -> Strip:
    zeros = np.zeros(count, np.int64)
    return Strip(0, size, size, False, size, zeros, zeros, zeros + size)


@dataclass(frozen=True)
class RecordedClip:
    """The decoded clip that an array was computed from."""

    frame_indices: list[Any]  # A list for each clip, if there were several.
    transform: list[list[list[float]]]  # The first two rows, for all frames or for each.
    size: list[int]  # Width and height.
    shape: list[int]  # The height, width and frames of its bucket, or else its own.
    rate: float | None  # Frames a second, if the frames were chosen by that.

    @property
    def matrices(self) -> NDArray[np.float64]:
        return np.array([[*rows, [0, 0, 1]] for rows in self.transform], np.float64)


@dataclass(frozen=True, eq=False, repr=False)
class StoredArray:
    """An array whose rows are its first axis. NumPy has no bfloat16, so that is held as uint16."""

    name: str  # By which errors refer to it.
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_bfloat16: bool
    per_frame: bool
    rate: Fraction | None  # Rows a second.
    start: Fraction  # When row 0 begins, in seconds from the sample's first frame.
    data: Bytes  # A safetensors file,
    offset: int  # where its values begin,
    chunk_bytes: int
    crcs: Rows  # and the checksum of each chunk of it.
    timeline: VideoStream  # The sample's frames.
    frame_rows: Rows | None = None  # Each frame's row, if re-timing has made its time mislead.
    clip: RecordedClip | None = None
    crc: int | None = None  # Of the whole file.

    def rows_of(self, frames: Numbers) -> Numbers:
        """The row of each of these frames of the sample. Only for an array with a time axis."""
        if self.rate is None or not len(frames):
            return frames
        distinct, positions = np.unique(frames, return_inverse=True)
        with about(self.name):
            if self.frame_rows is None:
                rows = rows_at(self.timeline, distinct, self.rate, self.start)
            else:
                rows = take(self.frame_rows, distinct)["row"]
        clipped: Numbers = rows.clip(0, self.shape[0] - 1)[positions]
        return clipped

    def prefetch(self, rows: Numbers | None = None) -> None:
        """Fetch what `read` will read."""
        with about(self.name):
            if rows is None and self._is_read_at_once:
                return expect(self.data)
            for _, chunks in self._runs(self._distinct(rows)):
                self.crcs[chunks.start : chunks.stop]
                self.data.prefetch(*self._extent(chunks))

    def read(self, rows: Numbers | None = None) -> NDArray[Any]:
        """The stored bits of these rows, in the shape that `rows` has; or of the whole array."""
        if rows is None and self._is_read_at_once:
            return self._whole()
        distinct, done = self._distinct(rows), 0
        size = self._row_bytes
        out = np.empty((len(distinct), size), np.uint8)
        with about(self.name):
            for run, chunks in self._runs(distinct):
                first = self.offset + int(run[0]) * size - chunks.start * self.chunk_bytes
                count = int(run[-1] - run[0]) + 1
                between = np.frombuffer(self._checked(chunks), np.uint8, count * size, first)
                out[done : done + len(run)] = between.reshape(count, size)[run - run[0]]
                done += len(run)
        if rows is None:
            return np.ndarray(self.shape, self.dtype, out)
        values = np.ndarray((len(distinct), *self.shape[1:]), self.dtype, out)
        return np.asarray(values[distinct.searchsorted(rows)])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        values = self.read()
        if self.is_bfloat16:  # It is the upper half of a float32.
            values = (values.astype(np.uint32) << 16).view(np.float32)
        return np.asarray(values, dtype)

    def __repr__(self) -> str:
        return f"<array field: {self.shape} {'bfloat16' if self.is_bfloat16 else self.dtype}>"

    @property
    def _is_read_at_once(self) -> bool:
        size = prod(self.shape) * self.dtype.itemsize
        return (
            self.crc is not None
            and size > self.chunk_bytes
            and size == self.data.size - self.offset
        )

    def _whole(self) -> NDArray[Any]:
        """Straight into a batch's memory, if a loader is making one."""
        out = allocate((self.data.size - self.offset,), zeroed=False)
        with about(self.name):
            read_into(self.data, self.offset, out.data)
            if crc32(out.data, crc32(self.data.read(0, self.offset))) != self.crc:
                distrust(self.data, 0, self.data.size)
                raise Error(f"its values fail their checksum. {RESTORE}")
        return out.view(self.dtype).reshape(self.shape)

    @property
    def _row_bytes(self) -> int:
        return prod(self.shape[1:]) * self.dtype.itemsize

    def _distinct(self, rows: Numbers | None) -> Numbers:
        count = self.shape[0] if self.shape else 1
        distinct = np.arange(count) if rows is None else np.unique(rows).astype(np.int64)
        if len(distinct) and not 0 <= distinct[0] <= distinct[-1] < count:
            raise IndexError(f"{self.name}: its rows are numbered from 0 to {count - 1}.")
        return distinct

    def _runs(self, rows: Numbers) -> Iterator[tuple[Numbers, range]]:
        """Sorted rows that are read together, and the chunks that hold them."""
        if not (len(rows) and self._row_bytes):
            return
        starts = self.offset + rows * self._row_bytes
        firsts, lasts = (one // self.chunk_bytes for one in (starts, starts + self._row_bytes - 1))
        breaks = np.flatnonzero(firsts[1:] - lasts[:-1] > _LARGEST_GAP) + 1
        for run in np.split(np.arange(len(rows)), breaks):
            yield rows[run], range(firsts[run[0]], lasts[run[-1]] + 1)

    def _extent(self, chunks: range) -> tuple[int, int]:
        return chunks.start * self.chunk_bytes, min(chunks.stop * self.chunk_bytes, self.data.size)

    def _checked(self, chunks: range) -> bytes:
        data = self.data.read(*self._extent(chunks))
        expected = self.crcs[chunks.start : chunks.stop]["crc"].tolist()
        if chunk_crcs(data, self.chunk_bytes) != expected:
            distrust(self.data, 0, self.data.size)
            raise Error(f"its values fail their checksum. {RESTORE}")
        return data


StoredField = StoredVideo | StoredArray


def chunk_crcs(data: bytes, chunk_bytes: int) -> list[int]:
    view = memoryview(data)
    return [crc32(view[n : n + chunk_bytes]) for n in range(0, len(data), chunk_bytes)]


def rows_at(timeline: VideoStream, frames: Numbers, rate: Fraction, start: Fraction) -> Numbers:
    """floor((t - start) * rate) for sorted frames, exactly: many begin just as a row does."""
    ticks = take(timeline.frames, frames)["time"] - timeline.visible[0]
    (a, b), (c, d) = (one.as_integer_ratio() for one in (timeline.time_base * rate, start * rate))
    return np.array([(tick * a * d - c * b) // (b * d) for tick in ticks.tolist()], np.int64)
