"""Other Pythons and machines. All but the Python and PyAV that run these are simulated."""

import builtins
import io
import os
import subprocess
import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import wdsvid
from tests.helpers import numbers, packed
from tests.scenes import write_numbered, write_wav
from wdsvid import stages
from wdsvid.loading.runtime import workers
from wdsvid.packing.executors import usable_cores

CLIP = [stages.SampleClip(2), stages.Decode()]


def run_script(folder, text, *arguments):
    (folder / "script.py").write_text(text)
    command = [sys.executable, folder / "script.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=180)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
def test_a_title_in_latin_1(tmp_path, suffix):
    def titled(container, stream):
        container.metadata["title"] = stream.metadata["handler_name"] = "cafXY"

    path = write_numbered(tmp_path / f"a.{suffix}", 3, codec="mpeg4", prepare=titled)
    assert b"cafXY" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"cafXY", "cafés".encode("latin-1")))
    assert numbers(packed(path, tmp_path / "out")[0]["video"].frames()) == [0, 1, 2]


UNGUARDED = """
import multiprocessing, os, sys
vars(os).pop("memfd_create", None)
multiprocessing.set_start_method("forkserver")  # As Python 3.14 does.
import psutil, wdsvid
from wdsvid import stages

pipeline = [stages.SampleClip(9), stages.Resize(240, 320), stages.Decode(), lambda one: one]
batch = next(iter(wdsvid.Loader(sys.argv[1], pipeline, num_workers=1)))
for one in psutil.Process().memory_maps(grouped=False):
    if batch["video"].data_ptr() in range(*(int(end, 16) for end in one.addr.split("-"))):
        print(one.path)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
def test_an_unguarded_script_shares_memory_on_any_python(numbered, tmp_path):
    result = run_script(tmp_path, UNGUARDED, numbered)
    assert result.stdout.startswith("/memfd:wdsvid"), result.stderr


SPAWNED = """
import sys, wdsvid
list(wdsvid.Loader(sys.argv[1], [], num_workers=1, multiprocessing_context="spawn"))
"""


@pytest.mark.slow
def test_where_a_guard_is_needed_the_error_says_so(numbered, tmp_path):
    assert "__main__" in run_script(tmp_path, SPAWNED, numbered).stderr.splitlines()[-1]


@pytest.mark.filterwarnings("ignore:.*pickle")
def test_a_stage_that_cannot_be_pickled_is_explained(numbered):
    loader = wdsvid.Loader(
        numbered, [lambda one: one], num_workers=1, multiprocessing_context="spawn"
    )
    with pytest.raises(wdsvid.UsageError, match="define your own stages at the top level"):
        list(loader)


def test_no_cuda_call_is_made_for_another_device(numbered, monkeypatch):
    for name in ("stream", "Stream", "current_stream", "current_device", "init"):
        monkeypatch.setattr(torch.cuda, name, lambda *_, name=name: pytest.fail(name))
    batch = next(
        iter(wdsvid.Loader(numbered, [*CLIP, stages.ToDevice("meta"), stages.Normalize()]))
    )
    assert batch["video"].is_meta


def test_normalize_copies_nothing_to_the_device_and_gives_the_same_there(monkeypatch):
    uploads = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **(kwargs or {}))
            inputs = [one for one in args if torch.is_tensor(one)]
            if getattr(result, "is_meta", False) and any(one.is_cpu for one in inputs):
                uploads.append(operation)
            return result

    normalize = stages.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.4))
    pixels = torch.arange(48, dtype=torch.uint8).view(1, 3, 4, 4)
    elsewhere, expected = pixels.to("meta"), normalize({"video": pixels})["video"]
    with Watch():
        normalize({"video": elsewhere})
    assert not uploads
    monkeypatch.setattr("wdsvid.stages.tensors.is_plain", lambda _: False)
    assert normalize({"video": pixels})["video"].equal(expected)


def test_pinning_leaves_tracks_as_they_are(people_dataset, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor, *_: tensor + 1)
    tracks = people_dataset["set/videos/two.mp4"]["tracks"]
    sent = workers._Sent({"people": [tracks], "label": torch.zeros(1)}, None)
    batch = torch.utils.data._utils.pin_memory.pin_memory(sent).batch
    assert batch["people"][0] is tracks and batch["label"].tolist() == [1]


def test_a_containers_quota_limits_the_workers(monkeypatch):
    quota, exists, real_open = "/sys/fs/cgroup/cpu.max", os.path.exists, builtins.open
    monkeypatch.setattr(os, "cpu_count", lambda: 96)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(96)), raising=False)
    monkeypatch.setattr(os.path, "exists", lambda path: path == quota or exists(path))
    monkeypatch.setattr(
        builtins,
        "open",
        lambda path, *a, **k: (
            io.StringIO("300000 100000") if path == quota else real_open(path, *a, **k)
        ),
    )
    assert usable_cores() == 3


WITHOUT_POSIX = """
import os, signal, sys
import torch, webdataset  # These have their own ways on Windows.
del os.pread, os.fork, signal.alarm
sys.modules["fcntl"] = None
import wdsvid
from wdsvid import stages

shards, video, sound, picture = sys.argv[1:]
opened = wdsvid.Video(video, audio=sound)
batch = next(iter(wdsvid.Loader(shards, [stages.SampleClip(2), stages.Decode()])))
wdsvid.show(batch).save(picture)
print(opened.frames().shape, opened.audio(8000).shape, tuple(batch["video"].shape))
"""


@pytest.mark.slow
def test_reading_needs_nothing_that_windows_lacks(numbered, tmp_path):
    files = write_numbered(tmp_path / "a.mkv", 5), write_wav(tmp_path / "a.wav", [9] * 1600, 8000)
    result = run_script(tmp_path, WITHOUT_POSIX, numbered, *files, tmp_path / "a.png")
    assert result.stdout == "(5, 48, 80, 3) (1, 1600) (1, 2, 3, 48, 80)\n", result.stderr
