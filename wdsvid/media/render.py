"""Drawing decoded frames into output arrays: crop in YUV, scale in YUV, convert to RGB last."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import av
import numpy as np
from av.video.reformatter import Interpolation as Flags
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from wdsvid.errors import Error
from wdsvid.media.decode import Decoder, decode_frames
from wdsvid.media.geometry import Geometry
from wdsvid.media.placement import place
from wdsvid.media.streams import UNSPECIFIED, Picture, VideoStream

Interpolation = Literal["bilinear", "lanczos"]
Layout = Literal["planar", "packed", "grey"]
Filters = list[tuple[str, str]]

# swscale converts these to RGB on a fast path, pixel by pixel, so cropping first changes nothing.
_FAST_FORMATS = {"yuv420p", "yuv422p", "yuvj420p", "yuvj422p"}
_FAST_COLUMNS = 16  # It works on this many at once, and can leave a last few unwritten.
_SMALL_PICTURE = 320 * 320  # Up to this size, full chroma is cheap and its loss would show.
_FORMATS = {"planar": "gbrp", "packed": "rgb24", "grey": "gray"}
_CHANNELS = {"planar": (1, 2, 0), "grey": (0,)}  # Of each plane.
_LIKE_LIBJPEG = Flags.BILINEAR | Flags.FULL_CHR_H_INT | Flags.ACCURATE_RND


class Canvas:
    """One view's frames, as they are drawn. Each is (3, H, W), (H, W, 3) or, grey, (1, H, W)."""

    def __init__(
        self,
        picture: Picture,
        indices: NDArray[np.int64],
        geometry: Geometry,
        *,
        layout: Layout,
        interpolation: Interpolation = "bilinear",
    ) -> None:
        self.indices = indices
        self.x, self.y = place(geometry, picture, len(indices))
        size = geometry.height, geometry.width
        self.frame_shape = (*size, 3) if layout == "packed" else (len(_CHANNELS[layout]), *size)
        self.pans = max(len(geometry.x.offset), len(geometry.y.offset)) > 1
        self._picture, self._layout, self._interpolation = picture, layout, interpolation
        self._reformatter = VideoReformatter()  # PyAV's shared one hangs after a fork.
        self._graph: av.filter.Graph | None = None
        self._graph_input: tuple[Any, ...] = ()

    @property
    def is_padded(self) -> bool:
        return any((strip.high - strip.low < strip.size).any() for strip in (self.x, self.y))

    def draw(self, frame: av.VideoFrame, position: int, out: NDArray[np.uint8]) -> None:
        """Draw `frame` as the view's frame at `position`. Padding in `out` is left untouched."""
        columns, out_columns = self.x.slices(position)
        rows, out_rows = self.y.slices(position)
        planes = self._filter(frame).planes
        if self._layout != "packed":
            for channel, plane in zip(_CHANNELS[self._layout], planes, strict=True):
                out[channel, out_rows, out_columns] = _rows(plane)[rows, columns]
        else:
            pixels = _rows(planes[0])[:, : 3 * self.x.length].reshape(self.y.length, -1, 3)
            out[out_rows, out_columns] = pixels[rows, columns]

    def _filter(self, frame: av.VideoFrame) -> av.VideoFrame:
        # swscale rejects some of these tags, and no conversion between them is wanted.
        frame.color_primaries = frame.color_trc = UNSPECIFIED
        try:
            frame = self._croppable(frame)
            kind = frame.format.name, frame.colorspace, frame.color_range
            if self._graph is None or kind != self._graph_input:
                self._graph, self._graph_input = filter_graph(frame, self._filters(frame)), kind
            self._graph.vpush(frame)
            return self._graph.vpull()
        except av.FFmpegError as error:
            raise Error(
                f"its {frame.format.name} frames cannot be converted to RGB ({error.strerror}). "
                "Re-encode the video."
            ) from error

    def _croppable(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Convert the whole frame first where that is needed to match a plain decode."""
        size = self._picture.width, self._picture.height
        is_fast = frame.format.name in _FAST_FORMATS and frame.width % 2 == frame.height % 2 == 0
        is_fast &= not (frame.interlaced_frame or self._picture.from_images)
        is_direct = self.x.is_scaled or self.y.is_scaled or is_fast or frame.format.name == "gray"
        if is_direct and (frame.width, frame.height) == size:
            return frame
        flags = _LIKE_LIBJPEG if self._picture.from_images else None
        return self._reformatter.reformat(frame, *size, "rgb24", interpolation=flags, threads=1)

    def _filters(self, frame: av.VideoFrame) -> Filters:
        picture, x, y = self._picture, self.x, self.y
        transpose, mirror_x, mirror_y = picture.orientation
        upright_width, upright_height = picture.upright_size
        left = upright_width - x.stop if mirror_x else x.start
        top = upright_height - y.stop if mirror_y else y.start
        width, height = x.stop - x.start, y.stop - y.start
        out_width, out_height = x.length, y.length
        if transpose:
            left, top, width, height = top, left, height, width
            out_width, out_height = out_height, out_width

        filters = [("crop", f"{width}:{height}:{left}:{top}:exact=1")]
        is_fast = frame.format.name in _FAST_FORMATS and self._layout != "grey"
        if x.is_scaled or y.is_scaled:
            # Padding loses the last column of an odd width, which must therefore be out of sight.
            is_fast &= out_width % 2 == 0 or (y if transpose else x).has_margins
            is_fast &= out_width * out_height > _SMALL_PICTURE
            filters += [("scale", f"{out_width}:{out_height}:flags={self._interpolation}")]
            # 4:2:2 costs the same as 4:2:0 here, and keeps twice the chroma.
            exact = "gray" if self._layout == "grey" else "gbrp"
            filters += [("format", "yuv422p" if is_fast else exact)]
        to_rgb = [("scale", "flags=bilinear"), ("format", _FORMATS[self._layout])]
        padded = out_width + -out_width % _FAST_COLUMNS, out_height + out_height % 2
        if is_fast and padded != (out_width, out_height):
            unpad = ("crop", f"{out_width}:{out_height}:0:0")
            to_rgb = [("pad", f"{padded[0]}:{padded[1]}"), *to_rgb, unpad]
        filters += to_rgb

        if transpose:
            filters.append(("transpose", "cclock_flip"))
        if mirror_x != x.reversed:
            filters.append(("hflip", ""))
        if mirror_y != y.reversed:
            filters.append(("vflip", ""))
            filters.append(("copy", ""))  # vflip alone only makes the row stride negative.
        return filters


def filter_graph(frame: av.VideoFrame, filters: Filters) -> av.filter.Graph:
    graph = av.filter.Graph()
    graph.threads = 1  # A thread pool would not survive a fork.
    source = graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base="1/1",
        colorspace=str(frame.colorspace),
        range=str(frame.color_range),
    )
    nodes = [graph.add(name, arguments or None) for name, arguments in filters]
    graph.link_nodes(source, *nodes, graph.add("buffersink")).configure()
    return graph


def _rows(plane: Any) -> NDArray[np.uint8]:
    return np.frombuffer(plane, np.uint8).reshape(plane.height, plane.line_size)


def render(
    stream: VideoStream,
    targets: Sequence[tuple[Canvas, NDArray[np.uint8]]],
    decode: Decoder = decode_frames,
) -> None:
    """Fill each canvas's array, in one pass over the packets that any of them needs."""
    uses = defaultdict(list)
    for canvas, out in targets:
        for position, index in enumerate(canvas.indices.tolist()):
            uses[index].append((canvas, position, out[position]))
    for index, frame in decode(stream, np.array(sorted(uses), np.int64)):
        drawn: dict[Canvas, NDArray[np.uint8]] = {}
        for canvas, position, pixels in uses[index]:
            if canvas in drawn and not canvas.pans:
                pixels[:] = drawn[canvas]
            else:
                canvas.draw(frame, position, pixels)
                drawn[canvas] = pixels


def render_each(stream: VideoStream, canvas: Canvas) -> Iterator[NDArray[np.uint8]]:
    """Yield a canvas's frames one by one, restarting the decoder only where the view goes back."""
    turns = np.flatnonzero(np.diff(canvas.indices) < 0) + 1
    position = 0
    for run in np.split(canvas.indices, turns):
        indices, repeats = np.unique(run, return_counts=True)
        for (_, frame), count in zip(decode_frames(stream, indices), repeats, strict=True):
            for _ in range(count):
                out = np.zeros(canvas.frame_shape, np.uint8)
                canvas.draw(frame, position, out)
                position += 1
                yield out
