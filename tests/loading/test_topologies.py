import json
from itertools import islice

from hypothesis import given, settings
from hypothesis import strategies as st

import wdsvid


def draw(sample):
    return {"label": sample["label"], "drawn": wdsvid.rng(sample, "draw").random()}


def together(loaders, steps=None):
    """The global batches, without padding."""
    result = []
    for batches in islice(zip(*loaders, strict=True), steps):
        assert len({len(batch["label"]) for batch in batches}) == 1
        result.append(
            [
                (int(label), float(batch["drawn"][i]))
                for batch in batches
                for i, label in enumerate(batch["label"])
                if "__padding__" not in batch or not batch["__padding__"][i]
            ]
        )
    return result


@settings(max_examples=60)
@given(
    size=st.integers(12, 23),
    mode=st.sampled_from(
        ["plain", "evaluation", "replacement", "mixed", "buckets", "mixed buckets"]
    ),
    worlds=st.tuples(*[st.sampled_from([1, 2, 3, 6])] * 2),
    seed=st.integers(0, 2**40),
    data=st.data(),
)
def test_any_topology_resumes_any_other_exactly(numbered, size, mode, worlds, seed, data):
    dataset = wdsvid.Dataset(numbered, f"label < {size}")
    options = {
        "seed": seed,
        "drop_last": mode != "evaluation",
        "replacement": mode == "replacement",
    }
    if "mixed" in mode:
        dataset = [dataset, wdsvid.Dataset(numbered, "label > 19")]
        options |= {"weights": [2, 1], "epoch_size": 40}
    shapes = [
        wdsvid.Bucket(height=8, width=8, frames=n, global_batch_size=b)
        for n, b in ((9, 6), (17, 12))
    ]

    def ranks(world):
        if "buckets" in mode:
            return [
                wdsvid.Loader(
                    dataset, lambda _: [draw], buckets=shapes, rank=r, world_size=world, **options
                )
                for r in range(world)
            ]
        return [
            wdsvid.Loader(dataset, [draw], 6 // world, rank=r, world_size=world, **options)
            for r in range(world)
        ]

    single = ranks(1)
    first, second = together(single), together(single)
    assert len(first) == len(single[0])
    assert first != second
    labels = [label for batch in first for label, _ in batch]
    if mode == "evaluation":
        assert sorted(labels) == list(range(size))
    elif mode in ("plain", "buckets"):
        assert len(set(labels)) == len(labels)

    stop = data.draw(st.integers(0, len(first)))
    before, after = ranks(worlds[0]), ranks(worlds[1])
    received = together(before, stop)
    (state,) = {json.dumps(loader.state_dict()) for loader in before}
    assert len(state) < 400
    for loader in after:
        loader.load_state_dict(json.loads(state))
    if stop < len(first):
        received += together(after)
    assert received + together(after) == first + second


def test_one_shard_serves_64_ranks(numbered):
    shard = wdsvid.Dataset(numbered / "shard-000000.tar")
    ranks = [wdsvid.Loader(shard, [draw], rank=r, world_size=64, epoch_size=128) for r in range(64)]
    assert together(ranks) == together([wdsvid.Loader(shard, [draw], 64, epoch_size=128)])


def test_neighbouring_seeds_do_not_share_epochs(numbered):
    later = wdsvid.Loader(numbered, [draw], 23, seed=0)
    later.set_epoch(1)
    assert together([later]) != together([wdsvid.Loader(numbered, [draw], 23, seed=1)])
