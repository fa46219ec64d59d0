import io
import pickle

import av
import numpy as np
import pytest

import wdsvid
from tests.helpers import antialiased, channels_last, psnr, run
from tests.make_hard_videos import paint, read_number
from tests.scenes import write_numbered, write_video
from wdsvid import stages
from wdsvid.storage.store import Store


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("video") / "v.mp4", 40)


def numbers(frames):
    return [read_number(frame) for frame in frames]


def test_opens_paths_bytes_and_files(path):
    with path.open("rb") as file:
        for source in (path, str(path), f"file://{path}", path.read_bytes(), file):
            assert numbers(wdsvid.Video(source).frames([5, 2, 2])) == [5, 2, 2]
    with pytest.raises(wdsvid.UsageError, match="binary file"):
        wdsvid.Video(io.StringIO("text"))
    with pytest.raises(wdsvid.Error, match=r"nowhere\.mp4: it cannot be opened"):
        wdsvid.Video("nowhere.mp4")


def test_views_compose_and_are_videos(path):
    view = wdsvid.Video(path)[10:40:3][[4, -1, 0]]
    assert isinstance(view, wdsvid.Video)
    assert numbers(view.frames()) == view.frame_indices.tolist() == [22, 37, 10]
    np.testing.assert_allclose(view.times, [0, 0.6, -0.48])
    assert read_number(view[np.int64(-1)]) == 10
    assert view[5:].frames().shape == (0, 48, 80, 3)
    assert view.fps == 25


def test_bad_selections_are_refused(path):
    video = wdsvid.Video(path)
    for selection in (40, -41, [0, 40]):
        with pytest.raises(IndexError, match="among 40 frames"):
            video[selection]
    for selection in (1.5, [1.0], [True, False], "3", (5, 10)):
        with pytest.raises(TypeError, match="whole numbers"):
            video[selection]
    with pytest.raises(wdsvid.Error, match="no sound"):
        video.audio()


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_can_be_pickled(tmp_path, suffix):
    view = wdsvid.Video(write_numbered(tmp_path / f"v.{suffix}", 9))[3:6]
    assert numbers(pickle.loads(pickle.dumps(view))) == [3, 4, 5]


def test_a_late_frame_reads_only_its_own_gop(tmp_path, monkeypatch):
    path = write_numbered(tmp_path / "v.mp4", 240)
    video, sizes, read = wdsvid.Video(path), [], Store.read
    monkeypatch.setattr(
        Store, "read", lambda *args, **more: sizes.append(args[3] - args[2]) or read(*args, **more)
    )
    assert numbers(video.frames([230, 3])) == [230, 3]
    assert 0 < sum(sizes) < path.stat().st_size / 8


def test_a_file_that_changes_after_opening_is_noticed(tmp_path):
    path = write_numbered(tmp_path / "v.mp4", 20)
    video, data = wdsvid.Video(path), bytearray(path.read_bytes())
    data[data.index(b"mdat") + 900] ^= 1
    path.write_bytes(data)
    with pytest.raises(wdsvid.Error, match=r"v\.mp4: .*checksum"):
        video.frames()


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("suffix", ["mp4", "mov"])
def test_all_eight_orientations(tmp_path, rotation, mirrored, suffix):
    shown = paint(77, (100, 60), (40, 200, 70))
    stored = np.rot90(shown[:, ::-1] if mirrored else shown, -rotation // 90)
    path = write_video(
        tmp_path / f"v.{suffix}",
        [stored],
        prepare=lambda _, stream: stream.set_display_rotation(rotation, hflip=mirrored),
    )
    video = wdsvid.Video(path)
    assert read_number(video[0]) == 77
    cropped = run({"video": video}, [stages.CenterCrop(33, 55), stages.RandomFlip(1)])["video"]
    np.testing.assert_array_equal(cropped[0], video[0][14:47, 22:77][:, ::-1])


def test_every_column_is_drawn_at_every_width(tmp_path):
    """swscale's fast conversion skips the last columns at some widths."""
    for width in range(66, 84, 2):
        grey = [np.full((48, width, 3), 200, np.uint8)]
        video = wdsvid.Video(write_video(tmp_path / f"{width}.mp4", grey))
        for geometry in (
            [],
            [stages.Resize(24, width - 21, fit="stretch")],
            [stages.Resize(300, width + 400, fit="stretch")],
        ):
            sample = run({"video": video}, geometry)
            assert sample["video"].frames().min() > 190
            assert stages.Decode()(sample)["video"].min() > 190


@pytest.mark.parametrize(
    ("name", "resized", "left", "top"),
    [
        ("footage/bunny_720p_h264.mp4", (853, 480), 66, 0),
        ("footage/talk_1080p_hevc.mp4", (720, 1280), 0, 400),
    ],
)
def test_real_footage_is_within_40_db_of_a_full_size_decode(data, name, resized, left, top):
    with av.open(str(data / name)) as container:
        decoded = zip(range(31), container.decode(video=0), strict=False)
        full = [frame.to_ndarray(format="rgb24", threads=1) for i, frame in decoded if i % 15 == 0]
    expected = antialiased(np.stack(full), *resized)[:, top : top + 480, left : left + 720]
    view = wdsvid.Video(data / name)[0:31:15]
    sample = run({"video": view}, [stages.Resize(480, 720), stages.Decode()])
    assert psnr(channels_last(sample["video"]), expected) >= 40


def test_a_kept_clip_is_not_overwritten_when_memory_is_recycled(path):
    video, pipeline = wdsvid.Video(path), [stages.Resize(240, 400), stages.Decode()]
    kept = run({"video": video[:8]}, pipeline)["video"][3]  # Only a view of it survives.
    for start in range(8, 32, 4):
        run({"video": video[start : start + 8]}, pipeline)
    assert read_number(channels_last(kept)) == 3
    boxed = run({"video": video[:8]}, [stages.Resize(400, 240, fit="letterbox"), stages.Decode()])
    assert not boxed["video"][:, :, :128].any()
