import av
import librosa
import numpy as np
import pytest
import scipy.signal
import torch

import wdsvid
from tests.helpers import numbers, onset, packed, run, sequential, sequential_sound
from tests.make_hard_videos import RECIPES
from tests.scenes import write_numbered, write_wav
from wdsvid.presets import audio_visual

TRACK = (np.arange(2 * 44100)[:, None] * [1, 3]) % 32749  # Stereo, and two seconds long.


@pytest.fixture(scope="module")
def beside(tmp_path_factory):
    """60 frames, of which the last ten outlast the WAV beside them."""
    root = tmp_path_factory.mktemp("beside")
    write_numbered(root / "in/v.mp4", 60)
    write_numbered(root / "in/silent.mp4", 60)
    write_wav(root / "in/v.WAV", TRACK, 44100)
    return root, packed(root / "in", root / "out")


@pytest.mark.parametrize("way", ["direct", "packed"])
def test_chunks_join_exactly_and_end_in_silence(beside, way):
    root, dataset = beside
    video = (
        dataset["v.mp4"]["video"]
        if way == "packed"
        else wdsvid.Video(root / "in/v.mp4", audio=root / "in/v.WAV")
    )
    chunks = video.audio_chunks(None, mono=False)
    assert {chunk.shape for chunk in chunks} == {(2, 1764)}
    np.testing.assert_array_equal(np.concatenate(chunks[:50], axis=1).T * 32768, TRACK)
    assert not np.any(chunks[50:])
    order = [41, 0, -60, 1, -11]
    np.testing.assert_array_equal(
        video[order].audio_chunks(None, False), [chunks[i] for i in order]
    )
    with pytest.raises(IndexError):
        video[[60]]


def test_chunks_of_uneven_frames_have_no_gap_or_overlap(hard, beside):
    video = wdsvid.Video(hard[0] / "vfr.mp4", audio=beside[0] / "in/v.WAV")
    chunks = video.audio_chunks(22051)
    starts = np.cumsum([0, *(chunk.shape[1] for chunk in chunks)])[:-1]
    np.testing.assert_array_equal(starts, np.ceil(np.round(video.times * 22051, 6)))
    alone = [video[[n]].audio_chunks(22051)[0] for n in range(len(video))]
    np.testing.assert_allclose(np.concatenate(alone, axis=1), video.audio(22051), atol=1e-5)


def test_the_preset(beside):
    loader = wdsvid.Loader(
        beside[1], audio_visual(sample_rate=-1, mono=False, width=40), num_workers=1
    )
    (batch,) = loader
    assert loader.left_out == 1
    assert set(batch) == {"__key__", "frames", "audio", "sample_rate", "frame_indices", "patched"}
    assert (batch["frames"].shape, int(batch["sample_rate"])) == ((1, 16, 48, 40, 3), 44100)
    assert numbers(batch["frames"][0]) == batch["frame_indices"][0].tolist()
    sample = beside[1]["v.mp4"]
    np.testing.assert_array_equal(
        batch["audio"][0],
        sample["video"][batch["frame_indices"][0].numpy()].audio_chunks(None, False),
    )
    whole = run(sample, audio_visual(num_frames=None, concatenate=True))
    assert (whole["audio"].shape, whole["audio"].dtype) == ((1, 60 * 1764), torch.float32)
    with pytest.raises(wdsvid.Error, match=r"silent.*no sound"):
        run(beside[1]["silent.mp4"], audio_visual())


@pytest.mark.parametrize("name", [recipe.name for recipe in RECIPES if recipe.sound])
def test_the_beep_through_packing_and_sampling(hard, hard_shards, name):
    truth, heard = hard[1][name], 0
    dataset = wdsvid.Dataset(hard_shards, f"source == {name!r}")
    for batch in wdsvid.Loader(
        dataset, audio_visual(num_frames=25, concatenate=True), epoch_size=25
    ):
        first = int(batch["frame_indices"][0, 0])
        if first < truth["audio"]["beep_frame"] < first + 23:
            expected = truth["audio"]["beep_time"] - truth["times"][first]
            assert onset(batch["audio"][0]) / 44100 == pytest.approx(expected, abs=0.005)
            heard += 1
    assert heard


def test_late_sound_keeps_its_tail(hard):
    path = hard[0] / "audio_late.mp4"
    whole, start = (
        sequential_sound(path, 48000),
        round(hard[1][path.name]["audio"]["start"] * 48000),
    )
    heard = np.concatenate(wdsvid.Video(path).audio_chunks(48000), axis=1)
    assert not heard[:, : start - 1100].any()
    assert np.square(heard).sum() == pytest.approx(np.square(whole).sum(), rel=0.01)


@pytest.fixture(scope="module")
def talk(data, tmp_path_factory):
    path = data / "footage/talk_1080p_hevc.mp4"
    return path, packed(path, tmp_path_factory.mktemp("talk"))


