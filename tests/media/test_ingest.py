"""Files beyond the hard set: other codecs, lying flags, damage and odd sound."""

import struct
import tarfile
from fractions import Fraction

import av
import numpy as np
import pytest

import wdsvid
from tests.helpers import onset, sequential
from tests.make_hard_videos import read_number
from tests.scenes import write_numbered
from wdsvid.media.ingest import playback
from wdsvid.media.ingest.files import ingest
from wdsvid.media.timing import NO_TIME, display_times
from wdsvid.storage.ranges import MemoryBytes

X265 = "pools=none:frame-threads=1:log-level=none"


def assert_exact(path):
    video, expected = wdsvid.Video(path), sequential(path)
    assert len(video) == len(expected)
    for index in reversed(range(len(video))):
        np.testing.assert_array_equal(video[index], expected[index])
    np.testing.assert_array_equal(video[::3].frames(), expected[::3])
    return video


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt", "options"),
    [
        ("prores_alpha.mov", "prores_ks", "yuva444p10le", {"profile": "4"}),
        ("windows.wmv", "wmv2", "yuv420p", {}),
        ("mpeg1.mpg", "mpeg1video", "yuv420p", {"bf": "2"}),
        ("mpeg2.ts", "mpeg2video", "yuv420p", {"bf": "2"}),
        ("flash.flv", "flv", "yuv420p", {}),
        ("h264.flv", "libx264", "yuv420p", {}),
        ("archive.mkv", "ffv1", "yuv444p16le", {}),
        ("raw.avi", "rawvideo", "bgr24", {}),
        ("png.mov", "png", "rgb24", {}),
        ("rgb.mp4", "libx264rgb", "rgb24", {}),
        ("interlaced.mp4", "libx264", "yuv420p", {"flags": "+ildct+ilme"}),
        ("refresh.mp4", "libx264", "yuv420p", {"x264-params": "intra-refresh=1:keyint=8"}),
        ("layers.mp4", "libx265", "yuv420p", {"x265-params": f"{X265}:temporal-layers=3"}),
        (
            "hidden_frames.webm",
            "libvpx-vp9",
            "yuv420p",
            {"auto-alt-ref": "1", "lag-in-frames": "16"},
        ),
        ("bare.h264", "libx264", "yuv420p", {}),
    ],
)
def test_other_formats_equal_their_sequential_decode(tmp_path, name, codec, pix_fmt, options):
    path = write_numbered(
        tmp_path / name, 30, (96, 64), codec=codec, pix_fmt=pix_fmt, options=options
    )
    np.testing.assert_allclose(assert_exact(path).times, np.arange(30) / 25, atol=0.001)


def test_prores_keeps_its_ten_bit_samples(tmp_path):
    def planes(source):
        with av.open(source) as container:
            frames = list(container.decode(video=0))
        rows = [
            np.frombuffer(p, "<u2").reshape(p.height, -1)[:, : p.width]
            for f in frames
            for p in f.planes
        ]
        return np.concatenate(rows, axis=None)

    path = write_numbered(tmp_path / "v.mov", 9, codec="prores_ks", pix_fmt="yuv422p10le")
    wdsvid.pack(path, tmp_path / "out", quiet=True)
    with tarfile.open(tmp_path / "out/shard-000000.tar") as tar:
        np.testing.assert_array_equal(
            planes(tar.extractfile(tar.getmembers()[-1])), planes(str(path))
        )


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
def test_false_keyframe_flags_are_not_believed(tmp_path, codec):
    path = write_numbered(tmp_path / "v.mp4", 30, codec=codec, options={"g": "10", "bf": "0"})
    data = bytearray(path.read_bytes())
    struct.pack_into(">II", data, data.index(b"stss") + 16, 5, 14)
    path.write_bytes(data)
    assert [read_number(frame) for frame in assert_exact(path)] == list(range(30))


@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("libx264", {"g": "10"}),
        ("libx264", {"g": "10", "flags": "+ildct+ilme"}),
        ("libx265", {"x265-params": f"{X265}:keyint=10:open-gop=0:hash=1"}),
    ],
)
def test_a_rough_scan_loses_no_entry_and_no_detail(tmp_path, codec, options):
    coarse = options | {"crf": "35"}  # So that the loop filter has much to do.
    path = write_numbered(tmp_path / "v.mp4", 30, codec=codec, options=coarse)
    with av.open(str(path)) as container:
        keyframes = {n for n, packet in enumerate(container.demux(video=0)) if packet.is_keyframe}
    stream = ingest(MemoryBytes(path.read_bytes()), "v.mp4").media.video
    assert len(keyframes) >= 3
    assert set(stream.frames[:]["entry"].tolist()) == keyframes
    assert_exact(path)


