"""From `sample_weights` or `balance`, and the indexes, to the lines that samples are drawn from."""

import hashlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wdsvid.errors import Error, UsageError, about, counted
from wdsvid.loading.order.weighted import WeightLine
from wdsvid.samples.randomness import derive_seed
from wdsvid.shards.conditions import Quantity
from wdsvid.shards.format.blocks import parsing
from wdsvid.shards.format.index import Index
from wdsvid.shards.format.sample import sample_name
from wdsvid.shards.subset import Mask, Subset

Array = NDArray[Any]
Selections = Sequence[Sequence[Subset]]  # For each dataset, the samples of each lane.

_LIGHTEST, _HEAVIEST = 1e-37, 1e38  # Weights are kept as float32.
_NO_VALUE, _NO_LABELS, _SEVERAL = -1, -2, -3


class Weighting:
    """A number for each sample, by which it is drawn."""

    name: str  # Of the loader's argument.
    _dtype: type[np.generic]
    _quantity: Quantity | None

    def lines(
        self, wholes: Sequence[Subset], selections: Selections, is_pooled: bool
    ) -> tuple[list[list[WeightLine]], str]:
        """Return a line for each of `selections`, and a digest. This reads every index once.

        `wholes` are the datasets as given. If `is_pooled`, they have no shares of their own.
        """
        numbers = self._read(wholes, selections)
        digest = hashlib.sha256()
        for one in (one for its in numbers for one in its):
            digest.update(one.astype(one.dtype.newbyteorder("<"), copy=False).data)
        return self._lines(numbers, is_pooled), f"{self.name} {digest.hexdigest()[:16]}"

    def _read(self, wholes: Sequence[Subset], selections: Selections) -> list[list[Array]]:
        numbers = [[np.empty(len(one), self._dtype) for one in its] for its in selections]
        position, faults, first_fault = 0, 0, ""
        for whole, subsets, arrays in zip(wholes, selections, numbers, strict=True):
            ends = [np.cumsum(subset.counts) for subset in subsets]
            for shard, (index, present) in enumerate(whole.masked_indexes()):
                masks = [subset.mask(shard) for subset in subsets]
                with about(index.shard), parsing("index"):
                    found, is_sound = self._of_shard(index, present, position)
                position += int(whole.counts[shard])
                rows = np.flatnonzero(np.any(masks, axis=0) & ~is_sound)
                if len(rows) and not faults:
                    name = sample_name(index.shard, index.column("key")[rows[0]])
                    first_fault = f"{name}: {self._fault(found[rows[0]])}"
                faults += len(rows)
                for array, mask, its_ends in zip(arrays, masks, ends, strict=True):
                    taken = np.where(is_sound, found, 0)[mask]
                    array[its_ends[shard] - len(taken) : its_ends[shard]] = taken
        if self._quantity:
            self._quantity.check_names()
        if faults:
            raise Error(
                f"{first_fault} In all, {self.name} cannot use {counted(faults, 'sample')}."
            )
        return numbers

    def _of_shard(self, index: Index, present: Mask, position: int) -> tuple[Array, Mask]:
        """Each row's number, and whether it will do. `position` counts the samples before."""
        raise NotImplementedError

    def _fault(self, number: Any) -> str:
        raise NotImplementedError

    def _lines(self, numbers: list[list[Array]], is_pooled: bool) -> list[list[WeightLine]]:
        raise NotImplementedError


