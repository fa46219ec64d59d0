"""The integer arithmetic behind an epoch's order. docs/order.md specifies it; a test pins it."""

from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsvid.samples.randomness import derive_seed

ORDER_VERSION = 2

Integers = NDArray[np.int64]

# A window mixes at least this many shards and, on average, this many samples.
_WINDOW_SHARDS = 64
_WINDOW_SAMPLES = 65_536
_ROUNDS = 6
_GOLDEN, _MIXERS, _WORD = 0x9E3779B97F4A7C15, (0xBF58476D1CE4E5B9, 0x94D049BB133111EB), 2**64 - 1
_TURNS = 256  # Interleaved turns are shuffled in blocks of this many.


def permutation(count: int, seed: int) -> Integers:
    """Sort 0 to `count` by the outputs of SplitMix64. NumPy's own shuffles may change."""
    states = np.uint64(seed) + np.arange(1, count + 1, dtype=np.uint64) * np.uint64(_GOLDEN)
    return np.argsort(_mixed(states, np.uint64))  # No two are equal, so any sort will do.


def _mixed(state: Any, word: Any = int) -> Any:
    """SplitMix64's output for a state, or for an array of them."""
    for shift, factor in zip((30, 27), _MIXERS, strict=True):
        state = (state ^ state >> word(shift)) * word(factor) & word(_WORD)
    return state ^ state >> word(31)


def shuffle_of(counts: Integers, all_samples: int, seed: int, version: int) -> "Windows | Feistel":
    """A permutation of a subset, of which each shard has `counts` samples."""
    windows = max(1, min(len(counts) // _WINDOW_SHARDS, all_samples // _WINDOW_SAMPLES))
    if windows == 1 or version == 1:
        return Windows(counts, windows, seed)
    return Feistel(int(counts.sum()), seed)


class Feistel:
    """A permutation that holds nothing: any sample can come anywhere, however many there are."""

    def __init__(self, count: int, seed: int) -> None:
        self._count, self._bits = count, max(1, -(-(count - 1).bit_length() // 2))
        self._keys = [derive_seed("round", number, seed) for number in range(_ROUNDS)]

    def __getitem__(self, position: int) -> int:
        half = (1 << self._bits) - 1
        while True:
            left, right = position >> self._bits, position & half
            for key in self._keys:
                left, right = right, left ^ _mixed(key + right) & half
            if (position := left << self._bits | right) < self._count:
                return position


class Windows:
    """Shards are dealt into windows, and the samples of each are shuffled."""

    def __init__(self, counts: Integers, windows: int, seed: int) -> None:
        self._counts, self._ends, self._seed = counts, np.cumsum(counts), seed
        shards = permutation(len(counts), derive_seed("shards", seed))
        self._windows = np.array_split(shards, windows)
        self._starts = np.cumsum([0, *(counts[window].sum() for window in self._windows)])
        self._window = lru_cache(maxsize=2)(self._shuffled_window)

    def __getitem__(self, position: int) -> int:
        number = int(np.searchsorted(self._starts, position, "right")) - 1
        return int(self._window(number)[position - self._starts[number]])

    def _shuffled_window(self, number: int) -> Integers:
        ends, counts = self._ends[self._windows[number]], self._counts[self._windows[number]]
        samples = np.repeat(ends - np.cumsum(counts), counts) + np.arange(counts.sum())
        shuffled: Integers = samples[permutation(len(samples), derive_seed(number, self._seed))]
        return shuffled


class Interleave:
    """Spreads several sequences evenly over one, at random if there is a `seed`."""

    def __init__(self, lengths: Sequence[int], seed: int | None) -> None:
        self._lengths, self._total = lengths, sum(lengths)
        # A strict rotation could give a rank the same sequence at every step.
        self._seed = seed if np.count_nonzero(lengths) > 1 else None

    def __getitem__(self, position: int) -> tuple[int, int]:
        """Return which sequence has this position, and the position within that sequence."""
        if self._seed is not None:
            first = position - position % _TURNS
            turns = permutation(min(_TURNS, self._total - first), derive_seed(first, self._seed))
            position = first + int(turns[position - first])
        total = self._total
        for number, length in enumerate(self._lengths):
            before = position * length // total
            if (position + 1) * length // total > before:
                return number, before
            position, total = position - before, total - length
        raise IndexError(position)


def apportion(total: int, weights: Sequence[float | Fraction]) -> list[int]:
    """Divide `total` in proportion. The largest remainders round up; the earliest, on a tie."""
    whole = sum(Fraction(weight) for weight in weights)
    exact = [total * Fraction(weight) / whole if whole else Fraction(0) for weight in weights]
    shares = [int(share) for share in exact]
    by_remainder = sorted(range(len(exact)), key=lambda i: shares[i] - exact[i])
    for i in by_remainder[: total - sum(shares)]:
        shares[i] += 1
    return shares
