"""The code of today's manual and of the released one runs, each page's in one namespace."""

import contextlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import wdsvid
from tests.foreign.tars import sample, write_tars
from tests.helpers import invoke
from tests.http_server import serving
from tests.manual import PAGES, RELEASED_PAGES, ROOT, blocks
from tests.scenes import numbered_jpegs, write_flow, write_images, write_numbered, write_wav

TUTORIAL = ROOT / "docs/tutorial.md"
DISTRIBUTED = "train-on-many-gpus", "distributed"
IN_THEIR_OWN_PROCESS = *DISTRIBUTED, "format"  # These change its global state.
WITH_LAYERS = "add-captions-and-scores", "cache-latents", "grow-a-dataset"


def pages_with(language, text=""):
    def case(page):
        is_released = page in RELEASED_PAGES
        is_slow = is_released or page.parent.name == "how-to" or page.stem == "performance"
        is_slow |= page.stem in IN_THEIR_OWN_PROCESS
        return pytest.param(
            page, marks=[pytest.mark.slow] * is_slow, id="released " * is_released + page.stem
        )

    chosen = [
        page
        for page in PAGES + RELEASED_PAGES
        if page != TUTORIAL and any(text in one for one in blocks(page, language))
    ]
    return pytest.mark.parametrize("page", [*map(case, chosen)])


@pytest.fixture(scope="module")
def prepared(demo, tmp_path_factory):
    """The files that the examples name."""
    folder = tmp_path_factory.mktemp("docs")
    for name in ("videos", "my_videos"):
        shutil.copytree(
            demo[0] / "videos", folder / name, ignore=shutil.ignore_patterns("walk_[123]*")
        )
    write_tars(folder / "my_tars", [sample(0)])
    (folder / "scores.csv").write_text("source,score\n1.mp4,7\n2.mp4,9")
    (folder / "videos.csv").write_text("path\nvideos/walk_0.mp4")
    shutil.copy(folder / "videos/walk_0.mp4", folder / "clip.mkv")
    write_images(folder / "rgb/v", numbered_jpegs(3))
    write_flow(folder / "flow/v", 3)
    write_wav(folder / "sound/v.wav", [0] * 800, 8000)
    for root in ("rgb", "flow"):
        (folder / root / "train.txt").write_text("v 1 3 0")
    write_numbered(folder / "scenes/city/walk.mp4", 3)
    write_numbered(folder / "scenes/city/walk.depth.mkv", 3)
    (folder / "poses/city").mkdir(parents=True)
    np.save(folder / "poses/city/walk.npy", np.zeros((3, 4, 4)))
    fields = {
        "depth": {"video": folder / "v.mp4", "interpolation": "nearest"},
        "reference": {"image": folder / "rgb/v/00001.jpg"},
        "camera": {"array": np.zeros((170, 4, 4), np.float32), "per": "frame"},
        "whisper": {"array": np.zeros((340, 8), np.float16), "rate": 50},
    }
    records = [
        {
            "video": write_numbered(folder / "v.mp4", 170),
            "audio": folder / "sound/v.wav",
            "source": f"{n}.mp4",
            "label": n,
            "tracks": tracks(170),
            "fields": fields,
        }
        for n in range(4)
    ]
    wdsvid.pack(records, folder / "ready", quiet=True)
    return folder


def tracks(frames):
    boxes, _, masks = detect(None, frames)
    return [{"id": 1, "part": part, "boxes": boxes, "masks": masks} for part in ("face", "head")]


def detect(_, frames=170):
    return np.tile([30, 10, 50, 40], (frames, 1)), np.ones(frames), np.ones((frames, 48, 80), bool)


@pytest.fixture
def here(prepared, tmp_path, monkeypatch):
    for path in prepared.iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


