"""A clip's sound."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction
from itertools import pairwise
from math import ceil, floor, inf
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from wdsvid.errors import UsageError, about, check_choice, check_integer
from wdsvid.media.read.audio import prefetch_audio, read_stretches
from wdsvid.media.streams import AudioStream
from wdsvid.samples.batches import CLIP_RATE, CLIPS, SOUND_AROUND, as_tensor
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import Stage
from wdsvid.stages.clips import clips_of
from wdsvid.stages.drawing import Companion, Drawing
from wdsvid.view.video import Video, parts_of, sound_ranges

Range = tuple[int, int]

# Samples on each side of a clip that go with it, for the windows of a spectrogram to reach into.
MARGIN = 2049
_LONGEST_PREFETCH = 60  # Seconds. A sparser clip is read in pieces, as it is decoded.


class _Sound(Stage, Companion):
    _phase = "lazy"

    def _precedes(self) -> Mapping[str, str]:
        return {"audio": "another stage that adds audio"}

    def _keys_after(self, keys: set[str]) -> set[str]:
        return keys | {"audio", "sample_rate"}

    def _apply(self, sample: Sample) -> None:
        sample["audio"] = self


def _read(
    sound: AudioStream, ranges: list[Range], rate: int, mono: bool
) -> tuple[list[NDArray[np.float32]], NDArray[np.float32]]:
    """The ranges; and what leads up to their first sample and on from their last, with those."""
    first, last = ranges[0][0], ranges[-1][1] - 1
    margins = [(first - MARGIN, first + 1), (last, last + MARGIN + 1)]
    *pieces, before, after = read_stretches(sound, ranges + margins, rate, mono)
    return pieces, np.stack([before, after])


def _prefetch(sound: AudioStream, start: int, stop: int, rate: int) -> None:
    if stop - start <= _LONGEST_PREFETCH * rate:
        prefetch_audio(sound, Fraction(start - MARGIN, rate), Fraction(stop + MARGIN, rate))


@dataclass(frozen=True)
class AddAudio(_Sound):
    """Add `audio`, as (channels, samples), and its `sample_rate`. None keeps the file's own rate.

    It is "unbroken" from the clip's first frame to its last, or a list of each frame's "chunks", or
    those "joined". In a clip that was sampled by `fps`, each frame has 1 / fps seconds of it.
    """

    sample_rate: int | None = 16000
    _: KW_ONLY
    mono: bool = True
    form: Literal["unbroken", "chunks", "joined"] = "unbroken"

    def __post_init__(self) -> None:
        if self.sample_rate is not None:
            check_integer("sample_rate", self.sample_rate)
        check_choice("form", self.form, ("unbroken", "chunks", "joined"))

    @property
    def condition(self) -> str:
        return "has_audio"

    def _prefetch(self, sample: Sample) -> None:
        sound, rate = self._source(sample)
        for ranges in self._ranges(sample, rate):
            _prefetch(sound, min(map(min, ranges)), max(map(max, ranges)), rate)

    def _plan(self, sample: Sample, drawing: Drawing) -> Callable[[], Sample]:
        sound, rate = self._source(sample)
        with about(parts_of(sample["video"])[0].name):
            heard = [_read(sound, one, rate, self.mono) for one in self._ranges(sample, rate)]
        sounds = [self._formed(pieces) for pieces, _ in heard]
        audio: Any = sounds if sample.get(CLIPS) else sounds[0]
        if sample.get(CLIPS) and self.form != "chunks" and len({s.shape for s in sounds}) == 1:
            audio = np.stack(sounds)
        around = np.stack([margins for _, margins in heard])
        return lambda: {"audio": audio, "sample_rate": rate, SOUND_AROUND: around}

    def _source(self, sample: Sample) -> tuple[AudioStream, int]:
        sound = parts_of(sample["video"])[0].sound
        return sound, self.sample_rate or sound.codec.sample_rate

    def _ranges(self, sample: Sample, rate: int) -> list[list[Range]]:
        """For each clip, the samples that make up its sound."""
        fps, numbers = sample.get(CLIP_RATE) or (0, ())
        is_steady = fps and np.array_equal(numbers, sample["video"].frame_indices)
        clips = []
        for clip in clips_of(sample):
            ranges = sound_ranges(clip, rate)
            if is_steady:
                step = rate / Fraction(fps).limit_denominator(1001)
                ranges = [*pairwise(ranges[0][0] + ceil(n * step) for n in range(len(clip) + 1))]
            whole = min(map(min, ranges)), max(map(max, ranges))
            clips.append([whole] if self.form == "unbroken" else ranges)
        return clips

    def _formed(self, pieces: list[NDArray[np.float32]]) -> Any:
        if self.form == "chunks":
            return [as_tensor(piece) for piece in pieces]
        return as_tensor(np.concatenate(pieces, axis=1))


@dataclass(frozen=True)
class AddAudioWindow(_Sound):
    """Add `audio`: mono `seconds` around each clip's middle frame, as (clips, samples).

    The window shifts to fit the track, and a shorter track loops. A video with no sound gets
    zeros, and `has_audio` says so.
    """

    seconds: float = 1.28
    sample_rate: int = 24000

    def __post_init__(self) -> None:
        check_integer("sample_rate", self.sample_rate)
        if not 1 <= self.seconds * self.sample_rate < inf:
            raise UsageError(f"seconds is {self.seconds!r}; give a length of at least one sample.")

    @property
    def _samples(self) -> int:
        return round(self.seconds * self.sample_rate)

    def _keys_after(self, keys: set[str]) -> set[str]:
        return super()._keys_after(keys) | {"has_audio"}

    def _prefetch(self, sample: Sample) -> None:
        if sound := parts_of(sample["video"])[0].audio:
            for clip in clips_of(sample):
                _prefetch(sound, *self._range(clip, sound), self.sample_rate)

    def _plan(self, sample: Sample, drawing: Drawing) -> Callable[[], Sample]:
        clips, sound = clips_of(sample), parts_of(sample["video"])[0].audio
        audio: NDArray[np.float32] = np.zeros((len(clips), self._samples), np.float32)
        around = np.zeros((len(clips), 2, 1, MARGIN + 1), np.float32)
        for number, clip in enumerate(clips if sound else ()):
            assert sound
            (heard,), around[number] = _read(
                sound, [self._range(clip, sound)], self.sample_rate, True
            )
            audio[number] = np.resize(heard, self._samples)
        keys = {"audio": audio, "sample_rate": self.sample_rate, "has_audio": bool(sound)}
        return lambda: keys | {SOUND_AROUND: around}

    def _range(self, clip: Video, sound: AudioStream) -> tuple[int, int]:
        media, indices, _ = parts_of(clip)
        middle = int(indices[(len(indices) - 1) // 2] + indices[len(indices) // 2]) // 2
        start = round((float(media.video.start_of(middle)) - self.seconds / 2) * self.sample_rate)
        ratio = Fraction(self.sample_rate, sound.codec.sample_rate)
        low, high = ceil(sound.visible[0] * ratio), floor(sound.visible[1] * ratio)
        start = max(low, min(start, high - self._samples))
        return start, max(start, min(start + self._samples, high))
