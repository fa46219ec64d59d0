"""A state from before `pack --append` finishes its epoch on the data that it began with."""

import json
import shutil
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest

import wdsvid
from tests.data import make_release_1 as released
from tests.helpers import packed
from tests.scenes import write_numbered
from wdsvid import Bucket, Dataset, Loader, stages
from wdsvid.loading.order import appends, shuffles
from wdsvid.loading.order.state import digest_of
from wdsvid.shards.format.manifest import Shard
from wdsvid.shards.subset import Subset

RECORD = json.loads(released.RECORD.read_text())
BUCKETS = [Bucket(height=8, width=8, frames=n, global_batch_size=2) for n in (3, 5)]


def records(folder, numbers):
    """Every fifth is too short for the pipelines."""
    return [
        {
            "video": write_numbered(folder / f"{n}.mp4", 2 if n % 5 == 4 else 4 + n % 2),
            "source": f"{n}.mp4",
            "label": n % 3 if n % 4 else 0,
            "score": 1 + n % 7 * (1 + n // 20),
        }
        for n in numbers
    ]


@pytest.fixture(scope="module")
def ages(tmp_path_factory):
    """Two datasets, as they were after no append, one and two."""
    root = tmp_path_factory.mktemp("ages")
    growth = {
        "a": [range(14), range(20, 27), range(40, 43)],
        "b": [range(50, 59), range(60, 65), ()],
    }
    for age in range(3):
        if age:
            shutil.copytree(root / str(age - 1), root / str(age))
        for name, its in growth.items():
            if its[age]:
                out = root / str(age) / name
                packed(records(root, its[age]), out, shard_size="30kB", append=age > 0)
    return [root / str(age) for age in range(3)]


def seeded(sample):
    return {"seed": sample["__seed__"], "source": sample["source"]}


def load(data, world_size=1, **options):
    pipeline = [stages.SampleClip(3), seeded]
    given = [lambda _: pipeline] if "buckets" in options else [pipeline, 2 // world_size]
    return Loader(data, *given, **{"rank": 0, "prefetch": 0} | options, world_size=world_size)


def rows(batches):
    return [
        (source, int(batch["seed"][n]))
        for batch in batches
        for n, source in enumerate(batch["source"])
        if not ("__padding__" in batch and batch["__padding__"][n])
    ]


def resumed(loader, state):
    loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def mixed(root):
    return [Dataset(root / "a"), Dataset(root / "b")]


CASES = {
    "plain": (lambda root: root / "a", {}),
    "where": (lambda root: Dataset(root / "a", "label != 1"), {}),
    "none of the new is usable": (lambda root: Dataset(root / "a")[:11], {}),
    "split": (lambda root: Dataset(root / "a").split(0.25)[0], {}),
    "buckets": (lambda root: root / "a", {"buckets": BUCKETS}),
    "joined": (lambda root: [root / "a", root / "b"], {}),
    "mixed": (mixed, {"weights": [1, 2], "buckets": BUCKETS}),
    "one folder twice": (lambda root: Dataset(root / "a").split(0.5), {"weights": [1, 3]}),
    "replacement": (mixed, {"replacement": True, "epoch_size": 10}),
    "evaluation": (mixed, {"shuffle": False, "drop_unusable": True}),
    "sample_weights": (mixed, {"sample_weights": "meta.score", "buckets": BUCKETS}),
    "balance": (mixed, {"balance": "label", "weights": [2, 1], "buckets": BUCKETS}),
}


@pytest.mark.parametrize("name", CASES)
def test_the_epoch_is_finished_as_it_began_through_two_appends(ages, name):
    data, options = CASES[name]

    def at(age, **more):
        (loader := load(data(ages[age]), **options, **more)).set_epoch(1)
        return loader

    expected, first = rows(at(0)), at(0)
    seen = rows(islice(first, 1))
    second = resumed(at(1), first.state_dict())
    assert (len(second), second.state_dict()) == (len(first), first.state_dict())
    seen += rows(islice(second, 1))
    ranks = [resumed(at(2, world_size=2, rank=rank), second.state_dict()) for rank in (0, 1)]
    assert seen + rows(one for step in zip(*ranks, strict=True) for one in step) == expected

    (fresh := at(2)).set_epoch(2)
    assert (len(ranks[0]), ranks[0].state_dict()) == (len(fresh), fresh.state_dict())
    assert rows(one for step in zip(*ranks, strict=True) for one in step) == rows(fresh)


def test_a_number_for_each_sample_grows_with_the_dataset(ages):
    def at(age, first=1):
        return load(
            ages[age] / "a", sample_weights=np.arange(len(Dataset(ages[age] / "a"))) + first
        )

    loader = at(0)
    seen = rows(islice(loader, 2))
    assert seen + rows(resumed(at(1), loader.state_dict())) == rows(at(0))
    with pytest.raises(wdsvid.UsageError, match="settings: weighting is"):
        resumed(at(1, first=2), loader.state_dict())


def test_a_large_dataset_keeps_its_kind_of_shuffle(ages, monkeypatch):
    """The append takes it over the size at which the shuffle changes."""
    monkeypatch.setattr(shuffles, "_WINDOW_SHARDS", 1)
    monkeypatch.setattr(shuffles, "_WINDOW_SAMPLES", 8)
    loader = load(ages[0] / "a")
    seen = rows(islice(loader, 1))
    rest = rows(resumed(load(ages[1] / "a", num_workers=1), loader.state_dict()))
    assert seen + rest == rows(load(ages[0] / "a"))


def test_the_ends_of_an_epoch(ages, caplog):
    old, new = load(ages[0] / "a"), load(ages[1] / "a")
    assert (len(old), len(new)) == (6, 9)
    new.set_epoch(1)
    following = rows(new)
    states = [old.state_dict() for _ in old]
    assert len(resumed(new, old.state_dict())) == 9  # Saved after the loop.
    assert rows(new) == following
    assert "appended" not in caplog.text

    assert len(resumed(new, states[-1])) == 6
    assert rows(new) == following

    resumed(new, states[-1]).set_epoch(0)
    assert new.state_dict() == states[-1]
    assert (rows(new), rows(new)) == ([], following)

    # What the recipe for Accelerate asks at each batch.
    resumed(new, states[3]).set_epoch(0)
    assert [new.state_dict()["step"] == len(new) for _ in new] == [False, True]
    assert [new.state_dict()["step"] == len(new) for _ in new] == [False] * 8 + [True]
    assert "len(loader) is 6 until then, and 9 afterwards" in caplog.text


def test_set_epoch_counts_in_the_epoch_that_it_names(ages):
    old, new = load(ages[0] / "a"), load(ages[1] / "a")
    of_old, of_new = rows(load(ages[0] / "a")), [rows(new), rows(new)]
    next(iter(old))
    resumed(new, old.state_dict()).set_epoch(0, step=4)
    assert rows(new) == of_old[8:]
    with pytest.raises(wdsvid.UsageError, match="an epoch has only 6"):
        new.set_epoch(0, step=8)
    new.set_epoch(1, step=8)
    assert rows(new) == of_new[1][16:]
    assert rows(resumed(new, load(ages[1] / "a").state_dict())) == of_new[0]


def test_a_state_from_other_data_is_still_refused(ages, tmp_path):
    state = load(ages[0] / "a").state_dict() | {"step": 1}
    packed(records(tmp_path, range(1, 30)), tmp_path / "other", shard_size="30kB")
    others = [
        tmp_path / "other",
        Dataset(ages[1] / "a")[1:],
        [ages[0] / "a", ages[0] / "b"],
        Dataset(ages[1] / "a", "label != 1"),
    ]
    for other in others:
        with pytest.raises(wdsvid.UsageError, match="from other data or settings: data is"):
            resumed(load(other), state)
    with pytest.raises(wdsvid.UsageError, match="from other data or settings: data is"):
        resumed(load(ages[0] / "a"), load(ages[1] / "a").state_dict())
    loader = load(ages[1] / "a", seed=1)
    before = loader.state_dict()
    with pytest.raises(wdsvid.UsageError, match=r"settings: seed is 0 in the state but 1 here\."):
        resumed(loader, state)
    assert loader.state_dict() == before


def test_many_shards_appended_to_several_folders_are_found():
    rng, earlier, now, new = np.random.default_rng(0), [], [], set()

    def subset(shards):
        counts = np.array([one.count for one in shards])
        return Subset(SimpleNamespace(shards=shards, counts=counts))

    for folder, packs in enumerate([(300, 100), (200,), (400, 50, 80), (100, 200), (90, 9)]):
        fills = [fill for n in packs for fill in (*rng.uniform(0.97, 1, n - 1), rng.uniform())]
        shards = [
            Shard(f"/{folder}/{n}.tar", 1 + int(fill * 900), int(fill * 1e9), f"{folder} {n}")
            for n, fill in enumerate(fills)
        ]
        earlier.append(subset(shards[: packs[0]]))
        now.append(subset(shards))
        new |= {one.location for one in shards[packs[0] :]}
    state = {"samples": sum(map(len, earlier)), "data": digest_of(earlier)}
    assert appends.appended_since(state, now) == new


def test_a_search_that_is_too_long_is_given_up_with_a_remedy(ages, monkeypatch):
    state = load(mixed(ages[0])).state_dict() | {"data": "0" * 16}
    monkeypatch.setattr(appends, "_MOST_WORK", 10)
    with pytest.raises(wdsvid.UsageError, match=r"too many folders.*brace patterns"):
        resumed(load(mixed(ages[2])), state)


@pytest.fixture(scope="module")
def grown_release(tmp_path_factory):
    root = tmp_path_factory.mktemp("grown")
    shutil.copytree(released.FOLDER, root / "shards")
    new = [{"video": write_numbered(root / f"new{n}.mp4", 40, released.SIZE)} for n in range(5)]
    assert len(packed(new, root / "shards", shard_size="20kB", append=True)) == 16
    return root / "shards"


@pytest.mark.parametrize(
    ("name", "step"),
    [
        *((name, {}) for name in ("plain", "a rank", "a condition", "replacement", "evaluation")),
        *((name, {}) for name in ("buckets", "unshuffled", "narrowed")),
        ("split", {"by": "key"}),
        ("faces", {"order_version": 1}),
        ("stills", {"order_version": 1}),
    ],
)
def test_states_of_the_release_survive(grown_release, monkeypatch, name, step):
    record = RECORD[f"loader: {name}"]
    monkeypatch.setattr(released, "FOLDER", grown_release)
    loader = resumed(released.LOADERS[name](**step), record["state"])
    assert loader.state_dict() == record["state"]
    assert released.steps(loader) == record["rest"]
    loader.set_epoch(3)
    assert loader.state_dict()["version"] == 1
    assert (loader.state_dict()["samples"] > record["state"]["samples"]) == (name != "faces")
