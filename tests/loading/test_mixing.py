import json
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
import torch

import wdsvid
from tests.helpers import channels_last, extent, run
from tests.make_hard_videos import read_number
from tests.scenes import Person, write_numbered
from wdsvid import Bucket, stages
from wdsvid.media.read import decode


def labels(loader):
    return [int(label) for batch in loader for label in batch["label"]]


def test_weights_are_shares_of_the_epoch(numbered):
    few, many = wdsvid.Dataset(numbered, "label < 3"), wdsvid.Dataset(numbered, "label >= 3")
    loader = wdsvid.Loader([few, many], [], weights=[0.5, 0.5], epoch_size=24)
    first, second = Counter(labels(loader)), Counter(labels(loader))
    assert [first[label] for label in range(3)] == [4, 4, 4]
    assert sorted(count for label, count in first.items() if label >= 3) == [1] * 12
    assert set(first) != set(second)
    assert sorted(labels(wdsvid.Loader([few, many], []))) == list(range(23))
    assert set(labels(wdsvid.Loader([few, many], [], weights=[1, 0]))) == {0, 1, 2}


def test_no_rank_is_stuck_with_one_dataset(numbered):
    datasets = [wdsvid.Dataset(numbered, "label < 3"), wdsvid.Dataset(numbered, "label >= 3")]
    mine = labels(wdsvid.Loader(datasets, [], weights=[1, 1], epoch_size=200, rank=0, world_size=2))
    assert 30 < sum(label < 3 for label in mine) < 70


def test_replacement_with_a_fixed_epoch_length(numbered):
    drawn = labels(wdsvid.Loader(numbered, [], 10, replacement=True, epoch_size=690))
    counts = np.bincount(drawn)
    assert (len(drawn), len(counts)) == (690, 23)
    assert 10 < counts.min() < 28 < 32 < counts.max() < 55


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 2]}, "one for each of the 1 datasets"),
        ({"weights": [0]}, "not all 0"),
        ({"replacement": True, "shuffle": False}, "cannot go with"),
        ({"world_size": 2}, "both rank and world_size"),
        ({"rank": 2, "world_size": 2}, "must be lower"),
        ({"batch_size": 24}, "23 usable samples, too few for a batch of 24"),
        ({"buckets": [Bucket(height=8, width=8, frames=1, global_batch_size=1)]}, "is a function"),
    ],
)
def test_bad_settings_are_explained(numbered, options, message):
    with pytest.raises(wdsvid.Error, match=message):
        wdsvid.Loader(numbered, [], **options)


def test_a_split_depends_only_on_the_key(numbered):
    dataset = wdsvid.Dataset(numbered)
    training, validation = dataset.split(0.3)
    assert sorted(training.keys() + validation.keys()) == dataset.keys()
    assert 2 < len(validation) < 13
    assert validation[0]["source"] not in training
    _, of_fewer = wdsvid.Dataset(numbered, "label >= 10").split(0.3)
    assert of_fewer.keys() == [key for key in validation.keys() if key >= "10"]  # noqa: SIM118
    assert set(dataset.split(0.1)[1].keys()) < set(validation.keys())
    assert dataset.split(0.3, seed=1)[1].keys() != validation.keys()


BUCKETS = [
    Bucket(height=32, width=56, frames=9, global_batch_size=4),
    Bucket(height=32, width=56, frames=17, global_batch_size=2),
    Bucket(height=72, width=128, frames=9, global_batch_size=2),
    Bucket(height=56, width=32, frames=9, global_batch_size=2),
]
# A name, the stored size, the pixel shape, the frames, and the bucket that should take it.
SHAPES = [
    ("short", (80, 46), 1, 32, 0),
    ("tiny", (28, 16), 1, 20, 0),
    ("long", (80, 46), 1, 33, 1),
    ("anamorphic", (40, 46), 2, 40, 1),
    ("large", (160, 90), 1, 40, 2),
    ("portrait", (46, 80), 1, 40, 3),
    ("unusable", (80, 46), 1, 16, None),
]


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    for name, size, aspect, frames, bucket in SHAPES:

        def prepare(_, stream, aspect=aspect):
            stream.codec_context.sample_aspect_ratio = Fraction(aspect)

        for copy in range(4):
            write_numbered(folder / f"{name}{copy}.mp4", frames, size, prepare=prepare)
            (folder / f"{name}{copy}.json").write_text(json.dumps({"label": bucket}))
    wdsvid.pack(folder, folder / "shards", quiet=True)
    return folder / "shards"


def for_bucket(bucket):
    sample = stages.SampleClip(bucket.frames, stride=2, short="drop")
    return [sample, stages.Resize(bucket.height, bucket.width), stages.Decode()]


