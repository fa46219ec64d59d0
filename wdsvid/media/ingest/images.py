"""A sequence of image files as a video: JPEGs by stream copy, PNGs by lossless encoding."""

import tempfile
from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction
from io import BytesIO
from pathlib import Path

import av
from PIL import Image

from wdsvid import watchdog
from wdsvid.errors import Error, about
from wdsvid.media.ingest.container import GET_AGAIN, check_frame_size
from wdsvid.media.ingest.files import Ingested, ingest
from wdsvid.media.muxing import TICKS_A_FRAME, writing_mp4
from wdsvid.media.streams import IMAGES_HANDLER
from wdsvid.storage.ranges import TemporaryBytes

_CODECS = {b"\xff\xd8\xff": "mjpeg", b"\x89PN": "png"}
_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"


def ingest_images(
    images: Iterable[tuple[str, bytes]],
    fps: Fraction,
    name: str,
    scratch: Path | None = None,
    fault_tol: float = 0,
) -> Ingested:
    """`images` yields each one's name and content, and has at least one."""
    step = fps.denominator * TICKS_A_FRAME
    time_base = Fraction(1, fps.numerator * TICKS_A_FRAME)
    with tempfile.TemporaryFile(dir=scratch) as file:
        with about(name), writing_mp4(file, time_base.denominator) as container:
            for number, (label, data) in enumerate(images):
                watchdog.note_progress()
                with about(label):
                    codec = _codec_of(data)
                    if not number:
                        first_codec, (width, height) = codec, _size_of(data)
                        stream = container.add_mux_stream(codec, fps, width=width, height=height)
                        stream.metadata["handler_name"] = IMAGES_HANDLER
                    elif codec != first_codec:
                        raise Error("JPEG and PNG frames are mixed. Save them all in one format.")
                packet = av.Packet(data)
                packet.stream, packet.time_base, packet.is_keyframe = stream, time_base, True
                packet.pts, packet.dts, packet.duration = number * step, number * step, step
                container.mux(packet)
        done = ingest(TemporaryBytes(file), name, scratch, fault_tol)
    video = done.media.video
    if len(video.frames) != number + 1:
        raise Error(
            f"{name}: only {len(video.frames)} of its {number + 1} images decode. Fix them."
        )
    video = replace(video, picture=replace(video.picture, from_images=True))
    return replace(done, media=replace(done.media, video=video))


def _codec_of(data: bytes) -> str:
    codec = _CODECS.get(data[:3])
    if codec is None:
        raise Error("it is not a JPEG or PNG image. Extract the frames again.")
    # A decoder fills in the rest of a truncated JPEG without complaint.
    if codec == "mjpeg" and data.rfind(_END_OF_IMAGE) <= data.rfind(_START_OF_SCAN):
        raise Error(f"the image is truncated. {GET_AGAIN}")
    return codec


def _size_of(data: bytes) -> tuple[int, int]:
    try:
        with Image.open(BytesIO(data), formats=("JPEG", "PNG")) as image:
            size = image.size
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise Error(f"the image cannot be read ({error}). {GET_AGAIN}") from error
    check_frame_size(*size)
    return size
