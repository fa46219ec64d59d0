"""A clip's sound."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction
from math import ceil, floor, inf
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from wdsvid.errors import UsageError, check_choice, check_integer
from wdsvid.media.audio import prefetch_audio, read_audio
from wdsvid.media.streams import AudioStream
from wdsvid.media.video import Video, parts_of
from wdsvid.shards.sample import Sample
from wdsvid.stages.base import Stage
from wdsvid.stages.batches import CLIPS, as_tensor
from wdsvid.stages.clips import clips_of
from wdsvid.stages.drawing import Companion, Drawing

_LONGEST_PREFETCH = 60  # Seconds. A sparser clip is read in pieces, as it is decoded.


class _Sound(Stage, Companion):
    _phase = "lazy"

    def _precedes(self) -> Mapping[str, str]:
        return {"audio": "another stage that adds audio"}

    def _keys_after(self, keys: set[str]) -> set[str]:
        return keys | {"audio", "sample_rate"}

    def _apply(self, sample: Sample) -> None:
        sample["audio"] = self


@dataclass(frozen=True)
class AddAudio(_Sound):
    """Add `audio`, as (channels, samples), and its `sample_rate`. None keeps the file's own rate.

    It is "unbroken" from the clip's first frame to its last, or a list of each frame's "chunks", or
    those "joined".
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
        for clip in clips_of(sample):
            media, indices, _ = parts_of(clip)
            start, end = (media.video.start_of(int(i)) for i in (indices.min(), indices.max() + 1))
            if end - start <= _LONGEST_PREFETCH:
                prefetch_audio(media.sound, start, end)

    def _plan(self, sample: Sample, drawing: Drawing) -> Callable[[], Sample]:
        rate = self.sample_rate or parts_of(sample["video"])[0].sound.codec.sample_rate
        sounds = [self._of(clip) for clip in clips_of(sample)]
        audio: Any = sounds if sample.get(CLIPS) else sounds[0]
        if sample.get(CLIPS) and self.form != "chunks" and len({s.shape for s in sounds}) == 1:
            audio = np.stack(sounds)
        return lambda: {"audio": audio, "sample_rate": rate}

    def _of(self, clip: Video) -> Any:
        if self.form == "unbroken":
            return as_tensor(clip.audio(self.sample_rate, self.mono))
        chunks = clip.audio_chunks(self.sample_rate, self.mono)
        if self.form == "joined":
            return as_tensor(np.concatenate(chunks, axis=1))
        return [as_tensor(chunk) for chunk in chunks]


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
                prefetch_audio(
                    sound, *(Fraction(n, self.sample_rate) for n in self._range(clip, sound))
                )

    def _plan(self, sample: Sample, drawing: Drawing) -> Callable[[], Sample]:
        clips, sound = clips_of(sample), parts_of(sample["video"])[0].audio
        audio: NDArray[np.float32] = np.zeros((len(clips), self._samples), np.float32)
        for clip, window in zip(clips, audio, strict=True):
            if sound:
                heard = read_audio(sound, *self._range(clip, sound), self.sample_rate, True)
                window[:] = np.resize(heard, self._samples)
        return lambda: {"audio": audio, "sample_rate": self.sample_rate, "has_audio": bool(sound)}

    def _range(self, clip: Video, sound: AudioStream) -> tuple[int, int]:
        media, indices, _ = parts_of(clip)
        middle = int(indices[(len(indices) - 1) // 2] + indices[len(indices) // 2]) // 2
        start = round((float(media.video.start_of(middle)) - self.seconds / 2) * self.sample_rate)
        ratio = Fraction(self.sample_rate, sound.codec.sample_rate)
        low, high = ceil(sound.visible[0] * ratio), floor(sound.visible[1] * ratio)
        start = max(low, min(start, high - self._samples))
        return start, max(start, min(start + self._samples, high))
