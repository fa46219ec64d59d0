"""Animated WebP, which PyAV 18 cannot decode. Pillow composes its frames."""

import tempfile
from collections.abc import Iterator
from fractions import Fraction
from io import BytesIO
from pathlib import Path

import av
from PIL import Image, ImageSequence

from wdsvid import watchdog
from wdsvid.errors import Error
from wdsvid.media.ingest.container import GET_AGAIN, check_frame_size
from wdsvid.media.muxing import writing_mp4
from wdsvid.storage.ranges import Bytes, TemporaryBytes, all_of

HEAD_BYTES = 32

_ANIMATION_FLAG = 2
_LARGEST_FILE = 1 << 30  # It is read whole.
_TICK = Fraction(1, 1000)
_UNTIMED = 100  # Ticks for a frame that states no duration, as in browsers.


def is_animated(head: bytes) -> bool:
    """Whether a file whose first 32 bytes are `head` is an animated WebP, and not a still."""
    is_extended = head[:4] == b"RIFF" and head[8:16] == b"WEBPVP8X" and len(head) > 20
    return is_extended and bool(head[20] & _ANIMATION_FLAG)


def as_movie(data: Bytes, scratch: Path | None) -> Bytes:
    """The same frames and times, as PNGs in a temporary MP4."""
    if data.size > _LARGEST_FILE:
        raise Error("it is a WebP of over 1 GiB. Convert it to MP4 first.")
    head = data.read(0, min(data.size, HEAD_BYTES))
    width, height = (1 + int.from_bytes(head[at : at + 3], "little") for at in (24, 27))
    check_frame_size(width, height)
    with tempfile.TemporaryFile(dir=scratch) as file:
        with writing_mp4(file, _TICK.denominator) as container:
            stream, time = container.add_mux_stream("png", width=width, height=height), 0
            for png, duration in _frames(all_of(data)):
                packet = av.Packet(png)
                packet.stream, packet.time_base, packet.is_keyframe = stream, _TICK, True
                packet.pts, packet.dts, packet.duration = time, time, duration
                container.mux(packet)
                time += duration
        return TemporaryBytes(file)


def _frames(content: bytes) -> Iterator[tuple[bytes, int]]:
    try:
        with Image.open(BytesIO(content), formats=("WEBP",)) as animation:
            for frame in ImageSequence.Iterator(animation):
                watchdog.note_progress()
                # Encoders declare transparency for their own use, also where none shows.
                is_opaque = frame.mode == "RGBA" and frame.getchannel("A").getextrema()[0] == 255
                picture = frame.convert("RGB") if is_opaque else frame
                picture.save(png := BytesIO(), "PNG", compress_level=1, icc_profile=None)
                yield png.getvalue(), int(frame.info.get("duration") or _UNTIMED)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise Error(f"the animated WebP is damaged or truncated. {GET_AGAIN}") from error
