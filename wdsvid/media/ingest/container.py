"""Opening a video file, and saying why when that fails."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.codec.context import Flags
from av.container import InputContainer

from wdsvid import watchdog
from wdsvid.errors import Error
from wdsvid.media.ingest.selection import USUAL, Choice, choose_audio, choose_video, moving_pictures
from wdsvid.media.read.planes import precision_of
from wdsvid.media.streams import IDENTITY_MATRIX, IMAGES_HANDLER, LARGEST_SIDE, MOST_PIXELS, Picture
from wdsvid.storage.ranges import Bytes, as_file

GET_AGAIN = "Copy or download the file again."

# Self-contained formats only: a playlist or concat script would open other files and addresses.
_DEMUXERS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,gif,apng,ogg,mxf,nut,ivf,dv,rm,yuv4mpegpipe,"
    "h264,hevc,m4v,mpegvideo,wav,w64,aiff,flac,mp3,aac"
)
_BUFFER_BYTES = 256 << 10
# PyAV 18 must be told to accept titles that are not UTF-8. Later versions do, and lack the option.
_ANY_TITLE: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__ < "19" else {}
_LONG_PROBE = {"probesize": str(64 << 20), "analyzeduration": str(24 * 3600 * 10**6)}
_SMALLEST_PLACEHOLDER = 0x7FFF0000  # Programs that stream a RIFF file write a size like this.
_MATROSKA_MAGIC, _MATROSKA_SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"


class Input:
    """An open file, with the video and audio streams that wdsvid uses."""

    def __init__(self, container: InputContainer, sound_only: bool, choice: Choice) -> None:
        self.container, self.choice, self._first_keyframe = container, choice, -1
        self.streams: list[av.stream.Stream] = []
        if not sound_only:
            self.video = choose_video(container, choice.video_stream)
            self.video.codec_context.flags |= Flags.unaligned  # Or a left crop is rounded down.
            self.streams.append(self.video)
        self.audio = None if choice.no_audio else choose_audio(container, choice.audio_stream)
        self.streams += [self.audio] if self.audio else []
        # Captures often list a sound track and send nothing on it.
        self._unheard = [] if self.audio or choice.no_audio else list(container.streams.audio)
        for stream in self.streams:
            stream.codec_context.thread_count = 1
        if not sound_only:
            check_frame_size(self.video.codec_context.width, self.video.codec_context.height)
            if "mp4" in container.format.name and len(entries := self.video.index_entries):
                self._first_keyframe = entries[0].pos if entries[0].is_keyframe else -1

    @property
    def is_mp4(self) -> bool:
        brand = self.container.metadata.get("major_brand", "qt")
        return "mp4" in self.container.format.name and not brand.startswith("qt")

    @property
    def has_other_streams(self) -> bool:
        """Whether the file has pictures or sound that are not used."""
        sounds = len(self.container.streams.audio) - len(self._unheard)
        return len(moving_pictures(self.container)) + sounds > len(self.streams)

    @property
    def has_alpha_beside(self) -> bool:
        """WebM keeps transparency beside the frames, where FFmpeg's own decoders do not look."""
        tags = {name.lower(): value for name, value in self.video.metadata.items()}
        return tags.get("alpha_mode") == "1"

    def packets(self, *streams: av.stream.Stream) -> Iterator["av.Packet[Any]"]:
        # After the last packet, PyAV may trip over a stream that appeared part-way.
        with suppress(IndexError):
            for packet in self.container.demux(*streams, *self._unheard):
                watchdog.note_progress()
                if not packet.size:
                    continue
                if self._unheard and packet.stream.type == "audio":
                    raise Error("its sound begins too late, or lacks a header. Convert the file.")
                if packet.pos == self._first_keyframe:  # Even if it is too damaged to show that.
                    packet.is_keyframe = True
                yield packet

    def picture(self, first: av.VideoFrame) -> Picture:
        side_data = first.side_data.get("DISPLAYMATRIX")
        matrix = np.frombuffer(bytes(side_data), np.int32).tolist() if side_data else None
        pixel_aspect = Fraction(self.video.sample_aspect_ratio or 1)
        # The track's name outlives a re-encoding by other programs, so the codec counts too.
        track = self.video.metadata.get("handler_name"), self.video.codec_context.name
        from_images = track == (IMAGES_HANDLER, "mjpeg")
        display_matrix = tuple(matrix or IDENTITY_MATRIX)
        precision = precision_of(first, self.video.codec_context.name)
        had_alpha = self.has_alpha_beside or precision.channels == 4
        size = first.width, first.height
        return Picture(*size, display_matrix, pixel_aspect, from_images, had_alpha)


