import hashlib
from itertools import chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wdsvid
from wdsvid.loading.order.shuffles import Interleave, apportion, permutation, shuffle_of


def shuffled(counts, seed=0, version=2):
    shuffle = shuffle_of(np.array(counts), sum(counts), seed, version)
    return [shuffle[position] for position in range(sum(counts))]


def test_the_permutation_sorts_the_published_outputs_of_splitmix64():
    outputs = [6457827717110365317, 3203168211198807973, 9817491932198370423, 4593380528125082431]
    assert permutation(4, 1234567).tolist() == sorted(range(4), key=outputs.__getitem__)


# Checkpoints depend on the order, so these follow docs/order.md and must never change.


def documented_hash(*parts):
    digest = hashlib.sha256("\0".join(map(str, parts)).encode()).digest()
    return int.from_bytes(digest[:8], "little") >> 1


def documented_shuffle(items, state):
    keys = []
    for _ in items:
        z = state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        keys.append(z ^ z >> 31)
    return [item for _, item in sorted(zip(keys, items, strict=True))]


def test_windows_are_as_documented():
    shards = [range(1100 * n, 1100 * (n + 1)) for n in range(129)]
    shards = documented_shuffle(shards, documented_hash("shards", 5))
    windows = [list(chain(*part)) for part in (shards[:65], shards[65:])]
    expected = [documented_shuffle(one, documented_hash(n, 5)) for n, one in enumerate(windows)]
    assert shuffled([1100] * 129, seed=5, version=1) == list(chain(*expected))


def test_a_mixed_epoch_is_as_documented(numbered):
    sources = [wdsvid.Dataset(numbered / f"shard-00000{n}.tar") for n in (0, 1)]
    passes = [
        [
            key
            for repeat in range(9)
            for key in documented_shuffle(
                source.keys(), documented_hash(0, documented_hash(7, 3, "shuffle", number, repeat))
            )
        ]
        for number, source in enumerate(sources)
    ]
    turns = [passes[0][p // 3] if p % 3 == 2 else passes[1][p - p // 3] for p in range(18)]
    keys = documented_shuffle(turns, documented_hash(0, documented_hash(7, 3, "sources", 0)))
    seeds = [documented_hash(7, 3, "sample", 0, position) for position in range(18)]

    pipeline = [lambda sample: {"seed": sample["__seed__"]}]
    loader = wdsvid.Loader(sources, pipeline, 18, seed=7, weights=[1, 2], epoch_size=18)
    loader.set_epoch(3)
    (batch,) = loader
    assert (batch["__key__"], batch["seed"].tolist()) == (keys, seeds)


@given(st.lists(st.integers(0, 30), min_size=1, max_size=20), st.integers(0, 2**63 - 1))
def test_every_sample_comes_once(counts, seed):
    assert sorted(shuffled(counts, seed)) == list(range(sum(counts)))


def test_a_small_dataset_is_shuffled_evenly():
    _, counts = np.unique(
        [shuffled([1, 3], seed) for seed in range(2400)], axis=0, return_counts=True
    )
    assert len(counts) == 24
    assert 60 < counts.min() <= counts.max() < 140


def test_batches_of_a_large_dataset_are_not_clumped():
    shuffle = shuffle_of(np.full(70_000, 1000), 70_000_000, 1, 2)
    shards = {shuffle[position] // 1000 for position in range(50_000_000, 50_000_064)}
    assert len(shards) > 32
    assert max(shards) - min(shards) > 35_000


@given(st.lists(st.integers(0, 200), min_size=1, max_size=5), st.none() | st.integers(0, 99))
def test_interleaving_takes_every_turn_once(lengths, seed):
    interleave = Interleave(lengths, seed)
    turns = [interleave[position] for position in range(sum(lengths))]
    assert sorted(turns) == [
        (n, turn) for n, length in enumerate(lengths) for turn in range(length)
    ]


@given(st.integers(0, 10**9), st.lists(st.floats(0.001, 1000), min_size=1, max_size=6))
def test_shares_add_up_and_are_within_one_of_exact(total, weights):
    shares = apportion(total, weights)
    assert sum(shares) == total
    np.testing.assert_allclose(shares, total * np.array(weights) / sum(weights), atol=1.001)


def documented_feistel(position, count, seed):
    bits = next(n for n in range(1, 64) if 4**n >= count)
    while True:
        left, right = divmod(position, 2**bits)
        for number in range(6):
            z = documented_hash("round", number, seed) + right
            z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
            z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
            left, right = right, left ^ (z ^ z >> 31) % 2**bits
        if (position := left * 2**bits + right) < count:
            return position


def test_a_large_dataset_is_shuffled_as_documented():
    shuffle, count = shuffle_of(np.full(129, 1100), 141_900, 5, 2), 141_900
    positions = range(0, count, 997)
    assert [shuffle[n] for n in positions] == [documented_feistel(n, count, 5) for n in positions]


@given(st.integers(1, 300), st.integers(0, 2**63 - 1))
def test_every_sample_of_a_large_datasets_subset_comes_once(count, seed):
    shuffle = shuffle_of(np.array([count] + [0] * 200), 10**6, seed, 2)
    assert sorted(shuffle[n] for n in range(count)) == list(range(count))


@pytest.mark.parametrize("shards", [640, 70_000])
def test_sorted_classes_are_mixed_from_the_start(shards):
    shuffle = shuffle_of(np.full(shards, 1024), shards * 1024, 0, 2)
    classes = np.array([shuffle[n] for n in range(16_384)]) * 700 // (shards * 1024)
    assert len(set(classes)) == 700
    assert np.mean(classes[1:] == classes[:-1]) < 3 / 700
