"""Changing captions."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wdsvid.errors import Error, UsageError, check_probability
from wdsvid.samples.randomness import rng
from wdsvid.shards.format.sample import Sample
from wdsvid.sources.parsing.columns import literal
from wdsvid.sources.parsing.values import wrong
from wdsvid.stages.base import BuiltIn, Keys


@dataclass(frozen=True)
class PickCaption(BuiltIn):
    """Draw the sample's `caption` from a list in its `meta`, before or after `Decode`.

    - A single caption there, as text or in a list, is taken whatever the weights are.
    - Empty captions are never drawn. If nothing can be drawn, the sample keeps its own caption.
    - A sample whose `meta` lacks the name keeps its own caption too. There is one warning, in case
      the name is misspelt.
    - It is an error, which names the sample, if the items are not text, or if there are several but
      not as many as the weights.

    Args:
        name: The list's key in `meta`. A list that was packed as the caption is kept under its
            column's name, such as "caption" or "cap". The list may be text, as JSON or pandas
            writes it into a CSV's cell.
        weights: A number for each place in the list, so that [1, 3] takes the second caption three
            times in four. By default all captions are equally likely.

    Examples:
        >>> sample = {"caption": "", "meta": {"captions": ["A dog.", "A brown dog runs."]}}
        >>> stages.PickCaption(weights=[0, 1])(sample)["caption"]
        'A brown dog runs.'
    """

    name: str = "captions"
    weights: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise UsageError(f'name is {self.name!r}; give a key of meta, such as "captions".')
        if self.weights is not None:
            object.__setattr__(self, "weights", _checked(self.weights))

    @property
    def needs(self) -> Keys:
        return ("caption", "meta")

    def apply(self, sample: Sample) -> Sample:
        captions = self._captions(sample["meta"].get(self.name))
        weights = self.weights if self.weights and len(captions) > 1 else [1.0] * len(captions)
        if len(weights) != len(captions):
            raise Error(
                f"meta[{self.name!r}] has {len(captions)} captions, but PickCaption has "
                f'{len(weights)} weights. Make the lists equally long, with "" for a caption that '
                "is lacking, or leave out the weights."
            )
        ends = np.cumsum([w * bool(one.strip()) for w, one in zip(weights, captions, strict=True)])
        if ends.any():
            point = rng(sample, "PickCaption").random()
            sample["caption"] = captions[np.searchsorted(ends / ends[-1], point, "right")]
        elif self.name not in sample["meta"]:
            warnings.warn(  # It names no sample, so that it is shown once.
                f"PickCaption: a sample has no meta[{self.name!r}], and keeps its caption. If that "
                "is not meant, correct the name: a list of captions is kept under its column's.",
                stacklevel=1,
            )
        return sample

    def _captions(self, stored: Any) -> list[str]:
        value = literal(stored.strip()) if isinstance(stored, str) else stored
        if isinstance(value, str) and not value.startswith(("['", '["')):
            return [stored]
        items = value if isinstance(value, list | tuple) else [value]
        items = ["" if one is None or one != one else one for one in items]
        if isinstance(value, str) or not all(isinstance(one, str) for one in items):
            raise wrong(f"meta[{self.name!r}]", stored, "a list of texts")
        return items


def _checked(given: Any) -> tuple[float, ...]:
    try:
        weights = tuple(map(float, given)) if np.ndim(given) == 1 else ()
    except (TypeError, ValueError):
        weights = ()
    if not (all(one >= 0 for one in weights) and 0 < sum(weights) < math.inf):
        raise UsageError(
            f"weights is {given!r}; give a number for each caption, none negative and not all 0."
        )
    return weights


@dataclass(frozen=True)
class DropCaption(BuiltIn):
    """Sometimes empty the `caption`, as classifier-free guidance needs.

    Args:
        probability: The chance that a sample's caption is emptied, from 0 to 1.
    """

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
    """Put some text in front of the `caption`.

    Args:
        prefix: The text. No space is added after it.
    """

    prefix: str

    @property
    def needs(self) -> Keys:
        return ("caption",)

    def apply(self, sample: Sample) -> Sample:
        return sample | {"caption": self.prefix + sample["caption"]}
