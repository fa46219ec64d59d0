"""Real footage, a real VAE, torchrun and Ray."""

import os
import signal
import subprocess
import sys

import pytest
import torch

import wdsvid
from tests.helpers import packed, run
from tests.layers import latents
from tests.layers.helpers import tree
from tests.layers.test_computing import compute
from tests.loading.test_torchrun import torchrun
from tests.manual import ROOT
from tests.packing.test_at_scale import run_with_ray
from wdsvid import stages

pytestmark = pytest.mark.slow


def test_cached_latents_are_the_encoders_and_resume_on_two_ranks(data, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    videos = data / "footage/bunny_720p_h264.mp4", data / "footage/talk_1080p_hevc.mp4"
    spans = [
        {"video": v, "start_frame": n, "end_frame": n + 7} for v in videos for n in range(0, 42, 7)
    ]
    dataset = packed(spans, tmp_path / "shards", shard_size=1)
    result = torchrun(2, "cache", tmp_path, module="tests.layers.latents")
    assert result.returncode == 0, result.stderr

    vae, expected = latents.setup(), {}
    for sample in dataset:
        bucket = latents.BUCKETS[sample["video"].height > sample["video"].width]
        video = run(sample, [stages.Parse(seed=0), *latents.pixels(bucket)])["video"]
        with torch.no_grad():
            expected[sample["__key__"]] = latents.encode({"video": video[None]}, vae)["latents"][0]
    for tar in (tmp_path / "shards").glob("*.tar"):
        tar.unlink()
    whole = list(latents.loader_of(tmp_path / "shards"))
    assert {one["latents"].shape for one in whole} == {(2, 4, 2, 4, 6), (2, 4, 2, 6, 4)}
    for batch in whole:
        wanted = torch.stack([expected.pop(key) for key in batch["__key__"]])
        assert batch["latents"].view(torch.int16).equal(wanted.view(torch.int16))
    assert not expected

    command = [sys.executable, "-m", "tests.layers.latents", "train", tmp_path]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    killed = subprocess.run(command, cwd=ROOT, env=environment, start_new_session=True)
    assert killed.returncode == -signal.SIGKILL
    result = torchrun(2, "train", tmp_path, module="tests.layers.latents")
    assert result.returncode == 0, result.stderr
    trained = [row for path in sorted(tmp_path.glob("*.pt")) for row in torch.load(path)]
    torch.testing.assert_close(
        trained, [row for one in whole for row in one["latents"]], rtol=0, atol=0
    )


ON_RAY = """
import os, sys
from pathlib import Path
import ray
from tests.layers.test_computing import compute, encode

ray.init(
    address="local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=10**8,
    _node_ip_address="127.0.0.1",
)
folder = Path(sys.argv[1])

def setup():
    (folder / f"model-{os.getpid()}").touch(exist_ok=False)

def dying_once(batch, _):
    if not (folder / "died").exists():
        (folder / "died").touch()
        os.kill(os.getpid(), 9)
    return encode(batch)

compute(folder / "shards", folder / "there", dying_once, ray=True, setup=setup, num_workers=1)
"""


def test_ray_makes_the_same_bytes_though_a_worker_is_killed(shards, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    compute(shards, tmp_path / "here")
    run_with_ray(ON_RAY, [tmp_path], tmp_path)
    assert tree(tmp_path / "here") == tree(tmp_path / "there")
    assert 1 < len([*tmp_path.glob("model-*")]) < len([*(tmp_path / "there").glob("*.tar")])
    with pytest.raises(wdsvid.UsageError, match="torchrun"):
        compute(shards, gpus=1)
