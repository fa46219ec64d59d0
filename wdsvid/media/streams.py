"""What is known about a stored stream: enough to decode any part without opening its container."""

from array import array
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from wdsvid.errors import Error
from wdsvid.storage.ranges import Bytes, MemoryBytes

# One row for each displayed frame. `entry` is the packet at which decoding must start.
FRAME_ROW = np.dtype([("time", "<i8"), ("packet", "<u4"), ("entry", "<u4")])

_PLACE = [("offset", "<i8"), ("size", "<u4"), ("crc", "<u4")]
VIDEO_PACKET_ROW = np.dtype([*_PLACE, ("flags", "u1")])
AUDIO_PACKET_ROW = np.dtype([*_PLACE, ("start", "<i8")])

DISPOSABLE = 1  # No other frame depends on this packet.
CONTINUED = 2  # The next packet may hold the rest of this packet's frame.

AUDIO_SEEK_STEP = 256  # Packets between two entries of `AudioStream.seek`.

LARGEST_SIDE, MOST_PIXELS = 16384, 1 << 27  # 16K video has just fewer pixels.

RGB_MATRIX, BT709, UNSPECIFIED, BT601 = 0, 1, 2, 6  # Colour codes.

IMAGES_HANDLER = "wdsvid images"  # A track's name, which keeps `from_images` outside a shard.
IDENTITY_MATRIX = (1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)


class Rows(Protocol):
    """A structured array, or something that fetches slices of one on demand."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> NDArray[Any]: ...


def rows_from(numbers: "array[int]", dtype: np.dtype[Any]) -> NDArray[Any]:
    """Tables are gathered as flat numbers, row by row, which take a fifth of a tuple's memory."""
    names = dtype.names or ()
    rows = np.empty(len(numbers) // len(names), dtype)
    for column, name in enumerate(names):
        rows[name] = numbers[column :: len(names)]
    return rows


def all_rows(table: Rows) -> NDArray[Any]:
    return table[0 : len(table)]


class Orientation(NamedTuple):
    """How a stored picture becomes upright: transpose first, then mirror."""

    transpose: bool
    mirror_x: bool
    mirror_y: bool


@dataclass(frozen=True)
class VideoCodec:
    """A decoder's settings. The colour codes are those of ITU-T H.273."""

    name: str
    extradata: bytes
    reorder_depth: int
    color_matrix: int
    color_range: int
    color_primaries: int
    color_transfer: int
    crops_left: bool = False  # FFmpeg then keeps some of those columns, unless it is told not to.


@dataclass(frozen=True)
class Picture:
    """The first frame's stored size, and how to display it."""

    width: int
    height: int
    display_matrix: tuple[int, ...]
    pixel_aspect: Fraction
    from_images: bool = False  # Chroma is then interpolated, as image libraries do.
    had_alpha: bool = False  # The input had transparency, which reading as RGB drops.

    @property
    def orientation(self) -> Orientation:
        """The display matrix, taken to the nearest quarter turn."""
        a, b, _, c, d = self.display_matrix[:5]
        if abs(b) + abs(c) > abs(a) + abs(d):
            return Orientation(True, c < 0, b < 0)
        return Orientation(False, a < 0, d < 0)

    @property
    def upright_size(self) -> tuple[int, int]:
        """Width and height."""
        size = self.width, self.height
        return size[::-1] if self.orientation.transpose else size

    @property
    def upright_pixel_aspect(self) -> Fraction:
        return 1 / self.pixel_aspect if self.orientation.transpose else self.pixel_aspect


@dataclass(frozen=True, eq=False)
class VideoStream:
    data: Bytes
    codec: VideoCodec
    picture: Picture
    time_base: Fraction
    visible: tuple[int, int]  # When the first frame appears and the last one goes, in ticks.
    frames: Rows
    packets: Rows
    patched: tuple[int, ...] = ()  # Damaged frames, for which a neighbour stands in.

    @property
    def duration(self) -> Fraction:
        return (self.visible[1] - self.visible[0]) * self.time_base

    def start_of(self, frame: int) -> Fraction:
        """Seconds after the first frame. The frame after the last starts at the end."""
        if frame >= len(self.frames):
            return self.duration
        return (int(self.frames[frame : frame + 1]["time"][0]) - self.visible[0]) * self.time_base

    def last_packet_of(self, packet: int) -> int:
        """Where the frame that begins in `packet` ends."""
        while self.packets[packet : packet + 1]["flags"][0] & CONTINUED:
            packet += 1
        return packet


def clock(frames: int, frame_seconds: Fraction) -> VideoStream:
    """A stream with times but no pictures, by which a sample of sound alone counts frames."""
    rows = np.zeros(frames, FRAME_ROW)
    rows["time"] = np.arange(frames)
    codec, picture = VideoCodec("", b"", 0, 2, 0, 2, 2), Picture(0, 0, IDENTITY_MATRIX, Fraction(1))
    packets = np.zeros(0, VIDEO_PACKET_ROW)
    return VideoStream(MemoryBytes(b""), codec, picture, frame_seconds, (0, frames), rows, packets)


@dataclass(frozen=True)
class AudioCodec:
    name: str
    extradata: bytes
    sample_rate: int
    layout: str


@dataclass(frozen=True, eq=False)
class AudioStream:
    """Positions count samples from the moment at which the first video frame appears."""

    data: Bytes
    codec: AudioCodec
    priming: int
    visible: tuple[int, int]
    seek: tuple[int, ...]
    packets: Rows


@dataclass(frozen=True, eq=False)
class Media:
    """The streams of one video, and the name by which errors refer to it.

    `video` numbers and times the frames. Without `has_rgb`, it is the x-flow or a mere clock.
    """

    name: str
    video: VideoStream
    audio: AudioStream | None
    flow: tuple[VideoStream, ...] = ()  # x and y.
    has_rgb: bool = True
    transcode: dict[str, Any] | None = None  # The settings, if packing re-encoded it.
    listed_frames: int = 0  # How many its list file gave it, if that is another number.
    tone_map: bool = True  # Whether HDR is read as SDR. It is the reader's choice, and not stored.
    is_image: bool = False  # Whether the input was a still image.

    @property
    def rgb(self) -> VideoStream:
        if not self.has_rgb:
            raise Error(
                f"{self.name}: it was packed with flow or sound, but no pictures. Use "
                'Decode(rgb=False), or select where="has_rgb".'
            )
        return self.video

    @property
    def sound(self) -> AudioStream:
        if self.audio is None:
            raise Error(
                f'{self.name}: it has no sound. Check `has_audio`, or select where="has_audio".'
            )
        return self.audio

    @property
    def data(self) -> Bytes:
        """The MP4 that holds every stream."""
        return self.video.data if self.has_rgb or self.flow else self.sound.data
