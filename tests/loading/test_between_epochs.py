"""What a program may do while persistent workers wait for the next epoch."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import tarfile
from multiprocessing.connection import wait

import pytest

import wdsvid
from tests.helpers import contents
from wdsvid import stages

CLIPS = [stages.SampleClip(3), stages.Decode()]
first_frame = 0


class FromAGlobal(stages.SampleClip):
    def apply(self, sample):
        return super().apply(sample | {"video": sample["video"][first_frame:]})


def with_and_without_workers(data, pipeline, **options):
    return [wdsvid.Loader(data, pipeline, 2, num_workers=n, **options) for n in (2, 0)]


def test_an_error_just_before_an_epochs_end_leaves_no_worker_missing(numbered, tmp_path):
    shards = shutil.copytree(numbered, tmp_path / "shards")
    pipeline = [*CLIPS, stages.ToDevice("cpu")]  # It asks for each batch one step early.
    loader, plain = with_and_without_workers(shards, pipeline, epoch_size=8)
    key = list(plain)[-2]["__key__"][0]
    sound = {path: path.read_bytes() for path in shards.glob("*.tar")}
    for path, data in sound.items():
        with tarfile.open(path) as tar:
            places = [one.offset_data for one in tar if one.name == f"{key}.json"]
        path.write_bytes(data[: places[0]] + b"x" + data[places[0] + 1 :] if places else data)
    with pytest.raises(wdsvid.Error, match=key):
        list(loader)
    for path, data in sound.items():
        path.write_bytes(data)
    assert contents(loader) == contents(plain)


def test_ctrl_c_between_epochs_leaves_the_workers(numbered):
    others = set(multiprocessing.active_children())
    loader, plain = with_and_without_workers(numbered, CLIPS)
    assert contents(loader) == contents(plain)
    workers = set(multiprocessing.active_children()) - others
    for worker in workers:  # A terminal, or a notebook, signals the whole group.
        os.kill(worker.pid, signal.SIGINT)
    assert len(workers) == 2 and not wait([one.sentinel for one in workers], 0.5)
    assert contents(loader) == contents(plain)


def test_a_program_that_was_fed_during_the_epoch_sees_its_input_end(numbered):
    loader = wdsvid.Loader(numbered, CLIPS, 2, num_workers=1, epoch_size=4)
    encoder = subprocess.Popen(["wc", "-c"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        written = sum(encoder.stdin.write(batch["video"].numpy().tobytes()) for batch in loader)
        assert int(encoder.communicate(timeout=5)[0]) == written
    finally:
        encoder.kill()


def test_the_epoch_of_parse_holds_from_the_first_batch(numbered):
    parse = stages.Parse(seed=1)
    loader, plain = with_and_without_workers(numbered, [parse, *CLIPS], epoch_size=8)
    for epoch in range(2):
        parse.set_epoch(epoch)
        assert contents(loader) == contents(plain)


def test_a_subclass_of_a_built_in_stage_sees_each_epochs_globals(numbered, monkeypatch):
    pipeline = [FromAGlobal(3, start="first"), stages.Decode()]
    loader = wdsvid.Loader(numbered, pipeline, 2, num_workers=1, epoch_size=4)
    for epoch in range(2):
        monkeypatch.setitem(globals(), "first_frame", epoch)
        assert {int(batch["frame_indices"][0, 0]) for batch in loader} == {epoch}
