import functools
import tarfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wdsvid
from tests.helpers import channels_last, onset, run, sequential
from tests.make_hard_videos import RECIPES, read_number, read_patch
from wdsvid import stages

RECIPE = {recipe.name: recipe for recipe in RECIPES}
BROKEN = {
    "broken_empty.mp4": "empty",
    "broken_no_moov.mp4": "moov",
    "broken_truncated.mp4": "truncated",
    "broken_html.mp4": "HTML",
    "broken_audio_only.mp4": "no video stream",
}
every_file = pytest.mark.parametrize("name", RECIPE)
both_ways = pytest.mark.parametrize("way", ["direct", "packed"])


@pytest.fixture(scope="module")
def opened(hard, hard_shards):
    @functools.cache
    def open_video(name, way):
        if way == "direct":
            return wdsvid.Video(hard[0] / name)
        return wdsvid.Dataset(hard_shards)[name]["video"]

    return open_video


@functools.cache
def upright(path):
    recipe = RECIPE[path.name]
    frames = np.rot90(sequential(path), recipe.rotation // 90, axes=(1, 2))
    return frames[:, :, ::-1] if recipe.mirrored else frames


def test_every_file_is_covered(hard):
    assert len(RECIPE) == 43
    assert set(hard[1]) == {*RECIPE, *BROKEN}


@every_file
@both_ways
def test_frames_times_and_colours(hard, opened, name, way):
    video, truth = opened(name, way), hard[1][name]
    assert (len(video), video.width, video.height) == (
        truth["frames"],
        truth["width"],
        truth["height"],
    )
    np.testing.assert_allclose(video.times, truth["times"], atol=0.001)
    for index in np.random.default_rng(0).permutation(len(video)):
        frame = video[index]
        assert read_number(frame) == truth["numbers"][index]
        np.testing.assert_array_equal(frame, upright(hard[0] / name)[index])
    np.testing.assert_allclose(read_patch(video[0]), truth["patch_rgb"], atol=4)


@settings(max_examples=400)
@given(st.sampled_from(list(RECIPE)), st.sampled_from(["direct", "packed"]), st.data())
def test_any_selection_equals_the_sequential_decode(hard, opened, name, way, data):
    video = opened(name, way)
    indices = data.draw(st.lists(st.integers(-len(video), len(video) - 1), min_size=1, max_size=12))
    expected = upright(hard[0] / name)[indices]
    np.testing.assert_array_equal(video.frames(indices), expected)
    np.testing.assert_array_equal(np.stack(list(video[indices])), expected)
    decoded = stages.Decode()({"video": video[indices]})
    np.testing.assert_array_equal(channels_last(decoded["video"]), expected)


@every_file
@pytest.mark.parametrize("short_side", [61, 300])
def test_resizing_keeps_colours_and_corrects_the_pixel_shape(hard, opened, name, short_side):
    truth = hard[1][name]
    sample = run(
        {"video": opened(name, "packed")[::7]},
        [stages.Resize(short_side=short_side), stages.Decode()],
    )
    frames = channels_last(sample["video"])
    proportions = truth["square_pixel_width"] / truth["height"]
    assert min(frames.shape[1:3]) == short_side
    assert frames.shape[2] == pytest.approx(frames.shape[1] * proportions, abs=1)
    assert [read_number(frame) for frame in frames] == truth["numbers"][::7]
    np.testing.assert_allclose(read_patch(frames[-1]), truth["patch_rgb"], atol=5)


@pytest.mark.parametrize("name", [name for name in RECIPE if RECIPE[name].sound])
@both_ways
def test_the_beep_is_where_it_was_put(hard, opened, name, way):
    video, truth = opened(name, way), hard[1][name]
    sound = truth["audio"]

    assert onset(video.audio()) / 16000 == pytest.approx(sound["beep_time"], abs=0.002)
    first = sound["beep_frame"] - 4
    native = video[first : first + 12].audio(sample_rate=None, mono=False)
    assert native.shape[0] == sound["channels"]
    seconds = truth["times"][first + 12] - truth["times"][first]
    assert native.shape[1] == pytest.approx(seconds * sound["rate"], abs=1)
    expected = sound["beep_time"] - truth["times"][first]
    assert onset(native) / sound["rate"] == pytest.approx(expected, abs=0.002)


def test_stored_files_play_the_same_in_an_ordinary_player(hard, hard_shards, tmp_path):
    dataset = wdsvid.Dataset(hard_shards)
    for shard in hard_shards.glob("*.tar"):
        with tarfile.open(shard) as tar:
            for member in tar:
                (tmp_path / member.name).write_bytes(tar.extractfile(member).read())
    for name in RECIPE:
        stored = tmp_path / f"{dataset[name]['__key__']}.mp4"
        np.testing.assert_array_equal(sequential(stored), sequential(hard[0] / name), name)
        if name.endswith(".mp4"):
            assert stored.read_bytes() == (hard[0] / name).read_bytes()


@pytest.mark.parametrize("name", BROKEN)
def test_broken_files_are_refused_with_their_cause(hard, hard_shards, name):
    with pytest.raises(wdsvid.Error, match=f"{name}: .*{BROKEN[name]}") as caught:
        wdsvid.Video(hard[0] / name)
    assert str(caught.value) in (hard_shards / "wdsvid-report.json").read_text()
    assert name not in wdsvid.Dataset(hard_shards)
