import subprocess
import sys

import pytest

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


@pytest.mark.parametrize("method", ["fork", "spawn"])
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
