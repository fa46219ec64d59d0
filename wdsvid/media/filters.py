"""FFmpeg filters that place a frame: crop in YUV, scale in YUV, convert to RGB last."""

from typing import Literal, NamedTuple

import av

from wdsvid.media.placement import Strip
from wdsvid.media.streams import Picture
from wdsvid.media.swscale import FAST_COLUMNS, FAST_FORMATS

Interpolation = Literal["bilinear", "lanczos"]
Layout = Literal["planar", "packed", "grey"]
Filters = list[tuple[str, str]]

_SMALL_PICTURE = 320 * 320  # Up to this size, full chroma is cheap and its loss would show.
# A plain decode takes chroma as centred. Some versions of FFmpeg would move it when they scale.
_CENTRED_CHROMA = "in_chroma_loc=center:out_chroma_loc=center"
_FORMATS = {"planar": "gbrp", "packed": "rgb24", "grey": "gray"}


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
    is_fast = pixel_format in FAST_FORMATS and layout != "grey"
    if x.is_scaled or y.is_scaled:
        # Padding loses the last column of an odd width, which must therefore be out of sight.
        is_fast &= out_width % 2 == 0 or (y if transpose else x).has_margins
        is_fast &= out_width * out_height > _SMALL_PICTURE
        to_size += [("scale", f"{out_width}:{out_height}:flags={interpolation}:{_CENTRED_CHROMA}")]
        # 4:2:2 costs the same as 4:2:0 here, and keeps twice the chroma.
        exact = "gray" if layout == "grey" else "gbrp"
        pixel_format = "yuv422p" if is_fast else exact
        to_size += [("format", pixel_format)]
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
