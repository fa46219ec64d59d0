"""Several draws of a video in a row, which share a decode."""

import itertools
import shutil
import tarfile
from collections import Counter

import numpy as np
import pytest
import torch

import wdsvid
from tests.helpers import channels_last, contents, numbers
from tests.http_server import serving
from tests.loading.test_order import documented_hash
from tests.scenes import write_numbered
from wdsvid import stages
from wdsvid.media.read import decode

CLIPS = [stages.SampleClip(3, stride=2), stages.Decode()]


def keys_of(batches):
    return [key for batch in batches for key in batch["__key__"]]


def test_each_video_of_the_plain_order_takes_so_many_positions_with_their_own_seeds(numbered):
    def seed(sample):
        return sample | {"seed": sample["__seed__"]}

    plain = keys_of(wdsvid.Loader(numbered, CLIPS, seed=5))
    batches = list(wdsvid.Loader(numbered, [seed, *CLIPS], 4, seed=5, repeats=4))
    assert keys_of(batches) == [key for key in plain for _ in range(4)]
    seeds = torch.cat([batch["seed"] for batch in batches]).tolist()
    assert seeds == [documented_hash(5, 0, "sample", 0, position) for position in range(92)]
    assert sum(len(batch["frame_indices"].unique(dim=0)) for batch in batches) > 70
    for batch in batches:
        for video, frames in zip(batch["video"], batch["frame_indices"], strict=True):
            assert numbers(channels_last(video)) == frames.tolist()


@pytest.mark.parametrize(("size", "ranks", "workers"), [(6, 1, 2), (2, 3, 0), (3, 2, 1)])
def test_what_is_shared_does_not_change_what_is_drawn(numbered, size, ranks, workers):
    pipeline = [CLIPS[0], stages.RandomResizedCrop(32), stages.RandomFlip(), stages.Decode()]
    options = {"repeats": 4, "epoch_size": 48}
    loaders = [
        wdsvid.Loader(
            numbered, pipeline, size, rank=rank, world_size=ranks, num_workers=workers, **options
        )
        for rank in range(ranks)
    ]
    together = contents(itertools.chain(*zip(*loaders, strict=True)))
    assert together == contents(wdsvid.Loader(numbered, pipeline, 1, **options))


def test_masks_faces_and_floats_are_those_of_separate_decodes(people):
    pipeline = wdsvid.presets.identity(
        height=32, width=48, max_num_frames=5, is_train_face=True, crop="subject"
    )
    shared, alone = (wdsvid.Loader(people / "shards", pipeline, n, repeats=3) for n in (3, 1))
    singles, compared = iter(alone), set()
    for batch in shared:
        for row, single in zip(range(3), singles, strict=False):
            for name in (name for name, value in batch.items() if torch.is_tensor(value)):
                assert torch.equal(batch[name][row], single[name][0]), name
                compared.add(name)
    assert len(compared) >= 4


def test_a_batch_opens_one_decoder_and_asks_for_the_video_once(numbered, monkeypatch):
    opened, open_decoder = [], decode.open_decoder
    monkeypatch.setattr(decode, "open_decoder", lambda *a: opened.append(1) or open_decoder(*a))
    costs = []
    with serving(numbered) as server:
        for size in (1, 4):
            # The clips of a video of one GOP, which could save nothing by starting afresh.
            dataset = wdsvid.Dataset(server.url, "keyframe_interval == frames")
            loader = wdsvid.Loader(dataset, CLIPS, size, repeats=4, epoch_size=16)
            assert len(keys_of(loader)) == 16
            costs.append((len(opened), loader.stats()["reads"]))
            opened.clear()
    assert costs == [(16, 16), (4, 4)]


def test_a_stage_that_changes_a_sample_in_place_changes_only_its_own_draw(numbered):
    def note(sample):
        sample["meta"].setdefault("seen", []).append(1)
        return sample

    batch = next(iter(wdsvid.Loader(numbered, [note, *CLIPS], 4, repeats=4)))
    assert [meta["seen"] for meta in batch["meta"]] == [[1]] * 4


def test_it_resumes_within_a_videos_draws_and_refuses_another_count(numbered):
    loader, resumed = (wdsvid.Loader(numbered, CLIPS, 3, repeats=4) for _ in range(2))
    next(batches := iter(loader))
    resumed.load_state_dict(state := loader.state_dict())
    assert contents(resumed) == contents(batches)
    with pytest.raises(wdsvid.UsageError, match="repeats is 4 in the state but 1 here"):
        wdsvid.Loader(numbered, CLIPS, 3).load_state_dict(state)


def test_an_evaluation_gives_every_draw_once(numbered):
    counted = Counter()
    for rank in range(2):
        for batch in wdsvid.Loader(
            numbered, CLIPS, 4, shuffle=False, repeats=3, rank=rank, world_size=2
        ):
            counted.update(batch["label"][~batch["__padding__"]].tolist())
    assert counted == dict.fromkeys(range(23), 3)


def test_shares_and_buckets_keep_a_videos_draws_together(numbered):
    datasets = [wdsvid.Dataset(numbered, where) for where in ("label < 12", "label >= 12")]
    buckets = [wdsvid.Bucket(height=8, width=8, frames=n, global_batch_size=2) for n in (2, 20)]
    options = {"weights": [3, 1], "epoch_size": 80, "repeats": 2, "buckets": buckets}
    batches = list(wdsvid.Loader(datasets, lambda _: CLIPS, **options))
    assert all(len(set(batch["__key__"])) == 1 for batch in batches)
    assert Counter(int(batch["__dataset__"][0]) for batch in batches) == {0: 30, 1: 10}


def test_damage_costs_only_the_draws_that_read_it(tmp_path):
    for name in ("a", "b"):
        write_numbered(tmp_path / f"in/{name}.mp4", 40)
    wdsvid.pack(tmp_path / "in", tmp_path / "sound", transcode=True, gop=4, quiet=True)
    shard = shutil.copytree(tmp_path / "sound", tmp_path / "damaged") / "shard-000000.tar"
    with tarfile.open(shard) as tar:
        video = next(one for one in tar if one.name.startswith("a-") and one.name.endswith(".mp4"))
    packet = wdsvid.Dataset(tmp_path / "sound")["a.mp4"]["video"].media.video.packets[20:21][0]
    data = bytearray(shard.read_bytes())
    data[video.offset_data + int(packet["offset"])] ^= 1  # The keyframe of frames 20 to 23.
    shard.write_bytes(data)

    pipeline, options = [stages.SampleClip(8), stages.Decode()], {"shuffle": False, "repeats": 16}
    sound = next(iter(wdsvid.Loader(tmp_path / "sound", pipeline, 16, **options)))
    is_lost = np.isin(sound["frame_indices"], range(20, 24)).any(axis=1)
    batch = next(iter(wdsvid.Loader(shard.parent, pipeline, 16, on_error="skip", **options)))
    assert 0 < is_lost.sum() < 16 and batch["__padding__"].tolist() == is_lost.tolist()
    assert batch["source"] == ["b.mp4" if lost else "a.mp4" for lost in is_lost]
    assert torch.equal(batch["video"][~is_lost], sound["video"][~is_lost])
    with pytest.raises(wdsvid.Error, match=r"sample a-.*checksum"):
        next(iter(wdsvid.Loader(shard.parent, pipeline, 16, **options)))


@pytest.mark.parametrize("options", [{"repeats": 0}, {"repeats": 4, "epoch_size": 10}])
def test_bad_counts_are_refused(numbered, options):
    with pytest.raises(wdsvid.UsageError, match="repeats"):
        wdsvid.Loader(numbered, CLIPS, **options)
