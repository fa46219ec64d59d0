"""Several streams, trimmed and cropped files, coarse clocks, and animated WebP."""

import json
import tarfile
import tracemalloc
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import wdsvid
from tests.helpers import invoke, numbers, packed, sequential, stored_files
from tests.make_hard_videos import paint
from tests.scenes import write_numbered, write_wav
from wdsvid.errors import printable
from wdsvid.media.ingest.webp import is_animated


def write_timed(path, rate, slots):
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", rate, options={"threads": "1"}, width=80, height=48)
        for slot in slots:
            frame = av.VideoFrame.from_ndarray(paint(slot % 256, (80, 48), (0, 0, 0)))
            frame.pts, frame.time_base = slot, 1 / Fraction(rate)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


@pytest.mark.parametrize("suffix", ["mkv", "flv"])
@pytest.mark.parametrize("rate", [16, 24, 30, Fraction(30000, 1001), Fraction(60000, 1001)])
def test_a_clock_of_milliseconds_gives_the_exact_rate(tmp_path, suffix, rate):
    video = wdsvid.Video(write_timed(tmp_path / f"v.{suffix}", rate, range(49)))
    assert video.fps == float(rate)
    np.testing.assert_allclose(video.times, np.arange(49) / float(rate), atol=1e-9)


def test_a_trimmed_mov_is_copied_and_players_hide_its_end(data, tmp_path):
    path = data / "awkward/iphone_hdr_trimmed.mov"
    (sample,) = packed(path, tmp_path / "out", workers=1)
    stored = stored_files(tmp_path / "out", tmp_path)[sample["__key__"]]
    assert stored.stat().st_size <= 1.1 * path.stat().st_size
    with av.open(str(path)) as original, av.open(str(stored)) as copy:
        expected, got = (
            [bytes(f.planes[0]) for f in one.decode(video=0)] for one in (original, copy)
        )
    assert len(sample["video"]) == len(expected) == 4
    assert got == expected


def test_a_crop_on_the_left_is_exact_and_required(data, tmp_path):
    path = data / "awkward/left_crop.mp4"
    (sample,) = packed(path, tmp_path, workers=1)
    np.testing.assert_array_equal(sample["video"].frames(), sequential(path)[:, :, -144:])
    with tarfile.open(tmp_path / "shard-000000.tar") as tar:
        assert json.load(tar.extractfile(tar.next()))["requires"] == ["v1", "left_crop"]


@pytest.mark.parametrize(
    ("options", "width", "rate"),
    [({}, 480, 8000), ({"video_stream": 0, "audio_stream": 1}, 320, 16000)],
)
def test_streams_are_chosen_also_for_spans(data, tmp_path, options, width, rate):
    record = {"video": data / "awkward/two_video_tracks.mp4", "start": 1, "end": 3}
    summary = wdsvid.pack([record], tmp_path, workers=1, quiet=True, **options)
    assert ("--video-stream" in str(summary)) == (not options)
    video = wdsvid.Dataset(tmp_path)[0]["video"]
    assert video[0].shape[1] == width
    assert video.audio(None).shape[1] == pytest.approx(2 * rate, rel=0.01)


def test_a_stream_that_is_not_there(tmp_path):
    path = write_numbered(tmp_path / "v.mp4", 3)
    result = invoke("pack", path, "-o", tmp_path / "out", "--video-stream", 1, "--workers", 1)
    assert "v.mp4: it has 1 video stream, and so no number 1" in result.output
    with pytest.raises(wdsvid.UsageError, match="contradict"):
        wdsvid.pack(path, tmp_path / "out", no_audio=True, audio_stream=0)


def test_unknown_sound_is_refused_with_the_way_round(data, tmp_path):
    path = data / "awkward/unknown_audio_codec.mp4"
    with pytest.raises(wdsvid.Error, match=r"audio codec is unknown.*--no-audio"):
        wdsvid.Video(path)
    video = packed(path, tmp_path, no_audio=True, workers=1)[0]["video"]
    assert (len(video), video.has_audio) == (30, False)


def test_no_audio_leaves_out_sound_files_and_packed_sound(tmp_path):
    write_numbered(tmp_path / "in/v.mp4", 5)
    write_wav(tmp_path / "in/v.wav", np.zeros((800, 1)), 8000)
    assert packed(tmp_path / "in", tmp_path / "loud", workers=1)[0]["video"].has_audio
    for source in "in", "loud":
        (sample,) = packed(tmp_path / source, tmp_path / f"{source}2", no_audio=True, workers=1)
        assert (len(sample["video"]), sample["video"].has_audio) == (5, False)


def test_animated_webp_is_a_video_and_a_still_is_not(tmp_path):
    pictures = [paint(number, (80, 48), (200, 40, 70)) for number in range(4)]
    first, *rest = map(Image.fromarray, pictures)
    path, still = tmp_path / "a.webp", tmp_path / "still.webp"
    first.save(path, save_all=True, append_images=rest, duration=[40, 80, 50, 30], lossless=True)
    first.save(still)
    assert [is_animated(one.read_bytes()[:32]) for one in (path, still)] == [True, False]
    dataset = packed([{"video": path}], tmp_path / "out", workers=1)
    assert not dataset.table()["had_alpha"].any()
    for video in wdsvid.Video(path), dataset[0]["video"]:
        np.testing.assert_array_equal(video.frames(), pictures)
        assert numbers(video.frames()) == [0, 1, 2, 3]
        np.testing.assert_allclose(video.times, [0, 0.04, 0.12, 0.17])
        assert video.fps == 20
    assert [wdsvid.Video(one).media.is_image for one in (path, still)] == [False, True]
    with pytest.raises(wdsvid.Error, match="truncated"):
        wdsvid.Video(path.read_bytes()[:-40])


def test_a_preview_cuts_a_gap_short(tmp_path):
    path = write_timed(tmp_path / "v.mkv", 10, [0, 1, 2, 36003, 36004, 36005])  # An hour.
    write_wav(tmp_path / "v.wav", np.zeros((800, 1)), 8000)
    view = wdsvid.show(wdsvid.Video(path, audio=tmp_path / "v.wav"))
    tracemalloc.start()
    try:
        view.save(tmp_path / "film.mp4")
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()
    with av.open(str(tmp_path / "film.mp4")) as film:
        times = [frame.time for frame in film.decode(video=0)]
    np.testing.assert_allclose(times, [0, 0.1, 0.2, 2.2, 2.3, 2.4])


def test_only_text_that_could_mislead_is_escaped():
    ordinary = "می\u200cخندم 犬が\u3000走る Attention\u00a0! 👩\u200d🍳"
    assert printable(ordinary) == ordinary
    assert printable("\x1b[2J\r\u202e\udcff") == r"\x1b[2J\r\u202e\udcff"
