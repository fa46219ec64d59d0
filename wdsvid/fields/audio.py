"""Sound: that of the clip's frames, or a window around its middle."""

from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from itertools import chain, pairwise
from math import ceil, floor
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from wdsvid.errors import UsageError
from wdsvid.fields.base import Field, Frames, Kind, Read
from wdsvid.fields.plan import ReadPlan
from wdsvid.media.read.audio import prefetch_audio, read_stretches
from wdsvid.media.streams import AudioStream
from wdsvid.view.video import Video, each_clip, sound_ranges

Range = tuple[int, int]
Form = Literal["unbroken", "chunks", "joined"]

# Samples on each side of a clip that go with it, for the windows of a spectrogram to reach into.
MARGIN = 2049
_LONGEST_PREFETCH = 60  # Seconds. A sparser clip is read in pieces, as it is decoded.


@dataclass(frozen=True)
class ClipLong(Kind):
    """It runs the length of the clip, and cannot be divided among its frames."""

    def selected(self, values: Any, positions: NDArray[np.int64], frames: Frames) -> Any:
        raise UsageError("it is not divided by frames. Choose the frames before Decode.")


@dataclass(frozen=True)
class Waveform(ClipLong):
    margins: NDArray[np.float32] = field(compare=False)  # (clips, 2, channels, MARGIN + 1).
    is_by_frame: bool = False

    def selected(self, values: Any, positions: NDArray[np.int64], frames: Frames) -> Any:
        if not self.is_by_frame:
            return super().selected(values, positions, frames)
        chunks = [*chain(*values)] if len(frames) > 1 else values
        clips = [[chunks[n] for n in row] for row in np.atleast_2d(positions).tolist()]
        return clips if positions.ndim > 1 else clips[0]


@dataclass(frozen=True)
class ClipSound(Field):
    rate: int
    mono: bool
    form: Form

    def plan(self, video: Video, plan: ReadPlan) -> Read:
        sound, has_clips = video.media.sound, bool(video.view.clips)
        clips = [self._ranges(clip, video.view.rate) for clip in each_clip(video)]
        for ranges in clips:
            _fetch(plan, sound, min(map(min, ranges)), max(map(max, ranges)), self.rate)

        def read() -> tuple[Any, Kind]:
            heard = [_read(sound, ranges, self.rate, self.mono) for ranges in clips]
            sounds = [self._formed(pieces) for pieces, _ in heard]
            kind = Waveform(np.stack([margins for _, margins in heard]), self.form == "chunks")
            if has_clips and self.form != "chunks" and len({one.shape for one in sounds}) == 1:
                return np.stack(sounds), kind
            return sounds if has_clips else sounds[0], kind

        return read

    def _ranges(self, clip: Video, fps: float | None) -> list[Range]:
        """The samples that make up its sound."""
        ranges = sound_ranges(clip, self.rate)
        if fps:
            step = self.rate / Fraction(fps).limit_denominator(1001)
            ranges = [*pairwise(ranges[0][0] + ceil(n * step) for n in range(len(clip) + 1))]
        whole = min(map(min, ranges)), max(map(max, ranges))
        return [whole] if self.form == "unbroken" else ranges

    def _formed(self, pieces: list[NDArray[np.float32]]) -> Any:
        if self.form == "chunks":
            return [torch.from_numpy(piece) for piece in pieces]
        return torch.from_numpy(np.concatenate(pieces, axis=1))


@dataclass(frozen=True)
class SoundWindow(Field):
    seconds: float
    rate: int

    def plan(self, video: Video, plan: ReadPlan) -> Read:
        clips, sound, length = each_clip(video), video.media.audio, round(self.seconds * self.rate)
        ranges = [self._range(clip, sound, length) for clip in clips] if sound else []
        for one in ranges:
            _fetch(plan, video.media.sound, *one, self.rate)

        def read() -> tuple[Any, Kind]:
            audio = np.zeros((len(clips), length), np.float32)
            margins = np.zeros((len(clips), 2, 1, MARGIN + 1), np.float32)
            for number, one in enumerate(ranges):
                (heard,), margins[number] = _read(video.media.sound, [one], self.rate, True)
                audio[number] = np.resize(heard, length)
            return audio, Waveform(margins)

        return read

    def _range(self, clip: Video, sound: AudioStream, length: int) -> Range:
        indices = clip.view.frames
        middle = int(indices[(len(indices) - 1) // 2] + indices[len(indices) // 2]) // 2
        start = round((float(clip.media.video.start_of(middle)) - self.seconds / 2) * self.rate)
        ratio = Fraction(self.rate, sound.codec.sample_rate)
        low, high = ceil(sound.visible[0] * ratio), floor(sound.visible[1] * ratio)
        start = max(low, min(start, high - length))
        return start, max(start, min(start + length, high))


def _read(
    sound: AudioStream, ranges: list[Range], rate: int, mono: bool
) -> tuple[list[NDArray[np.float32]], NDArray[np.float32]]:
    """The ranges; and what leads up to their first sample and on from their last, with those."""
    first, last = ranges[0][0], ranges[-1][1] - 1
    margins = [(first - MARGIN, first + 1), (last, last + MARGIN + 1)]
    *pieces, before, after = read_stretches(sound, ranges + margins, rate, mono)
    return pieces, np.stack([before, after])


def _fetch(plan: ReadPlan, sound: AudioStream, start: int, stop: int, rate: int) -> None:
    if stop - start <= _LONGEST_PREFETCH * rate:
        seconds = Fraction(start - MARGIN, rate), Fraction(stop + MARGIN, rate)
        plan.fetch(partial(prefetch_audio, sound, *seconds))
