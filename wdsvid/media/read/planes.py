"""A decoded frame's values in its own channels and bit depth."""

from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import Interpolation as Flags
from av.video.reformatter import VideoReformatter
from numpy.typing import DTypeLike, NDArray

from wdsvid.media.streams import UNSPECIFIED, VideoCodec

_LIKE_LIBJPEG = Flags.BILINEAR | Flags.FULL_CHR_H_INT | Flags.ACCURATE_RND

_JPEG_FORMATS = ("yuvj420p", "yuvj422p", "yuvj440p")  # Those with chroma for pairs of pixels.
_HIGH_PROFILES = (44, 100, 110, 122, 244)  # Of H.264. Only these can be monochrome.


class Precision(NamedTuple):
    channels: int  # 1 for grey, 3 for colour, and 4 for either with alpha.
    bits: int

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint16 if self.bits > 8 else np.uint8)

    @property
    def pixel_format(self) -> str:
        """A grey or RGB format that holds just this, and that FFV1 can store."""
        if self.bits == 8:
            return {1: "gray", 3: "bgr0", 4: "bgra"}[self.channels]
        family = {1: "gray", 3: "gbrp", 4: "gbrap"}[self.channels]
        return f"{family}{max(self.bits, 10) if self.channels == 4 else self.bits}le"


def bits_of(frame: av.VideoFrame) -> int:
    return max(8, *(one.bits for one in frame.format.components))


def precision_of(frame: av.VideoFrame, codec: str) -> Precision:
    if codec == "gif" or frame.format.has_palette:
        # These always decode with alpha, so only its values can tell.
        return Precision(4 if is_transparent(frame) else 3, 8)
    count = len(frame.format.components)
    return Precision(4 if count == 2 else count, bits_of(frame))


def is_transparent(frame: av.VideoFrame) -> bool:
    pixels = converted(frame, "rgba", VideoReformatter()).to_ndarray()
    return bool(pixels[..., 3].min() < 255)


def is_monochrome_h264(codec: VideoCodec) -> bool:
    """FFmpeg decodes it with flat chroma, so only its sequence parameter set can tell."""
    record = codec.extradata
    is_avcc = codec.name == "h264" and len(record) >= 14 and record[0] == 1 and record[5] & 31
    if not is_avcc or record[9] not in _HIGH_PROFILES:
        return False
    bits = f"{int.from_bytes(record[12:14], 'big'):016b}"
    after_id = 2 * bits.find("1") + 1  # Both the id and the chroma format are Exp-Golomb codes.
    return bits[after_id : after_id + 1] == "1"


def converted(
    frame: av.VideoFrame,
    pixel_format: str,
    reformatter: VideoReformatter,
    size: tuple[int, int] | tuple[None, None] = (None, None),
    flags: int | None = None,
) -> av.VideoFrame:
    """The frame in another format, with no change of primaries or transfer."""
    width, height = size
    tags = frame.color_primaries, frame.color_trc
    frame.color_primaries = frame.color_trc = UNSPECIFIED  # swscale rejects some.
    try:
        return reformatter.reformat(
            frame, width, height, pixel_format, interpolation=flags, threads=1
        )
    finally:
        frame.color_primaries, frame.color_trc = tags


def like_libjpeg(
    frame: av.VideoFrame, pixel_format: str, reformatter: VideoReformatter, size: tuple[int, int]
) -> av.VideoFrame:
    """With chroma interpolated, as image libraries do. An odd side may gain a pixel."""
    is_odd = frame.width % 2 or frame.height % 2
    if is_odd and frame.format.name in _JPEG_FORMATS and size == (frame.width, frame.height):
        # swscale would squeeze the chroma of the last, incomplete pair into the picture.
        size = frame.width + frame.width % 2, frame.height + frame.height % 2
        even = av.VideoFrame(*size, frame.format.name)
        even.colorspace, even.color_range = frame.colorspace, frame.color_range
        for old, new in zip(frame.planes, even.planes, strict=True):
            margins = (0, new.height - old.height), (0, new.width - old.width)
            _values(new, np.uint8)[:] = np.pad(_values(old, np.uint8), margins, "edge")
        frame = even
    return converted(frame, pixel_format, reformatter, size, _LIKE_LIBJPEG)


def planes_of(
    frame: av.VideoFrame, precision: Precision, reformatter: VideoReformatter, from_images: bool
) -> list[NDArray[Any]]:
    """An (H, W) array for grey, or for each of red, green, blue and perhaps alpha."""
    channels, bits = precision
    # Luma and alpha are taken as they lie, so that nothing stretches or rounds them.
    is_plain = frame.format.name.startswith("yuv") and bits_of(frame) == bits
    if channels == 1:
        grey = frame if is_plain else converted(frame, precision.pixel_format, reformatter)
        return [_values(grey.planes[0], precision.dtype)]
    if bits == 8:  # Packed, because those are the values of a plain decode.
        width, height = size = frame.width, frame.height
        convert = like_libjpeg if from_images else converted
        packed = convert(frame, "rgb24" if channels == 3 else "rgba", reformatter, size)
        planes = list(np.moveaxis(packed.to_ndarray()[:height, :width], -1, 0))
    else:
        green, blue, red, *alpha = converted(frame, precision.pixel_format, reformatter).planes
        planes = [_values(plane, precision.dtype) for plane in (red, green, blue, *alpha)]
    if is_plain and len(frame.planes) == channels == 4:
        planes[3] = _values(frame.planes[3], precision.dtype)
    return planes


def frame_of(pixels: NDArray[Any], precision: Precision) -> av.VideoFrame:
    """The reverse of `planes_of`, from a (C, H, W) array."""
    channels, height, width = pixels.shape
    frame = av.VideoFrame(width, height, precision.pixel_format)
    planes = frame.planes
    if channels > 1 and precision.bits == 8:
        rows = np.frombuffer(planes[0], np.uint8).reshape(height, -1)  # type: ignore[call-overload]
        targets = [rows[:, place : 4 * width : 4] for place in (2, 1, 0, 3)]
    else:
        order = (2, 0, 1, 3)[:channels] if channels > 1 else (0,)
        targets = [_values(planes[number], precision.dtype) for number in order]
    for target, values in zip(targets, pixels, strict=False):
        target[:] = values
    return frame


def _values(plane: Any, dtype: DTypeLike) -> NDArray[Any]:
    return np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width]
