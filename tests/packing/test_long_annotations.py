"""Annotations of a long video, whose members wait in temporary files."""

import json
import random
import resource
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from PIL import Image

from tests.helpers import packed
from tests.scenes import refusal, write_numbered
from wdsvid.storage.spool import MOST_IN_MEMORY

FRAMES = 1500
NOISE = np.random.default_rng(0).random((70, 48, 80)) < 0.5  # It does not compress.


def box(frame):
    return [frame / 7, 1, frame / 3, 2]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Odd frames have a second box, and nothing is listed in order."""
    folder = tmp_path_factory.mktemp("long")
    write_numbered(folder / "v.mp4", FRAMES)
    for number, pixels in enumerate(NOISE):
        Image.fromarray(pixels).save(folder / f"{number}.png")
    order = random.Random(0).sample(range(FRAMES), FRAMES)
    track = {
        "masks": {n: f"{n % len(NOISE)}.png" for n in order},
        "boxes": [{"frame": n, "box": box(n)} for n in order]
        + [{"frame": n, "box": [0, 0, 0, 0]} for n in order if n % 2],
        "id": 3,
        "part": "face",
    }
    fields = {"Tracks": [track], "scores": list(range(30000)), "caption": "Long."}
    (folder / "v.json").write_text(json.dumps(fields, indent=1))
    return folder


def assert_holds(sample, frames):
    face = sample["tracks"][3]["face"]
    expected = [one for n in frames for one in [box(n), [0, 0, 0, 0]][: 1 + n % 2]]
    assert face.detections()["box"].tolist() == expected
    assert face.valid_frames.tolist() == list(range(len(frames)))
    np.testing.assert_array_equal(face.masks(), NOISE[np.array(frames) % len(NOISE)])
    assert (sample["caption"], sample["meta"]) == ("Long.", {"scores": list(range(30000))})


def test_they_are_kept_and_follow_a_repack(inputs, tmp_path):
    assert_holds(packed(inputs / "v.mp4", tmp_path / "out")[0], range(FRAMES))
    with tarfile.open(tmp_path / "out/shard-000000.tar") as tar:
        assert next(one for one in tar if one.name.endswith("masks.mp")).size > MOST_IN_MEMORY
    (fifths,) = packed(tmp_path / "out", tmp_path / "fifths", transcode=True, fps=5)
    assert_holds(fifths, range(0, FRAMES, 5))


def test_a_mistake_near_the_end_is_named(inputs, tmp_path):
    (tmp_path / "v.mp4").symlink_to(inputs / "v.mp4")
    fields = json.loads((inputs / "v.json").read_text())
    fields["Tracks"][0]["boxes"][2000]["box"][2] = "wide"
    (tmp_path / "v.json").write_text(json.dumps(fields))
    cause = refusal(tmp_path / "v.mp4", tmp_path / "out")
    assert 'v.json: x2 of tracks[0].boxes[2000].box is "wide"' in cause


def test_a_full_temporary_folder_stops_the_pack_and_refuses_nothing(inputs, tmp_path):
    command = [sys.executable, "-m", "wdsvid", "pack", inputs / "v.mp4", "-o", tmp_path / "out"]
    stopped = subprocess.run(
        command,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
    )
    assert stopped.returncode == 1
    assert "set TMPDIR" in stopped.stderr
    assert "Traceback" not in stopped.stderr
    subprocess.run([*command, "--strict"], check=True, capture_output=True)
