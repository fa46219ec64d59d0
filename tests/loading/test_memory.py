"""How pixels get from a worker to the training loop."""

import gc
import multiprocessing
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch

import wdsvid
from tests.helpers import contents
from tests.processes import in_child
from wdsvid import stages

PIPELINE = [stages.SampleClip(4), stages.Resize(96, 96), stages.Decode()]
KINDS = [{}, {"num_workers": 2}, {"num_workers": 3, "worker_kind": "thread"}]


@pytest.fixture(scope="module")
def expected(numbered):
    """Each batch is digested before the next is made."""
    return contents(wdsvid.Loader(numbered, PIPELINE, 2, epoch_size=160, prefetch=0))


@pytest.mark.parametrize("options", KINDS)
def test_kept_batches_are_never_overwritten(numbered, expected, options):
    kept, limits = {}, resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 60, limits[1]))
    try:
        for step, batch in enumerate(
            wdsvid.Loader(numbered, PIPELINE, 2, epoch_size=160, **options)
        ):
            if step % 5:  # Only a part, and as an array: that must hold the memory too.
                kept[step] = {**batch, "video": batch["video"].numpy()[1:]}
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    gc.collect()
    for step, batch in kept.items():
        second = {"__key__": batch["__key__"][1:], "frame_indices": batch["frame_indices"][1:]}
        assert contents([{**second, "video": torch.from_numpy(batch["video"])}]) == [
            expected[2 * step + 1]
        ]


class Stamp(stages.Stage):
    is_pure = True

    def apply(self, sample):
        return sample | {"address": sample["video"].data_ptr()}


@pytest.mark.parametrize("options", KINDS)
def test_samples_are_drawn_in_their_batch_and_the_memory_is_reused(numbered, options):
    addresses = set()
    for batch in wdsvid.Loader(numbered, [*PIPELINE, Stamp()], 2, epoch_size=120, **options):
        assert batch["address"].diff().tolist() == [batch["video"][0].nbytes]
        assert options.get("num_workers") == 2 or batch["address"][0] == batch["video"].data_ptr()
        addresses.add(batch["video"].data_ptr())
    assert len(addresses) <= 18


def test_a_forked_child_does_not_release_its_parents_batch(numbered, expected):
    batches = iter(wdsvid.Loader(numbered, PIPELINE, 2, epoch_size=160, num_workers=1))
    held = [next(batches) for _ in range(3)]
    if not (child := os.fork()):
        held.clear()
        os._exit(0)
    os.waitpid(child, 0)
    for _ in zip(range(10), batches, strict=False):
        pass
    assert contents(held) == expected[:6]


def test_a_batch_stays_intact_in_a_forked_child(numbered, expected):
    """As in a process that saves a checkpoint while training goes on."""
    batches = iter(wdsvid.Loader(numbered, PIPELINE, 2, epoch_size=160, num_workers=1))
    held, forking = [next(batches) for _ in range(3)], multiprocessing.get_context("fork")
    is_late = forking.Event()
    saver = forking.Process(
        target=lambda: sys.exit(not is_late.wait(60) or contents(held) != expected[:6])
    )
    saver.start()
    held.clear()
    for _ in zip(range(20), batches, strict=False):
        pass
    is_late.set()
    saver.join()
    assert saver.exitcode == 0


def test_batches_that_were_held_during_a_fork_are_freed(numbered):
    def slabs():
        return Path("/proc/self/maps").read_text().count("memfd:wdsvid")

    gc.collect()
    before, most = slabs(), 0
    for _ in wdsvid.Loader(numbered, PIPELINE, 2, epoch_size=60, num_workers=1):
        in_child(int)
        most = max(most, slabs())
    assert 0 < most - before <= 8


def odd_tensors(sample):
    video = sample["video"]
    extras = {
        "half": video.to(torch.bfloat16),
        "turned": video.transpose(2, 3),
        "same": video,
        "one": sample["frame_indices"][::4],
        "flag": video.bool().any(),
    }
    return {
        **sample,
        **extras,
        "none": torch.zeros(0, 3),
        "ragged": [video[: sample["label"] % 3 + 1, :, ::2]],
    }


