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
    """Add the clip's sound, as `audio`, and its `sample_rate`.

    It comes before `Decode`, which reads the sound of the final frames as float32
    (channels, samples). A clip that was sampled by `fps` has exactly 1 / fps seconds for each
    frame. A `Loader` leaves out videos that have no sound.

    Args:
        sample_rate: The rate to resample to, in hertz. None keeps the file's own.
        mono: Whether to mix the channels down to one.
        form: "unbroken" runs from the clip's first frame to the end of its last. "chunks" gives a
            list with each frame's own sound, and "joined" puts those end to end.

    Examples:
        >>> pipeline = stages.Compose([stages.SampleClip(24), stages.AddAudio(), stages.Decode()])
        >>> pipeline(dataset[0])["audio"].shape
        torch.Size([1, 16000])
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
    """Add a fixed length of mono sound around each clip's middle frame.

    It comes before `Decode`, and adds `audio`, as (clips, samples), with `sample_rate` and
    `has_audio`. The window shifts to fit the track, and a shorter track loops. A video with no
    sound gets zeros, and its `has_audio` is false.

    Args:
        seconds: The length of the window.
        sample_rate: The rate to resample to, in hertz.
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
