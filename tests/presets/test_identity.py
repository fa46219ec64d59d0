import numpy as np
import pytest
import torch
from PIL import Image

import wdsvid
from tests.helpers import channels_last, extent, psnr, run, sequential
from tests.scenes import FACE_COLOURS, HEIGHT, WIDTH, Person, Scene, pack_one, write_consisid
from wdsvid import stages
from wdsvid.presets import identity

SCENES = {
    "two": Scene(150, [Person(1), Person(2)]),
    "confident": Scene(60, [Person(1, confident=[7, 20, 30, 40, 50])]),
    "boxes": Scene(60, [Person(1, head_boxes=[7, 30], face_boxes=[7, 40])]),
    "no_control_box": Scene(60, [Person(1, head_boxes=[30], face_boxes=[])]),
    "gap": Scene(150, [Person(1, valid=[frame for frame in range(150) if frame != 3])]),
    "segment": Scene(150, [Person(1, valid=[*range(10), *range(70, 130)])]),
    "no_candidates": Scene(60, [Person(1, valid=[*range(20, 60)], head_boxes=[7], face_boxes=[7])]),
    "no_caption": Scene(50, [Person(1)], entry={}),
    "face_only": Scene(50, [Person(1, parts=("face",))]),
    "high": Scene(50, [Person(1, top=0)]),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("identity")
    wdsvid.pack(write_consisid(root / "set", SCENES), root / "shards", strict=True, quiet=True)
    return root


@pytest.fixture(scope="module")
def load(root):
    dataset = wdsvid.Dataset(root / "shards")

    def load(name, seed=0, **options):
        options = {
            "height": HEIGHT,
            "width": WIDTH,
            "is_train_face": True,
            "dtype": torch.uint8,
        } | options
        return run(dataset[f"set/videos/{name}.mp4"], identity(**options), seed)

    return load


@pytest.fixture(scope="module")
def plan(root):
    """The preset's choices over many seeds, without decoding."""
    dataset = wdsvid.Dataset(root / "shards")

    def plan(name, **options):
        sample = dataset[f"set/videos/{name}.mp4"]
        choosers = stages.PickTrack, stages.SampleClip, stages.PickReferences
        pipeline = [
            s for s in identity(**{"is_train_face": True} | options) if isinstance(s, choosers)
        ]
        samples = [run(sample, pipeline, seed) for seed in range(60)]
        return [
            {
                "clip": one["video"].frame_indices.tolist(),
                "picks": [frame for frame in one.get("reference_indices", []) if frame >= 0],
                "reserve": list(one.get("reserve", [])),
            }
            for one in samples
        ]

    return plan


def shapes(batch):
    return {k: (v.dtype, *v.shape) if torch.is_tensor(v) else type(v[0]) for k, v in batch.items()}


def test_plain_mode(people):
    loader = wdsvid.Loader(
        people / "shards",
        identity(height=HEIGHT, width=WIDTH, id_token="<x>"),
        shuffle=False,
        drop_last=True,
    )
    batch = next(iter(loader))
    assert (loader.left_out, len(loader)) == (1, 3)
    assert shapes(batch) == {
        "__key__": str,
        "frame_indices": (torch.int64, 1, 49),
        "instance_video": (torch.float32, 1, 49, 3, HEIGHT, WIDTH),
        "instance_prompt": str,
        "video_path": str,
    }
    assert (batch["instance_prompt"], batch["video_path"]) == (
        ["<x>People walk."],
        ["set/videos/two.mp4"],
    )
    frames = sequential(people / "set/videos/two.mp4")[batch["frame_indices"][0]]
    np.testing.assert_allclose(
        channels_last(batch["instance_video"][0]), frames / 127.5 - 1, atol=1e-6
    )


def test_face_mode(people, caplog):
    pipeline = identity(height=48, width=72, is_train_face=True, is_reserve_face=True, device="cpu")
    loader = wdsvid.Loader(people / "shards", pipeline, batch_size=2)
    (batch,) = loader
    assert loader.left_out == 2
    assert (
        "left out 2 of 4 samples: 1 not meeting `people_with('face', 'head', masks=True) >= 1`, "
        in caplog.text
    )
    assert shapes(batch) == {
        "__key__": str,
        "frame_indices": (torch.int64, 2, 49),
        "instance_video": (torch.float32, 2, 49, 3, 48, 72),
        "instance_prompt": str,
        "video_path": str,
        "expand_face_imgs": (torch.float32, 2, 5, 3, 480, 480),
        "original_face_imgs": (torch.float32, 2, 5, 3, 480, 480),
        "selected_frame_index": (torch.int64, 2, 5),
        "dense_masks_tensor": (torch.uint8, 2, 49, 48, 72),
        "reserve_face_imgs": (torch.float32, 2, 4, 3, 480, 480),
    }
    assert batch["dense_masks_tensor"].unique().tolist() == [0, 1]
    faces = batch["expand_face_imgs"]
    assert faces.equal(faces.round())
    assert 200 < faces.max() <= 255


def test_single_face_and_a_person_without_a_head(root):
    def sources(**options):
        pipeline = identity(is_train_face=True, **options)[:1]
        return {batch["source"][0] for batch in wdsvid.Loader(root / "shards", pipeline)}

    everything = {f"set/videos/{name}.mp4" for name in SCENES}
    assert everything - sources() == {"set/videos/face_only.mp4"}
    assert sources() - sources(is_single_face=True) == {"set/videos/two.mp4"}


def test_a_person_with_boxes_but_no_masks_is_left_out(tmp_path):
    boxes = [{"frame": frame, "box": [1, 1, 20, 20]} for frame in range(50)]
    pack_one(tmp_path, [{"id": 1, "part": part, "boxes": boxes} for part in ("face", "head")], 50)
    with pytest.raises(wdsvid.Error, match=r"0 usable samples.*masks=True"):
        wdsvid.Loader(tmp_path / "out", identity(is_train_face=True))


def test_the_token_stays_when_the_caption_is_dropped(load):
    options = {"id_token": "<x>", "is_train_face": False, "max_num_frames": 1}
    prompts = [
        load("high", seed, text_drop_ratio=0.25, **options)["instance_prompt"]
        for seed in range(100)
    ]
    assert set(prompts) == {"<x>", "<x>People walk."}
    assert 12 < prompts.count("<x>") < 38


def test_the_head_control_frame_comes_first_even_outside_the_clip(plan):
    plans = plan("segment")
    assert {one["picks"][0] for one in plans} == {7}
    assert {len(one["picks"]) for one in plans} == {1, 2, 3, 4, 5}
    assert all(set(one["picks"][1:]) <= set(one["clip"]) for one in plans)
    assert {tuple(one["picks"]) for one in plan("no_control_box", max_num_frames=60)} == {(30,)}


# One test for each of the original loader's defects.


def test_each_person_gets_their_own_face_mask(load):
    seen = set()
    for seed in range(8):
        sample = load("two", seed, max_num_frames=5)
        red, green, _ = sample["original_face_imgs"][0, :, 280, 240]
        person = Person(1 if red > green else 2)
        seen.add(person.id)
        for frame, mask in zip(
            sample["frame_indices"].tolist(), sample["dense_masks_tensor"], strict=True
        ):
            assert tuple(extent(mask)) == person.box("face", frame)
    assert seen == {1, 2}


def test_confident_frames_are_preferred(plan):
    for one in plan("confident", max_num_frames=60, min_frames=5):
        assert sorted(one["picks"]) == [7, 20, 30, 40, 50]


def test_every_pick_is_cropped(root, load):
    sample = load("confident", min_frames=5)
    frames = sequential(root / "set/videos/confident.mp4")
    for position, frame in enumerate(sample["selected_frame_index"].tolist()):
        x1, y1, x2, y2 = Person(1).box("head", frame)
        for key, margin in (("original_face_imgs", 0), ("expand_face_imgs", 7)):
            square = x1 - 3 - margin, y1 - margin, x2 + 3 + margin, y2 + margin
            expected = (
                Image.fromarray(frames[frame])
                .crop(square)
                .resize((480, 480), Image.Resampling.LANCZOS)
            )
            crop = channels_last(sample[key][position])
            assert (
                psnr(crop, expected) > 25
            )  # Flat colours show how differently chroma is enlarged.
            assert int(crop[240, 8, 1]) == pytest.approx(
                60 + frame, abs=4
            )  # The ground tells the frame.


def test_a_missing_head_box_falls_back_to_the_face_box(load):
    sample = load("boxes", max_num_frames=60, min_frames=5)
    picks = sample["selected_frame_index"].tolist()
    assert sorted(picks) == [-1, -1, 7, 30, 40]
    near_the_top = {
        frame: sample["original_face_imgs"][picks.index(frame), :, 50, 240] for frame in (30, 40)
    }
    np.testing.assert_allclose(near_the_top[40], FACE_COLOURS[1], atol=30)
    np.testing.assert_allclose(near_the_top[30], (30, 30, 200), atol=30)


def test_each_video_uses_the_annotations_of_its_own_line(tmp_path):
    lines = []
    for name, top in (("a", 10), ("b", 60)):
        write_consisid(tmp_path / name, dict.fromkeys("xy", Scene(49, [Person(1, top=top)])))
        lines.append(f"{name}/videos,{name}/captions/captions.json,{name}")
    (tmp_path / "list.txt").write_text("\n".join(lines))
    wdsvid.pack(tmp_path / "list.txt", tmp_path / "out", quiet=True)
    pipeline = identity(height=HEIGHT, width=WIDTH, is_train_face=True, max_frames=1)
    tops = {
        batch["video_path"][0]: extent(batch["dense_masks_tensor"][0, 0])[1]
        for batch in wdsvid.Loader(tmp_path / "out", pipeline)
    }
    assert tops == {
        f"{name}/videos/{stem}.mp4": top for name, top in (("a", 20), ("b", 70)) for stem in "xy"
    }


def test_skip_bounds_always_hold(plan):
    for one in plan("high", is_train_face=False, skip_frames_start=10, skip_frames_end=15):
        assert set(one["clip"]) == set(range(10, 35))
    clips = [one["clip"] for one in plan("segment", max_num_frames=16, skip_frames_end=12)]
    assert (min(map(min, clips)), max(map(max, clips))) == (70, 117)
    with pytest.raises(wdsvid.Error, match="leaves none of the 60 frames"):
        plan("segment", skip_frames_start=60)


def test_striding_passes_through_a_tolerated_gap(plan):
    assert all(np.diff(one["clip"]).tolist() == [3] * 48 for one in plan("gap"))


def test_a_60_frame_segment_gives_49_distinct_frames(plan):
    assert plan("segment")[0]["clip"] == [70 + i * 59 // 48 for i in range(49)]


def test_too_few_candidates_pad_with_minus_one_and_zeros(load):
    sample = load("no_control_box", max_num_frames=60, min_frames=4)
    assert sample["selected_frame_index"].tolist() == [30, -1, -1, -1, -1]
    assert sample["expand_face_imgs"].flatten(1).any(1).tolist() == [
        True,
        False,
        False,
        False,
        False,
    ]


def test_no_candidates_is_an_error(load):
    with pytest.raises(wdsvid.Error, match=r"sample no_candidates-\w+: person 1 has no frame"):
        load("no_candidates")


def test_distance_is_kept_from_all_earlier_picks(plan):
    for one in plan(
        "confident", max_num_frames=20, sample_stride=1, min_frames=3, max_frames=3, min_distance=5
    ):
        assert np.diff(sorted(one["picks"])).min() >= 5


def test_cross_and_reserve_work_together(plan, load):
    options = {"is_cross_face": True, "is_reserve_face": True, "max_num_frames": 16}
    for one in plan("two", **options):
        assert not any(one["clip"][0] <= frame <= one["clip"][-1] for frame in one["picks"])
        assert len(set(one["reserve"]) & set(one["clip"])) == 4
    assert load("two", **options)["reserve_face_imgs"].flatten(1).any(1).all()


def test_cross_falls_back_to_the_clip(plan):
    for one in plan("high", is_cross_face=True, min_frames=3, max_frames=3):
        assert [frame in one["clip"] for frame in one["picks"]] == [False, True, True]


def test_a_missing_caption_is_empty(load):
    assert load("no_caption")["instance_prompt"] == ""


def test_the_face_stays_in_view_unless_the_centre_is_asked_for(load, recwarn):
    assert load("high", height=36, width=WIDTH)["dense_masks_tensor"].flatten(1).any(1).all()
    assert not recwarn
    with pytest.warns(UserWarning, match=r'sample high-\w+: .*crop="subject"'):
        assert not load("high", height=24, width=WIDTH, crop="center")["dense_masks_tensor"].any()


@pytest.mark.filterwarnings("ignore:.*centre crop")
def test_the_real_job(data, real_shards):
    pipeline = identity(height=480, width=720, is_train_face=True, crop="center")
    (batch,) = wdsvid.Loader(str(real_shards), pipeline, batch_size=1, num_workers=2)
    frames = sequential(next(data.glob("consisid/*/videos/*.mp4")))[batch["frame_indices"][0]]
    pixels = ((batch["instance_video"][0] + 1) * 127.5).round()
    np.testing.assert_array_equal(channels_last(pixels), frames[:, 230:710])
    assert batch["selected_frame_index"][0, 0] == 131
    assert batch["instance_prompt"][0].startswith("The video features a woman")

    (batch,) = wdsvid.Loader(real_shards, identity(width=720, is_train_face=True))
    for frame, mask in zip(batch["frame_indices"][0], batch["dense_masks_tensor"][0], strict=True):
        path = next(data.glob(f"consisid/*/track_masks_data/*/*/1/annotated_frame_{frame:05d}.png"))
        assert mask.sum() == np.count_nonzero(np.asarray(Image.open(path))) > 0
