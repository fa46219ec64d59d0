"""`Compose`, `collate`, seeds and batches in webdataset's own pipelines."""

import json
import pickle

import numpy as np
import pytest
import torch
import webdataset
from hypothesis import given, strategies
from torch.utils.data import DataLoader

import wdsvid
from tests.helpers import channels_last, contents, invoke, numbers, packed, run
from tests.scenes import write_numbered, write_wav
from tests.streaming.test_stream import CLIPS, draws, in_workers
from wdsvid import stages
from wdsvid.loading.runtime.pipeline import Pipeline
from wdsvid.shards.patterns import pattern_of
from wdsvid.stages import Compose


def stock(shards):
    return webdataset.WebDataset(sorted(map(str, shards.glob("*.tar"))), shardshuffle=False)


@pytest.mark.parametrize("name", wdsvid.presets.__all__)
def test_a_preset_is_a_list_that_can_be_called(name):
    preset, flip = getattr(wdsvid.presets, name)(), stages.RandomFlip()
    assert isinstance(preset, list)
    assert repr(preset) == repr([*preset])
    made = [preset[:-1], preset + [flip], [flip] + preset, preset.copy()]  # noqa: RUF005
    assert made == [[*preset][:-1], [*preset, flip], [flip, *preset], [*preset]]
    assert all(map(callable, [preset, *made, pickle.loads(pickle.dumps(preset))]))


def test_a_preset_under_map_gives_the_loaders_samples(people):
    preset = wdsvid.presets.identity(height=32, width=32, max_num_frames=3, is_train_face=True)
    preset.insert(0, stages.Parse(seed=1))
    samples = stock(people / "shards").map(preset, handler=wdsvid.warn_and_skip)
    loader = wdsvid.Loader(people / "shards", preset, 2, shuffle=False, drop_last=True)
    (ours,), (theirs,) = DataLoader(samples, 2, collate_fn=wdsvid.collate), loader
    assert ours.keys() == theirs.keys() | {"__seed__", "__url__"}
    for key, value in theirs.items():
        assert ours[key].equal(value) if torch.is_tensor(value) else ours[key] == value


def test_compose_can_be_edited_and_keeps_seeds_through_functions(numbered):
    sample, pipeline = wdsvid.Dataset(numbered)[22] | {"__seed__": 1}, CLIPS.copy()
    expected = pipeline(sample)["frame_indices"]
    pipeline.insert(0, lambda one: {"video": one["video"]})
    assert pipeline(sample)["frame_indices"].equal(expected)
    assert "label" not in pipeline(sample)
    pipeline[0] = lambda one: None
    assert pipeline(sample) is None
    for wrong in [stages.Decode], [[stages.Decode()]], stages.Decode():
        with pytest.raises(wdsvid.UsageError, match="stage"):
            Compose(wrong)


def test_compose_in_a_loader_counts_as_its_stages(people_dataset, numbered):
    flat = [stages.PickTrack(), stages.SampleClip(61), stages.PickReferences(), stages.Decode()]
    flat += [stages.ToDevice("cpu"), stages.Normalize()]
    nested = [flat[0], Compose([flat[1], Compose(flat[2:5])]), flat[5]]
    assert Pipeline.of(nested) == Pipeline.of(flat)
    ours, theirs = (wdsvid.Loader(people_dataset, one) for one in (nested, flat))
    assert (ours.left_out, contents(ours)) == (3, contents(theirs))
    with pytest.raises(wdsvid.UsageError, match="SampleClip must come before Decode"):
        wdsvid.Loader(numbered, [stages.Decode(), CLIPS])
    bucket = wdsvid.Bucket(height=8, width=8, frames=3, global_batch_size=1)
    with pytest.raises(wdsvid.UsageError, match="a function that takes a bucket"):
        wdsvid.Loader(numbered, CLIPS, buckets=[bucket])


def test_compose_draws_only_people_with_room_for_the_clip(tmp_path):
    def track(number, frames):
        boxes = [{"frame": frame, "box": [1, 1, 9, 9]} for frame in range(frames)]
        return {"id": number, "part": "face", "boxes": boxes}

    record = {"video": write_numbered(tmp_path / "a.mp4", 9), "tracks": [track(1, 2), track(2, 9)]}
    (sample,) = packed([record], tmp_path / "out")
    pipeline = Compose([stages.PickTrack("face"), stages.SampleClip(6)])
    assert {run(sample, [pipeline], seed)["track"].id for seed in range(12)} == {2}


def test_parse_follows_torchs_seed_and_leaves_its_stream_alone(numbered):
    loader = in_workers(stock(numbered).map(stages.Parse()).map(draws))

    def epochs(seed):
        torch.manual_seed(seed)
        return [seed for _ in range(2) for _, seed in loader]

    with torch.random.fork_rng():
        assert epochs(1) == epochs(1)
        assert len({*epochs(1), *epochs(2)}) == 4 * 23
        before = torch.get_rng_state()
        list(loader.dataset)
        assert torch.get_rng_state().equal(before)


def test_parse_with_a_seed_has_epochs_also_in_persistent_workers(numbered):
    parse = stages.Parse(seed=0)
    loader = in_workers(stock(numbered).map(parse).map(draws), persistent_workers=True)
    first = list(loader)
    parse.set_epoch(1)
    assert len({seed for _, seed in [*first, *loader]}) == 46
    parse.set_epoch(0)
    assert list(loader) == first


