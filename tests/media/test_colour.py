"""HDR, interlacing, transparency, and colour matrices that cannot be read."""

import shutil
import subprocess

import av
import numpy as np
import pytest

import wdsvid
from tests.helpers import channels_last, invoke, packed, psnr, run, sequential
from tests.scenes import write_numbered, write_video
from wdsvid import stages

# Greys of ITU-R BT.2408 as signal levels, with their light in cd/m².
GREYS = {"smpte2084": {0.38: 26, 0.58: 203, 0.752: 1000}, "arib-std-b67": {0.38: 26, 0.75: 203}}


def tags(transfer):
    return {"x264-params": f"transfer={transfer}:colorprim=bt2020:colormatrix=bt2020nc", "qp": "0"}


def write_flat(path, levels, transfer="smpte2084"):
    """A frame for each 10-bit (Y, Cb, Cr)."""
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", 25, options=tags(transfer), width=80, height=48)
        stream.codec_context.pix_fmt, stream.codec_context.thread_count = "yuv420p10le", 1
        for colour in levels:
            frame = av.VideoFrame(80, 48, "yuv420p10le")
            for plane, level in zip(frame.planes, colour, strict=True):
                plane.update(np.full(plane.buffer_size // 2, level, np.uint16))
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def shown_as(nits):
    def hable(x):
        return (x * (0.15 * x + 0.05) + 0.004) / (x * (0.15 * x + 0.5) + 0.06) - 1 / 15

    return 255 * (hable(nits / 100) / hable(10)) ** (1 / 2.4)


@pytest.mark.parametrize("transfer", GREYS)
def test_greys_follow_the_curve_or_keep_their_coded_values(tmp_path, transfer):
    greys = GREYS[transfer]
    levels = [(round(64 + 876 * signal), 512, 512) for signal in greys]
    path = write_flat(tmp_path / "v.mp4", levels, transfer)
    mapped, coded = (wdsvid.Video(path, tone_map=one).frames()[:, 9, 9, 1] for one in (True, False))
    np.testing.assert_allclose(mapped, [*map(shown_as, greys.values())], atol=3)
    np.testing.assert_allclose(coded, [255 * signal for signal in greys], atol=3)


@pytest.mark.parametrize("geometry", [[], [stages.Resize(20, 30)], [stages.CenterCrop(16, 16)]])
@pytest.mark.parametrize("transcode", [False, True])
def test_red_stays_red_in_every_view(tmp_path, geometry, transcode):
    path = write_flat(tmp_path / "v.mp4", [(392, 438, 608)] * 3)  # BT.709's red, at 203 cd/m².
    dataset = packed(path, tmp_path / "out", transcode=transcode, workers=1)
    assert dataset.table()["is_hdr"].tolist() == [not transcode]
    sample = dataset[0]
    sample["other"] = sample["video"][[2, 0, 0]]
    decoded = run(sample, [*geometry, stages.Decode()])
    for name in "video", "other":
        red, green, blue = channels_last(decoded[name]).reshape(-1, 3).T
        assert red.min() > 180 and max(green.max(), blue.max()) < 40
    coded = run(dataset[0], [*geometry, stages.Decode(tone_map=False)])["video"]
    assert (coded[:, 1].min() > 60) == (not transcode)


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg program")
def test_phone_footage_looks_as_with_ffmpegs_recipe(data):
    path, width, height = data / "awkward/hlg.mp4", 480, 270
    recipe = (
        f"zscale=w={width}:h={height}:t=linear:npl=100:agamma=0,format=gbrpf32le,zscale=p=bt709,"
        "tonemap=hable:desat=0:peak=10,zscale=t=bt709,format=gbrp"
    )
    command = ["ffmpeg", "-noautorotate", "-i", path, "-vf", recipe, "-frames:v", "1"]
    done = subprocess.run(
        [*command, "-pix_fmt", "rgb24", "-f", "rawvideo", "-"], capture_output=True
    )
    if b"No such filter" in done.stderr:
        pytest.skip("this ffmpeg has no zscale")
    expected = np.frombuffer(done.stdout, np.uint8).reshape(height, width, 3)
    video = wdsvid.Video(path)[:1]
    ours = run({"video": video}, [stages.Resize(short_side=height), stages.Decode()])["video"]
    turns = [np.rot90(channels_last(ours)[0], n) for n in range(4)]
    decibels = max(psnr(one, expected) for one in turns if one.shape == expected.shape)
    assert decibels > 43


@pytest.mark.parametrize(("name", "codec"), [("v.mp4", "libx264"), ("v.mov", "prores_ks")])
def test_transcoding_deinterlaces(tmp_path, name, codec):
    """A bar moves 8 pixels from field to field."""
    frames = np.zeros((8, 48, 160, 3), np.uint8)
    for field in range(16):
        frames[field // 2, field % 2 :: 2, 8 * field : 8 * field + 24] = 255

    def combing(video):
        return np.abs(np.diff(video.frames().astype(int), axis=1)).mean()

    pix_fmt = "yuv420p" if codec == "libx264" else "yuv422p10le"
    path = write_video(tmp_path / name, frames, codec, pix_fmt, {"flags": "+ildct"})
    stored = packed(path, tmp_path / "stored", workers=1)
    assert stored.table()["is_interlaced"].all()
    summary = wdsvid.pack(path, tmp_path / "out", transcode=True, fps=12.5, workers=1, quiet=True)
    assert "deinterlaced" in str(summary)
    video = wdsvid.Dataset(tmp_path / "out")[0]["video"]
    assert len(video) == 4
    assert combing(video) < combing(stored[0]["video"]) / 5


def test_the_summary_and_info_count_what_reading_loses(tmp_path):
    write_numbered(tmp_path / "in/alpha.mov", 3, codec="qtrle", pix_fmt="argb")
    write_numbered(tmp_path / "in/combed.mp4", 3, options={"flags": "+ildct"})
    write_numbered(tmp_path / "in/opaque.gif", 3, codec="gif", pix_fmt="rgb8")
    write_flat(tmp_path / "in/hdr.mp4", [(500, 512, 512)])
    notes = wdsvid.pack(tmp_path / "in", tmp_path / "out", workers=1, quiet=True).notes
    warnings = invoke("info", tmp_path / "out").output.splitlines()
    for word in "hdr", "8 bits", "interlaced", "alpha":
        assert any(word in note.lower() and note.startswith("1 video") for note in notes)
        assert any(word in line.lower() and "1 sample" in line for line in warnings)
    assert [one["source"] for one in wdsvid.Dataset(tmp_path / "out", "had_alpha")] == ["alpha.mov"]


@pytest.mark.parametrize("matrix", ["YCgCo", "bt2020c", "ICtCp"])
def test_a_matrix_that_cannot_be_read_is_refused_at_once(tmp_path, matrix):
    path = write_numbered(tmp_path / "v.mp4", 3, options={"x264-params": f"colormatrix={matrix}"})
    try:
        expected = sequential(path)
    except av.FFmpegError:
        with pytest.raises(wdsvid.Error, match=r"v\.mp4: .*colour matrix.*zscale"):
            wdsvid.Video(path)
    else:
        np.testing.assert_array_equal(wdsvid.Video(path).frames(), expected)


def test_hdr_that_is_stored_as_rgb_is_still_tone_mapped(tmp_path):
    def tag(_, stream):
        stream.codec_context.color_trc, stream.codec_context.color_primaries = 16, 9

    grey = np.full((2, 47, 81, 3), round(0.58 * 255), np.uint8)  # H.264's YUV has no odd sizes.
    path = write_video(tmp_path / "v.mkv", grey, "ffv1", "yuv444p12le", prepare=tag)
    np.testing.assert_allclose(wdsvid.Video(path).frames(), shown_as(203), atol=4)