@pytest.mark.parametrize("rate", [16000, 44100, 48000])
def test_real_speech_is_within_50_decibels_of_a_whole_decode(talk, rate):
    whole, video = sequential_sound(talk[0], rate), talk[1][0]["video"]
    for first in range(3, 230, 19):
        ours = np.concatenate(video[first : first + 16].audio_chunks(rate), axis=1)
        truth = whole[:, first * rate // 25 :][:, : ours.shape[1]]
        assert np.square(ours - truth).sum() < 1e-5 * np.square(truth).sum()


def test_the_talking_head_with_its_mel_spectrogram(talk):
    (batch,) = wdsvid.Loader(
        talk[1], audio_visual(sample_rate=16000, mel=True, width=108, height=192)
    )
    assert (batch["frames"].shape, batch["mel"].shape) == ((1, 16, 192, 108, 3), (1, 1, 80, 52))
    first = 640 * int(batch["frame_indices"][0, 0])
    whole = np.pad(sequential_sound(talk[0], 16000)[0], 1000)[first:]  # Five columns early.
    options = {"n_fft": 800, "hop_length": 200, "n_mels": 80, "fmin": 55, "fmax": 7600, "power": 1}
    mel = librosa.feature.melspectrogram(
        y=scipy.signal.lfilter([1, -0.97], [1], whole), sr=16000, **options
    )[:, 5:57]
    decibels = 20 * np.log10(np.maximum(1e-5, mel)) - 20
    errors = np.abs(batch["mel"][0, 0].numpy() - np.clip(8 * (decibels + 100) / 100 - 4, -4, 4))
    assert errors.mean(axis=0).max() < 0.02


@pytest.mark.parametrize("suffix", ["mp3", "flac", "m4a", "opus"])
def test_compressed_sound_beside_a_video_starts_on_time(tmp_path, suffix):
    write_numbered(tmp_path / "in/v.mp4", 25)
    sound = np.zeros((1, 48000), np.float32)
    sound[0, 24000:26400] = np.cos(np.arange(2400) / 8) / 2
    with av.open(str(tmp_path / f"in/v.{suffix}"), "w") as container:
        codec = {"mp3": "libmp3lame", "flac": "flac", "m4a": "aac", "opus": "libopus"}[suffix]
        stream = container.add_stream(codec, 48000, layout="mono")
        frame = av.AudioFrame.from_ndarray(sound, format="fltp", layout="mono")
        frame.sample_rate, frame.pts = 48000, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    (sample,) = packed(tmp_path / "in", tmp_path / "out")
    assert onset(sample["video"].audio(48000)) == pytest.approx(24000, abs=24)


def damage(path, frame):
    with av.open(str(path)) as container:
        packet = sorted((p for p in container.demux(video=0) if p.size), key=lambda p: p.pts)[frame]
    data = bytearray(path.read_bytes())
    data[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    path.write_bytes(data)


@pytest.mark.parametrize(("keyint", "spoilt"), [(1, [15]), (10, [15, 16, 17, 18, 19])])
def test_damaged_frames_need_a_tolerance_and_are_reported(tmp_path, keyint, spoilt):
    options = {"x264-params": f"keyint={keyint}:scenecut=0:bframes=0"}
    path = write_numbered(tmp_path / "in/v.mp4", 40, options=options)
    write_wav(tmp_path / "in/v.wav", TRACK, 44100)
    original = sequential(path)
    damage(path, 15)
    with pytest.raises(wdsvid.Error, match=r"v\.mp4: .*damaged.*fault-tol"):
        wdsvid.Video(path)
    with pytest.raises(wdsvid.Error, match=f"{len(spoilt)} of its 40 frames"):
        wdsvid.Video(path, fault_tol=0.02)
    with pytest.warns(UserWarning, match="patched, from frame 15"):
        video = wdsvid.Video(path, fault_tol=len(spoilt))
    np.testing.assert_array_equal(
        video.frames(), original[[14 if n in spoilt else n for n in range(40)]]
    )
    np.testing.assert_allclose(video.times, np.arange(40) / 25)

    assert "damaged frames" in str(wdsvid.pack(tmp_path / "in", tmp_path / "out", fault_tol=-1))
    with pytest.raises(wdsvid.Error, match="patched_frames"):
        wdsvid.Loader(tmp_path / "out", audio_visual())
    (batch,) = wdsvid.Loader(tmp_path / "out", audio_visual(num_frames=None, fault_tol=0.2))
    assert batch["patched"][0].nonzero().ravel().tolist() == spoilt


@pytest.mark.parametrize("frame", [0, 7, 13, 14, 39])
def test_no_wrong_frame_goes_unmarked_among_b_frames(tmp_path, frame):
    path = write_numbered(
        tmp_path / "v.mp4", 40, options={"x264-params": "keyint=12:b-adapt=0:open-gop=1"}
    )
    original = sequential(path)
    damage(path, frame)
    with pytest.warns(UserWarning, match="patched"):
        video = wdsvid.Video(path, fault_tol=-1)
    assert len(video) == 40 and video.patched[frame] and video.patched.sum() <= 15
    np.testing.assert_array_equal(video.frames()[~video.patched], original[~video.patched])
