import numpy as np
import pytest
from PIL import Image

import wdsvid
from tests.helpers import channels_last, extent, psnr, run, sequential, vectors
from tests.scenes import pack_one
from tests.stages.test_geometry import write_boxed
from wdsvid import stages
from wdsvid.stages.faces import face_squares


@pytest.mark.parametrize("case", vectors("face_squares"))
def test_face_squares(case):
    tight, expanded = face_squares(case["box"], case["width"], case["height"])
    assert [list(tight), list(expanded)] == [case["tight"], case["expanded"]]


def with_confidences(folder, face, head):
    def track(part, confidences):
        boxes = [
            {"frame": f, "box": [9, 9, 30, 30], "confidence": c} for f, c in enumerate(confidences)
        ]
        return {"id": 1, "part": part, "boxes": boxes}

    sample = pack_one(folder, [track("face", face), track("head", head)], len(face))
    return run(sample, [stages.PickTrack()])


def picks(sample, stage, seeds=60):
    return [run(sample, [stage], seed)["reference_indices"].tolist() for seed in range(seeds)]


def test_picks_descend_the_confidence_tiers(tmp_path):
    face = [0.5, 0.99, 0.95, 0.945, 0.99, 0.905, 0.90]
    head = [0.5, 0.50, 0.99, 0.950, 0.96, 0.990, 0.99]
    found = picks(with_confidences(tmp_path, face, head), stages.PickReferences(5, min_distance=0))
    assert {tuple(one) for one in found} == {
        (4, *middle, 5, last) for middle in ((2, 3), (3, 2)) for last in (0, 1, 6)
    }


def test_when_nothing_is_far_enough_any_unused_frame_is_taken(tmp_path):
    sample = with_confidences(tmp_path, [0.99, 0.95, 0.5], [0.99] * 3)
    assert {tuple(one) for one in picks(sample, stages.PickReferences(2))} == {(0, 1), (0, 2)}


def test_crops_are_of_the_source_whatever_is_done_to_the_clip(people_dataset):
    faces = [
        stages.PickTrack(),
        stages.SampleClip(9),
        stages.PickReferences(3),
        stages.CropFaces(64),
    ]
    geometry = [stages.Resize(40, 40, fit="letterbox"), stages.RandomFlip(1)]
    sample = people_dataset["set/videos/two.mp4"]
    plain = run(sample, [*faces, stages.Decode()])
    for pipeline in ([*geometry, *faces], [*faces, *geometry]):
        changed = run(sample, [*pipeline, stages.Decode()])
        assert changed["faces"].equal(plain["faces"])
        assert changed["tight_faces"].equal(plain["tight_faces"])


def test_crops_correct_pixels_that_are_not_square(tmp_path):
    write_boxed(tmp_path / "v.mp4", aspect=2)
    wdsvid.pack(tmp_path, tmp_path / "out", quiet=True)
    sample = run(wdsvid.Dataset(tmp_path / "out")[0], [stages.PickTrack("face")])
    sample["reference_indices"] = [3]
    crop = run(sample, [stages.CropFaces(180), stages.Decode()])["tight_faces"][0, 1]
    left, top, right, bottom = extent(crop > 127)
    assert (right - left, bottom - top) == pytest.approx((2 * 90, 2 * 53), abs=1)


def test_real_crops_match_lanczos_on_the_full_frame(data, real_shards):
    (case,) = [
        case for case in vectors("face_squares") if case["where"].startswith("ConsisID demo head")
    ]
    frame = Image.fromarray(sequential(next(data.glob("consisid/*/videos/*.mp4")))[0])
    sample = run(wdsvid.Dataset(real_shards)[0], [stages.PickTrack(), stages.SampleClip(1)])
    sample = run(
        {**sample, "reference_indices": np.array([0])}, [stages.CropFaces(480), stages.Decode()]
    )
    for key, name in (("faces", "expanded"), ("tight_faces", "tight")):
        expected = frame.crop(case[name]).resize((480, 480), Image.Resampling.LANCZOS)
        assert psnr(channels_last(sample[key][0]), expected) >= 40
