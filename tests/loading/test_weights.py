"""`sample_weights` and `balance`."""

import json
import math
import pickle
import tracemalloc
from collections import Counter
from fractions import Fraction
from itertools import islice

import numpy as np
import pytest
import torch

import wdsvid
from tests.helpers import packed
from tests.loading.test_order import documented_feistel, documented_hash, documented_shuffle
from tests.scenes import write_numbered
from wdsvid import Bucket, Dataset, Loader
from wdsvid.loading.order.weighted import WeightLine

SCORES = [1, 2, 0, 0.5, 4, 1, 3, 0.25, 2, 1, 0, 1.25]  # They add up to 16.
LABELS = [0, 1, 0, 0, 2, 0, 1, 0, 0, 1, 0, 0]
BUCKETS = [Bucket(height=8, width=8, frames=n, global_batch_size=2) for n in (2, 4)]


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    """Sample n has the caption n. The even ones go to the first bucket."""
    folder = tmp_path_factory.mktemp("weights")
    videos = [write_numbered(folder / f"{frames}.mp4", frames) for frames in (2, 4)]
    records = [
        {"video": videos[n % 2], "source": f"{n:02d}.mp4", "caption": str(n), "label": LABELS[n]}
        | {"n": n, "score": str(score) if n % 2 else score, "size": [3, "3", 3.0, "large"][n % 4]}
        | ({"partly": n, "blank": "a"} if n < 9 else {"blank": ""})
        for n, score in enumerate(SCORES)
    ]
    assert "in 1 shard>" not in repr(packed(records, folder / "shards", shard_size="30kB"))
    return folder / "shards"


def nothing(_):
    return []


def numbers(batches):
    return [int(caption) for batch in batches for caption in batch["caption"]]


def counts(loader):
    return np.bincount(numbers(loader), minlength=12).tolist()


def load(dataset, *arguments, **options):
    return Loader(
        dataset, nothing if "buckets" in options else [], *arguments, prefetch=0, **options
    )


@pytest.mark.parametrize(
    "given", ["meta.score", "meta['score'] * 1e-20 * 3", SCORES, torch.tensor(SCORES)]
)
def test_each_sample_comes_as_often_as_its_weight_says(shards, given):
    loader = load(shards, 8, sample_weights=given, epoch_size=64)
    first, second = numbers(loader), numbers(loader)
    assert first != second
    assert (
        [first.count(n) / 4 for n in range(12)]
        == SCORES
        == [second.count(n) / 4 for n in range(12)]
    )


def test_a_short_epoch_is_within_one_and_right_on_average(shards):
    loader = load(shards, 5, sample_weights="meta.score", epoch_size=5)
    epochs, expected = np.array([counts(loader) for _ in range(150)]), np.array(SCORES) * 5 / 16
    assert (np.abs(epochs - expected) < 1).all()
    np.testing.assert_allclose(epochs.mean(axis=0), expected, atol=0.12)
    assert len(np.unique(epochs, axis=0)) > 40


def test_samples_of_no_weight_do_not_count(shards):
    assert counts(load(shards, sample_weights="meta.score > 1")) == [s > 1 for s in SCORES]


def test_replacement_draws_independently(shards):
    drawn = counts(load(shards, 64, sample_weights="meta.score", epoch_size=640, replacement=True))
    expected = np.array(SCORES) * 40
    assert (np.abs(drawn - expected) <= 3.5 * np.sqrt(expected)).all()
    assert np.abs(drawn - expected).max() > 1


def test_numbers_follow_the_datasets_as_they_are_given(shards):
    datasets = [Dataset(shards, "meta.n >= 9"), Dataset(shards)[2:4]]

    def only_short(sample):
        return sample

    only_short.condition = "frames == 2"
    loader = Loader(datasets, [only_short], sample_weights=[np.nan, 1, 9, 3, 9], epoch_size=8)
    assert Counter(numbers(loader)) == {10: 2, 2: 6}


@pytest.mark.parametrize("options", [{}, {"buckets": BUCKETS}])
@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("label", LABELS),
        ("meta.size", [n % 4 == 3 for n in range(12)]),
        ("source", range(12)),
        ("meta.n < 4", [n < 4 for n in range(12)]),
    ],
)
def test_balance_gives_each_value_an_equal_part(shards, column, values, options):
    sizes = Counter(values)
    drawn = counts(load(shards, balance=column, epoch_size=144, drop_last=False, **options))
    assert drawn == [144 / len(sizes) / sizes[value] for value in values]


