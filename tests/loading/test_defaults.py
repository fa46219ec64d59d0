"""What a loader gives when it is told nothing."""

import numpy as np
import pytest
import torch

import wdsvid
from tests.data.make_release_1 import FOLDER
from tests.helpers import packed
from tests.scenes import write_numbered
from wdsvid import stages

CLIP = [stages.SampleClip(2), stages.Decode(rgb=False)]


def test_split_keeps_the_spans_of_a_video_together_and_moves_no_whole_video():
    dataset, sides = wdsvid.Dataset(FOLDER), set()
    for seed in range(12):
        training, validation = (one.table()["source"] for one in dataset.split(0.5, seed=seed))
        assert sorted([training.count("long.mp4"), validation.count("long.mp4")]) == [0, 4]
        singly = dataset.split(0.5, seed=seed, by="key")[0].table()["source"]
        assert set(singly) - {"long.mp4"} == set(training) - {"long.mp4"}
        sides |= {("together", training.count("long.mp4")), ("singly", singly.count("long.mp4"))}
    assert sides >= {("together", 0), ("together", 4), ("singly", 2)}


@pytest.mark.parametrize("rate", [{"stride": 2}, {"fps": 12.5}])
def test_a_clip_has_the_rate_that_was_asked_for(numbered, rate):
    loader = wdsvid.Loader(numbered, [stages.SampleClip(10, **rate), CLIP[1]])
    assert [one["frame_indices"][0].diff().tolist() for one in loader] == [[2] * 9] * 14
    assert loader.left_out == 9


def test_a_bucket_is_no_longer_than_its_stride_allows(numbered):
    buckets = [wdsvid.Bucket(height=48, width=80, frames=n, global_batch_size=1) for n in (5, 10)]
    loader = wdsvid.Loader(
        numbered, lambda one: [stages.SampleClip(one.frames, stride=2), CLIP[1]], buckets=buckets
    )
    lengths = {int(one["label"]): one["frame_indices"].shape[1] for one in loader}
    assert lengths == {n: 10 if 10 + n >= 19 else 5 for n in range(23)}


def test_an_unshuffled_pass_gives_every_sample(numbered):
    batches = list(wdsvid.Loader(numbered, CLIP, 4, shuffle=False))
    assert torch.cat([one["label"] for one in batches]).tolist() == list(range(23))
    assert len(wdsvid.Loader(numbered, CLIP, 4)) == 5


def test_an_evaluation_refuses_to_leave_samples_out(numbered):
    pipeline, message = [stages.SampleClip(13), CLIP[1]], r"3 of 23 .*short.*drop_unusable=True"
    with pytest.raises(wdsvid.Error, match=message):
        next(iter(wdsvid.Loader(numbered, pipeline, shuffle=False)))
    for options in ({"drop_last": False}, {"drop_unusable": False}):
        with pytest.raises(wdsvid.Error, match=message):
            wdsvid.Loader(numbered, pipeline, **options)
    assert len(list(wdsvid.Loader(numbered, pipeline, shuffle=False, drop_unusable=True))) == 20


@pytest.mark.parametrize("weights", [None, [1, 1]])
def test_batches_say_which_dataset_a_sample_is_from(tmp_path, weights):
    for number in range(2):
        video = write_numbered(tmp_path / f"{number}/0001.mp4", 3)
        packed([{"video": video, "source": "0001.mp4", "label": number}], tmp_path / f"s{number}")
    pipeline = [*CLIP, lambda sample: {"y": sample["label"]}, stages.Select("y")]
    (batch,) = wdsvid.Loader([tmp_path / "s0", tmp_path / "s1"], pipeline, 2, weights=weights)
    assert batch["__dataset__"].tolist() == batch["y"].tolist()
    assert "__dataset__" not in next(iter(wdsvid.Loader([tmp_path / "s0"], pipeline)))


@pytest.mark.parametrize(
    "values",
    [
        [2**62 + 1, 2**63 + 1],
        [-1, 2**64],
        [2**53 + 1, 0.5],
        [np.uint64(2**63 + 1), np.int64(-1)],
        [torch.tensor(2**24 + 1), torch.tensor(0.5)],
        [3, 0.5],
    ],
)
def test_batching_changes_no_whole_number(numbered, values):
    pipeline = [*CLIP, lambda sample: {"id": values[sample["label"]]}]
    batch = next(
        iter(wdsvid.Loader(numbered, pipeline, 2, shuffle=False, prefetch=0, epoch_size=2))
    )

    def plain(numbers):
        return [one.item() if hasattr(one, "item") else one for one in numbers]

    assert plain(batch["id"]) == plain(values)
    assert torch.is_tensor(batch["id"]) == (values[0] == 3)


def test_a_bucket_of_stills_takes_only_what_no_other_can(numbered):
    buckets = [
        wdsvid.Bucket(height=48, width=80, frames=1, global_batch_size=1),
        wdsvid.Bucket(height=40, width=24, frames=12, global_batch_size=1),
    ]
    loader = wdsvid.Loader(
        numbered, lambda one: [stages.SampleClip(one.frames), CLIP[1]], buckets=buckets
    )
    assert sorted(int(one["label"]) for one in loader if one["frame_indices"].numel() == 1) == [
        0,
        1,
    ]
    assert len(loader) == 23


class Wrapped(torch.utils.data.IterableDataset):
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        return (int(batch["label"]) for batch in self.loader)


@pytest.mark.slow
def test_a_loader_refuses_to_be_copied_into_a_dataloaders_workers(numbered):
    wrapped = Wrapped(wdsvid.Loader(numbered, CLIP))
    with pytest.raises(wdsvid.UsageError, match="num_workers=0"):
        list(torch.utils.data.DataLoader(wrapped, None, num_workers=2))
    assert sorted(torch.utils.data.DataLoader(wrapped, None)) == list(range(23))


def test_an_epoch_can_begin_at_a_step(numbered):
    loader = wdsvid.Loader(numbered, CLIP, 4)
    loader.set_epoch(2)
    whole = [one["__key__"] for one in loader]
    loader.set_epoch(2, step=3)
    loader.set_epoch(2)
    assert [one["__key__"] for one in loader] == whole[3:]
    with pytest.raises(wdsvid.UsageError, match="only 5"):
        loader.set_epoch(2, step=6)


def test_a_clip_fits_where_its_last_time_is_nearest_to_the_last_frame(tmp_path):
    write_numbered(tmp_path / "v.mp4", 49)
    wdsvid.pack(tmp_path / "v.mp4", tmp_path / "out", workers=1)
    rate = wdsvid.Dataset(tmp_path / "out")[0]["video"].fps * 0.999
    (batch,) = wdsvid.Loader(tmp_path / "out", [stages.SampleClip(49, fps=rate), stages.Decode()])
    assert batch["frame_indices"].tolist() == [list(range(49))]
