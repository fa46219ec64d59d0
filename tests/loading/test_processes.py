import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import wdsvid
from wdsvid import stages
from wdsvid.view.placement import place

SCRIPT = """
import sys
import av
import wdsvid
from wdsvid import stages

if __name__ == "__main__":
    shards, video, method = sys.argv[1:]
    pipeline = [
        stages.PickTrack(), stages.SampleClip(8, stride=3), stages.PickReferences(),
        stages.CropFaces(400), stages.Resize(360, 480), stages.Decode(),
        stages.Resize(300, 400), stages.Normalize(),
    ]
    # Start every thread pool that a training script might have: FFmpeg's and torch's.
    for frame in av.open(video).decode(video=0):
        frame.to_ndarray(format="rgb24")
    wdsvid.Video(video).frames()
    expected = list(wdsvid.Loader(shards, pipeline))
    batches = list(wdsvid.Loader(shards, pipeline, num_workers=2, multiprocessing_context=method))
    print(sum(a["video"].equal(b["video"]) for a, b in zip(batches, expected, strict=True)))
"""


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_workers_start_after_the_parent_has_decoded(people, tmp_path, method):
    (tmp_path / "train.py").write_text(SCRIPT)
    command = [
        sys.executable,
        tmp_path / "train.py",
        people / "shards",
        people / "set/videos/two.mp4",
        method,
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert (result.returncode, result.stdout) == (0, "3\n"), result.stderr


def test_a_worker_can_be_forked_while_a_thread_is_planning(numbered, monkeypatch):
    """As when validation starts during a pass over the training set."""
    is_inside, may_leave, parent = threading.Event(), threading.Event(), os.getpid()

    def slow_place(*arguments):
        if os.getpid() == parent:
            is_inside.set()
            may_leave.wait()
        return place(*arguments)

    monkeypatch.setattr("wdsvid.fields.plan.place", slow_place)
    pipeline = [stages.SampleClip(2), stages.Decode()]
    training = wdsvid.Loader(numbered, pipeline, epoch_size=1)
    validation = wdsvid.Loader(numbered, pipeline, epoch_size=2, num_workers=1)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(list, training)
        try:
            assert is_inside.wait(60)
            assert len(pool.submit(list, validation).result(60)) == 2
        finally:
            may_leave.set()
        assert len(first.result()) == 1