class _SampleWeights(Weighting):
    name, _dtype = "sample_weights", np.float32

    def __init__(self, given: str | ArrayLike, samples: int) -> None:
        self._quantity = Quantity(given, self.name, True) if isinstance(given, str) else None
        if self._quantity:
            return
        remedy = (
            f'give an expression such as "meta.score", or one for each of the {samples} samples'
        )
        try:
            self._given = np.array(np.asarray(given), np.float64)
        except (TypeError, ValueError, OverflowError, RuntimeError) as error:
            raise UsageError(f"sample_weights are not numbers ({error}); {remedy}.") from error
        if self._given.shape != (samples,):
            raise UsageError(f"sample_weights has the shape {self._given.shape}; {remedy}.")

    def _of_shard(self, index: Index, present: Mask, position: int) -> tuple[Array, Mask]:
        if self._quantity:
            weights = self._quantity.values(index.column, index.count)
        else:
            weights = np.zeros(index.count)
            weights[present] = self._given[position : position + np.count_nonzero(present)]
        weights = weights + 0.0  # Which makes 0 of -0.
        return weights, (weights == 0) | ((weights >= _LIGHTEST) & (weights <= _HEAVIEST))

    def _fault(self, number: Any) -> str:
        cause = "missing or not a number" if np.isnan(number) else f"{number:g}"
        remedy = "Correct it"
        if self._quantity and not number > 0:
            remedy += f", or leave such samples out with where={self._quantity.text + ' >= 0'!r}"
        return (
            f"its weight is {cause}, but must be 0, or from {_LIGHTEST:g} to {_HEAVIEST:g}. "
            f"{remedy}."
        )

    def _lines(self, numbers: list[list[Array]], is_pooled: bool) -> list[list[WeightLine]]:
        return [[*map(WeightLine, its)] for its in numbers]


class _Balance(Weighting):
    """A sample's number is the hash of its value, so that millions of values need no table."""

    name, _dtype = "balance", np.int64
    _quantity: Quantity

    def __init__(self, text: str) -> None:
        self._quantity = Quantity(text, self.name, False)

    def _of_shard(self, index: Index, present: Mask, position: int) -> tuple[Array, Mask]:
        values = self._quantity.values(index.column, index.count).tolist()
        hashed: Callable[[Any], int] = lru_cache(maxsize=None)(_hash_of)
        hashes = (hashed(tuple(one) if type(one) is list else one) for one in values)
        found = np.fromiter(hashes, np.int64, index.count)
        return found, found >= 0

    def _fault(self, number: Any) -> str:
        if number != _NO_VALUE:
            cause = "it has several labels" if number == _SEVERAL else "its list of labels is empty"
            return (
                f"{cause}, but balance needs one. Balance by a column of meta that has one value "
                "for each sample, or give sample_weights."
            )
        text = self._quantity.text.strip()
        has_one = "label and label != ''" if text == "label" else f"{text} == {text}"
        has_one += f" and {text} != ''" * text.startswith("meta")
        return f"it has no {text}. Give it one, or leave such samples out with where={has_one!r}."

    def _lines(self, numbers: list[list[Array]], is_pooled: bool) -> list[list[WeightLine]]:
        if not is_pooled:
            return [*map(_balanced, numbers)]
        lines = iter(_balanced([one for its in numbers for one in its]))
        return [[next(lines) for _ in its] for its in numbers]


def weighting_of(
    sample_weights: str | ArrayLike | None, balance: str | None, samples: int
) -> Weighting | None:
    if balance is None:
        return None if sample_weights is None else _SampleWeights(sample_weights, samples)
    if sample_weights is not None:
        raise UsageError("balance sets the samples' weights itself. Give it or sample_weights.")
    return _Balance(balance)


def _hash_of(value: Any) -> int:
    """Values are told apart as text, since a CSV gives numbers and booleans as that."""
    if isinstance(value, tuple):
        if len(set(value)) != 1:
            return _SEVERAL if value else _NO_LABELS
        value = value[0]
    if value is None or value == "" or value != value:
        return _NO_VALUE
    if isinstance(value, str):
        value = {"true": 1, "false": 0}.get(value.lower(), value)
    elif float(value).is_integer():
        value = int(value)
    return derive_seed(value)


def _balanced(parts: Sequence[Array]) -> list[WeightLine]:
    """Each value weighs 1, which the parts share as they do its samples."""
    groups = [*map(_grouped, parts)]
    values = np.unique(np.concatenate([its for its, _, _ in groups]))
    totals = np.zeros(len(values), np.uint32)
    for its, counts, _ in groups:
        totals[np.searchsorted(values, its)] += counts
    return [
        WeightLine(
            (counts / totals[np.searchsorted(values, its)]).astype(np.float32),
            (samples, np.cumsum(counts, dtype=np.uint32)),
        )
        for its, counts, samples in groups
    ]


def _grouped(hashes: Array) -> tuple[Array, Array, Array]:
    """The values in ascending order, how many samples each has, and those samples."""
    samples = np.argsort(hashes, kind="stable").astype(np.uint32)
    values, counts = np.unique(hashes, return_counts=True)
    return values, counts.astype(np.uint32), samples