def test_collate_takes_none_ragged_tensors_and_tuples():
    samples = [
        {"label": None, "x": torch.ones(2), "n": 1},
        {"label": 3, "x": torch.ones(3), "n": 2},
    ]
    batch = wdsvid.collate(samples)
    assert (batch["label"], [*map(len, batch["x"])]) == ([None, 3], [2, 3])
    assert batch["n"].equal(torch.tensor([1, 2]))
    pixels, texts = wdsvid.collate([(np.ones(2), "a"), (np.zeros(2), None)])
    assert (pixels.tolist(), texts) == ([[1, 1], [0, 0]], ["a", None])
    with pytest.raises(wdsvid.UsageError, match="batch_size"):
        wdsvid.collate(samples[0])
    with pytest.raises(wdsvid.UsageError, match="sample 1 has no 'n'"):
        wdsvid.collate([{"n": 1}, {}])


@pytest.fixture(scope="module")
def voiced(tmp_path_factory):
    root = tmp_path_factory.mktemp("voiced")
    write_wav(root / "a.wav", (8000 * np.sin(np.arange(8000) ** 2 / 9000)).astype(int), 16000)
    record = {"video": write_numbered(root / "a.mp4", 12), "audio": root / "a.wav"}
    packed([record | {"source": f"{n}.mp4", "label": n or None} for n in range(8)], root / "out")
    return root / "out"


@pytest.mark.parametrize("begin", [stock, lambda shards: wdsvid.Dataset(shards).stream(0, False)])
def test_stages_do_the_same_after_batched_as_before(voiced, begin):
    later = [stages.RandomFlip(), stages.MelSpectrogram(), stages.DropCaption(0.5)]
    later += [stages.RandomCrop(8, 8), stages.Normalize(), stages.Select("video", "mel", "label")]
    pipeline = Compose([stages.Parse(seed=0), stages.AddAudio(), *CLIPS])
    before = list(begin(voiced).map(pipeline + later))
    samples = begin(voiced).map(pipeline).batched(8)
    for stage in later:
        samples = samples.map(stage)
    (after,) = samples
    assert after["label"] == [None, *range(1, 8)]
    for key in "video", "mel":
        assert after[key].equal(torch.stack([one[key] for one in before]))


def test_a_flip_after_collate_is_seeded_and_is_not_the_earlier_one(numbered):
    pipeline = [stages.Parse(seed=0), *CLIPS]

    def pixels(before, after):
        samples = stock(numbered).map(Compose(pipeline + before))
        return next(iter(samples.batched(23, wdsvid.collate).map(Compose(after))))["video"]

    flip = [stages.RandomFlip()]
    assert pixels(flip, flip).equal(pixels(flip, flip))
    pairs = list(zip(pixels(flip, flip), pixels([], []), strict=True))
    assert 4 < sum(a.equal(b.flip(-1)) for a, b in pairs) < 19


def test_info_prints_a_pattern_that_passes_over_a_gap(tmp_path):
    for n in range(5):
        write_numbered(tmp_path / f"in/{n}.mp4", 3)
    (tmp_path / "in/2.mp4").write_bytes((tmp_path / "in/2.mp4").read_bytes()[:900])
    dataset = packed(tmp_path / "in", tmp_path / "out", shard_size=1, strict=False)
    pattern = json.loads(invoke("info", tmp_path / "out", "--json").stdout)["pattern"]
    assert pattern.endswith("/out/shard-{{000000..000001},{000003..000004}}.tar")
    assert f"  {pattern}\n" in invoke("info", tmp_path / "out").stdout
    members = webdataset.WebDataset(pattern, shardshuffle=False)
    assert [one["__key__"] for one in members] == dataset.keys() == wdsvid.Dataset(pattern).keys()


@given(
    strategies.lists(
        strategies.tuples(
            strategies.sampled_from(["s3://b/a1/{:06d}.tar", "s3://b/a2/x-{}.tar", "s3://b/a.tar"]),
            strategies.integers(0, 12),
        ),
        min_size=1,
    )
)
def test_a_pattern_names_just_the_shards(names):
    locations = [form.format(number) for form, number in sorted(set(names))]
    assert webdataset.shardlists.expand_urls(pattern_of(locations)) == locations
    assert pattern_of([f"/a{{b,c}}/{n}.tar" for n in range(2)]) is None


def test_indexed_tars_of_another_program_are_streamed_and_named(tmp_path):
    video = write_numbered(tmp_path / "a.mp4", 9).read_bytes()
    (folder := tmp_path / "tars").mkdir()
    with webdataset.ShardWriter(f"{folder}/%03d.tar", maxcount=2, verbose=0) as writer:
        for n in range(4):
            writer.write({"__key__": str(n), "mp4": video, "cls": n})
    assert invoke("index", folder).exit_code == 0
    assert json.loads(invoke("info", folder, "--json").stdout)["pattern"].endswith(
        "/tars/{000..001}.tar"
    )
    samples = list(in_workers(wdsvid.Dataset(folder).stream().map(CLIPS)))
    assert sorted(one["label"] for one in samples) == [0, 1, 2, 3]
    for one in samples:
        assert numbers(channels_last(one["video"])) == one["frame_indices"].tolist()
