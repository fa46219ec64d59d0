"""Two ranks with two workers each. The numbers painted on the frames say which clip came."""

import json

import pytest

from tests.loading.test_torchrun import torchrun

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def ranks(numbered, people, tmp_path_factory):
    out = tmp_path_factory.mktemp("streamed")
    result = torchrun(2, numbered, people / "shards", out, module="tests.streaming.script")
    assert result.returncode == 0, result.stderr
    return [json.loads((out / f"{rank}.json").read_text()) for rank in range(2)]


def clips(ranks, run, epoch):
    return sorted(one for rank in ranks for one in rank[run][epoch])


@pytest.mark.parametrize("run", ["untold", "told", "another seed"])
def test_every_sample_comes_once_an_epoch_with_another_clip(ranks, run):
    first, second = clips(ranks, run, 0), clips(ranks, run, 1)
    for epoch in first, second:
        assert [label for label, _ in epoch] == [*range(23)]
        assert all(frames == [*range(frames[0], frames[0] + 3)] for _, frames in epoch)
    assert sum(a != b for a, b in zip(first, second, strict=True)) >= 18


def test_a_seed_gives_the_same_batches(ranks):
    for runs in ranks:
        assert runs["untold"] == runs["untold, persistent"] == runs["with no group"]
        assert runs["told"] == runs["told, persistent"]
        assert runs["untold"][0] != runs["another seed"][0]
        assert {n for n, _ in runs["told"][0]} != {n for n, _ in runs["told"][1]}


def test_ranks_that_begin_their_shares_again_stay_apart(ranks):
    for epoch in range(2):
        ours, theirs = ({label for label, _ in runs["with_epoch"][epoch]} for runs in ranks)
        assert sorted([*ours, *theirs]) == [*range(23)]
    assert clips(ranks, "with_epoch", 0) != clips(ranks, "with_epoch", 1)


def test_the_stock_recipe_runs_on_one_shard(ranks):
    assert [len(runs["stock"]) for runs in ranks] == [4, 0]  # Two usable videos, twice.
