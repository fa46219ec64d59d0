"""FFmpeg filters that place a frame: crop in YUV, scale in YUV, convert to RGB last."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple, cast

import av
from av.filter.context import FilterContext

from wdsvid.media.read.strips import Strip
from wdsvid.media.read.swscale import FAST_COLUMNS, FAST_FORMATS
from wdsvid.media.read.tone_mapping import DEEP_RGB
from wdsvid.media.streams import Picture

Interpolation = Literal["bilinear", "lanczos"]
Layout = Literal["planar", "packed", "grey"]
Filters = list[tuple[str, str]]

_SMALL_PICTURE = 320 * 320  # Up to this size, full chroma is cheap and its loss would show.
# A plain decode takes chroma as centred. Some versions of FFmpeg would move it when they scale.
_CENTRED_CHROMA = "in_chroma_loc=center:out_chroma_loc=center"
_FORMATS = {"planar": "gbrp", "packed": "rgb24", "grey": "gray"}

# These need a `table` in their `Graph`, which pairs it with frames by their increasing times.
TONE_MAPPING = [
    ("format", DEEP_RGB),
    ("setpts", "N"),
    ("scale", ""),
    ("format", "rgb48le"),  # With planar frames, haldclut mixes up the channels.
    ("haldclut", "clut=first"),
    ("scale", ""),
    ("format", DEEP_RGB),
    ("scale", "sws_dither=none"),
    ("format", "gbrp"),
]


class Chain(NamedTuple):
    to_size: Filters  # These crop and scale, and leave frames in `sized_format`.
    sized_format: str
    to_rgb: Filters  # These then convert and turn them.


def placing_filters(
    pixel_format: str,
    picture: Picture,
    x: Strip,
    y: Strip,
    layout: Layout,
    interpolation: Interpolation,
    tone_map: bool = False,
) -> Chain:
    transpose, mirror_x, mirror_y = picture.orientation
    upright_width, upright_height = picture.upright_size
    left = upright_width - x.stop if mirror_x else x.start
    top = upright_height - y.stop if mirror_y else y.start
    width, height = x.stop - x.start, y.stop - y.start
    out_width, out_height = x.length, y.length
    if transpose:
        left, top, width, height = top, left, height, width
        out_width, out_height = out_height, out_width

    to_size = [("crop", f"{width}:{height}:{left}:{top}:exact=1")]
    is_fast = pixel_format in FAST_FORMATS and layout != "grey" and not tone_map
    if x.is_scaled or y.is_scaled:
        # Padding loses the last column of an odd width, which must therefore be out of sight.
        is_fast &= out_width % 2 == 0 or (y if transpose else x).has_margins
        is_fast &= out_width * out_height > _SMALL_PICTURE
        to_size += [("scale", f"{out_width}:{out_height}:flags={interpolation}:{_CENTRED_CHROMA}")]
        # 4:2:2 costs the same as 4:2:0 here, and keeps twice the chroma.
        exact = "gray" if layout == "grey" else "gbrp"
        pixel_format = "yuv422p" if is_fast else exact
        to_size += [("format", DEEP_RGB if tone_map else pixel_format)]
    if tone_map:  # After scaling, where there are fewer pixels.
        to_size, pixel_format = to_size + TONE_MAPPING, "gbrp"
    to_rgb = [("scale", "flags=bilinear"), ("format", _FORMATS[layout])]
    padded = out_width + -out_width % FAST_COLUMNS, out_height + out_height % 2
    if is_fast and padded != (out_width, out_height):
        unpad = ("crop", f"{out_width}:{out_height}:0:0")
        to_rgb = [("pad", f"{padded[0]}:{padded[1]}"), *to_rgb, unpad]

    if transpose:
        to_rgb.append(("transpose", "cclock_flip"))
    if mirror_x != x.reversed:
        to_rgb.append(("hflip", ""))
    if mirror_y != y.reversed:
        to_rgb.append(("vflip", ""))
        to_rgb.append(("copy", ""))  # vflip alone only makes the row stride negative.
    return Chain(to_size, pixel_format, to_rgb)


def kind_of(frame: av.VideoFrame) -> tuple[object, ...]:
    """A graph takes only frames that agree in this."""
    return frame.format.name, frame.width, frame.height, frame.colorspace, frame.color_range


class Graph:
    """A chain of filters for frames like `frame`. `table` is the one for `TONE_MAPPING`."""

    def __init__(
        self, frame: av.VideoFrame, filters: Filters, table: av.VideoFrame | None = None
    ) -> None:
        self._graph = graph = av.filter.Graph()
        graph.threads = 1  # A thread pool would not survive a fork.
        self._source, self._sink = self._buffer(frame), graph.add("buffersink")
        nodes = [graph.add(name, arguments or None) for name, arguments in filters]
        graph.link_nodes(self._source, *nodes, self._sink)
        if table:
            colours = self._buffer(table)
            colours.link_to(nodes[[name for name, _ in filters].index("haldclut")], 0, 1)
        graph.configure()
        if table:
            colours.push(table)
            colours.push(None)

    def __call__(self, frame: av.VideoFrame) -> av.VideoFrame:
        """For filters that give each frame back at once."""
        self._source.push(frame)
        return cast(av.VideoFrame, self._sink.pull())

    def feed(self, frame: av.VideoFrame | None) -> Iterator[av.VideoFrame]:
        """Yield the frames that are ready after this one. None ends the input."""
        self._source.push(frame)
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield cast(av.VideoFrame, self._sink.pull())

    def _buffer(self, frame: av.VideoFrame) -> FilterContext:
        return self._graph.add(
            "buffer",
            video_size=f"{frame.width}x{frame.height}",
            pix_fmt=frame.format.name,
            time_base="1/1",
            colorspace=str(frame.colorspace),
            range=str(frame.color_range),
        )