IN_A_PROCESS = """
import lightning, os, torch, transformers, wdsvid
from accelerate import Accelerator
from torch.distributed.device_mesh import init_device_mesh
from wdsvid import stages
from tests.torchrun import open_store
store = open_store()
os.environ |= {"MASTER_ADDR": store.host, "MASTER_PORT": str(store.port)}
pipeline = [stages.SampleClip(2), stages.Decode()]
torch.cuda.set_device = {0: None}.pop  # It takes only the local rank.
GLOBAL_BATCH, EPOCHS, checkpoint, rank, group_size = 2, 2, None, 0, 1
model, train_step = torch.nn.Linear(1, 1), len
"""


@pages_with("python")
def test_python_blocks(page, here):
    code = blocks(page, "python")
    if page.stem in WITH_LAYERS:
        shutil.copytree("ready", "shards")
        wdsvid.add_layer("shards", "scores", "scores.csv", quiet=True)
    elif page.stem != "inputs":  # That page packs them.
        (here / "shards").symlink_to("ready")
    if page.stem in IN_THEIR_OWN_PROCESS:
        code.insert(
            1,
            "mesh = init_device_mesh('cpu', (1,), mesh_dim_names=('dp',))"
            * (page.stem in DISTRIBUTED),
        )
        environment = os.environ | {
            "RANK": "0",
            "LOCAL_RANK": "0",
            "WORLD_SIZE": "1",
            "PYTHONPATH": str(ROOT),
            "GLOO_SOCKET_IFNAME": "lo",
        }
        environment |= {
            "HF_HOME": str(here),
            "WIDS_CACHE": str(here),
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }
        program = "\n".join([IN_A_PROCESS * (page.stem in DISTRIBUTED), *code])
        result = subprocess.run(
            [sys.executable, "-c", program], env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return
    dataset = wdsvid.Dataset("ready")
    names = {
        "wdsvid": wdsvid,
        "stages": wdsvid.stages,
        "torch": torch,
        "losses": lambda batch: batch["label"],
    }
    names |= dict.fromkeys(("dataset", "validation", "films", "talks"), dataset)
    names |= {
        "pipeline": [wdsvid.stages.SampleClip(2), wdsvid.stages.Decode()],
        "sample": dataset[0],
    }
    names |= {"paths": ["v.mp4"], "captions": {"v.mp4": ""}, "my_detector": detect}
    with serving(here / "ready") as server:
        stand_ins = {
            '"cuda"': '"cpu"',
            "s3://bucket/shards": server.url,
            '{"endpoint_url": "https://s3.example.com"}': "{}",
            "/scratch/": "",
            "num_workers=8": "num_workers=1",
            "global_batch_size=size": "global_batch_size=1",
            "(480, 832), (832, 480)": "(48, 80), (80, 48)",
        }
        for text in code:
            for old, new in stand_ins.items():
                text = text.replace(old, new)
            exec(compile(text, str(page), "exec"), names)


def run_command(line):
    arguments = shlex.split(line.replace("$SLURM_ARRAY_TASK_ID", "0"), comments=True)[1:]
    result = invoke(*arguments, *["--seconds", 0] * (" bench " in line))
    assert result.exit_code == 0, (line, result.stderr)


@pages_with("", "wdsvid ")
def test_commands(page, here):
    """Each `pack` begins with no dataset, and other commands get one that earlier ones changed."""
    is_ready = False
    for line in re.findall(r"^wdsvid .*", "".join(blocks(page, "")), re.M):
        if "SOURCE" in line:
            continue
        is_pack = " pack " in line
        if is_pack or not is_ready:
            shutil.rmtree("shards", ignore_errors=True)
            if not is_pack or "--append" in line:
                shutil.copytree("ready", "shards")
        is_ready = not is_pack
        run_command(line)


@pytest.mark.slow
def test_the_tutorial_runs_in_an_empty_folder_and_prints_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in "".join(blocks(TUTORIAL, "")).splitlines():
        run_command(line)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile("".join(blocks(TUTORIAL, "python")), str(TUTORIAL), "exec"), {})
    assert printed.getvalue() == "".join(blocks(TUTORIAL, "text"))
    assert {"gallery.html", "pipeline.png"} <= {path.name for path in tmp_path.iterdir()}
