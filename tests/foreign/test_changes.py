"""Foreign tars that change, runs that stop, and whatever might replace a tar."""

import json
import os
import shutil
from itertools import count

import numpy as np
import pytest

import wdsvid
from tests.foreign.tars import (
    assert_is_whole,
    camera,
    index,
    replace_in,
    sample,
    snapshot,
    video,
    write_tars,
)
from tests.helpers import contents, invoke
from tests.http_server import serving
from tests.packing.test_at_scale import run_with_ray
from tests.processes import killed_at
from wdsvid import stages
from wdsvid.packing import assemble


def problems(folder):
    return invoke("verify", folder, "--workers", 1).stdout


def forbid_decoding(monkeypatch):
    """A sample that is decoded again is then refused."""
    monkeypatch.setattr(assemble, "ingest", None)


def test_a_tar_of_another_size_is_noticed_and_indexed_again(indexed):
    dataset = wdsvid.Dataset(indexed)
    assert dataset[0]["label"] == 0
    write_tars(indexed, [sample(1), sample(0)])
    with pytest.raises(wdsvid.Error, match=r"shard-000000.tar has changed.*wdsvid index"):
        dataset[0]
    assert "shard-000000.tar has changed" in problems(indexed)
    write_tars(indexed, [sample(7)], first=3)
    (indexed / "shard-000001.tar").unlink()
    with pytest.raises(wdsvid.Error, match=r"shard-000001.tar, which holds the videos, is missing"):
        dataset[3]
    output = index(indexed).stdout
    assert "1 tar, such as shard-000001.tar, left the dataset" in output
    assert "1 sample had been indexed before" in output
    assert_is_whole(wdsvid.Dataset(indexed), [1, 0, 6, 7])


@pytest.mark.parametrize("keeps_its_time", [False, True])
@pytest.mark.parametrize("what", ["caption", "packet", "array", "webm"])
def test_a_change_that_keeps_the_size(indexed, what, keeps_its_time):
    tar, n = indexed / "shard-000000.tar", 2 if what == "webm" else 1
    mp4 = video(13)
    old = {
        "caption": b"clip 1",
        "packet": mp4[mp4.index(b"mdat") - 4 : mp4.index(b"moov") - 4],
        "array": camera(1).tobytes(),
        "webm": video(14, "webm"),
    }[what]
    status = tar.stat()
    replace_in(tar, old, old[:-1] + bytes([old[-1] ^ 1]))
    os.utime(tar, ns=(status.st_atime_ns, status.st_mtime_ns + (not keeps_its_time)))
    assert "shard-000000.tar has changed" in problems(indexed)

    def read():
        one = wdsvid.Dataset(indexed)[n]
        return np.asarray(one["video"][:]), np.asarray(one["fields"]["camera"])

    if keeps_its_time and what in ("caption", "webm"):  # These are read from the copy.
        assert_is_whole(wdsvid.Dataset(indexed))
    else:
        with pytest.raises(wdsvid.Error, match=r"has changed|checksum"):
            read()
    if what == "caption" and not keeps_its_time:
        index(indexed)
        assert wdsvid.Dataset(indexed)[1]["caption"] == "clip 0"


def test_a_copy_is_read_and_is_not_decoded_again(indexed, tmp_path, monkeypatch):
    wdsvid.add_layer(indexed, "a", [{"source": "shard-000000.tar/0000.mp4", "a": 1}], quiet=True)
    copy = shutil.copytree(indexed, tmp_path / "copy", copy_function=shutil.copy)
    shutil.rmtree(indexed)
    assert_is_whole(wdsvid.Dataset(copy))
    forbid_decoding(monkeypatch)
    assert "7 samples had been indexed before" in index(copy, "--strict").stdout
    assert len(wdsvid.Dataset(copy, "meta.a == 1", layers="a")) == 1


def test_moved_tars_lost_indexes_and_other_options(tars, tmp_path, monkeypatch):
    out = tmp_path / "out"
    write_tars(tars, [{"__key__": "bad", "mp4": b"<html>"}, sample(7)], first=3)
    index(tars, "-o", out)
    before = snapshot(out, "*.wds*")
    moved = tars.rename(tmp_path / "moved")
    with monkeypatch.context() as patch:
        forbid_decoding(patch)
        assert "Refused 1 input of 9" in index(moved, "-o", out).stdout
    (out / "fields/shard-000001.wdsidx").unlink()
    assert "Indexed 3 videos of 1 tar" in index(moved, "-o", out).stdout
    assert snapshot(out, "*.wds*") == before
    assert_is_whole(wdsvid.Dataset(out), range(8))
    flag = "--field", "camera=.camera.npy,per=frame"
    assert "Give the same, or --overwrite" in invoke("index", moved, "-o", out, *flag).stderr
    others = write_tars(tmp_path / "others", [sample(0)])
    assert "the index of other tars" in invoke("index", others, "-o", out).stderr
    index(others, "-o", out, *flag, "--overwrite")
    assert wdsvid.Dataset(out)[0]["fields"]["camera"].per_frame


