"""Sound in any layout, after edits, and under timestamps that step, jitter or are wrong."""

import json
import tarfile
from fractions import Fraction

import av
import numpy as np
import pytest

import wdsvid
from tests.helpers import packed, sequential_sound
from tests.scenes import write_numbered

RATE = 8000


def with_pcm(layout, samples, stamps=(0,), codec="pcm_s16le"):
    """A `prepare` for write_numbered: int16 (channels, n), in a packet for each of `stamps`."""

    def prepare(container, _):
        stream, packets = container.add_stream(codec, RATE, layout=layout), []
        for stamp, piece in zip(stamps, np.split(samples, len(stamps), axis=1), strict=True):
            frame = av.AudioFrame.from_ndarray(piece.T.reshape(1, -1).copy(), "s16", layout)
            frame.sample_rate, frame.pts, frame.time_base = RATE, int(stamp), Fraction(1, RATE)
            packets += stream.encode(frame)
        return packets + stream.encode(None)

    return prepare


def noise(channels, samples=RATE):
    return np.random.default_rng(0).integers(-8000, 8000, (channels, samples), np.int16)


@pytest.mark.parametrize("codec", ["pcm_s16le", "pcm_s24le"])
@pytest.mark.parametrize("layout", ["3.0", "quad", "hexagonal", "7.1", "5.1.4", "hexadecagonal"])
def test_every_channel_is_kept_whole_and_in_a_span(tmp_path, layout, codec):
    sound = noise(av.AudioLayout(layout).nb_channels)
    path = write_numbered(tmp_path / "v.mov", 25, prepare=with_pcm(layout, sound, codec=codec))
    records = [{"video": path}, {"video": path, "start": 0.4, "end": 0.8}]
    dataset = packed(records, tmp_path / "out", workers=1)
    whole, span = sorted((one["video"] for one in dataset), key=len, reverse=True)
    np.testing.assert_array_equal(whole.audio(None, mono=False), sound / 32768)
    np.testing.assert_array_equal(span.audio(None, mono=False), sound[:, 3200:6400] / 32768)
    assert whole.audio(16000, mono=False).shape == (len(sound), 16000)

    is_many = len(sound) > 8
    mono = sound.mean(0, keepdims=True) / 32768 if is_many else sequential_sound(path, RATE)
    np.testing.assert_allclose(whole.audio(None), mono, atol=1e-4)
    with tarfile.open(tmp_path / "out/shard-000000.tar") as tar:
        assert json.load(tar.extractfile(tar.next()))["requires"] == ["v1", *["pcm"] * is_many]


def heard(tmp_path, sound, stamps):
    path = write_numbered(tmp_path / "v.mkv", 50, prepare=with_pcm("mono", sound, stamps))
    return wdsvid.Video(path).audio(None) * 32768


@pytest.mark.parametrize("seed", range(3))
def test_jittery_timestamps_are_joined_without_a_click(tmp_path, seed):
    sound, stamps = noise(1, 16000), np.arange(50) * 320
    stamps[1:] += np.random.default_rng(seed).integers(-120, 120, 49)  # Up to 15 ms.
    np.testing.assert_array_equal(heard(tmp_path, sound, stamps), sound)


@pytest.mark.parametrize("step", [48, 200, -48, -200])
def test_a_step_in_the_timestamps_is_followed(tmp_path, step):
    sound, stamps = noise(1, 16000), np.arange(50) * 320
    stamps[20:] += step
    samples = heard(tmp_path, sound, stamps)
    np.testing.assert_array_equal(samples[:, :6000], sound[:, :6000])
    np.testing.assert_array_equal(samples[:, 7000 + step : 15000 + step], sound[:, 7000:15000])


def place_of(piece, sound):
    energy = np.convolve(sound.astype(float) ** 2, np.ones(len(piece)), "valid")
    return int((np.correlate(sound, piece) / np.sqrt(energy + 1e-12)).argmax())


@pytest.mark.parametrize("name", ["audio_step.mp4", "hlg.mp4"])
def test_real_sound_lies_at_its_timestamps(data, name):
    with av.open(str(data / "awkward" / name)) as file:
        frame = list(file.decode(audio=0))[-4]
    sound = wdsvid.Video(data / "awkward" / name).audio(None, mono=False)[0]
    assert place_of(frame.to_ndarray()[0], sound) == round(frame.time * frame.sample_rate)


@pytest.mark.parametrize("brand", [b"isom", b"qt  "])
def test_sound_after_a_second_edit(data, brand):
    """A beep begins at 1 s, 0.4 s into the second entry of the edit list."""
    content = (data / "awkward/two_edits.mp4").read_bytes()
    sound = wdsvid.Video(content[:8] + brand + content[12:]).audio(None)[0]
    assert 24000 + np.argmax(np.abs(sound[24000:]) > 0.2) == pytest.approx(48000, abs=240)


def test_a_wrong_clock_loses_no_sound(data, tmp_path):
    path = data / "awkward/wrong_audio_clock.avi"
    sound = packed(path, tmp_path, workers=1)[0]["video"].audio(None, mono=False)
    expected = sequential_sound(path, 44100, "stereo")[:, : sound.shape[1]]
    np.testing.assert_allclose(sound, expected, atol=1e-4)


def test_short_clips_of_he_aac_keep_their_upper_band(data):
    def upper_band(sound):
        power = np.abs(np.fft.rfft(sound * np.hanning(len(sound)))) ** 2
        return 10 * np.log10(power[len(sound) * 9 // 44 : len(sound) * 15 // 44].sum() + 1e-12)

    path = data / "awkward/he_aac.mp4"
    video, whole = wdsvid.Video(path), sequential_sound(path, 44100, "stereo")[0]
    for start in range(20, 220, 9):
        clip = video[start : start + 5].audio(None, mono=False)[0]
        expected = whole[start * 1764 : (start + 5) * 1764]
        assert upper_band(clip) == pytest.approx(upper_band(expected), abs=3)


def test_the_first_track_that_decodes_is_taken(tmp_path):
    sound = noise(1)

    def prepare(container, video):
        return [one for it in (sound // 2, sound) for one in with_pcm("mono", it)(container, video)]

    path = write_numbered(tmp_path / "v.mov", 25, prepare=prepare)
    media, box, header = path.read_bytes().rpartition(b"moov")
    path.write_bytes(media + box + header.replace(b"sowt", b"zzzz", 1))
    np.testing.assert_array_equal(wdsvid.Video(path).audio(None), sound / 32768)