def check_frame_size(width: int, height: int) -> None:
    if max(width, height) > LARGEST_SIDE or width * height > MOST_PIXELS:
        raise Error(
            f"its frames are {width}x{height}, over the limit of {LARGEST_SIDE} pixels a side and "
            f"{MOST_PIXELS:,} in all. Scale it down."
        )


@contextmanager
def open_input(
    data: Bytes,
    choice: Choice = USUAL,
    *,
    sound_only: bool = False,
    glance: bool = False,
    **options: str,
) -> Iterator[Input]:
    """`options` go to the demuxer.

    Opening decodes a frame, to learn what no header says. A `glance` does without that.
    """
    size = data.size
    head = data.read(0, min(size, 256))
    if not head:
        raise Error(f"the file is empty. {GET_AGAIN}")
    container = _open(data, head, glance, options)
    if glance and max(len(moving_pictures(container)), len(container.streams.audio)) > 1:
        container.close()  # Every opening must choose the same streams, from the same facts.
        container = _open(data, head, False, options)
    if _may_hide_sound(container):
        container.close()
        container = _open(data, head, glance, options | _LONG_PROBE)
    with container:
        opened = Input(container, sound_only, choice)
        promised = _promised_size(opened, head)
        if promised > size:
            raise Error(
                f"the file is truncated: it should have {promised} bytes but has {size}. "
                + GET_AGAIN
            )
        try:
            yield opened
        except av.FFmpegError as error:
            raise Error(f"the file is damaged ({error.strerror}). {GET_AGAIN}") from error


def _open(data: Bytes, head: bytes, glance: bool, options: dict[str, str]) -> InputContainer:
    try:
        container: InputContainer = av.open(
            as_file(data),
            "r",
            container_options=options | {"format_whitelist": _DEMUXERS},
            options={"skip_frame": "all"} if glance else {},
            buffer_size=_BUFFER_BYTES,
            **_ANY_TITLE,
        )
    except (av.FFmpegError, OSError) as error:
        raise Error(_why_unreadable(head)) from error
    return container


def _may_hide_sound(container: InputContainer) -> bool:
    """MPEG streams tell of their sound only where it begins, and FFmpeg looks at a few seconds."""
    sounds, name = container.streams.audio, container.format.name
    is_possible = name == "mpeg" or (name == "mpegts" and bool(sounds))
    return is_possible and not any(map(_is_described, sounds))


def _is_described(sound: av.AudioStream) -> bool:
    return sound.codec_context is None or bool(sound.codec_context.sample_rate)


def _why_unreadable(head: bytes) -> str:
    if head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        return (
            f"it is not a video but an HTML or XML page, as a failed download leaves. {GET_AGAIN}"
        )
    if head.startswith(b"version https://git-lfs"):
        return "it is not a video but a Git LFS pointer. Run `git lfs pull`."
    if head[4:8] == b"ftyp":
        return (
            "the MP4 has no readable index (moov box), as when a recording or download stops "
            f"early. {GET_AGAIN}"
        )
    return (
        "it is not a video in a format that wdsvid reads, nor a JPEG, PNG or WebP image. Check "
        "that it plays, and convert it."
    )


def _promised_size(opened: Input, head: bytes) -> int:
    """How long the headers say the file is. Demuxers end silently on a file that was cut."""
    if "mp4" in opened.container.format.name:
        entries = (entry for stream in opened.streams for entry in stream.index_entries)
        return max((entry.pos + entry.size for entry in entries), default=0)
    if head.startswith(b"RIFF"):
        length = int.from_bytes(head[4:8], "little")
        slack = 8 * (head[8:12] == b"WAVE")  # Some writers count the header too.
        return 8 + length - slack if length < _SMALLEST_PLACEHOLDER else 0
    if head.startswith(_MATROSKA_MAGIC) and _MATROSKA_SEGMENT in head[:-12]:
        start = head.index(_MATROSKA_SEGMENT) + 4
        width = 9 - head[start].bit_length()  # The leading zeros give the number's length.
        unknown = (1 << 7 * width) - 1
        length = int.from_bytes(head[start : start + width], "big") & unknown
        return 0 if length == unknown else start + width + length
    return 0
