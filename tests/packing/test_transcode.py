import json
import os
import subprocess
import sys

import av
import numpy as np
import pytest

import wdsvid
from tests.helpers import (
    antialiased,
    extent,
    files_in,
    invoke,
    numbers,
    onset,
    packed,
    psnr,
    sequential,
    stored_files,
)
from tests.make_hard_videos import RECIPES, read_patch
from tests.scenes import FACE_COLOURS, Person, write_numbered
from wdsvid.media.read import decode
from wdsvid.media.write.encode import write_mp4


@pytest.fixture(scope="module", params=["h264", "mpeg2"])
def transcoded(hard, tmp_path_factory, request):
    out = tmp_path_factory.mktemp("transcoded")
    options = {"short_side": 72, "gop": 9, "codec": request.param}
    return packed(hard[0], out, strict=False, transcode=True, **options)


@pytest.mark.parametrize("name", [recipe.name for recipe in RECIPES])
def test_frames_times_colours_orientation_and_sound(hard, transcoded, name):
    video, truth = transcoded[name]["video"], hard[1][name]
    assert numbers(video.frames()) == truth["numbers"]
    assert min(video.width, video.height) == 72
    assert video.width * video.pixel_aspect / video.height == pytest.approx(
        truth["square_pixel_width"] / truth["height"], rel=0.02
    )
    np.testing.assert_allclose(video.times, truth["times"], atol=0.001)
    np.testing.assert_allclose(read_patch(video[-1]), truth["patch_rgb"], atol=6)
    if truth["audio"]:
        assert onset(video.audio()) / 16000 == pytest.approx(truth["audio"]["beep_time"], abs=0.002)


def test_annotations_follow_and_the_file_is_ordinary(people, tmp_path):
    flags = "--transcode", "--short-side", 64, "--fps", 10, "--gop", 12
    assert invoke("pack", people / "set", "-o", tmp_path / "out", *flags).exit_code == 0
    sample = wdsvid.Dataset(tmp_path / "out")["set/videos/two.mp4"]
    video, face = sample["video"], sample["tracks"][2]["face"]
    assert (len(video), video.fps, video.width, face.control_frame) == (64, 10, 96, 3)
    assert face.valid_frames.tolist() == list(range(64))
    truth = np.array([Person(2).box("face", int(2.5 * n)) for n in range(64)])
    np.testing.assert_array_equal(face.boxes(), (truth + 0.25) / 2)
    np.testing.assert_array_equal([extent(mask) for mask in face.masks()], truth / 2)
    is_face = np.abs(video.frames() - np.array(FACE_COLOURS[2])).max(axis=-1) < 60
    np.testing.assert_allclose([extent(one) for one in is_face], truth / 2, atol=1)

    file = stored_files(tmp_path / "out", tmp_path / "files")[sample["__key__"]]
    np.testing.assert_array_equal(sequential(file), video.frames())
    with av.open(str(file)) as container:
        kinds = "".join("?IPB"[frame.pict_type] for frame in container.decode(video=0))
    assert kinds.startswith("IBBBBBBBPBBP" * 5)

    manifest = json.loads((tmp_path / "out/wdsvid.json").read_text())
    assert manifest["transcode"] == [
        {"codec": "h264", "short_side": 64, "fps": 10, "crf": 18, "gop": 12}
    ]
    before = files_in(tmp_path / "out")
    assert invoke("index", tmp_path / "out").exit_code == 0
    assert (
        invoke("pack", people / "set", "-o", tmp_path / "again", *flags, "--workers", 1).exit_code
        == 0
    )
    assert files_in(tmp_path / "out") == before == files_in(tmp_path / "again")


def test_a_span_at_another_rate_keeps_its_sound_in_place(hard, tmp_path):
    truth = hard[1]["aac_priming.mp4"]
    first = truth["audio"]["beep_frame"] - 5
    record = {"video": hard[0] / "aac_priming.mp4", "start_frame": first, "end_frame": first + 10}
    (sample,) = packed([record], tmp_path / "out", transcode=True, fps=60)
    video, expected = sample["video"], truth["audio"]["beep_time"] - truth["times"][first]
    assert onset(video.audio()) / 16000 == pytest.approx(expected, abs=0.002)
    assert numbers([video[round(expected * 60)]]) == [truth["numbers"][first + 5]]