@pytest.mark.parametrize("batch_size", [1, 3])
def test_any_tensor_crosses_unchanged(numbered, batch_size):
    here, there = (
        list(wdsvid.Loader(numbered, [*PIPELINE, odd_tensors], batch_size, num_workers=n))
        for n in (0, 1)
    )
    for a, b in zip(here, there, strict=True):
        names = "video", "half", "turned", "same", "one", "flag", "none", "ragged"
        torch.testing.assert_close(
            [a[name] for name in names], [b[name] for name in names], rtol=0, atol=0
        )
        assert a["turned"].equal(a["video"].transpose(3, 4))


class Noting(stages.Normalize):
    adds = ("process",)

    def apply(self, sample):
        return super().apply(sample) | {"process": os.getpid()}


def test_floats_are_made_in_the_training_process(numbered):
    pipeline = [*PIPELINE, Noting(0.5, 0.5), stages.Select("process", pixels="video")]
    plain, batch = (
        next(iter(wdsvid.Loader(numbered, one, 2, num_workers=1))) for one in (PIPELINE, pipeline)
    )
    assert batch["process"] == os.getpid()
    torch.testing.assert_close(batch["pixels"], plain["video"] / 127.5 - 1)


def surroundings(sample):
    process = psutil.Process()
    shared = [one.path for one in process.memory_maps() if one.path.startswith("/dev/shm/torch")]
    return {
        **sample,
        "threads": process.num_threads(),
        "torch": torch.get_num_threads(),
        "shm": len(shared),
    }


def test_a_worker_starts_no_thread_pools_and_needs_no_dev_shm(numbered):
    pipeline = [*PIPELINE, surroundings]
    # Some builds of the libraries that other tests load start a thread in every forked process.
    (idle,) = torch.utils.data.DataLoader(
        [{}], None, num_workers=1, collate_fn=surroundings, multiprocessing_context="fork"
    )
    *_, batch = wdsvid.Loader(numbered, pipeline, num_workers=1, prefetch=0)
    # A queue's feeder, one for descriptors, and one that watches the trainer.
    assert batch["threads"] <= idle["threads"] + 3
    assert batch["torch"] == 1
    assert batch["shm"] <= idle["shm"]  # Earlier tests' streams share their epochs there.


def test_a_tiny_dev_shm(numbered):
    script = (
        "import sys, wdsvid; from wdsvid.stages import *;"
        "pipeline = [SampleClip(8), Resize(256, 256), Decode()];"
        "print(len(list(wdsvid.Loader(sys.argv[1], pipeline, 4, num_workers=2))))"
    )
    shrunk = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        'mount -t tmpfs -o size=256k tmpfs /dev/shm && "$@"',
        "-",
    ]
    if (
        not shutil.which("unshare")
        or subprocess.run([*shrunk, "true"], capture_output=True).returncode
    ):
        pytest.skip("this system does not let a test mount a /dev/shm of its own")
    result = subprocess.run(
        [*shrunk, sys.executable, "-c", script, numbered], capture_output=True, text=True
    )
    assert result.stdout == "5\n", result.stderr


def fail(sample):
    raise KeyError("mine")


def test_an_exception_in_a_thread_reaches_the_loop(numbered):
    with pytest.raises(KeyError, match="mine"):
        list(wdsvid.Loader(numbered, [*PIPELINE, fail], num_workers=2, worker_kind="thread"))


@pytest.mark.parametrize("options", KINDS)
@pytest.mark.parametrize("batch_size", [1, 2])
def test_a_batch_shares_memory_with_no_stage_and_no_other_key(numbered, options, batch_size):
    kept = {}

    def remembered(sample):
        return {**sample, "video": kept.setdefault("video", sample["video"])}

    for own in ([remembered], []):
        pipeline = [*PIPELINE, *own, stages.Select("video", twin="video")]
        for batch in wdsvid.Loader(numbered, pipeline, batch_size, epoch_size=12, **options):
            assert batch["video"].any()
            batch["video"].zero_()
            assert batch["twin"].any()


def test_select_drops_keys_before_batching_also_after_normalize(numbered):
    def uneven(sample):
        return {**sample, "odd": 1} if sample["label"] % 2 else sample

    pipeline = [*PIPELINE, uneven, stages.Normalize(), stages.Select("video")]
    assert set(next(iter(wdsvid.Loader(numbered, pipeline, 2, shuffle=False, drop_last=True)))) == {
        "__key__",
        "video",
    }
