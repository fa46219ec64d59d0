"""A still image as a stream of one frame. JPEG and PNG are copied; the rest becomes PNG."""

import re
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import av
from PIL import ExifTags, Image

from wdsvid.errors import Error
from wdsvid.media.ingest.container import GET_AGAIN, check_frame_size
from wdsvid.media.ingest.playback import report_damage
from wdsvid.media.muxing import TICKS_A_FRAME, add_encoder, writing_mp4
from wdsvid.media.read.planes import precision_of
from wdsvid.media.streams import IDENTITY_MATRIX, Picture
from wdsvid.storage.ranges import Bytes, TemporaryBytes, all_of, as_file

IMAGE_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP", re.DOTALL)
_FORMATS = ("JPEG", "PNG", "WEBP")
_LARGEST_FILE = 1 << 30  # It is read whole.
_RATE = Fraction(25)  # A track must last some time.
_JPEG_MARKER, _NEXT_JPEG = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]"), re.compile(rb"\0*\xff\xd8\xff")
_NEXT_PNG = b"IEND\xaeB`\x82\x89PNG"
_LIKE_PILLOW = ("gray", "yuvj420p", "yuvj422p", "yuvj440p", "yuvj444p")  # As FFmpeg decodes JPEG.
# For each EXIF orientation, the a, b, c and d of a display matrix.
_TURNS = {
    2: (-1, 0, 0, 1),
    3: (-1, 0, 0, -1),
    4: (1, 0, 0, -1),
    5: (0, 1, 1, 0),
    6: (0, 1, -1, 0),
    7: (0, -1, -1, 0),
    8: (0, -1, 1, 0),
}


class Still(NamedTuple):
    movie: Bytes
    picture: Picture
    is_copied: bool


def as_still(data: Bytes, scratch: Path | None) -> Still | None:
    """The image in a temporary MP4. None if `data` is no JPEG, PNG or WebP, or is animated."""
    if not IMAGE_SIGNATURE.match(data.read(0, min(data.size, 12))):
        return None
    with _reading(), Image.open(as_file(data), formats=_FORMATS) as image:
        # A camera's JPEG may carry further pictures, such as a gain map or a second eye's view.
        is_jpeg, has_extras = image.format in ("JPEG", "MPO"), "mp" in image.info
        if not is_jpeg and getattr(image, "is_animated", False):
            return None
        check_frame_size(*image.size)
        if data.size > _LARGEST_FILE:
            raise Error("it is an image of over 1 GiB. If it is a video, convert it to MP4 first.")
        content, codec, frame = all_of(data), "mjpeg" if is_jpeg else "png", None
        end = _end_of_jpeg(content) if is_jpeg else len(content)
        if (_NEXT_JPEG.match(content, end) and not has_extras) or _NEXT_PNG in content[:end]:
            raise Error("it is a stream of images, which states no frame rate. Convert it to MP4.")
        if image.format != "WEBP" and image.mode != "CMYK":
            frame = _decoded(content := content[:end], codec)
        if frame and is_jpeg and frame.format.name not in _LIKE_PILLOW:
            frame = None
        if not (is_copied := frame is not None):
            content, codec = _as_png(image), "png"
        frame = frame or _decoded(content, codec)
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1), (1, 0, 0, 1))
    a, b, c, d = (value << 16 for value in turn)
    had_alpha = precision_of(frame, codec).channels == 4
    matrix = (a, b, 0, c, d, *IDENTITY_MATRIX[5:])
    picture = Picture(frame.width, frame.height, matrix, Fraction(1), True, had_alpha)
    return Still(_movie(content, codec, picture, scratch), picture, is_copied)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError as error:
        raise Error(f"the image is too large ({error}). Scale it down.") from error
    except (OSError, ValueError, SyntaxError, struct.error, av.FFmpegError) as error:
        raise Error(
            f"the image is damaged, truncated or of a rare kind. {GET_AGAIN} If other programs "
            "show it well, save it as PNG."
        ) from error


def _end_of_jpeg(content: bytes) -> int:
    """Where its first picture ends. Segments are skipped, as they may hold a thumbnail."""
    position = 2
    while marker := _JPEG_MARKER.search(content, position):
        position = marker.end()
        if marker[0] == b"\xff\xd9":
            return position
        position += int.from_bytes(content[position : position + 2], "big")
    raise Error(f"the image is truncated. {GET_AGAIN}")  # A decoder would fill in the rest.


def _decoded(content: bytes, codec: str) -> av.VideoFrame:
    decoder = av.CodecContext.create(codec, "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.thread_count = 1
    report_damage(decoder)
    packet = av.Packet(len(content))
    packet.update(content)
    (frame,) = decoder.decode(packet) + decoder.decode(None)
    return frame


def _as_png(image: Image.Image) -> bytes:
    shown = image.convert("RGB") if image.mode == "CMYK" else image
    shown.save(png := BytesIO(), "PNG", compress_level=3, icc_profile=None)
    return png.getvalue()


def _movie(content: bytes, codec: str, picture: Picture, scratch: Path | None) -> Bytes:
    time_base = 1 / (_RATE * TICKS_A_FRAME)
    with tempfile.TemporaryFile(dir=scratch) as file:
        with writing_mp4(file, time_base.denominator) as container:
            # Only a stream with an encoder takes a display matrix. That encoder is given nothing.
            nominal = "yuvj420p" if codec == "mjpeg" else "rgb24"
            stream = add_encoder(container, codec, picture, nominal, time_base, _RATE)
            packet = av.Packet(content)
            packet.stream, packet.time_base, packet.is_keyframe = stream, time_base, True
            packet.pts, packet.dts, packet.duration = 0, 0, TICKS_A_FRAME
            container.mux(packet)
        return TemporaryBytes(file)