def test_a_large_class_gives_other_samples_in_each_epoch(shards):
    loader = load(shards, balance="label")
    epochs = [numbers(loader) for _ in range(6)]
    assert all(Counter(LABELS[n] for n in one) == {0: 4, 1: 4, 2: 4} for one in epochs)
    parts = [frozenset(n for n in one if LABELS[n] == 0) for one in epochs]
    assert ({*map(len, parts)}, len(set(parts)) > 3) == ({4}, True)


def test_datasets_are_pooled_unless_they_have_shares(shards):
    two = [Dataset(shards)[:2], Dataset(shards)[2:]]
    assert counts(load(two, sample_weights="meta.score", epoch_size=64)) == [4 * s for s in SCORES]
    pooled = counts(load(two, balance="label", epoch_size=72))
    assert pooled == [{0: 3, 1: 8, 2: 24}[label] for label in LABELS]
    apart = counts(load(two, balance="label", weights=[1, 7], epoch_size=48))
    assert apart == [3, 3, *({0: 2, 1: 7, 2: 14}[label] for label in LABELS[2:])]
    apart = counts(load(two, sample_weights="meta.score", weights=[3, 26], epoch_size=58))
    assert apart == [2, 4, *(4 * score for score in SCORES[2:])]


def test_buckets_share_the_epoch_by_weight(shards):
    batches = list(load(shards, sample_weights="meta.score", epoch_size=128, buckets=BUCKETS))
    assert counts(batches) == [8 * score for score in SCORES]
    assert all(len({n % 2 for n in numbers([batch])}) == 1 for batch in batches)


@pytest.mark.parametrize("replacement", [False, True])
@pytest.mark.parametrize("how", [{"sample_weights": "meta.score"}, {"balance": "label"}])
def test_resuming_on_another_topology(shards, how, replacement):
    options = how | {"buckets": BUCKETS, "epoch_size": 20, "replacement": replacement}
    datasets = [Dataset(shards)[:5], Dataset(shards)[5:]]
    expected, loader = numbers(load(datasets, **options)), load(datasets, **options)
    before = numbers(islice(loader, 3))
    ranks = [load(datasets, rank=r, world_size=2, num_workers=2 * r, **options) for r in (0, 1)]
    for rank in ranks:
        rank.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    assert before + numbers(one for step in zip(*ranks, strict=True) for one in step) == expected


def test_a_weighted_loader_can_be_pickled(shards):
    loader = load(shards, balance="meta.size")
    assert numbers(pickle.loads(pickle.dumps(loader))) == numbers(loader)


def test_the_state_covers_the_weights(shards):
    ways = [{}, {"balance": "label"}, {"balance": "meta.size"}, {"sample_weights": "meta.n + 1"}]
    loaders = [load(shards, **one) for one in [*ways, {"sample_weights": "meta.n + 2"}]]
    for saving in loaders:
        for loading in set(loaders) - {saving}:
            with pytest.raises(wdsvid.UsageError, match=r"weighting is .* in the state but"):
                loading.load_state_dict(saving.state_dict())
    load(shards, sample_weights=range(2, 14)).load_state_dict(loaders[-1].state_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weights": "meta.score - 1"}, r"02.*: its weight is -1, .*cannot use 4 samples"),
        ({"sample_weights": "meta.partly"}, r"09.*: its weight is missing or not a number"),
        ({"sample_weights": "meta.size"}, r"03.*: its weight is missing or not a number"),
        ({"sample_weights": "1 / meta.n"}, r"00.*: its weight is inf"),
        ({"sample_weights": [1e-60] * 12}, r"its weight is 1e-60"),
        ({"sample_weights": "meta.n * 0"}, "no usable sample with a weight above 0"),
        ({"sample_weights": "meta.scroe"}, "no sample has 'scroe' in its meta"),
        ({"sample_weights": "score"}, "sample_weights expression 'score': there is no fact"),
        ({"sample_weights": "source"}, "source is not a number"),
        ({"sample_weights": [1, 2]}, "one for each of the 12 samples"),
        ({"sample_weights": {"a": 1}}, "are not numbers"),
        ({"sample_weights": "1", "shuffle": False}, "cannot go with shuffle=False"),
        ({"sample_weights": "1", "balance": "label"}, "Give it or sample_weights"),
        ({"balance": "meta.partly"}, r"09.*: it has no meta.partly.*cannot use 3 samples"),
        ({"balance": "meta.scroe"}, "no sample has 'scroe' in its meta"),
        ({"balance": True}, "it is not text"),
        ({"balance": "label", "shuffle": False}, "cannot go with shuffle=False"),
    ],
)
def test_bad_weights_are_explained(shards, options, message):
    with pytest.raises(wdsvid.Error, match=message):
        load(shards, **options)


