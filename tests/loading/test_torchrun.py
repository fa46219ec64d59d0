import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import wdsvid
from tests.helpers import contents
from tests.loading import train

pytestmark = pytest.mark.slow


def torchrun(ranks, *arguments, module="tests.loading.train"):
    launcher = [sys.executable, "-m", "tests.torchrun", f"--nproc-per-node={ranks}"]
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
    }
    return subprocess.run(
        [*launcher, "-m", module, *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )


def logged(folder):
    return [
        tuple(row)
        for path in sorted(folder.glob("step-*.json"))
        for row in json.loads(path.read_text())
    ]


@pytest.fixture(scope="module")
def uninterrupted(numbered):
    """What one process receives and learns."""
    loader, model = wdsvid.Loader(numbered, train.PIPELINE, train.GLOBAL_BATCH), train.make_model()
    batches = [batch for _ in range(train.EPOCHS) for batch in loader]
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    for batch in batches:
        optimiser.zero_grad()
        train.loss_of(model, batch).backward()
        optimiser.step()
    return contents(batches), model.state_dict()


def killed(framework, shards, folder, step, expected):
    folder.mkdir()
    result = torchrun(2, framework, shards, folder, step)
    assert "SIGKILL" in result.stderr, result.stderr
    assert logged(folder) == expected[: step * train.GLOBAL_BATCH]
    return folder


def test_a_killed_job_of_2_ranks_resumes_with_1_and_with_3(numbered, uninterrupted, tmp_path):
    samples, weights = uninterrupted
    start = killed("ddp", numbered, tmp_path / "killed", 2, samples)
    for ranks in (1, 3):
        folder = shutil.copytree(start, tmp_path / f"resumed-{ranks}")
        result = torchrun(ranks, "ddp", numbered, folder)
        assert result.returncode == 0, result.stderr
        assert logged(folder) == samples
        torch.testing.assert_close(torch.load(folder / "checkpoint")["model"], weights)


@pytest.mark.parametrize(
    ("framework", "step"),
    [
        ("accelerate", 4),
        ("lightning", 2),
        ("lightning", 3),
        ("lightning_by_epoch", 3),
        ("trainer", 4),
    ],
)
def test_frameworks_save_and_restore_the_loader(numbered, uninterrupted, tmp_path, framework, step):
    folder = killed(framework, numbered, tmp_path / "job", step, uninterrupted[0])
    result = torchrun(2, framework, numbered, folder)
    assert result.returncode == 0, result.stderr
    assert logged(folder) == uninterrupted[0]


def test_ranks_outside_each_others_process_group_get_the_same_data(
    numbered, uninterrupted, tmp_path
):
    result = torchrun(2, "groups", numbered, tmp_path)
    assert logged(tmp_path) == 2 * uninterrupted[0][: train.GLOBAL_BATCH], result.stderr


def test_a_loader_made_before_the_ranks_joined_refuses_to_give_all_the_same_data(
    numbered, uninterrupted, tmp_path
):
    result = torchrun(2, "too_early", numbered, tmp_path)
    assert "UsageError: the loader was made before torch.distributed" in result.stderr
    assert logged(tmp_path) == 2 * uninterrupted[0][: train.GLOBAL_BATCH]
