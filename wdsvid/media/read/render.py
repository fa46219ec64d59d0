"""Drawing decoded frames into output arrays."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from wdsvid.errors import Error
from wdsvid.media.read.decode import decode_frames
from wdsvid.media.read.filters import Graph, Interpolation, Layout, placing_filters
from wdsvid.media.read.native import NativeCanvas
from wdsvid.media.read.planes import like_libjpeg
from wdsvid.media.read.strips import Strip
from wdsvid.media.read.swscale import FAST_FORMATS, Converter, can_convert
from wdsvid.media.read.tone_mapping import DEEP_RGB, HDR_TRANSFERS, tone_table
from wdsvid.media.streams import UNSPECIFIED, Picture, VideoStream

_CHANNELS = {"planar": (1, 2, 0), "grey": (0,)}  # Of each plane.


class Canvas:
    """One view's frames, as they are drawn. Each is (3, H, W), (H, W, 3) or, grey, (1, H, W)."""

    dtype = np.dtype(np.uint8)

    def __init__(
        self,
        picture: Picture,
        indices: NDArray[np.int64],
        strips: tuple[Strip, Strip],
        *,
        layout: Layout,
        interpolation: Interpolation = "bilinear",
        tone_map: bool = True,
    ) -> None:
        self.indices = indices
        self.x, self.y = strips
        size = self.y.size, self.x.size
        self.frame_shape = (*size, 3) if layout == "packed" else (len(_CHANNELS[layout]), *size)
        self.pans = self.x.pans or self.y.pans
        self._picture, self._layout, self._interpolation = picture, layout, interpolation
        self._reformatter = VideoReformatter()  # PyAV's shared one hangs after a fork.
        self._kind: tuple[Any, ...] = ()  # Of the frames that the steps below are made for.
        self._is_converted_whole = False
        self.tone_map = tone_map
        self._table: av.VideoFrame | None = None
        self._graph: Graph | None = None
        self._converter: Converter | None = None

    @property
    def is_padded(self) -> bool:
        return self.x.is_padded or self.y.is_padded

    @property
    def _is_scaled(self) -> bool:
        return self.x.is_scaled or self.y.is_scaled

    def draw(self, frame: av.VideoFrame, position: int, out: NDArray[np.uint8]) -> None:
        """Draw `frame` as the view's frame at `position`. Padding in `out` is left untouched."""
        transfer = frame.color_trc
        hdr = (transfer, frame.color_primaries) if transfer in HDR_TRANSFERS else None
        # swscale rejects some of these tags, and no conversion between them is wanted.
        frame.color_primaries = frame.color_trc = UNSPECIFIED
        colors = frame.colorspace, frame.color_range
        kind = frame.format.name, frame.width, frame.height, frame.interlaced_frame, colors, hdr
        try:
            if kind != self._kind:
                self._kind = ()  # Half-made steps must never be used.
                self._table = tone_table(*hdr) if hdr and self.tone_map else None
                sized, self._kind = self._prepare(frame), kind
            else:
                sized = self._filtered(self._croppable(frame))
        except av.FFmpegError as error:
            raise Error(
                f"its {kind[0]} frames cannot be converted to RGB ({error.strerror}). "
                "Re-encode the video."
            ) from error
        if self._converter:
            self._converter.convert(sized, out)
        else:
            self._copy(sized, position, out)
        if hdr:  # Another canvas may draw this frame too.
            frame.color_trc, frame.color_primaries = hdr

    def _prepare(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Make the steps for frames like this one, and return it as they leave it."""
        is_fast = frame.format.name in FAST_FORMATS and frame.width % 2 == frame.height % 2 == 0
        is_fast &= not (frame.interlaced_frame or self._picture.from_images or self._table)
        self._is_converted_whole = not (
            (self._is_scaled or is_fast or frame.format.name == "gray")
            and (frame.width, frame.height) == (self._picture.width, self._picture.height)
        )
        frame = self._croppable(frame)
        x, y = self.x, self.y
        chain = placing_filters(
            frame.format.name,
            self._picture,
            x,
            y,
            self._layout,
            self._interpolation,
            bool(self._table),
        )
        left, top = x.slices(0)[0].start, y.slices(0)[0].start
        if not self._is_scaled:  # The converter then crops for itself.
            left, top = left + x.start, top + y.start
        box = left, top, x.size, y.size
        if self._is_plain_rectangle and can_convert(chain.sized_format, frame.colorspace, box):
            self._graph = Graph(frame, chain.to_size) if self._is_scaled else None
            frame = self._filtered(frame)
            self._converter = Converter(frame, box, packed=self._layout == "packed")
            return frame
        self._graph, self._converter = Graph(frame, chain.to_size + chain.to_rgb, self._table), None
        return self._filtered(frame)

    @property
    def _is_plain_rectangle(self) -> bool:
        """Whether the same part of every scaled frame, just as it lies, fills the output."""
        is_turned = any(self._picture.orientation) or self.x.reversed or self.y.reversed
        return not (is_turned or self.pans or self.is_padded or self._layout == "grey")

    def _croppable(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Convert the whole frame first where that is needed to match a plain decode."""
        if not self._is_converted_whole:
            return frame
        size = self._picture.width, self._picture.height
        rgb = DEEP_RGB if self._table else "rgb24"
        if self._picture.from_images:
            return like_libjpeg(frame, rgb, self._reformatter, size)
        return self._reformatter.reformat(frame, *size, rgb, threads=1)

    def _filtered(self, frame: av.VideoFrame) -> av.VideoFrame:
        return frame if self._graph is None else self._graph(frame)

    def _copy(self, frame: av.VideoFrame, position: int, out: NDArray[np.uint8]) -> None:
        columns, out_columns = self.x.slices(position)
        rows, out_rows = self.y.slices(position)
        if self._layout != "packed":
            for channel, plane in zip(_CHANNELS[self._layout], frame.planes, strict=True):
                out[channel, out_rows, out_columns] = _rows(plane)[rows, columns]
        else:
            pixels = _rows(frame.planes[0])[:, : 3 * self.x.length].reshape(self.y.length, -1, 3)
            out[out_rows, out_columns] = pixels[rows, columns]


def _rows(plane: Any) -> NDArray[np.uint8]:
    return np.frombuffer(plane, np.uint8).reshape(plane.height, plane.line_size)


def render(stream: VideoStream, canvas: Canvas | NativeCanvas, out: NDArray[Any]) -> None:
    draw_frames(decode_frames(stream, frames_for([canvas])), [(canvas, out)])


def frames_for(canvases: Iterable[Canvas | NativeCanvas]) -> NDArray[np.int64]:
    return np.array(sorted({n for one in canvases for n in one.indices.tolist()}), np.int64)


def draw_frames(
    frames: Iterable[tuple[int, av.VideoFrame]],
    targets: Iterable[tuple[Canvas | NativeCanvas, NDArray[Any]]],
) -> None:
    """Fill each canvas's array, in one pass over the frames that any of them needs."""
    uses = defaultdict(list)
    for canvas, out in targets:
        for position, index in enumerate(canvas.indices.tolist()):
            uses[index].append((canvas, position, out[position]))
    for index, frame in frames:
        drawn: dict[Canvas | NativeCanvas, NDArray[Any]] = {}
        for canvas, position, pixels in uses[index]:
            if canvas in drawn and not canvas.pans:
                pixels[:] = drawn[canvas]
            else:
                canvas.draw(frame, position, pixels)
                drawn[canvas] = pixels


def render_each(stream: VideoStream, canvas: Canvas | NativeCanvas) -> Iterator[NDArray[Any]]:
    """Yield a canvas's frames one by one, restarting the decoder only where the view goes back."""
    turns = np.flatnonzero(np.diff(canvas.indices) < 0) + 1
    position = 0
    for run in np.split(canvas.indices, turns):
        indices, repeats = np.unique(run, return_counts=True)
        for (_, frame), count in zip(decode_frames(stream, indices), repeats, strict=True):
            for _ in range(count):
                out = np.zeros(canvas.frame_shape, canvas.dtype)
                canvas.draw(frame, position, out)
                position += 1
                yield out
