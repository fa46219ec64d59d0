"""Workers that go on from one epoch to the next."""

import copy
import multiprocessing
import pickle
from itertools import islice

import pytest
import torch

import wdsvid
from tests.helpers import contents
from wdsvid import stages

CLIPS = [stages.SampleClip(3), stages.Decode()]
FLOATS = [*CLIPS, stages.Normalize(0.5, 0.5)]
offset = 0


def shifted(sample):
    return sample | {"label": offset}


@pytest.fixture
def workers():
    """Gives the process ids of the workers that this test has running."""
    others = {one.pid for one in multiprocessing.active_children()}
    return lambda: {one.pid for one in multiprocessing.active_children()} - others


def loader_of(numbered, pipeline=CLIPS, **options):
    return wdsvid.Loader(numbered, pipeline, 2, **{"epoch_size": 10, "num_workers": 2} | options)


def epoch_of(numbered, epoch, step=0, **options):
    (loader := loader_of(numbered, num_workers=0, **options)).set_epoch(epoch, step=step)
    return contents(loader)


@pytest.mark.parametrize("pipeline", [CLIPS, FLOATS, [*CLIPS, stages.ToDevice("cpu")]])
def test_the_same_workers_give_every_epoch_and_end_with_the_loader(numbered, workers, pipeline):
    loader, seen = loader_of(numbered, pipeline), []
    for epoch in range(3):
        loader.set_epoch(epoch)
        assert contents(loader) == epoch_of(numbered, epoch, pipeline=pipeline)
        seen.append(workers())
    assert len(seen[0]) == 2 and seen == [seen[0]] * 3
    assert loader.stats()["samples"] == 30
    del loader
    assert not workers()


@pytest.mark.parametrize(
    "options",
    [
        {"worker_kind": "thread", "pipeline": FLOATS},
        {"num_workers": 3, "epoch_size": 2},
        {"epoch_size": None, "shuffle": False},
        {"repeats": 2, "prefetch": 0},
    ],
)
def test_epochs_are_those_of_a_loader_without_workers(numbered, options):
    loader, plain = (
        loader_of(numbered, **options),
        loader_of(numbered, **options | {"num_workers": 0}),
    )
    for _ in range(4):
        assert contents(loader) == contents(plain)


def test_what_was_made_ahead_is_never_served_for_another_place(numbered, workers):
    loader = loader_of(numbered, FLOATS)
    contents(loader)
    state = loader.state_dict() | {"step": 2}
    for epoch in (0, 4):
        loader.set_epoch(epoch)
        assert contents(loader) == epoch_of(numbered, epoch, pipeline=FLOATS)
    loader.set_epoch(5, step=3)
    assert contents(loader) == epoch_of(numbered, 5, 3, pipeline=FLOATS)
    loader.load_state_dict(state)
    assert contents(loader) == epoch_of(numbered, 1, 2, pipeline=FLOATS)
    next(iter(loader))
    assert not workers()
    assert contents(loader) == epoch_of(numbered, 3, pipeline=FLOATS)
    assert len(workers()) == 2


def test_a_trainer_that_never_asks_beyond_the_last_batch_keeps_them_too(numbered, workers):
    loader, seen = loader_of(numbered), []
    for epoch in range(2):
        assert contents(islice(iter(loader), len(loader))) == epoch_of(numbered, epoch)
        seen.append(workers())
    assert len(seen[0]) == 2 and seen[0] == seen[1]


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({"pipeline": [shifted, *CLIPS]}, [0, 1]),
        ({"collate_fn": lambda samples: {"label": [offset]}}, [0, 1]),
        ({"pipeline": [shifted, *CLIPS], "persistent_workers": True}, [0, 0]),
    ],
)
def test_a_users_function_sees_each_epochs_globals_by_default(
    numbered, monkeypatch, options, labels
):
    loader, seen = loader_of(numbered, **options), []
    for epoch in range(2):
        monkeypatch.setitem(globals(), "offset", epoch)
        seen += {int(batch["label"][0]) for batch in loader}
    assert seen == labels


def test_they_can_be_told_to_end_with_each_epoch(numbered, workers):
    loader = loader_of(numbered, persistent_workers=False)
    assert contents(loader) == epoch_of(numbered, 0) and not workers()


def test_copies_and_forks_start_their_own(numbered, workers):
    loader, second = loader_of(numbered, FLOATS), epoch_of(numbered, 1, pipeline=FLOATS)
    contents(loader)
    own = workers()
    for other in (copy.deepcopy(loader), pickle.loads(pickle.dumps(loader))):
        assert contents(other) == second

    def in_a_fork():
        assert contents(loader) == second

    (child := multiprocessing.get_context("fork").Process(target=in_a_fork)).start()
    child.join(60)
    del other
    assert (child.exitcode, contents(loader), workers()) == (0, second, own)


def test_batches_that_are_kept_over_epochs_stay_as_they_were(numbered):
    loader = loader_of(numbered, [stages.SampleClip(8), stages.Decode(), stages.Normalize()])
    kept = [(batch["video"], batch["video"].clone()) for _ in range(4) for batch in loader]
    assert kept[0][0].nbytes > 64 << 10  # So its memory is of the kind that is recycled.
    assert all(torch.equal(*pair) for pair in kept)


@pytest.mark.parametrize("last", [stages.Normalize(), stages.ToDevice("cpu")])
def test_an_exception_comes_after_the_batches_before_it_and_ends_workers(numbered, workers, last):
    def failing(sample):
        return sample | {"quotient": 1 / (sample["label"] - 4)}

    loader, labels = loader_of(numbered, [failing, *CLIPS, last], shuffle=False), []
    with pytest.raises(ZeroDivisionError) as kept:  # As a notebook keeps its last exception.
        labels.extend(label for batch in loader for label in batch["label"].tolist())
    assert labels == [0, 1, 2, 3]
    assert "in failing" in str(kept.value) and not workers()