def test_each_video_goes_to_the_bucket_that_suits_it_and_ranks_agree(shapes):
    options = {"buckets": BUCKETS, "world_size": 2}
    ranks = [
        wdsvid.Loader(shapes, for_bucket, rank=r, num_workers=2 * r, **options) for r in (0, 1)
    ]
    order, keys = [], set()
    for batches in zip(*ranks, strict=True):
        (number,) = torch.cat([batch["label"] for batch in batches]).unique().tolist()
        bucket = BUCKETS[number]
        for batch in batches:
            assert batch["video"].shape == (
                bucket.global_batch_size // 2,
                bucket.frames,
                3,
                bucket.height,
                bucket.width,
            )
            keys |= set(batch["__key__"])
        order.append(number)
    assert (len(keys), len(order), ranks[0].left_out) == (24, len(ranks[0]), 4)
    assert order != sorted(order)


def test_mixing_comes_before_bucketing(shapes):
    portraits, rest = (wdsvid.Dataset(shapes, where) for where in ("label == 3", "label < 3"))
    loader = wdsvid.Loader(
        [portraits, rest],
        lambda _: [],
        buckets=BUCKETS[:1] + BUCKETS[3:],
        weights=[3, 1],
        epoch_size=80,
    )
    assert Counter(label == 3 for label in labels(loader)) == {True: 60, False: 20}


def test_buckets_that_cannot_be_served_are_reported(shapes, caplog):
    with pytest.raises(wdsvid.UsageError, match="cannot be shared by 4 ranks"):
        wdsvid.Loader(shapes, for_bucket, buckets=BUCKETS, rank=0, world_size=4)
    too_large = Bucket(height=56, width=32, frames=9, global_batch_size=5)
    wdsvid.Loader(shapes, for_bucket, buckets=[BUCKETS[0], too_large])
    assert "global_batch_size=5) has 4 usable samples, too few" in caplog.text


def test_several_clips_come_from_one_pass(numbered, monkeypatch):
    opened, open_decoder = [], decode.open_decoder
    monkeypatch.setattr(
        decode, "open_decoder", lambda *given: opened.append(1) or open_decoder(*given)
    )
    pipeline = [stages.SampleClip(4, stride=4, clips=3, start="spread"), stages.Decode()]
    (batch,) = wdsvid.Loader(wdsvid.Dataset(numbered, "frames == 23"), pipeline)
    expected = [[0, 4, 8, 12], [5, 9, 13, 17], [10, 14, 18, 22]]
    assert batch["frame_indices"].tolist() == [expected]
    assert [[read_number(f) for f in clip] for clip in channels_last(batch["video"][0])] == expected
    assert len(opened) == 1


def test_several_clips_keep_their_annotations_through_later_stages(people_dataset):
    pipeline = [
        stages.PickTrack(),
        stages.SampleClip(2, clips=5),
        stages.Decode(),
        stages.RandomFlip(1),
        stages.Normalize(),
    ]
    sample = run(people_dataset["set/videos/one.mp4"], pipeline)
    assert (sample["video"].shape, sample["boxes"].shape) == ((5, 2, 3, 128, 192), (5, 2, 4))
    assert len(sample["frame_indices"][:, 0].unique()) > 1
    for frame, mask in zip(
        sample["frame_indices"].flatten().tolist(), sample["masks"].flatten(0, 1), strict=True
    ):
        assert tuple(extent(mask.flip(1))) == Person(1).box("face", frame)


def test_ragged_fields_become_lists(shapes):
    def ragged(sample):
        return {**sample, "words": sample["source"].split("0")}

    dataset = wdsvid.Dataset(shapes, "source in ('large0.mp4', 'portrait0.mp4')")
    pipeline = [
        stages.SampleClip(2),
        stages.Decode(),
        ragged,
        stages.ToDevice("cpu"),
        stages.Normalize(),
    ]
    (batch,) = wdsvid.Loader(dataset, pipeline, 2, shuffle=False, num_workers=1)
    assert [(v.shape, v.dtype) for v in batch["video"]] == [
        ((2, 3, 90, 160), torch.float32),
        ((2, 3, 80, 46), torch.float32),
    ]
    assert batch["words"] == [["large", ".mp4"], ["portrait", ".mp4"]]
    assert batch["frame_indices"].shape == (2, 2)


def test_a_bucket_that_an_epoch_size_starves_is_warned_of(numbered, caplog):
    buckets = [wdsvid.Bucket(height=8, width=8, frames=n, global_batch_size=1) for n in (5, 32)]
    wdsvid.Loader(numbered, lambda _: [stages.Decode()], buckets=buckets, epoch_size=5)
    assert "frames=32, global_batch_size=1) has 0 usable samples" in caplog.text
