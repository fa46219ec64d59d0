"""From a loader's datasets, weights and buckets to each lane's share of an epoch."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from wdsvid.errors import Error, UsageError, check_integer
from wdsvid.loading.order.buckets import Bucket
from wdsvid.loading.order.schedule import Lane
from wdsvid.loading.order.selection import select
from wdsvid.loading.order.shuffles import apportion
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


def make_lanes(
    datasets: Sequence[Dataset],
    weights: Sequence[float] | None,
    epoch_size: int | None,
    pipelines: Sequence[Sequence[Transform]],
    buckets: Sequence[Bucket],
    global_batch_sizes: Sequence[int],
    version: int,
) -> tuple[list[Lane], Counter[str]]:
    """Mix first, then divide each dataset's share among the buckets as its samples fall.

    Also returns how many samples each reason left out.
    """
    if epoch_size is not None:
        check_integer("epoch_size", epoch_size)
    selections = [select(subset_of(dataset), pipelines, buckets, version) for dataset in datasets]
    usable = [sum(map(len, subsets)) for subsets, _ in selections]
    for number, dataset in enumerate(datasets):
        is_needed = not any(usable) if weights is None else weights[number] > 0
        if is_needed and not usable[number]:
            reasons = explain(selections[number][1]) or "it is empty"
            raise Error(
                f"{dataset!r} has 0 usable samples: {reasons}. Use other data or looser conditions."
            )
    shares = apportion(
        epoch_size or sum(usable), usable if weights is None else [*map(float, weights)]
    )
    quotas = [
        apportion(int(share), [len(subset) for subset in subsets])
        for share, (subsets, _) in zip(shares, selections, strict=True)
    ]
    lanes = [
        Lane([subsets[n] for subsets, _ in selections], [one[n] for one in quotas], size)
        for n, size in enumerate(global_batch_sizes)
    ]
    return lanes, sum((left_out for _, left_out in selections), Counter())


def explain(left_out: Counter[str]) -> str:
    return ", ".join(f"{count} {reason}" for reason, count in left_out.items())
