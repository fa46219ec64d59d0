"""A clip's sound."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from math import inf

from wdsvid.errors import UsageError, check_choice, check_integer
from wdsvid.fields.audio import ClipSound, Form, SoundWindow
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import BuiltIn, Keys


class _Sound(BuiltIn):
    phase = "lazy"

    def _precedes(self) -> Mapping[str, str]:
        return {"audio": "another stage that adds audio"}


@dataclass(frozen=True)
class AddAudio(_Sound):
    """Add `audio`, as (channels, samples), and its `sample_rate`. None keeps the file's own rate.

    It is "unbroken" from the clip's first frame to its last, or a list of each frame's "chunks", or
    those "joined". In a clip that was sampled by `fps`, each frame has 1 / fps seconds of it.
    """

    sample_rate: int | None = 16000
    _: KW_ONLY
    mono: bool = True
    form: Form = "unbroken"

    def __post_init__(self) -> None:
        if self.sample_rate is not None:
            check_integer("sample_rate", self.sample_rate)
        check_choice("form", self.form, ("unbroken", "chunks", "joined"))

    @property
    def condition(self) -> str:
        return "has_audio"

    @property
    def adds(self) -> Keys:
        return "audio", "sample_rate"

    def apply(self, sample: Sample) -> Sample:
        own_rate = sample["video"].media.sound.codec.sample_rate
        rate = self.sample_rate or own_rate
        return sample | {"audio": ClipSound(rate, self.mono, self.form), "sample_rate": rate}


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
    def adds(self) -> Keys:
        return "audio", "sample_rate", "has_audio"

    def apply(self, sample: Sample) -> Sample:
        return sample | {
            "audio": SoundWindow(self.seconds, self.sample_rate),
            "sample_rate": self.sample_rate,
            "has_audio": sample["video"].has_audio,
        }
