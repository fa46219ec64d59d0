import base64
import re

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageColor

import wdsvid
from tests.helpers import extent, invoke, numbers, onset, packed, run
from tests.scenes import Person, write_numbered
from tests.shards.test_version_1 import FOLDER
from tests.stages.test_alignment import write_scene
from wdsvid import presets, stages
from wdsvid.explore.levels import as_uint8
from wdsvid.explore.overlays import Timeline, colour_of


def films(displayed):
    sources = re.findall('src="data:video/mp4;base64,([^"]+)"', displayed._repr_html_())
    return [wdsvid.Video(base64.b64decode(source)) for source in sources]


def painted(image, number):
    return extent((np.asarray(image) == ImageColor.getrgb(colour_of(number))).all(axis=-1))


def test_a_video_plays_with_its_own_times_and_sound(hard):
    for name in ("vfr.mp4", "audio_late.mp4"):
        truth = hard[1][name]
        (film,) = films(wdsvid.Video(hard[0] / name))
        assert numbers(film.frames()[:, :, 60:260]) == truth["numbers"]
        np.testing.assert_allclose(film.times, truth["times"], atol=0.001)
    assert onset(film.audio()) / 16000 == pytest.approx(truth["audio"]["beep_time"], abs=0.005)


@pytest.mark.parametrize("decoded", [False, True])
def test_marks_lie_on_the_person_before_and_after_decoding(people_dataset, decoded):
    sample = people_dataset["set/videos/two.mp4"]
    sample = {
        **sample,
        "video": sample["video"][[31]],
        "track": type(sample["tracks"][2])(2, {"face": sample["tracks"][2]["face"]}),
    }
    steps = [
        stages.Resize(256, 384),
        stages.RandomFlip(1),
        *[stages.Decode(), stages.Normalize(0.5, 0.5)] * decoded,
    ]
    (image,) = wdsvid.show(run(sample, steps))._scenes[0].spread(1)
    x1, y1, x2, y2 = 2 * np.array(Person(2).box("face", 31))
    np.testing.assert_allclose(
        painted(np.asarray(image)[y1:], 0), [384 - x2, 0, 384 - x1, y2 - y1], atol=1
    )


def test_the_timeline():
    timeline = Timeline(100, [("1 face", np.arange(25, 50), 75)], np.array([0]))
    image = np.asarray(timeline.draw(466))[:14, 62:]
    assert painted(image, 0)[::2].tolist() == [100, 200]
    assert extent((image == 255).all(axis=-1))[::2].mean() == pytest.approx(302, abs=1)