def test_real_footage_stays_close_to_the_original(data, tmp_path):
    path = data / "footage/bunny_720p_h264.mp4"
    (sample,) = packed(
        [{"video": path, "start": 0, "end": 1}], tmp_path, transcode=True, short_side=480
    )
    assert psnr(sample["video"].frames(), antialiased(sequential(path)[:25], 854, 480)) > 35


def test_its_options_need_the_flag(tmp_path):
    assert "Add --transcode" in invoke("pack", tmp_path, "-o", tmp_path / "out", "--crf", 20).stderr


@pytest.mark.parametrize(("stride", "decoders"), [(3, 1), (8, 4), (24, 4)])
def test_a_decoder_is_restarted_only_where_that_saves_decoding(
    tmp_path, monkeypatch, stride, decoders
):
    """A GOP of 24 ends in a P-frame, which frame 21 needs and frame 16 does not."""
    dataset = packed(write_numbered(tmp_path / "v.mp4", 90), tmp_path / "out", transcode=True)
    opened, open_decoder = [], decode.open_decoder
    monkeypatch.setattr(
        decode, "open_decoder", lambda *given: opened.append(given) or open_decoder(*given)
    )
    assert numbers(dataset[0]["video"][::stride].frames()) == list(range(0, 90, stride))
    assert len(opened) == decoders


def test_the_bytes_do_not_depend_on_what_memory_held(people, tmp_path):
    command = [sys.executable, "-m", "wdsvid", "pack", people / "set", "--transcode"]
    command += ["--short-side", "64", "--fps", "10", "--gop", "12"]
    for filler in ("85", "255"):  # glibc fills what it allocates with its complement.
        environment = os.environ | {"MALLOC_PERTURB_": filler}
        subprocess.run([*command, "-o", tmp_path / filler], env=environment, check=True)
    assert files_in(tmp_path / "85") == files_in(tmp_path / "255")


def test_mpeg2_is_an_ordinary_file_whose_b_pictures_are_skipped(tmp_path, monkeypatch):
    write_numbered(tmp_path / "in/a.mp4", 60)
    flags = "--transcode", "--codec", "mpeg2", "--fps", 16
    assert invoke("pack", tmp_path / "in", "-o", tmp_path / "out", *flags).exit_code == 0
    (file,) = stored_files(tmp_path / "out", tmp_path / "files").values()
    with av.open(str(file)) as container:
        assert container.streams.video[0].codec_context.name == "mpeg2video"
        frames = list(container.decode(video=0))
    assert "".join("?IPB"[one.pict_type] for one in frames[:25]) == "IBBBBBBBPBBBBBBBPBBBBBBPI"
    assert [one.time for one in frames] == [n / 16 for n in range(38)]

    video, truth, given = wdsvid.Dataset(tmp_path / "out")[0]["video"], sequential(file), []
    for n in range(38):
        np.testing.assert_array_equal(video.frames(range(n, 38, 5)), truth[n::5])
    read = decode.read_packets
    monkeypatch.setattr(decode, "read_packets", lambda d, rows: given.extend(rows) or read(d, rows))
    assert video[20].shape and len(given) == 5  # Frames 0, 8, 16, 23 and 20.


def test_mpeg2_is_at_least_as_close_to_real_footage(data, tmp_path):
    footage, closeness = data / "footage/bunny_720p_h264.mp4", {}
    truth = antialiased(sequential(footage)[:40], 320, 180)
    for codec in ("h264", "mpeg2"):
        sample = packed(footage, tmp_path / codec, transcode=True, short_side=180, codec=codec)[0]
        closeness[codec] = psnr(sample["video"].frames(range(40)), truth)
    assert closeness["mpeg2"] >= closeness["h264"] > 30


def test_a_size_that_mpeg2_cannot_hold_is_refused_with_the_remedy(tmp_path):
    write_mp4(tmp_path / "wide.mp4", np.zeros((2, 16, 4096, 3), np.uint8), (4096, 16), 25)
    flags = "--transcode", "--codec", "mpeg2"
    result = invoke("pack", tmp_path / "wide.mp4", "-o", tmp_path / "out", *flags)
    assert result.exit_code and "4096x16. Give a smaller --short-side" in result.output
