import multiprocessing
import shutil
import tarfile
import time

import pytest
import torch

import wdsvid
from tests.helpers import contents
from wdsvid import stages

PIPELINE = [stages.SampleClip(3, start="first"), stages.Decode()]
DAMAGED = ("01-", "04-")


@pytest.fixture(scope="module")
def damaged(numbered, tmp_path_factory):
    """Video 1 has a damaged packet, and video 4 a damaged frame table."""
    folder = shutil.copytree(numbered, tmp_path_factory.mktemp("damaged") / "shards")
    for shard in folder.glob("*.tar"):
        data = bytearray(shard.read_bytes())
        with tarfile.open(shard) as tar:
            for member in tar:
                if (member.name[:3], member.name.split(".", 1)[1]) in (
                    ("01-", "mp4"),
                    ("04-", "frames.mp"),
                ):
                    data[member.offset_data + 100] ^= 1
        shard.write_bytes(data)
    return folder


@pytest.mark.parametrize("num_workers", [0, 2])
def test_damage_raises_in_its_turn_and_stops_the_workers(damaged, num_workers):
    loader = wdsvid.Loader(
        damaged, [*PIPELINE, stages.ToDevice("cpu")], shuffle=False, num_workers=num_workers
    )
    others, batches = multiprocessing.active_children(), iter(loader)
    assert next(batches)["label"] == 0
    with pytest.raises(wdsvid.Error, match=r"^\S+shard-000000\.tar, sample 01-\w+: .*checksum"):
        next(batches)
    assert loader.state_dict()["step"] == 1
    assert set(multiprocessing.active_children()) <= set(others)


def test_spares_are_the_same_on_any_topology_and_move_nothing_else(numbered, damaged, caplog):
    options = {"on_error": "skip", "epoch_size": 46}
    loader = wdsvid.Loader(damaged, PIPELINE, 2, **options)
    served, intact = contents(loader), contents(wdsvid.Loader(numbered, PIPELINE, 2, **options))
    for got, planned in zip(served, intact, strict=True):
        assert not got[0].startswith(DAMAGED)
        assert got == planned or planned[0].startswith(DAMAGED)
    assert loader.stats()["errors"] == caplog.text.count("wdsvid skipped") >= 4
    ranks = [
        wdsvid.Loader(damaged, PIPELINE, rank=r, world_size=2, num_workers=r, **options)
        for r in (0, 1)
    ]
    assert contents(batch for step in zip(*ranks, strict=True) for batch in step) == served


def test_in_evaluation_a_spare_is_marked_as_padding(damaged):
    batches = list(wdsvid.Loader(damaged, PIPELINE, 4, on_error="skip", drop_last=False))
    counted = torch.cat([batch["label"][~batch["__padding__"]] for batch in batches])
    assert sorted(counted.tolist()) == [n for n in range(23) if n not in (1, 4)]


def test_the_budget_ends_a_run_on_bad_data(damaged):
    with pytest.raises(wdsvid.Error, match=r"more than max_errors=1 .*sample 0[14]-"):
        list(wdsvid.Loader(damaged, PIPELINE, on_error="skip", max_errors=1))
    with pytest.raises(wdsvid.Error, match="sample 01-"):
        list(wdsvid.Loader(wdsvid.Dataset(damaged, "label == 1"), PIPELINE, on_error="skip"))


def test_a_bug_in_a_stage_is_never_skipped(numbered):
    with pytest.raises(ZeroDivisionError):
        list(wdsvid.Loader(numbered, [lambda sample: 1 / 0, *PIPELINE], on_error="skip"))


def test_users_stages_never_run_at_the_same_time(numbered):
    inside = []

    def crowd(sample):
        inside.append(1)
        time.sleep(0.002)
        return {**sample, "others": len(inside) - inside.pop()}

    batches = wdsvid.Loader(numbered, [crowd, *PIPELINE, crowd])
    assert [int(batch["others"]) for batch in batches] == [0] * 23


def test_stats_say_where_the_time_went(numbered):
    def nap(sample):
        time.sleep(0.01)
        return sample

    loader = wdsvid.Loader(
        numbered, [*PIPELINE, nap, stages.ToDevice("cpu"), stages.Normalize()], 4, num_workers=2
    )
    assert len(list(loader)) == 5
    stats = loader.stats()
    assert (stats["batches"], stats["samples"], stats["errors"], stats["reads"]) == (5, 20, 0, 20)
    assert set(stats["stage_seconds"]) == {"SampleClip", "Decode", "nap", "ToDevice", "Normalize"}
    assert stats["stage_seconds"]["nap"] >= 0.2
    assert stats["waiting_seconds"] >= 0.1
    assert min(stats["reading_seconds"], stats["decoding_seconds"], stats["read_bytes"]) > 0


def test_a_missing_gpu_is_explained(numbered, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(wdsvid.UsageError, match="needs a GPU"):
        next(iter(wdsvid.Loader(numbered, [*PIPELINE, stages.ToDevice("cuda")])))


class TooDark(wdsvid.Error):
    def __init__(self, level, limit):
        super().__init__(f"{level} is under {limit}")


def too_dark(sample):
    raise TooDark(1, 2)


def test_a_users_error_names_the_sample_and_crosses_processes(numbered):
    with pytest.raises(wdsvid.Error, match=r"sample 00-\w+: 1 is under 2"):
        next(iter(wdsvid.Loader(numbered, [too_dark, *PIPELINE], shuffle=False, num_workers=1)))


def test_running_out_of_spares_is_said(damaged):
    loader = wdsvid.Loader(wdsvid.Dataset(damaged, "label == 1"), PIPELINE, on_error="skip")
    with pytest.raises(wdsvid.Error, match="No sound spare"):
        list(loader)
    assert loader.stats()["errors"] == 1
