"""Drawing frames in their own channels and bit depth, as depth maps and mattes need."""

from typing import Any, Literal

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import DTypeLike, NDArray
from PIL import Image

from wdsvid.errors import Error
from wdsvid.media.read.decode import sample_frame
from wdsvid.media.read.planes import Precision, bits_of, is_monochrome_h264, planes_of, precision_of
from wdsvid.media.read.strips import Strip
from wdsvid.media.streams import Picture, VideoStream

Resampling = Literal["bilinear", "nearest"]


def stored_precision(stream: VideoStream) -> Precision:
    """It decodes one frame."""
    precision = precision_of(sample_frame(stream), stream.codec.name)
    return precision._replace(channels=1) if is_monochrome_h264(stream.codec) else precision


def layout_of(stream: VideoStream) -> tuple[int, np.dtype[Any]]:
    """Channels (1 for grey, 3 for colour, 4 with alpha) and type. It decodes one frame."""
    precision = stored_precision(stream)
    return precision.channels, precision.dtype


class NativeCanvas:
    """As `Canvas`, but each frame is (C, H, W) with its coded values: 12 bits give 0 to 4095."""

    def __init__(
        self,
        picture: Picture,
        indices: NDArray[np.int64],
        strips: tuple[Strip, Strip],
        pixel_layout: tuple[int, DTypeLike],
        interpolation: Resampling = "bilinear",
    ) -> None:
        self.indices = indices
        self.x, self.y = strips
        self.frame_shape = pixel_layout[0], self.y.size, self.x.size
        self.dtype = np.dtype(pixel_layout[1])
        self.pans = self.x.pans or self.y.pans
        self._picture = picture
        self._resize = {"bilinear": _bilinear, "nearest": _nearest}[interpolation]
        self._reformatter = VideoReformatter()  # PyAV's shared one hangs after a fork.

    @property
    def is_padded(self) -> bool:
        return self.x.is_padded or self.y.is_padded

    def draw(self, frame: av.VideoFrame, position: int, out: NDArray[Any]) -> None:
        """Draw `frame` as the view's frame at `position`. Padding in `out` is left untouched."""
        picture, x, y = self._picture, self.x, self.y
        precision = Precision(self.frame_shape[0], bits_of(frame))
        if precision.dtype != self.dtype:
            raise Error("its bit depth changes part-way. Re-encode it with one pixel format.")
        try:
            planes = planes_of(frame, precision, self._reformatter, picture.from_images)
        except av.FFmpegError as error:
            raise Error(
                f"its {frame.format.name} frames cannot be converted ({error.strerror}). "
                "Re-encode the video."
            ) from error
        transpose, mirror_x, mirror_y = picture.orientation
        (columns, out_columns), (rows, out_rows) = x.slices(position), y.slices(position)
        for channel, plane in enumerate(planes):
            plane = self._sized(plane, picture.width, picture.height)
            plane = _mirrored(plane.T if transpose else plane, mirror_x, mirror_y)
            piece = self._sized(plane[y.start : y.stop, x.start : x.stop], x.length, y.length)
            piece = _mirrored(piece, x.reversed, y.reversed)
            out[channel, out_rows, out_columns] = piece[rows, columns]

    def _sized(self, plane: NDArray[Any], width: int, height: int) -> NDArray[Any]:
        return plane if plane.shape == (height, width) else self._resize(plane, width, height)


def _mirrored(plane: NDArray[Any], in_x: bool, in_y: bool) -> NDArray[Any]:
    return plane[:: -1 if in_y else 1, :: -1 if in_x else 1]


def _nearest(plane: NDArray[Any], width: int, height: int) -> NDArray[Any]:
    """In whole numbers, so that no rounding moves a centre into the next pixel."""
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in zip(plane.shape, (height, width), strict=True)
    )
    picked: NDArray[Any] = np.take(plane[rows], columns, axis=1)
    return picked


def _bilinear(plane: NDArray[Any], width: int, height: int) -> NDArray[Any]:
    is_deep = plane.dtype != np.uint8  # Floats hold 16 bits, and every Pillow can scale them.
    image = Image.fromarray(np.ascontiguousarray(plane, np.float32 if is_deep else None))
    scaled = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
    return np.rint(scaled).astype(plane.dtype) if is_deep else scaled