def remedied(shards, **options):
    with pytest.raises(wdsvid.Error, match="where=") as caught:
        load(shards, **options)
    where = str(caught.value).partition("where=")[2].partition(". In all")[0][1:-1]
    return load(Dataset(shards, where), **options)


@pytest.mark.parametrize(
    "options",
    [{"sample_weights": "meta.partly + 1"}, {"balance": "meta.partly"}, {"balance": "meta.blank"}],
)
def test_the_remedy_for_missing_values_works(shards, options):
    assert set(numbers(remedied(shards, epoch_size=45, **options))) == set(range(9))


def test_labels_that_are_lacking_or_several(tmp_path):
    video = write_numbered(tmp_path / "v.mp4", 2)
    records = [
        {"video": video, "source": f"{n}.mp4", "caption": str(n), "label": label}
        for n, label in enumerate([3, [3], "cat", None, [], [1, 2]])
    ]
    dataset = packed(records, tmp_path / "shards")
    assert Counter(numbers(load(dataset[:3], balance="label", epoch_size=4))) == {0: 1, 1: 1, 2: 2}
    with pytest.raises(wdsvid.Error, match="it has several labels"):
        load(dataset[5:], balance="label")
    with pytest.raises(wdsvid.Error, match="its list of labels is empty"):
        load(dataset[4:5], balance="label")
    packed(records[:4], tmp_path / "fewer")
    assert set(numbers(remedied(tmp_path / "fewer", balance="label", epoch_size=4))) == {0, 1, 2}


# Checkpoints depend on the order, so these follow docs/order.md and must never change.


def documented_sample(items, weights, fraction, seed):
    """`items` has the samples of each."""
    weights = [Fraction(float(np.float32(weight))) for weight in weights]
    scale = next(s for n in range(99, -99, -1) if max(weights) * (s := Fraction(2) ** n) < 2**32)
    lengths = [math.ceil(weight * scale) for weight in weights]
    point = fraction * sum(lengths)
    for block, first in enumerate(range(0, len(items), 256)):
        in_block = range(first, min(first + 256, len(items)))
        for item in documented_shuffle(in_block, documented_hash("block", block, seed)):
            if point < lengths[item]:
                count, its_seed = len(items[item]), documented_hash("item", item, seed)
                part = math.floor(point / lengths[item] * count)
                return items[item][documented_feistel(part, count, its_seed)]
            point -= lengths[item]
    raise AssertionError(fraction)


@pytest.mark.parametrize("replacement", [False, True])
@pytest.mark.parametrize("is_balanced", [False, True])
def test_a_weighted_epoch_is_as_documented(shards, is_balanced, replacement):
    def hashed(name, *more):
        return documented_hash(7, 3, name, 0, 0, *more)

    items, weights = [[n] for n in range(12)], [score + 0.1 for score in SCORES]
    if is_balanced:
        values = sorted(set(LABELS), key=documented_hash)
        items, weights = [[n for n in range(12) if LABELS[n] == one] for one in values], [1] * 3
    offset = Fraction(hashed("offset"), 2**63)
    fractions = [
        Fraction(hashed("draw", k), 2**63)
        if replacement
        else (Fraction(documented_feistel(k, 20, hashed("points")), 20) + offset) % 1
        for k in range(20)
    ]
    how = {"balance": "label"} if is_balanced else {"sample_weights": "meta.score + 0.1"}
    loader = load(shards, 20, seed=7, epoch_size=20, replacement=replacement, **how)
    loader.set_epoch(3)
    expected = [documented_sample(items, weights, one, hashed("line")) for one in fractions]
    assert numbers(loader) == expected


def test_a_line_of_several_blocks_is_as_documented():
    weights = np.random.default_rng(0).lognormal(0, 3, 1000).astype(np.float32)
    weights[200:600] = 0
    line, items = WeightLine(weights), [[n] for n in range(1000)]
    for fraction in (Fraction(n, 23) for n in range(23)):
        assert line.sample_at(fraction, 5) == documented_sample(items, weights, fraction, 5)


def test_a_long_line_takes_little_memory():
    weights = np.ones(10_000_000, np.float32)
    weights[-1] = 10_000_000
    tracemalloc.start()
    line = WeightLine(weights)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (kept < 1e6, peak < 4e7) == (True, True)
    assert line.weight == 19_999_999
    assert line.sample_at(Fraction(3, 4), 0) == 9_999_999
    assert abs(line.sample_at(Fraction(1, 4), 0) - 5_000_000) < 256
