"""A decoded frame's values in its own channels and bit depth."""

from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import Interpolation as Flags
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from wdsvid.media.streams import UNSPECIFIED, VideoCodec

LIKE_LIBJPEG = Flags.BILINEAR | Flags.FULL_CHR_H_INT | Flags.ACCURATE_RND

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
    if codec.name != "h264" or len(record) < 14 or record[9] not in _HIGH_PROFILES:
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
    tags = frame.color_primaries, frame.color_trc
    frame.color_primaries = frame.color_trc = UNSPECIFIED  # swscale rejects some.
    try:
        return reformatter.reformat(frame, *size, pixel_format, interpolation=flags, threads=1)
    finally:
        frame.color_primaries, frame.color_trc = tags


def planes_of(
    frame: av.VideoFrame, precision: Precision, reformatter: VideoReformatter, from_images: bool
) -> list[NDArray[Any]]:
    """An (H, W) array for grey, or for each of red, green, blue and perhaps alpha."""
    channels, bits = precision
    if channels == 1:  # Luma is taken as it lies, so that no range tag can stretch it.
        if not (frame.format.name.startswith("yuv") and bits_of(frame) == bits):
            frame = converted(frame, precision.pixel_format, reformatter)
        return [_values(frame.planes[0], precision.dtype)]
    if bits == 8:  # Packed, because those are the values of a plain decode.
        packed, flags = "rgb24" if channels == 3 else "rgba", LIKE_LIBJPEG if from_images else None
        pixels = converted(frame, packed, reformatter, flags=flags).to_ndarray()
        return list(np.moveaxis(pixels, -1, 0))
    planes = converted(frame, precision.pixel_format, reformatter).planes
    return [_values(planes[number], precision.dtype) for number in (2, 0, 1, 3)[:channels]]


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


def _values(plane: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width]
