"""Tasks and Ray give the shards that local processes give."""

import os
import subprocess
import sys

import pytest

import wdsvid
from tests.helpers import files_in, invoke
from tests.http_server import serving
from tests.packing.with_fields import FIELD_FLAGS, assert_has_its_fields, tree, write_with_fields
from tests.sources.building import write

SIZE = ("--shard-size", "50kB")


def test_tasks_side_by_side_and_a_merge(numbered, tmp_path):
    videos, out = numbered.parent / "videos", tmp_path / "out"
    command = [sys.executable, "-m", "wdsvid", "pack", videos, "-o", out, *SIZE, "--task"]
    tasks = [subprocess.Popen([*command, f"{n}/4"]) for n in (0, 2)]
    assert [task.wait(120) for task in tasks] == [0, 0]
    result = invoke("merge", out)
    assert (result.exit_code, "tasks again: 1,3." in result.stderr) == (1, True)
    with pytest.raises(wdsvid.Error, match="not a finished dataset"):
        wdsvid.Dataset(out)
    assert "unfinished" in invoke("index", out).stderr
    counts = [wdsvid.pack(videos, out, shard_size="50kB", task=f"{n}/4").shards for n in range(4)]
    assert max(counts) - min(counts) == 1
    assert "Packed 23 videos" in invoke("merge", out).stdout
    assert files_in(out) == files_in(numbered)


def test_more_tasks_than_shards(numbered, tmp_path):
    for task in range(3):
        assert (
            invoke(
                "pack", numbered.parent / "videos", "-o", tmp_path, "--task", f"{task}/3"
            ).exit_code
            == 0
        )
    assert invoke("merge", tmp_path).exit_code == 0
    assert len(wdsvid.Dataset(tmp_path)) == 23
    assert "from 0" in invoke("pack", "x", "-o", tmp_path, "--task", "3/3").stderr


ON_RAY = """
import os, pathlib, signal, sys
import ray
from wdsvid.cli import main

MARKER = sys.argv[4] + ".killed"

def sabotage():
    from wdsvid.packing import shard_work

    def write_half(name, file, entries, foreign, write=shard_work.write_shard):
        if name == "shard-000002.tar" and not os.path.exists(MARKER):
            file.write(next(entries).members["json"].data)
            pathlib.Path(MARKER).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return write(name, file, entries, foreign)

    shard_work.write_shard = write_half

ray.init(
    address="local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=10**8,
    _node_ip_address="127.0.0.1", runtime_env={"worker_process_setup_hook": sabotage},
)
main()
"""


def run_with_ray(script, arguments, tmp_path):
    # Without this file Ray asks cloud metadata services where it is, even with statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    environment = os.environ | {
        "HOME": str(tmp_path),
        "AWS_EC2_METADATA_DISABLED": "true",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # This keeps it on loopback, on Linux too.
    }
    with serving(tmp_path) as proxy:  # It catches any request that would leave the machine.
        environment |= dict.fromkeys(
            ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), proxy.url
        )
        environment |= dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1,localhost")
        command = [sys.executable, "-c", script, *arguments]
        result = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=300
        )
    assert not proxy.requests
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_ray_packs_fields_and_stills_with_a_worker_killed_midway(tmp_path):
    write_with_fields(tmp_path / "in")
    options = ["--shard-size", "1", *FIELD_FLAGS]
    run_with_ray(
        ON_RAY, ["pack", tmp_path / "in", "-o", tmp_path / "out", *options, "--ray"], tmp_path
    )
    assert (tmp_path / "out.killed").exists()
    assert_has_its_fields(wdsvid.Dataset(tmp_path / "out"))
    assert invoke("pack", tmp_path / "in", "-o", tmp_path / "local", *options).exit_code == 0
    assert tree(tmp_path / "out") == tree(tmp_path / "local")


@pytest.mark.slow
def test_ray_packs_rows(tmp_path):
    rows = [(f"{n}.mp4", f"{n} {question}") for question in "ab" for n in range(3)]
    text = "".join(f"{name},{caption}\n" for name, caption in [("path", "text"), *rows])
    manifest = write({tmp_path / "m.csv": text} | {tmp_path / name: None for name, _ in rows})
    run_with_ray(
        ON_RAY, ["pack", manifest, "-o", tmp_path / "out", "--shard-size=1", "--ray"], tmp_path
    )
    samples = wdsvid.Dataset(tmp_path / "out")
    assert [(one["source"], one["caption"]) for one in samples] == sorted(rows)


def test_tasks_pack_fields(tmp_path):
    write_with_fields(tmp_path / "in")
    arguments = "pack", tmp_path / "in", "-o", tmp_path / "out", "--shard-size", 1, *FIELD_FLAGS
    for task in "0/2", "1/2":
        assert invoke(*arguments, "--workers", 1, "--task", task).exit_code == 0
    assert invoke("merge", tmp_path / "out", "--strict").exit_code == 0
    assert_has_its_fields(wdsvid.Dataset(tmp_path / "out"))
    assert invoke("verify", tmp_path / "out", "--workers", 1).exit_code == 0


@pytest.mark.slow
def test_ray_with_a_worker_killed_midway(numbered, tmp_path):
    arguments = ["pack", numbered.parent / "videos", "-o", tmp_path / "out", *SIZE, "--ray"]
    run_with_ray(ON_RAY, arguments, tmp_path)
    assert (tmp_path / "out.killed").exists()
    assert files_in(tmp_path / "out") == files_in(numbered)
