"""Changing captions."""

from dataclasses import dataclass

from wdsvid.errors import check_probability
from wdsvid.samples.randomness import rng
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import Stage


@dataclass(frozen=True)
class DropCaption(Stage):
    """Empty the caption with `probability`, as classifier-free guidance needs."""

    probability: float

    def __post_init__(self) -> None:
        check_probability("probability", self.probability)

    def _inputs(self) -> tuple[str, ...]:
        return ("caption",)

    def _apply(self, sample: Sample) -> None:
        if rng(sample, "DropCaption").random() < self.probability:
            sample["caption"] = ""


@dataclass(frozen=True)
class PrefixCaption(Stage):
    """Put `prefix` directly in front of the caption."""

    prefix: str

    def _inputs(self) -> tuple[str, ...]:
        return ("caption",)

    def _apply(self, sample: Sample) -> None:
        sample["caption"] = self.prefix + sample["caption"]
