import json
import shutil
from itertools import islice

import pytest
import torch

import wdsvid
from tests.helpers import channels_last
from tests.make_hard_videos import read_number
from wdsvid import stages


def noise(sample):
    return {**sample, "noise": wdsvid.rng(sample, "noise").random()}


PIPELINE = [stages.SampleClip(3, stride=2), noise, stages.Decode()]


def rows(batches):
    return [
        (int(label), float(drawn), frames.tolist())
        for batch in batches
        for label, drawn, frames in zip(
            batch["label"], batch["noise"], batch["frame_indices"], strict=True
        )
    ]


def labels(batches):
    return [row[0] for row in rows(batches)]


def test_a_batch(numbered):
    batch = next(iter(wdsvid.Loader(numbered, PIPELINE, batch_size=2, shuffle=False)))
    assert set(batch) == {
        "__key__",
        "__padding__",
        "source",
        "span",
        "video",
        "caption",
        "label",
        "meta",
        "noise",
        "frame_indices",
    }
    assert batch["__key__"] == wdsvid.Dataset(numbered).keys()[:2]
    assert (batch["caption"], batch["meta"]) == (["clip 0", "clip 1"], [{}, {}])
    shown = [[read_number(frame) for frame in clip] for clip in channels_last(batch["video"])]
    assert shown == batch["frame_indices"].tolist()


def test_each_pass_is_a_new_epoch(numbered):
    loader = wdsvid.Loader(numbered, PIPELINE)
    first, second = rows(loader), rows(loader)
    assert sorted(row[0] for row in first) == sorted(row[0] for row in second) == list(range(23))
    assert [row[0] for row in first] != [row[0] for row in second]
    assert len({row[1] for row in first + second}) == 46
    loader.set_epoch(0)
    next(iter(loader))
    assert rows(loader) == second
    assert rows(wdsvid.Loader(numbered, PIPELINE, seed=1)) not in (first, second)


