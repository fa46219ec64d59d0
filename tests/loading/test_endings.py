"""Workers and threads end with their trainer, however it ends."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest

SCRIPT = """
import signal, sys, time
import wdsvid
from torch.utils.data import DataLoader
from wdsvid import stages

def verbose(sample):  # A batch of these does not fit in a pipe.
    return sample | {{"caption": "words " * 20_000}}

def stuck(sample):
    print("ready", flush=True)
    time.sleep(100)

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    shards, clips = sys.argv[1], [stages.SampleClip(2), stages.Decode()]
    batches = iter({loader})
    next(batches)
    {then}
"""
STREAM = "wdsvid.Dataset(shards).stream(prefetch=4)"


@pytest.fixture
def trainer(numbered, tmp_path):
    @contextmanager
    def started(loader, then="pass"):
        (script := tmp_path / "train.py").write_text(SCRIPT.format(loader=loader, then=then))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, script, numbered], process_group=0, **pipes) as one:
            try:
                yield one
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(one.pid, signal.SIGKILL)

    return started


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.slow
@pytest.mark.parametrize(
    "loader",
    [
        "wdsvid.Loader(shards, [verbose, *clips], num_workers=2)",
        "wdsvid.Loader(shards, [verbose, *clips], num_workers=2, "
        "multiprocessing_context='forkserver')",
        f"DataLoader({STREAM}.map([verbose, *clips]), num_workers=2, collate_fn=wdsvid.collate)",
    ],
    ids=["fork", "forkserver", "stream"],
)
def test_workers_end_with_a_killed_trainer(trainer, loader):
    with trainer(loader, "time.sleep(1); stuck(None)") as one:
        assert one.stdout.readline() == "ready\n", one.stderr.read()
        workers = psutil.Process(one.pid).children(recursive=True)
        assert len(workers) >= 2
        one.kill()
        one.communicate(timeout=30)  # The workers hold these pipes too.
        psutil.wait_procs(workers, timeout=0.5)
        assert not any(map(is_alive, workers))


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
def test_ctrl_c_ends_a_trainer_whose_stage_is_stuck(trainer, workers):
    loader = f"wdsvid.Loader(shards, [stuck, *clips], num_workers={workers}, worker_kind='thread')"
    with trainer(loader) as one:
        assert one.stdout.readline() == "ready\n", one.stderr.read()
        one.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in one.communicate(timeout=30)[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "loader",
    [
        "wdsvid.Loader(shards, [verbose, *clips])",
        "wdsvid.Loader(shards, clips, num_workers=1)",
        "wdsvid.Loader(shards, [verbose, *clips], num_workers=2, worker_kind='thread')",
        f"{STREAM}.map(clips)",
    ],
    ids=["no workers", "processes", "threads", "stream"],
)
def test_a_script_ends_silently_in_the_middle_of_a_pass(trainer, loader):
    with trainer(loader) as one:
        assert (one.communicate(timeout=90), one.returncode) == (("", ""), 0)