def test_colour_that_only_the_container_tags(tmp_path):
    def tag(_, stream):
        stream.codec_context.colorspace = 1

    path = write_numbered(tmp_path / "v.mkv", 3, codec="mpeg4", prepare=tag)
    untagged = write_numbered(tmp_path / "untagged.mkv", 3, codec="mpeg4")
    assert not np.array_equal(sequential(path), sequential(untagged))
    assert_exact(path)


@pytest.mark.parametrize("suffix", ["mkv", "avi", "mp4"])
def test_a_file_cut_between_packets_is_refused(tmp_path, suffix):
    path = tmp_path / f"cut.{suffix}"
    whole = write_numbered(tmp_path / f"whole.{suffix}", 40)
    with (
        av.open(str(whole)) as source,
        av.open(str(path), "w", options={"movflags": "faststart"}) as out,
    ):
        stream = out.add_stream_from_template(source.streams.video[0], opaque=True)
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = stream
                out.mux(packet)
    with av.open(str(path)) as container:
        cut = list(container.demux(video=0))[24].pos
    path.write_bytes(path.read_bytes()[:cut])
    with pytest.raises(wdsvid.Error, match="truncated"):
        wdsvid.Video(path)


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg4"])
def test_damage_in_the_middle_is_refused(tmp_path, codec):
    options = {"x265-params": X265} if codec == "libx265" else None
    path = write_numbered(tmp_path / "v.mp4", 30, codec=codec, options=options)
    with av.open(str(path)) as container:
        packet = list(container.demux(video=0))[12]
    data = bytearray(path.read_bytes())
    data[packet.pos + 5 : packet.pos + packet.size] = b"\xff" * (packet.size - 5)
    path.write_bytes(data)
    with pytest.raises(wdsvid.Error, match=r"v\.mp4: the video is damaged near frame"):
        wdsvid.Video(path)


