"""How much sound a clip has, and its mel spectrogram."""

import librosa
import numpy as np
import pytest
import scipy.signal
import torch

import wdsvid
from tests.helpers import packed, run
from tests.scenes import numbered_jpegs, write_images, write_wav
from wdsvid import stages

SOUND = np.random.default_rng(0).integers(-3000, 3000, (48_000, 2))
NO_PIXELS = stages.Decode(rgb=False)


@pytest.fixture(scope="module", params=[24, 25, 30])
def dataset(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    write_images(folder / "frames", numbered_jpegs(3 * request.param, (32, 16)))
    record = {"video": folder / "frames", "audio": write_wav(folder / "a.wav", SOUND, 16000)}
    return packed([record], folder / "shards", source_fps=request.param)


def first_sample(dataset, frame):
    return -(-int(frame) * 16000 // round(dataset[0]["video"].fps))


def decibels(sound):
    options = {"n_fft": 800, "hop_length": 200, "n_mels": 80, "fmin": 55, "fmax": 7600, "power": 1}
    emphasised = scipy.signal.lfilter([1, -0.97], [1], sound.T / 32768)
    mel = librosa.feature.melspectrogram(y=emphasised, sr=16000, **options)
    return 20 * np.log10(np.maximum(1e-5, mel))


@pytest.mark.parametrize("form", ["unbroken", "chunks", "joined"])
def test_a_clip_by_fps_has_its_own_length_of_sound_and_of_mel(dataset, form):
    pipeline = [
        stages.SampleClip(16, fps=25, clips=2),
        stages.AddAudio(mono=False, form=form),
        NO_PIXELS,
        stages.ToDevice("cpu"),
        stages.MelSpectrogram(normalize=False),
    ]
    (batch,) = wdsvid.Loader(dataset, pipeline)
    assert [name for name in batch if name.startswith("__")] == ["__key__"]
    for frames, audio, mel in zip(
        *(batch[name][0] for name in ("frame_indices", "audio", "mel")), strict=True
    ):
        first = first_sample(dataset, frames[0])
        if form == "chunks":
            assert [one.shape for one in audio] == [(2, 640)] * 16
            audio = torch.cat(audio, 1)
        np.testing.assert_array_equal(audio.T * 32768, SOUND[first : first + 10240])
        around = np.pad(SOUND, [(1000, 1000), (0, 0)])[first:]
        np.testing.assert_allclose(mel, decibels(around)[..., 5:57], atol=0.01)


def test_five_frames_have_16_columns(dataset):
    pipeline = [stages.SampleClip(5, fps=25), stages.AddAudio(), NO_PIXELS, stages.MelSpectrogram()]
    assert run(dataset[0], pipeline)["mel"].shape == (1, 80, 16)


def test_frames_that_were_chosen_again_have_their_own_sound(dataset):
    def halve(sample):
        return {**sample, "video": sample["video"][:8]}

    result = run(dataset[0], [stages.SampleClip(16, fps=12), halve, stages.AddAudio(), NO_PIXELS])
    first, last = result["frame_indices"][[0, -1]]
    assert result["audio"].shape[1] == first_sample(dataset, last + 1) - first_sample(
        dataset, first
    )


def test_sound_that_a_stage_changed_or_that_has_no_context_is_heard_alone(dataset):
    def quieten(sample):
        return {**sample, "audio": sample["audio"] / 2}

    start = [stages.SampleClip(5, fps=25, start="center"), stages.AddAudio(mono=False), NO_PIXELS]
    for between, context, columns in (([quieten], True, 16), ([], False, 17)):
        mel = stages.MelSpectrogram(normalize=False, context=context)
        result = run(dataset[0], [*start, *between, mel])
        alone = decibels(result["audio"].numpy().T * 32768)
        np.testing.assert_allclose(result["mel"][..., :14], alone[..., :14], atol=0.01)
        assert result["mel"].shape[-1] == columns
