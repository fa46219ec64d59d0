"""A committed dataset and checkpoint, which every later release must read."""

import json
from pathlib import Path

import numpy as np

import wdsvid
from tests.data import make_version_1 as made
from tests.helpers import invoke, numbers, run
from wdsvid import stages

FOLDER = Path(made.__file__).parent / "version_1"


def test_the_dataset():
    whole, cut, frames, flow, sound, small = wdsvid.Dataset(FOLDER)
    assert [
        (one["source"], one["label"], len(one["video"]))
        for one in (whole, cut, frames, flow, sound, small)
    ] == [
        ("v.mp4", 3, 12),
        ("v.mp4", "text", 4),
        ("frames", [1, 2], 3),
        ("flow", None, 2),
        ("sound.wav", 4, 10),
        ("small", None, 6),
    ]
    assert (whole["caption"], whole["meta"], whole["span"]) == ("Café", {"note": [1, None]}, None)
    assert cut["span"] == {"unit": "seconds", "start": 0.2, "end": 0.36}
    assert [numbers(one["video"].frames()) for one in (whole, cut, frames, small)] == [
        [*range(12)],
        [5, 6, 7, 8],
        [0, 1, 2],
        [*range(0, 12, 2)],
    ]
    np.testing.assert_allclose(whole["video"].times, np.arange(12) / 25)
    np.testing.assert_array_equal(whole["video"].audio(None)[0] * 32768, made.SOUND[:3840])
    np.testing.assert_array_equal(sound["video"].audio(None)[0] * 32768, made.SOUND[:3200])
    for sample in (frames, flow):
        planes = run(sample, [stages.AddFlow(2), stages.Decode(rgb=False)])["flow"]
        assert planes[0, :, :, 0, 0].tolist() == [[0, 250], [1, 249]]
    face = whole["tracks"][2]["face"]
    np.testing.assert_array_equal(face.masks(), made.masks())
    np.testing.assert_array_equal(face.boxes(), made.boxes())
    assert (face.control_frame, face.valid_frames.tolist(), set(face.confidences())) == (
        4,
        [*range(2, 12)],
        {0.5},
    )
    assert whole["tracks"].unassigned["head"].boxes([1]).tolist() == [[1, 2, 3, 4]]
    assert len(wdsvid.Dataset(FOLDER, "has_audio and people == 1")) == 1
    assert invoke("verify", FOLDER, "--deep").exit_code == 0


def test_the_checkpoint():
    saved = json.loads((FOLDER.parent / "version_1_checkpoint.json").read_text())
    loader = made.loader(FOLDER)
    loader.load_state_dict(saved["state"])
    assert loader.state_dict().items() >= saved["state"].items()
    assert [batch["__key__"] for batch in loader] == saved["rest"]
    assert [batch["__key__"] for batch in loader] == saved["next epoch"]
