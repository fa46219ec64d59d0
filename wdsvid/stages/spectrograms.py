"""Spectrograms of decoded sound, through librosa."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from wdsvid.errors import UsageError, check_integer, require
from wdsvid.fields.audio import MARGIN, ClipLong, Waveform
from wdsvid.samples.state import change_kinds, state_of
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import BuiltIn, Keys
from wdsvid.stages.tensors import each_tensor


class _Spectrogram(BuiltIn):
    phase = "decoded"
    _key = ""

    def __post_init__(self) -> None:
        require("librosa", "audio").stft  # noqa: B018 - Loaded once, and not by each forked worker.

    def _follows(self, is_decoded: bool) -> Mapping[str, str]:
        return {"audio": "AddAudio or AddAudioWindow"}

    @property
    def adds(self) -> Keys:
        return (self._key,)

    def _with(self, sample: Sample, values: Any) -> Sample:
        change_kinds(sample, lambda kinds: {**kinds, (self._key,): ClipLong()})
        return sample | {self._key: values}


def _magnitudes(
    sound: NDArray[Any], size: int, window: int, hop: int, center: bool = True
) -> NDArray[np.float32]:
    if not (hop >= 1 and 1 <= window <= size):
        raise UsageError(
            f"a window of {window} samples, {hop} apart, does not suit an FFT of {size}. Choose "
            "another size or sample rate."
        )
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of short signals.
        spectrum = require("librosa", "audio").stft(
            sound, n_fft=size, win_length=window, hop_length=hop, pad_mode="constant", center=center
        )
    return np.ascontiguousarray(np.abs(spectrum), np.float32)


@dataclass(frozen=True, kw_only=True)
class LogSpectrogram(_Spectrogram):
    """Add `spectrogram`, which is ln(power + 1e-6) of each row of `audio`.

    It comes after `Decode`, and needs `AddAudio` or `AddAudioWindow`, and the `audio` extra. Each
    row becomes (fft_size // 2 + 1, columns), with the lowest frequency first. It is all zeros if
    the sample's `has_audio` is false.

    Args:
        fft_size: The length of the Fourier transform, in samples.
        window_seconds: The length of the window, which must fit in `fft_size` samples.
        hop_seconds: The time from one column to the next.
    """

    fft_size: int = 511
    window_seconds: float = 0.010
    hop_seconds: float = 0.005

    _key = "spectrogram"

    def apply(self, sample: Sample) -> Sample:
        rate = int(sample["sample_rate"])
        window, hop = round(self.window_seconds * rate), round(self.hop_seconds * rate)

        def transform(sound: torch.Tensor) -> torch.Tensor:
            magnitudes = _magnitudes(sound.cpu().numpy(), self.fft_size, window, hop)
            levels = torch.from_numpy(np.log(magnitudes**2 + 1e-6)).to(sound.device)
            return levels if sample.get("has_audio", True) else levels.zero_()

        return self._with(sample, each_tensor(transform, sample["audio"]))


@dataclass(frozen=True, kw_only=True)
class MelSpectrogram(_Spectrogram):
    """Add `mel`, the mel spectrogram of `audio`, as (channels, mels, columns).

    It comes after `Decode`, and needs `AddAudio` or `AddAudioWindow`, and the `audio` extra. For
    sound at 16 kHz, the defaults are Wav2Lip's settings.

    Args:
        mels: The number of mel bands.
        fft_size: The length of the Fourier transform and of its window, in samples.
        hop: There is a column for every so many samples, rounded up.
        lowest_hz: The lower edge of the lowest band.
        highest_hz: The upper edge of the highest band. It may be at most half the sample rate.
        preemphasis: The share of the previous sample that is first subtracted from each.
        normalize: Whether levels from -80 to 20 dB become -4 to 4. Otherwise they are decibels.
        context: Whether the columns at the ends hear the real sound around the clip, unless a stage
            has changed the clip's. With False they hear silence, and one column is also centred on
            the very end.
    """

    mels: int = 80
    fft_size: int = 800
    hop: int = 200
    lowest_hz: float = 55
    highest_hz: float = 7600
    preemphasis: float = 0.97
    normalize: bool = True
    context: bool = True

    _key = "mel"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("mels", "fft_size", "hop"):
            check_integer(name, getattr(self, name))
        if self.context and self.fft_size > 2 * (MARGIN - 1):
            raise UsageError(f"an fft_size above {2 * (MARGIN - 1)} needs context=False.")

    def apply(self, sample: Sample) -> Sample:
        rate = int(sample["sample_rate"])
        if not 0 <= self.lowest_hz < self.highest_hz <= rate / 2:
            raise UsageError(
                f"{self.lowest_hz} to {self.highest_hz} Hz is not a band of sound sampled at "
                f"{rate} Hz. Change the band or the sample rate."
            )
        filters = _filters(rate, self.fft_size, self.mels, self.lowest_hz, self.highest_hz)

        state = state_of(sample)
        kind = state.kinds.get(("audio",))
        around = kind.margins.swapaxes(1, 2) if isinstance(kind, Waveform) else np.zeros(0)
        rows = around.reshape(-1, 2, MARGIN + 1)
        margins = iter(rows)  # For each channel of each clip, in the order that they come.

        def transform(sound: torch.Tensor) -> torch.Tensor:
            samples = sound.cpu().numpy()
            samples = _in_context(samples, margins) if self.context else samples.copy()
            samples[..., 1:] -= self.preemphasis * samples[..., :-1]
            if self.context:
                first, columns = MARGIN - self.fft_size // 2, -(-sound.shape[-1] // self.hop)
                samples = samples[..., first : first + (columns - 1) * self.hop + self.fft_size]
            magnitudes = _magnitudes(
                samples, self.fft_size, self.fft_size, self.hop, not self.context
            )
            # In torch, whose threads a loader limits.
            levels = 20 * (filters @ torch.from_numpy(magnitudes)).clamp(min=1e-5).log10()
            levels = ((levels + 80) * 0.08 - 4).clamp(-4, 4) if self.normalize else levels
            return levels.to(sound.device)

        return self._with(
            sample, each_tensor(transform, _joined(sample["audio"], len(state.frames) > 1))
        )


def _in_context(sound: NDArray[Any], margins: Iterator[Any]) -> NDArray[Any]:
    """Put around each row the margins that it joins. One that a stage has changed joins none."""
    padded = np.pad(sound, [(0, 0)] * (sound.ndim - 1) + [(MARGIN, MARGIN)])
    for row in padded.reshape(-1, padded.shape[-1]):
        before, after = next(margins, [[np.nan]] * 2)
        if (before[-1], after[0]) == (row[MARGIN], row[-MARGIN - 1]):
            row[:MARGIN], row[-MARGIN:] = before[:-1], after[1:]
    return padded


def _joined(audio: Any, has_clips: bool) -> Any:
    if not isinstance(audio, list):
        return audio
    return [_joined(clip, False) for clip in audio] if has_clips else torch.cat(audio, -1)


@lru_cache(maxsize=8)
def _filters(rate: int, size: int, mels: int, lowest: float, highest: float) -> torch.Tensor:
    mel = require("librosa", "audio").filters.mel
    return torch.from_numpy(mel(sr=rate, n_fft=size, n_mels=mels, fmin=lowest, fmax=highest))