def test_a_further_tar_is_added_and_a_checkpoint_survives(indexed):
    def loader():
        return wdsvid.Loader(indexed, [stages.SampleClip(2), stages.Decode()], 1, num_workers=0)

    next(running := iter(first := loader()))
    state, rest = first.state_dict(), contents(running)
    write_tars(indexed, [sample(7)], first=10)
    (indexed / "shard-000010.tar").rename(indexed / "a.tar")
    assert "Indexed 1 video of 1 tar" in index(indexed / "a.tar").stdout
    assert_is_whole(wdsvid.Dataset(indexed), range(8))
    (second := loader()).load_state_dict(state)
    assert contents(second) == rest


def test_a_tar_that_changes_while_it_is_indexed(tars, monkeypatch):
    def touching(data, name, *others, ingest=assemble.ingest):
        os.utime(tars / "shard-000001.tar", ns=(1, 1))
        return ingest(data, name, *others)

    monkeypatch.setattr(assemble, "ingest", touching)
    assert "000001.tar: it changed while" in invoke("index", tars, "--workers", 1).stderr
    assert not (tars / "wdsvid.json").exists()
    index(tars)
    assert_is_whole(wdsvid.Dataset(tars))


@pytest.mark.parametrize("state", ["finished", "unfinished", "without a manifest", "elsewhere"])
def test_nothing_replaces_the_tars(tars, tmp_path, state):
    before, source = snapshot(tars), tmp_path / "a.mp4"
    source.write_bytes(video(5))
    index(
        tars, *{"unfinished": ("--task", "0/2"), "elsewhere": ("-o", tmp_path / "o")}.get(state, ())
    )
    if state == "without a manifest":
        (tars / "wdsvid.json").unlink()
    for flags in ([], ["--overwrite"], ["--append"], ["--overwrite", "--append"]):
        assert invoke("pack", source, "-o", tars, *flags, "--workers", 1).exit_code == 1
    assert snapshot(tars, "*.tar") == before
    if state == "finished":
        index(tars, "--overwrite")
        assert snapshot(tars, "*.tar") == before
        assert_is_whole(wdsvid.Dataset(tars))


def test_a_pack_is_left_alone(tars, tmp_path):
    wdsvid.pack(tars / "shard-000002.tar", theirs := tmp_path / "packed", quiet=True, workers=1)
    before = snapshot(theirs)
    assert "Give -o another folder" in invoke("index", tars, "-o", theirs).stderr
    assert "only option" in invoke("index", theirs, "-o", tmp_path / "out").stderr
    assert snapshot(theirs) == before
    shutil.copy(theirs / "shard-000000.tar", tars / "z.tar")
    assert "z.tar: wdsvid wrote it" in index(tars).stderr


def test_tasks_and_a_merge(tars, indexed):
    index(tars, "--task", "1/2")
    assert "tasks again: 0." in invoke("merge", tars).stderr
    index(tars, "--task", "0/2")
    assert "Indexed 7 videos" in invoke("merge", tars).stdout
    assert snapshot(tars) == snapshot(indexed)


@pytest.mark.parametrize("stride", [37, pytest.param(5, marks=pytest.mark.slow)])
def test_killed_anywhere_it_ends_with_the_same_bytes(tars, indexed, tmp_path, stride):
    expected = snapshot(indexed)
    del expected["wdsvid-report.json"]
    for step in count(0, stride):
        folder = shutil.copytree(tars, tmp_path / str(step))
        if not killed_at(step, index, folder):
            break
        if (folder / "wdsvid.json").exists():
            assert_is_whole(wdsvid.Dataset(folder))
        receipts = [*folder.glob(".packing/shard-*.json")]
        made = [folder / json.loads(one.read_text())["shard"]["location"] for one in receipts]
        times = [one.stat().st_mtime_ns for one in made]
        index(folder)
        assert [one.stat().st_mtime_ns for one in made] == times
        (folder / "wdsvid-report.json").unlink()
        assert snapshot(folder) == expected
    assert step > 40


ON_RAY = """
import ray
from wdsvid.cli import main

ray.init(
    address="local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=10**8,
    _node_ip_address="127.0.0.1",
)
main()
"""


@pytest.mark.slow
def test_ray(tars, indexed, tmp_path):
    run_with_ray(ON_RAY, ["index", tars, "--ray"], tmp_path)
    assert snapshot(tars) == snapshot(indexed)


def test_a_changed_tar_costs_a_layer_only_its_own_samples(indexed):
    def compute():
        return wdsvid.compute_layer(indexed, "n", lambda b: {"n": b["label"]}, [], quiet=True)

    compute()
    write_tars(indexed, [sample(1), sample(0)])
    index(indexed)
    assert wdsvid.Dataset(indexed, "has('n')", layers="n").table()["label"] == [3, 4, 5, 6]
    summary = compute()
    assert (summary.written, summary.samples) == (2, 6)
    assert len(wdsvid.Dataset(indexed, "meta.n == label", layers="n")) == 6
    assert len([*(indexed / "layers/n").glob("*.tar")]) == 3


def test_a_tar_that_cannot_be_read_for_now_keeps_its_place(tars, tmp_path):
    with serving(tars) as server:
        arguments = f"{server.url}/shard-00000{{0..2}}.tar", "-o", tmp_path / "out"
        index(*arguments)
        before = snapshot(tmp_path / "out")
        server.fault = lambda name: 403 if name == "shard-000001.tar" else None
        assert invoke("index", *arguments, "--workers", 1).exit_code == 1
    assert snapshot(tmp_path / "out") == before
