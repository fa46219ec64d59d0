"""`Dataset.stream`. Video n of `numbered` has label n and 10 + n frames, each with its number."""

import copy
import gc
import pickle
import shutil
import tarfile
import threading
from itertools import islice

import pytest
import torch
import webdataset
from torch.utils.data import DataLoader

import wdsvid
from tests.helpers import channels_last, contents, invoke, numbers, packed
from tests.http_server import serving
from tests.packing.with_fields import FIELD_FLAGS, write_with_fields
from tests.scenes import write_numbered, write_video
from wdsvid import stages
from wdsvid.loading.runtime import transport

CLIPS = stages.Compose([stages.SampleClip(3), stages.Decode()])
ALL = [*range(23)]


@pytest.fixture
def dataset(numbered):
    return wdsvid.Dataset(numbered)


def draws(sample):
    return sample["label"], sample["__seed__"]


def in_workers(samples, workers=2, **options):
    options = {"batch_size": None, "multiprocessing_context": "fork"} | options
    return DataLoader(samples, num_workers=workers, **options)


def labels(pairs):
    return sorted(label for label, _ in pairs)


@pytest.mark.parametrize("shuffle", [True, False])
def test_an_epoch_is_the_loaders_in_any_number_of_workers(dataset, shuffle):
    samples = dataset.stream(seed=3, shuffle=shuffle).map(CLIPS)
    loader = wdsvid.Loader(dataset, CLIPS, seed=3, shuffle=shuffle)
    assert isinstance(samples, webdataset.DataPipeline)
    for epoch, workers in (0, 1), (4, 3):
        loader.set_epoch(epoch), samples.set_epoch(epoch)
        batches = list(in_workers(samples, workers, batch_size=1, collate_fn=wdsvid.collate))
        assert contents(batches) == contents(loader)
        for batch in batches:
            assert numbers(channels_last(batch["video"][0])) == batch["frame_indices"][0].tolist()


def test_more_ranks_and_workers_than_samples(dataset):
    streams = (dataset[:4].stream(rank=rank, world_size=3).map(draws) for rank in range(3))
    assert labels(one for stream in streams for one in in_workers(stream)) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "options",
    [
        {"workers": 0, "multiprocessing_context": None},
        {},
        {"persistent_workers": True},
        pytest.param(
            {"persistent_workers": True, "multiprocessing_context": "spawn"}, marks=pytest.mark.slow
        ),
    ],
)
def test_each_pass_draws_anew_and_set_epoch_brings_one_back(dataset, options):
    samples = dataset.stream().shuffle(8).to_tuple("label", "__seed__")
    loader = in_workers(samples, **options)
    passes = [list(loader) for _ in range(3)]
    samples.set_epoch(1)
    passes.append(list(loader))
    assert all(labels(one) == ALL for one in passes)
    assert len({seed for one in passes for _, seed in one}) == 4 * 23
    assert len({tuple(label for label, _ in one) for one in passes}) == 4
    samples.set_epoch(0)
    assert [list(loader), list(loader)] == passes[:2]


def test_with_epoch_repeats_with_other_draws_and_follows_set_epoch(dataset):
    samples = dataset.stream().map(draws).with_epoch(30)
    loader = in_workers(samples, persistent_workers=True)
    first, second = list(loader), list(loader)
    assert labels(first[:23]) == labels(second[:23]) == ALL
    assert len({seed for _, seed in first + second}) == 120
    samples.set_epoch(0)
    assert list(loader) == first


def test_a_look_or_a_broken_pass_on_one_rank_loses_no_sample(dataset):
    ours, theirs = (dataset.stream(rank=rank, world_size=2).map(draws) for rank in range(2))
    next(iter(ours)), next(iter(in_workers(ours, 1)))
    assert labels([*in_workers(ours), *in_workers(theirs, 3)]) == ALL


def test_a_copy_has_its_own_epoch_and_can_be_part_of_another_pipeline(dataset):
    samples = dataset.stream().map(CLIPS)
    copies = [pickle.loads(pickle.dumps(samples)), copy.deepcopy(samples)]
    first = [*map(draws, samples)]
    for one in copies:
        loader = in_workers(webdataset.DataPipeline(one, webdataset.map(draws)))
        assert [*map(tuple, loader)] == first
        assert [*map(tuple, loader)] != first


