"""From a loader's datasets, weights and buckets to each lane's share of an epoch."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from fractions import Fraction

from wdsvid.errors import Error, UsageError, check_integer
from wdsvid.loading.order.buckets import Bucket
from wdsvid.loading.order.schedule import Lane
from wdsvid.loading.order.selection import select
from wdsvid.loading.order.shuffles import apportion
from wdsvid.loading.order.weighted import WeightLine
from wdsvid.loading.order.weighting import Weighting
from wdsvid.shards.dataset import Dataset, subset_of
from wdsvid.stages.base import Transform
from wdsvid.storage.locations import Location

Datasets = Dataset | Location | Iterable[Dataset | Location]


def listed(given: Datasets) -> list[Dataset | Location]:
    is_many = isinstance(given, Iterable) and not isinstance(given, str | Dataset)
    return list(given) if is_many else [given]  # type: ignore[arg-type, list-item]


def as_datasets(items: list[Dataset | Location], weights: Sequence[float] | None) -> list[Dataset]:
    """A list of locations with no weights is one dataset. Otherwise each item is a dataset."""
    if weights is None and not any(isinstance(item, Dataset) for item in items):
        return [Dataset(items)]  # type: ignore[arg-type]
    if weights is not None:
        is_sound = all(0 <= weight < math.inf for weight in weights) and any(weights)
        if len(weights) != len(items) or not is_sound:
            raise UsageError(
                f"weights is {weights!r}; give one for each of the {len(items)} datasets, none "
                "negative and not all 0."
            )
    return [item if isinstance(item, Dataset) else Dataset(item) for item in items]


class Mixture:
    """The samples that each lane can take from each dataset, and what decides their shares."""

    def __init__(
        self,
        datasets: Sequence[Dataset],
        weights: Sequence[float] | None,
        weighting: Weighting | None,
        epoch_size: int | None,
        pipelines: Sequence[Sequence[Transform]],
        buckets: Sequence[Bucket],
        global_batch_sizes: Sequence[int],
        version: int,
        repeats: int = 1,
    ) -> None:
        check_integer("repeats", repeats)
        if epoch_size is not None:
            check_integer("epoch_size", epoch_size)
            if epoch_size % repeats:
                raise UsageError(
                    f"epoch_size is {epoch_size}, and counts every repeat. Give a multiple of "
                    f"repeats={repeats}."
                )
        self._datasets, self._weighting, self._repeats = datasets, weighting, int(repeats)
        self._epoch_size = epoch_size and epoch_size // repeats
        self._weights = None if weights is None else [*map(float, weights)]
        self._global_batch_sizes = global_batch_sizes
        selected = [select(subset_of(dataset), pipelines, buckets, version) for dataset in datasets]
        self._selections = [subsets for subsets, _ in selected]
        self.left_out: Counter[str] = sum((left_out for _, left_out in selected), Counter())
        if (number := self._lacking([sum(map(len, its)) for its in self._selections])) is not None:
            reasons = explain(selected[number][1]) or "it is empty"
            raise Error(
                f"{datasets[number]!r} has 0 usable samples: {reasons}. Use other data or looser "
                "conditions."
            )

    def lanes(self, without: Container[str] = ()) -> tuple[list[Lane], str | None]:
        """Mix first, then divide each dataset's share among the buckets as its samples fall.

        The shards at the locations in `without` take no part. Also returns a digest of the
        samples' weights, if they have any.
        """
        selections = [[one.without_shards(without) for one in its] for its in self._selections]
        masses: Sequence[Sequence[int | Fraction]] = [[*map(len, its)] for its in selections]
        usable, digest = [sum(map(len, its)) for its in selections], None
        lines: list[list[WeightLine]] = []
        if self._weighting:
            wholes = [*map(subset_of, self._datasets)]
            lines, digest = self._weighting.lines(wholes, selections, self._weights is None)
            masses = [[line.weight for line in its] for its in lines]
            usable = [sum(line.samples for line in its) for its in lines]
            if (number := self._lacking(usable)) is not None:
                raise Error(
                    f"{self._datasets[number]!r} has no usable sample with a weight above 0. "
                    "Correct sample_weights, or use other data."
                )
        shares = apportion(self._epoch_size or sum(usable), self._weights or [*map(sum, masses)])
        quotas = [apportion(int(share), its) for share, its in zip(shares, masses, strict=True)]
        return [
            Lane(
                [its[n] for its in selections],
                [its[n] for its in quotas],
                size,
                [its[n] for its in lines],
                self._repeats,
            )
            for n, size in enumerate(self._global_batch_sizes)
        ], digest

    def _lacking(self, usable: Sequence[int]) -> int | None:
        """The first dataset that has to give samples, and has none."""
        is_needed = self._weights or [not any(usable)] * len(usable)
        return next((n for n, count in enumerate(usable) if is_needed[n] and not count), None)


def explain(left_out: Counter[str]) -> str:
    return ", ".join(f"{count} {reason}" for reason, count in left_out.items())
