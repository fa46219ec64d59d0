import pytest

import wdsvid
from tests.helpers import channels_last, numbers, psnr, run
from wdsvid import stages

pytest.importorskip("decord", reason="decord has no wheel for this machine")


@pytest.mark.parametrize(
    "name",
    ["h264_plain.mp4", "h264_b_pyramid.mp4", "rotate_90.mp4", "rotate_180.mp4", "rotate_270.mp4"],
)
def test_it_agrees_with_the_default(hard, hard_shards, name):
    sample = wdsvid.Dataset(hard_shards)[name]
    steps = [stages.SampleClip(8, stride=5), stages.RandomCrop(90, 90)]
    ours, theirs = (
        run(sample, [*steps, stages.Decode(backend=one)])["video"] for one in ("pyav", "decord")
    )
    assert psnr(ours, theirs) > 40
    whole = run({"video": sample["video"][[9, 2, 2]]}, [stages.Decode(backend="decord")])
    assert numbers(channels_last(whole["video"])) == [
        hard[1][name]["numbers"][n] for n in (9, 2, 2)
    ]


def test_real_footage_with_masks_and_faces(real_shards):
    steps = [
        stages.PickTrack(),
        stages.SampleClip(4, stride=3),
        stages.PickReferences(1),
        stages.CropFaces(),
        stages.Resize(240, 360, crop="subject"),
    ]
    sample = wdsvid.Dataset(real_shards)[0]
    ours, theirs = (run(sample, [*steps, stages.Decode(backend=one)]) for one in ("pyav", "decord"))
    assert min(psnr(ours[key], theirs[key]) for key in ("video", "faces")) > 38
    assert ours["masks"].equal(theirs["masks"])


@pytest.mark.parametrize("name", ["cut_edit_list.mp4", "mirrored.mp4"])
def test_files_that_it_would_misread_are_refused(hard_shards, name):
    with pytest.raises(wdsvid.Error, match="default backend"):
        stages.Decode(backend="decord")(wdsvid.Dataset(hard_shards)[name])