@pytest.mark.parametrize(("world_size", "num_workers"), [(1, 2), (2, 0), (3, 1), (6, 0)])
def test_ranks_and_workers_only_divide_the_positions(numbered, world_size, num_workers):
    options = {"num_workers": num_workers, "world_size": world_size}
    loaders = [
        wdsvid.Loader(numbered, PIPELINE, 6 // world_size, rank=r, **options)
        for r in range(world_size)
    ]
    assert [len(loader) for loader in loaders] == [3] * world_size
    together = [batch for step in zip(*loaders, strict=True) for batch in step]
    assert rows(together) == rows(wdsvid.Loader(numbered, PIPELINE, 6))


@pytest.mark.parametrize("world_size", [1, 3, 30])
def test_without_drop_last_every_sample_comes_once_and_padding_is_marked(numbered, world_size):
    loaders = [
        wdsvid.Loader(numbered, PIPELINE, 2, rank=rank, world_size=world_size, drop_last=False)
        for rank in range(world_size)
    ]
    batches = [batch for step in zip(*loaders, strict=True) for batch in step]
    real = torch.cat([batch["label"][~batch["__padding__"]] for batch in batches])
    assert sorted(real.tolist()) == list(range(23))
    assert len(labels(batches)) - 23 < world_size


@pytest.mark.parametrize("received", range(6))
def test_resuming_continues_exactly(numbered, tmp_path, received):
    uninterrupted = wdsvid.Loader(numbered, PIPELINE, 4)
    _, second, third = (rows(uninterrupted) for _ in range(3))
    loader = wdsvid.Loader(numbered, PIPELINE, 4, num_workers=2 * (received == 2))
    loader.set_epoch(1)
    before = rows(islice(loader, received))
    resumed = wdsvid.Loader(shutil.copytree(numbered, tmp_path / "moved"), PIPELINE, 4)
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    resumed.set_epoch(1)
    assert before + rows(resumed) == second
    assert rows(resumed) == third


def test_state_from_other_settings_is_refused_with_both_values(numbered):
    state = wdsvid.Loader(numbered, PIPELINE, 4, seed=1).state_dict()
    with pytest.raises(wdsvid.UsageError, match="seed is 1 in the state but 2 here"):
        wdsvid.Loader(numbered, PIPELINE, 4, seed=2).load_state_dict(state)
    with pytest.raises(wdsvid.UsageError, match="samples is 23 in the state but 22 here"):
        wdsvid.Loader(wdsvid.Dataset(numbered)[1:], PIPELINE, 4, seed=1).load_state_dict(state)


def test_a_users_stage_can_declare_a_condition(numbered, caplog):
    def only_long(sample):
        return sample

    only_long.condition = "frames > 29"
    loader = wdsvid.Loader(numbered, [only_long, *PIPELINE], shuffle=False, drop_unusable=True)
    assert (labels(loader), loader.left_out) == ([20, 21, 22], 20)
    assert "left out 20 of 23 samples: 20 not meeting `frames > 29`" in caplog.text
    with pytest.raises(wdsvid.Error, match=r"0 usable samples: 23 not meeting `frames >= 99`"):
        wdsvid.Loader(numbered, [stages.SampleClip(99)])


def test_a_users_stage_cannot_drop_a_sample_and_its_errors_name_the_sample(numbered):
    with pytest.raises(wdsvid.UsageError, match="returned NoneType"):
        next(iter(wdsvid.Loader(numbered, [lambda sample: None])))
    with pytest.raises(KeyError, match=r"In stage <lambda>, on .*shard-000000\.tar, sample 00-"):
        next(iter(wdsvid.Loader(numbered, [lambda sample: sample["typo"]], shuffle=False)))


def test_stages_after_to_device_see_batches_and_draw_the_same(people):
    first = [stages.PickTrack(), stages.SampleClip(2), stages.Decode()]
    later = [
        stages.RandomCrop(100, 100),
        stages.RandomFlip(),
        stages.Normalize(),
        stages.DropCaption(0.5),
    ]
    seen = []

    def look(batch):
        seen.append(batch["video"].shape)
        return batch

    (per_sample,) = wdsvid.Loader(people / "shards", [*first, *later], 3)
    (per_batch,) = wdsvid.Loader(
        people / "shards", [*first, stages.ToDevice("cpu"), *later, look], 3, num_workers=1
    )
    assert seen == [(3, 2, 3, 100, 100)]
    assert per_batch.keys() == per_sample.keys()
    for key, value in per_sample.items():
        assert value.equal(per_batch[key]) if torch.is_tensor(value) else value == per_batch[key]


@pytest.mark.parametrize("device", ["meta", "cuda"])
def test_normalize_runs_on_the_device(numbered, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    pipeline = [
        *PIPELINE,
        stages.ToDevice(device),
        stages.Normalize(0.5, 0.5, dtype=torch.bfloat16),
    ]
    video = next(iter(wdsvid.Loader(numbered, pipeline, 2)))["video"]
    assert (video.device.type, video.dtype, video.shape) == (
        device,
        torch.bfloat16,
        (2, 3, 3, 48, 80),
    )


def test_loading_leaves_global_generators_alone(numbered):
    before = torch.get_rng_state()
    list(wdsvid.Loader(numbered, PIPELINE, 8))
    assert torch.get_rng_state().equal(before)


def packed_end_to_end(samples):
    """As a video-language model takes clips of different lengths."""
    return torch.cat([one["video"] for one in samples]), [sorted(one) for one in samples]


@pytest.mark.parametrize("workers", [0, 2])
def test_collate_fn_gets_finished_samples_and_may_return_anything(numbered, workers):
    pipeline = [stages.SampleFrames(fps=5), stages.Decode(), stages.Normalize()]
    pipeline.append(stages.Select("video"))
    options = {"shuffle": False, "num_workers": workers}
    loader = wdsvid.Loader(numbered, pipeline, 4, collate_fn=packed_end_to_end, **options)
    plain = wdsvid.Loader(numbered, pipeline, 4, **options)
    for (pixels, keys), batch in zip(loader, plain, strict=True):
        assert pixels.equal(torch.cat(list(batch["video"])))
        assert keys == [["__key__", "__padding__", "video"]] * len(batch["__key__"])
    assert loader.stats()["samples"] == 23


def test_stages_after_to_device_run_on_what_collate_fn_made(numbered):
    def collate(samples):
        return {"video": packed_end_to_end(samples)[0]}

    pipeline = [stages.SampleFrames(3), stages.Decode(), stages.ToDevice("cpu"), stages.Normalize()]
    batch = next(iter(wdsvid.Loader(numbered, pipeline, 2, collate_fn=collate)))
    assert batch.keys() == {"video"}
    assert batch["video"].equal(
        next(iter(wdsvid.Loader(numbered, pipeline, 2)))["video"].flatten(0, 1)
    )
    later = [*pipeline[:3], stages.DropCaption(1), stages.Normalize(keys="pixels")]

    def renamed(samples):
        return {"pixels": collate(samples)["video"], "caption": ["a", "b"]}

    other = next(iter(wdsvid.Loader(numbered, later, 2, collate_fn=renamed)))
    assert other["pixels"].equal(batch["video"])
    assert other["caption"] == ["", ""]
    with pytest.raises(wdsvid.UsageError, match="'video' has no row for each sample"):
        flipping = [*pipeline, stages.RandomFlip(1)]
        next(iter(wdsvid.Loader(numbered, flipping, 2, collate_fn=collate)))
    with pytest.raises(wdsvid.UsageError, match="collate_fn must return a dict"):
        next(iter(wdsvid.Loader(numbered, pipeline, 2, collate_fn=packed_end_to_end)))