def test_a_concat_script_named_mp4_is_not_followed(tmp_path, monkeypatch):
    write_numbered(tmp_path / "other.mp4", 3)
    (tmp_path / "script.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(wdsvid.Error, match="not a video"):
        wdsvid.Video("script.mp4")


def test_joined_captures_whose_clock_restarts(tmp_path):
    part = write_numbered(tmp_path / "part.ts", 40).read_bytes()
    (tmp_path / "joined.ts").write_bytes(part + part)
    video = assert_exact(tmp_path / "joined.ts")
    np.testing.assert_allclose(video.times, np.arange(80) / 25)


@pytest.mark.parametrize(
    ("stamps", "times"),
    [
        ([0, 30, 10, 20], [0, 10, 20, 30]),
        ([0, 10, 10, 30, 40], [0, 10, 11, 30, 40]),
        ([NO_TIME] * 3, [0, 10, 20]),
        ([5, 8, NO_TIME, 14, 17], [5, 8, 11, 14, 17]),
    ],
)
def test_timestamps_are_repaired_without_shifting_later_frames(stamps, times):
    assert display_times(np.array(stamps), 10).tolist() == times


def with_sound(codec, rate, layout, pieces):
    """A `prepare` for write_numbered. Each piece is a first sample and (channels, n) floats."""

    def prepare(container, _):
        stream, packets = container.add_stream(codec, rate, layout=layout), []
        for first, samples in pieces:
            frame = av.AudioFrame.from_ndarray(samples.astype(np.float32), "fltp", layout)
            frame.sample_rate, frame.pts, frame.time_base = rate, first, Fraction(1, rate)
            packets += stream.encode(frame)
        return packets + stream.encode(None)

    return prepare


def chirp(rate, seconds):
    t = np.arange(round(rate * seconds)) / rate
    return 0.5 * np.sin(2 * np.pi * (200 * t + 300 * t**2))[None]


@pytest.mark.parametrize(
    ("suffix", "codec", "rate", "decibels"),
    [
        ("mov", "pcm_s16le", 22050, 80),
        ("mp4", "pcm_s24le", 48000, 120),
        ("avi", "pcm_u8", 8000, 35),
        ("mkv", "flac", 44100, 80),
        ("mp4", "alac", 44100, 80),
        ("mp4", "libmp3lame", 44100, 20),
        ("mkv", "libmp3lame", 44100, 20),
        ("mp4", "aac", 44100, 20),
        ("mp4", "ac3", 48000, 20),
        ("mkv", "libopus", 48000, 20),
        ("mp4", "libopus", 48000, 20),
    ],
)
def test_sound_comes_back_aligned_to_the_sample(tmp_path, suffix, codec, rate, decibels):
    sound = chirp(rate, 2)
    prepare = with_sound(codec, rate, "mono", [(0, sound)])
    video = wdsvid.Video(
        write_numbered(tmp_path / f"v.{suffix}", 50, codec="mpeg4", prepare=prepare)
    )
    assert video.audio(None).shape == sound.shape
    start, stop = rate * 30 // 25, rate * 40 // 25
    assert error_decibels(video[30:40].audio(None), sound[:, start:stop]) < -decibels


def error_decibels(actual, expected):
    assert actual.shape == expected.shape
    return 10 * np.log10(np.mean((actual - expected) ** 2) / np.mean(expected**2) + 1e-30)


def with_late_sound(path, seconds):
    """16 s of video, and a second of sound that is stored where it plays."""
    with av.open(str(path), "w") as out:
        video = out.add_stream("mpeg2video", 25, width=64, height=48)
        sound = with_sound("mp2", 32000, "mono", [(32000 * s, chirp(32000, 1)) for s in seconds])
        packets = sound(out, video)
        for number in range(400):
            frame = av.VideoFrame.from_ndarray(np.full((72, 64), 99, np.uint8), "yuv420p")
            frame.pts, frame.time_base = number, Fraction(1, 25)
            packets += video.encode(frame)
        out.mux(sorted(packets + video.encode(None), key=lambda p: p.dts * p.time_base))
    return path


@pytest.mark.parametrize("suffix", ["ts", "mpg"])
def test_sound_that_begins_after_ffmpeg_stops_looking(tmp_path, suffix):
    sound = wdsvid.Video(with_late_sound(tmp_path / f"v.{suffix}", [14])).audio(32000)
    assert abs(onset(sound) / 32000 - 14) < 0.005


def test_sound_that_begins_after_we_stop_looking_is_not_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr("wdsvid.media.ingest.container._LONG_PROBE", {})
    with pytest.raises(wdsvid.Error, match="its sound begins too late"):
        wdsvid.Video(with_late_sound(tmp_path / "v.ts", [14]))


def test_a_sound_track_with_nothing_on_it(tmp_path):
    video = wdsvid.Video(with_late_sound(tmp_path / "v.ts", []))
    assert (len(video), video.has_audio) == (400, False)


def test_a_gap_in_the_sound_is_silence(tmp_path):
    sound = chirp(8000, 0.5)
    prepare = with_sound(
        "pcm_s16le", 8000, "stereo", [(at, np.vstack([sound, sound])) for at in (0, 8000)]
    )
    samples = wdsvid.Video(write_numbered(tmp_path / "v.mkv", 50, prepare=prepare)).audio(8000)
    silence = np.zeros_like(sound)
    np.testing.assert_allclose(samples, np.hstack([sound, silence, sound, silence]), atol=1e-4)


@pytest.mark.parametrize("seconds", [1.4, 2.0])
def test_sound_moves_with_the_picture_when_the_clock_restarts(tmp_path, seconds):
    sound = np.zeros((1, round(48000 * seconds)))
    sound[:, 48000:52800] = chirp(48000, 0.1)
    prepare = with_sound("aac", 48000, "mono", [(0, sound)])
    part = write_numbered(tmp_path / "part.ts", 50, prepare=prepare).read_bytes()
    (tmp_path / "joined.ts").write_bytes(part * 5)
    loudness = np.abs(wdsvid.Video(tmp_path / "joined.ts").audio()).reshape(5, -1)
    np.testing.assert_allclose(np.argmax(loudness > 0.2, axis=1) / 16000, 1, atol=0.04)


def test_neighbouring_stretches_of_speech_join_into_the_whole(data):
    path = data / "footage/talk_1080p_hevc.mp4"
    with av.open(str(path)) as container:
        whole = np.hstack([frame.to_ndarray() for frame in container.decode(audio=0)])
    video = wdsvid.Video(path)
    assert error_decibels(video[100:150].audio(None, mono=False), whole[:, 176400:264600]) < -50
    joined = np.hstack([video[start : start + 7].audio() for start in range(0, 250, 7)])
    assert error_decibels(joined, video.audio()) < -50


@pytest.mark.parametrize("suffix", ["mkv", "mov", "flv"])
def test_ordinary_h264_is_remuxed_with_a_single_decode(tmp_path, monkeypatch, suffix):
    decoded = []

    def counting(decoder, packets):
        for frame in playback.play(decoder, packets):
            decoded.append(frame.pts)
            yield frame

    monkeypatch.setattr("wdsvid.media.ingest.files.play", counting)
    monkeypatch.setattr("wdsvid.media.ingest.scan.play", counting)
    assert_exact(write_numbered(tmp_path / f"v.{suffix}", 30))
    assert len(decoded) == 1 + 30  # The first frame is looked at beforehand.


def test_more_packets_than_are_read_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr("wdsvid.media.read.packets._MOST_AT_ONCE", 7)
    assert_exact(write_numbered(tmp_path / "v.mp4", 30))