@pytest.mark.parametrize(
    "levels", [(0, 1), (0.5, 0.5), (0, 1 / 255), ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_normalisation_is_undone_even_on_a_dim_picture(levels, dtype):
    pixels = torch.randint(
        130, 160, (2, 3, 16, 16), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
    )
    floats = stages.Normalize(*levels, dtype=dtype)({"video": pixels})["video"]
    np.testing.assert_array_equal(as_uint8(floats.float().numpy()), pixels)


def test_unusual_levels_can_be_given():
    sample = stages.Normalize(0.3, 0.9)({"video": torch.full((1, 3, 8, 8), 77, dtype=torch.uint8)})
    (image,) = wdsvid.show(sample, mean=0.3, std=0.9)._scenes[0].spread(1)
    assert image.getpixel((0, 0)) == (77, 77, 77)


@pytest.mark.parametrize(
    ("pipeline", "source", "frames", "panels"),
    [
        (
            presets.recognition(
                num_groups=2, modality=["rgb", "rgbdiff", "flow", "sound"], num_classes=3
            ),
            "frames",
            2,
            {"rgbdiff", "flow", "sound"},
        ),
        (presets.recognition(num_groups=3, threed_data=True, test_mode=True), "small", 3, set()),
        (presets.recognition(num_groups=2, modality="sound"), "sound.wav", 0, {"sound"}),
        (presets.frame_pairs(num_frames=3), "small", 3, set()),
        (
            presets.audio_visual(num_frames=5, sample_rate=16000, mel=True),
            "v.mp4",
            5,
            {"audio", "mel"},
        ),
    ],
)
def test_a_batch_and_every_stage_of_each_preset(pipeline, source, frames, panels, tmp_path):
    dataset = wdsvid.Dataset(FOLDER, f"source == {source!r}")
    (scene, _) = wdsvid.show(next(iter(wdsvid.Loader(dataset, pipeline, 2, epoch_size=2))))._scenes
    assert (len(scene.numbers), set(scene.panels)) == (frames, panels)
    view = wdsvid.show(dataset[0], pipeline)
    assert [one.title for one in view._scenes[1:]] == [
        f"{n}. {type(s).__name__}" for n, s in enumerate(pipeline, 1)
    ]
    view.save(tmp_path / "sheet.png")
    with Image.open(tmp_path / "sheet.png") as sheet:
        assert sheet.height > 15 * len(pipeline)


def test_face_crops_without_their_padding(people_dataset):
    pipeline = presets.identity(is_train_face=True, min_frames=2, max_frames=2, height=64, width=96)
    sample = run(people_dataset["set/videos/one.mp4"], pipeline)
    sample["expand_face_imgs"][1] = 0
    panels = wdsvid.show(sample)._scenes[0].panels
    assert {name: len(images) for name, images in panels.items()} == {
        "expand_face_imgs": 1,
        "original_face_imgs": 2,
    }
    np.testing.assert_array_equal(
        panels["expand_face_imgs"][0], sample["expand_face_imgs"][0].permute(1, 2, 0)
    )


def test_masks_are_shown_when_no_pictures_are_decoded(people_dataset):
    pipeline = [stages.PickTrack(), stages.SampleClip(2), stages.Decode(rgb=False)]
    sample = run(people_dataset["set/videos/one.mp4"], pipeline)
    view = wdsvid.show(sample)
    np.testing.assert_array_equal(view._scenes[0].panels["masks"], sample["masks"])
    assert sample["masks"].any()
    assert 'alt="masks"' in view._repr_html_()


def test_every_kind_of_sample_displays():
    assert [len(film) for sample in wdsvid.Dataset(FOLDER) for film in films(sample)] == [
        12,
        4,
        3,
        2,
        10,
        6,
    ]


def test_the_table_and_the_summary(numbered):
    dataset = wdsvid.Dataset(numbered, "label >= 20")
    table = pd.DataFrame(dataset.table())
    assert table[["source", "label", "frames"]].values.tolist() == [
        [f"{n}.mp4", n, n + 10] for n in (20, 21, 22)
    ]
    assert (table["frames"] - 49).min() == -19
    page = dataset._repr_html_()
    assert all(text in page for text in ("3 samples", "80×48", "1 to 2 s", "Too short", "<img"))
    assert "0 samples" in wdsvid.Dataset(numbered, "label > 99")._repr_html_()


def test_keypoints():
    points = [(20, 50), (180, 50), (100, 50), (100, 150), (160, 110)]
    pixels = wdsvid.draw_keypoints(points, height=180, width=200)
    assert [pixels[y, x].tolist() for x, y in points] == [
        [255, 0, 0],
        [0, 255, 0],
        [0, 0, 255],
        [255, 255, 0],
        [255, 0, 255],
    ]
    assert extent((pixels == [255, 0, 0]).all(axis=-1)).tolist() == [10, 40, 31, 61]
    assert np.flatnonzero(pixels[:, 60].any(axis=-1)).tolist() == list(range(46, 55))
    assert [pixels[y, x].tolist() for x, y in [(60, 50), (100, 100), (130, 80), (0, 0)]] == [
        [153, 0, 0],
        [153, 153, 0],
        [153, 0, 153],
        [0, 0, 0],
    ]


def test_each_stage_is_drawn_as_it_left_the_sample_and_mismatches_are_flagged(people_dataset):
    def blacken(sample):
        sample["video"].zero_()
        return sample

    def halve(sample):
        return {**sample, "video": sample["video"][::2]}

    sample, steps = (
        people_dataset["set/videos/one.mp4"],
        [stages.PickTrack(), stages.SampleClip(4), stages.Decode()],
    )
    *_, decoded, black, halved = wdsvid.show(sample, [*steps, blacken, halve])._scenes
    assert [one.spread(1)[0].getpixel((150, 5)) == (0, 0, 0) for one in (decoded, black)] == [
        False,
        True,
    ]
    assert "MISMATCH: masks (4, 128, 192)" in halved.facts and "MISMATCH" not in str(black.facts)
    assert (
        len(
            wdsvid.show(run(sample, [*steps, stages.StackFrames(channels_first=True)]))
            ._scenes[0]
            .numbers
        )
        == 4
    )


@pytest.mark.parametrize("decoded", [False, True])
def test_fields_are_drawn_beside_the_clip_that_they_belong_to(tmp_path, decoded):
    record = write_scene(tmp_path, 0, 1)
    record["fields"]["control"] = {"video": write_numbered(tmp_path / "c.mp4", 12, (160, 120))}
    Image.new("RGB", (30, 20), "red").save(tmp_path / "photo.png")
    record["fields"]["photo"] = {"image": tmp_path / "photo.png"}
    sample = packed([record], tmp_path / "shards", workers=1)[0]
    steps = [
        stages.Load("depth", "control", "camera", "photo"),
        stages.RandomFlip(1),
        stages.Decode(),
    ]
    shown = wdsvid.show(run(sample | {"video": sample["video"][[7]]}, steps[: 2 + decoded]))
    panels = shown._scenes[0].panels
    assert numbers([np.asarray(panels["control"][0])[:, ::-1]]) == [7]
    assert extent(np.asarray(panels["depth"][0]) > 127).tolist() == [40, 42, 84, 94]
    assert {"depth", "photo"} <= panels.keys()
    assert "depth" in shown._repr_html_()
    assert invoke("preview", tmp_path / "shards", "-o", tmp_path / "page.html").exit_code == 0
    assert "camera &lt;array field: (12, 2, 3) float32" in (tmp_path / "page.html").read_text()
