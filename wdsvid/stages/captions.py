"""Changing captions."""

from dataclasses import dataclass

from wdsvid.errors import check_probability
from wdsvid.samples.randomness import rng
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import BuiltIn, Keys


@dataclass(frozen=True)
class DropCaption(BuiltIn):
    """Empty the caption with `probability`, as classifier-free guidance needs."""

    probability: float

    def __post_init__(self) -> None:
        check_probability("probability", self.probability)

    @property
    def needs(self) -> Keys:
        return ("caption",)

    def apply(self, sample: Sample) -> Sample:
        if rng(sample, "DropCaption").random() < self.probability:
            sample["caption"] = ""
        return sample


@dataclass(frozen=True)
class PrefixCaption(BuiltIn):
    """Put `prefix` directly in front of the caption."""

    prefix: str

    @property
    def needs(self) -> Keys:
        return ("caption",)

    def apply(self, sample: Sample) -> Sample:
        return sample | {"caption": self.prefix + sample["caption"]}