def test_parse_with_a_seed_follows_the_streams_epoch(dataset):
    samples = dataset.stream().map(stages.Parse(seed=0)).map(draws)
    assert len({*samples, *samples}) == 46


def test_a_pipelines_conditions_come_first(dataset, caplog):
    pipeline = [stages.SampleClip(30), stages.Decode()]
    samples = dataset.stream(pipeline=pipeline).map(pipeline)
    assert (labels(map(draws, samples)), samples.left_out) == ([20, 21, 22], 20)
    assert "left out 20 of 23 samples" in caplog.text
    with pytest.raises(wdsvid.Error, match=r"stream\(pipeline="):
        list(dataset.stream().map(pipeline))
    with pytest.raises(wdsvid.UsageError, match="SampleClip must come before Decode"):
        dataset.stream(pipeline=pipeline[::-1])
    with pytest.raises(wdsvid.Error, match="0 usable samples"):
        dataset.stream(pipeline=[stages.SampleClip(99)])


@pytest.mark.parametrize(
    "options",
    [{"seed": 0.5}, {"rank": 1}, {"handler": "skip"}, {"prefetch": -1}, {"pipeline": len}],
)
def test_bad_arguments_are_refused_at_once(dataset, options):
    with pytest.raises(wdsvid.UsageError):
        dataset.stream(**options)


@pytest.mark.parametrize("prefetch", [0, 4])
def test_handlers_get_damaged_and_unsuitable_samples(numbered, tmp_path, prefetch, caplog):
    path = shutil.copytree(numbered, tmp_path / "shards") / "shard-000000.tar"
    with tarfile.open(path) as tar:
        member = next(one for one in tar if one.name.endswith(".json"))
    with path.open("r+b") as file:
        file.seek(member.offset_data)
        file.write(b"????")
    dataset, skip = wdsvid.Dataset(path.parent), wdsvid.warn_and_skip
    with pytest.raises(wdsvid.Error, match=r"shard-000000\.tar, sample 00"):
        list(dataset.stream(prefetch=prefetch))
    samples = dataset.stream(prefetch=prefetch, handler=skip)
    assert (
        labels(map(draws, samples.map([stages.SampleClip(13), stages.Decode()], skip))) == ALL[3:]
    )
    assert caplog.text.count("wdsvid skipped") == 3
    with pytest.raises(wdsvid.UsageError, match="must come before"):
        list(samples.map(CLIPS[::-1], skip))
    with pytest.raises(KeyError):
        list(samples.map(lambda one: one["misspelt"], skip))


def test_fields_follow_the_clip_and_may_be_missing(tmp_path):
    write_with_fields(tmp_path / "in")
    assert invoke("pack", tmp_path / "in", "-o", tmp_path / "out", *FIELD_FLAGS).exit_code == 0
    pipeline = [stages.Load("camera", "control", optional=True), *CLIPS[1:]]
    pipeline.insert(0, stages.SampleClip(2, short="repeat"))
    samples = wdsvid.Dataset(tmp_path / "out").stream(shuffle=False)
    (batch,) = samples.map(pipeline).batched(4)
    assert batch["control"][3] is None
    for n, frames in enumerate(batch["frame_indices"][:3]):
        assert batch["camera"][n].equal(100 * n + frames)
        assert numbers(channels_last(batch["control"][n])) == (10 * n + frames).tolist()
    with pytest.raises(wdsvid.UsageError, match="'camera' has not been read"):
        list(samples.map(stages.Load("camera")).batched(2))


def test_batched_gives_what_webdatasets_does_and_can_be_undone(dataset):
    samples = dataset.stream().map([*CLIPS, stages.Select("label", inputs={"rgb": "video"})])
    ours = next(iter(samples.batched(3)))
    samples.set_epoch(0)
    theirs = next(iter(samples.batched(3, webdataset.filters.default_collation_fn)))
    assert {k: type(v) for k, v in ours.items()} == {k: type(v) for k, v in theirs.items()}
    assert ours["label"].tolist() == theirs["label"].tolist()
    loader = webdataset.WebLoader(samples.batched(3), batch_size=None, num_workers=1)
    (batch,) = loader.unbatched().shuffle(9).batched(23).map(stages.RandomFlip())
    assert sorted(batch["label"].tolist()) == ALL
    (pair,) = samples.to_tuple("__key__", "label").batched(23)
    assert (sorted(pair[0]), sorted(pair[1])) == (dataset.keys(), ALL)


