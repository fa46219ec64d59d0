"""Which of a file's video and audio streams are used."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import av
from av.container import InputContainer
from av.stream import Disposition

from wdsvid.errors import Error, UsageError, check_integer, counted

Stream = TypeVar("Stream", av.VideoStream, av.AudioStream)

WITHOUT_SOUND = "pack its pictures alone with --no-audio"


@dataclass(frozen=True)
class Choice:
    """Streams count from 0 within their kind. None leaves it to FFmpeg's rule."""

    video_stream: int | None = None
    audio_stream: int | None = None
    no_audio: bool = False

    def __post_init__(self) -> None:
        for name in "video_stream", "audio_stream":
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), 0)
        if self.no_audio and self.audio_stream is not None:
            raise UsageError("--no-audio and --audio-stream contradict each other. Give only one.")


USUAL = Choice()


def moving_pictures(container: InputContainer) -> list[av.VideoStream]:
    """The video streams, without cover art."""
    return [
        one for one in container.streams.video if not one.disposition & Disposition.attached_pic
    ]


def choose_video(container: InputContainer, number: int | None) -> av.VideoStream:
    videos = moving_pictures(container)
    if not videos:
        raise Error("it has no video stream. Give a file that has pictures, not only sound.")
    known = [one for one in _numbered(videos, number, "video") if one.codec_context is not None]
    if not known:
        raise Error("its video codec is unknown to FFmpeg. Convert the file.")
    return max(
        known,
        key=lambda one: (_is_default(one), one.codec_context.width * one.codec_context.height),
    )


def choose_audio(container: InputContainer, number: int | None) -> av.AudioStream | None:
    """None if there is none, or none has been described yet."""
    sounds = _numbered(container.streams.audio, number, "audio")
    known = [one for one in sounds if one.codec_context is not None]
    if sounds and not known:
        raise Error(f"its audio codec is unknown to FFmpeg. Convert the file, or {WITHOUT_SOUND}.")
    return max(
        (one for one in known if one.codec_context.sample_rate),
        key=lambda one: (_is_default(one), one.codec_context.layout.nb_channels),
        default=None,
    )


def leaves_a_choice(container: InputContainer, choice: Choice) -> bool:
    """Whether there are several streams of a kind, and `choice` does not say which is wanted."""
    is_audio_open = choice.audio_stream is None and not choice.no_audio
    return (choice.video_stream is None and len(moving_pictures(container)) > 1) or (
        is_audio_open and len(container.streams.audio) > 1
    )


def track_at(tracks: Sequence[Stream], offset: int) -> Stream:
    """The track of an MP4 that has a packet at this byte."""
    if len(tracks) == 1:
        return tracks[0]
    holding = (one for one in tracks if any(entry.pos == offset for entry in one.index_entries))
    return next(holding, max(tracks, key=_is_default))


def _numbered(streams: Sequence[Stream], number: int | None, kind: str) -> Sequence[Stream]:
    if number is None:
        return streams
    if number >= len(streams):
        raise Error(
            f"it has {counted(len(streams), f'{kind} stream')}, and so no number {number}. "
            f"--{kind}-stream counts them from 0; correct it, or leave it out."
        )
    return [streams[number]]


def _is_default(stream: av.stream.Stream) -> bool:
    return bool(stream.disposition & Disposition.default)