def test_rows_and_a_layers_captions(tmp_path):
    video = write_numbered(tmp_path / "a.mp4", 5)
    dataset = packed([{"video": video, "caption": text} for text in "abc"], tmp_path / "out")
    rows = [{"key": dataset.keys()[1], "caption": "new"}]
    wdsvid.add_layer(tmp_path / "out", "better", rows, on="key", quiet=True)
    samples = wdsvid.Dataset(tmp_path / "out", layers="better").stream().map(CLIPS)
    assert sorted(one["caption"] for one in in_workers(samples)) == ["a", "c", "new"]


def test_cached_latents_need_no_decode_and_no_base_tar(numbered, tmp_path):
    shards, truth = shutil.copytree(numbered, tmp_path / "shards"), {}

    def encode(batch):
        truth[batch["label"].item()] = (latents := batch["video"].bfloat16())[0].clone()
        return {"latents": latents}

    wdsvid.compute_layer(shards, "z", encode, CLIPS, batch_size=1, num_workers=0, quiet=True)
    for tar in shards.glob("*.tar"):
        tar.unlink()
    pipeline = stages.Compose([stages.Load("latents")])
    with serving(shards) as server:
        for location in shards, server.url:
            dataset = wdsvid.Dataset(location, layers="z")
            samples = dataset.stream(pipeline=pipeline).map(pipeline)
            batches = list(in_workers(samples, batch_size=4, collate_fn=wdsvid.collate))
            assert sorted(n for batch in batches for n in batch["label"].tolist()) == ALL
            for batch in batches:
                assert batch["latents"].equal(torch.stack([truth[int(n)] for n in batch["label"]]))
    with pytest.raises(wdsvid.UsageError, match="'latents' cannot follow RandomFlip"):
        dataset.stream(pipeline=pipeline + [stages.RandomFlip()])  # noqa: RUF005


def test_remote_clips_are_read_by_ranges_and_ahead(people, tmp_path):
    pipeline = wdsvid.presets.identity(height=32, width=32, max_num_frames=3, is_train_face=True)
    local = wdsvid.Dataset(people / "shards").stream(pipeline=pipeline).map(pipeline)
    with serving(people / "shards") as server:
        remote = wdsvid.Dataset(server.url).stream(pipeline=pipeline).map(pipeline)
        for ours, theirs in zip(remote, local, strict=True):
            for key in "instance_video", "dense_masks_tensor", "expand_face_imgs":
                assert ours[key].equal(theirs[key])

    noise = torch.randint(256, (96, 96, 96, 3), generator=torch.Generator().manual_seed(0))
    video = write_video(tmp_path / "noise.mp4", noise.byte().numpy())
    packed([{"video": video, "source": f"{n}.mp4"} for n in range(2)], tmp_path / "out")
    with serving(tmp_path / "out") as server:
        samples, together = wdsvid.Dataset(server.url).stream().map(CLIPS), threading.Barrier(2)
        # It answers only if both samples ask at once, for their tables and then for their packets.

        def wait(name):
            if name.endswith(".tar"):
                together.wait(10)

        server.fault = wait
        assert len(list(samples)) == 2
        assert not together.broken
        assert server.sent() < video.stat().st_size


@pytest.mark.skipif(not transport.IS_SUPPORTED, reason="needs Linux")
def test_batches_that_are_kept_stay_whole_and_a_workers_memory_goes_with_it(dataset):
    samples = dataset.stream().map([stages.Resize(96, 160), *CLIPS])
    before = set(threading.enumerate()), set(transport._mapped)
    loaders = [
        in_workers(samples, batch_size=2, collate_fn=wdsvid.collate),
        in_workers(samples.batched(2)),
    ]
    for loader in loaders:
        kept = []
        for batch in loader:
            assert type(batch) is dict
            assert set(transport._mapped) - before[1]
            kept += [batch] * (len(kept) < 3)
        list(islice(loader, 1))
        for batch in kept:
            for video, frames in zip(batch["video"], batch["frame_indices"], strict=True):
                assert numbers(channels_last(video[..., ::2, ::2])) == frames.tolist()
    gc.collect()
    for thread in set(threading.enumerate()) - before[0]:
        thread.join(10)
    assert set(transport._mapped) <= before[1]


def test_a_scripts_decode_does_no_harm(numbered):
    samples = wdsvid.Dataset(numbered).stream().decode("pil").map(tuple(CLIPS))
    assert sorted(one["label"] for one in samples) == ALL
