"""The scripts of examples/, run as a user runs them."""

import ast
import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from math import isfinite
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import wdsvid
from tests import scenes
from wdsvid import stages

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[1] / "examples"
DIFFUSION = "finetune_video_diffusion.py"
ENVIRONMENT = os.environ | {
    "CUDA_VISIBLE_DEVICES": "",  # A GPU's sums are not the same from run to run.
    "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
}


def run(folder, *arguments):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=folder,
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_copy(folder, script, source, *arguments):
    """Pack `source`, and train on it for ten steps with a copy of the script alone."""
    wdsvid.pack(source, folder / "shards", workers=1, strict=True, quiet=True)
    options = "--data", "shards", "--output", "out", "--steps", 10, "--workers", 0
    printed = run(folder, shutil.copy(EXAMPLES / script, folder), *options, *arguments)
    [loss] = losses(printed)
    assert isfinite(loss) and loss > 0
    return printed


def losses(printed):
    return [float(loss) for loss in re.findall(r"^step \d+: loss ([^\s,]+)", printed, re.M)]


def score(printed):
    return tuple(map(int, re.search(r"(\d+) of (\d+) correct", printed).groups()))


def trained_transformer(output):
    return load_file(output / "transformer" / "diffusion_pytorch_model.safetensors")


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_a_script_is_listed_and_uses_only_public_names(script):
    assert f"]({script.name})" in (EXAMPLES / "README.md").read_text(encoding="utf-8")
    modules = {"wdsvid": wdsvid, "stages": stages, "wdsvid.presets": wdsvid.presets}
    for node in ast.walk(ast.parse(script.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom) and "wdsvid" in ast.unparse(node):
            assert ast.unparse(node) in ("import wdsvid", "from wdsvid import stages")
        if isinstance(node, ast.Attribute) and (module := modules.get(ast.unparse(node.value))):
            assert node.attr in module.__all__


# Given another sample's faces, sound or masks, these models stay above 0.3, 0.13 and 0.09.
@pytest.mark.parametrize(
    ("name", "limit"), [("identity", 0.15), ("lip_sync", 0.07), ("segmentation", 0.04)]
)
def test_a_model_learns_what_only_the_right_annotations_tell(tmp_path, name, limit):
    first, *_, last = losses(run(tmp_path, EXAMPLES / f"{name}.py"))
    assert first > limit > last
    assert torch.load(tmp_path / "runs" / name / "model.pt")


def test_questions_are_answered_about_videos_that_were_held_out(tmp_path):
    printed = run(tmp_path, EXAMPLES / "video_language.py")
    assert losses(printed)[0] > 1 and losses(printed)[-1] < 0.05
    correct, asked = score(printed)
    assert asked >= 20 and correct >= 0.9 * asked  # A guess is right one time in three.


def test_under_torchrun_each_validation_video_counts_once(tmp_path):
    script = EXAMPLES / "recognition_ddp.py"
    printed = run(tmp_path, Path(__file__).with_name("torchrun.py"), "--nproc-per-node=2", script)
    assert len(losses(printed)) == 6 and losses(printed)[0] > 1 and losses(printed)[-1] < 0.3

    output = tmp_path / "runs" / "recognition_ddp"
    samples = [one for one in wdsvid.Dataset(output / "shards") if one["meta"]["split"] == "val"]
    assert len(samples) % 2  # One rank has to be padded.
    with (output / "predictions.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    wanted = sorted((one["__key__"], one["label"]) for one in samples)
    assert [(row["key"], int(row["label"])) for row in rows] == wanted
    correct = sum(row["label"] == row["prediction"] for row in rows)
    assert score(printed) == (correct, len(samples)) and correct >= 0.8 * len(samples)


@pytest.fixture(scope="module")
def finetuned(tmp_path_factory):
    """The output of an uninterrupted run, and what it printed."""
    folder = tmp_path_factory.mktemp("finetuned")
    return folder / "runs" / Path(DIFFUSION).stem, run(folder, EXAMPLES / DIFFUSION)


def test_a_run_on_other_data_leaves_the_first_runs_folder_alone(finetuned):
    output, before = finetuned[0], (finetuned[0] / "checkpoint.pt").read_bytes()
    printed = run(
        output.parents[1], EXAMPLES / DIFFUSION, "--data", output / "shards", "--steps", 3
    )
    assert len(losses(printed)) == 1 and "Resuming" not in printed
    assert (output / "checkpoint.pt").read_bytes() == before


def test_the_diffusion_loss_falls(finetuned):
    first, *_, last = losses(finetuned[1])
    assert first > 1 and last < 0.6  # Predicting no noise at all costs 1.


def test_latents_are_cached_in_buckets_at_16_fps(finetuned):
    output = finetuned[0]
    dataset = wdsvid.Dataset(output / "shards", layers=[output / "latents"])
    shapes, rates = set(), set()
    for batch in wdsvid.Loader(dataset, [stages.Load("latents")], shuffle=False):
        video, indices = dataset[batch["__key__"][0]]["video"], batch["frame_indices"][0].numpy()
        seconds = (indices - indices[0]) / video.fps
        assert np.abs(seconds - np.arange(len(indices)) / 16).max() <= 0.501 / video.fps
        size = (4, 6) if video.width > video.height else (6, 4)
        assert batch["latents"].shape[2:] == ((len(indices) + 3) // 4, *size)
        shapes.add((len(indices), size))
        rates |= {round(video.fps)} if len(video) > 1 else set()
    assert shapes == {(frames, size) for frames in (1, 5, 9) for size in [(4, 6), (6, 4)]}
    assert rates == {24, 30, 60}


def test_a_killed_run_resumes_to_the_same_weights(tmp_path, finetuned):
    # Seven steps apart, checkpoints fall inside the epochs.
    arguments = [EXAMPLES / DIFFUSION, "--output", tmp_path, "--checkpoint-every", "7"]
    options = {"env": ENVIRONMENT, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, *arguments], **options) as process:
        for line in process.stdout:
            if line.startswith("step 30:"):
                process.kill()
    assert process.returncode == -signal.SIGKILL

    printed = run(tmp_path, *arguments)
    assert 28 <= int(re.search(r"Resuming after step (\d+)", printed)[1]) < 100
    resumed, uninterrupted = trained_transformer(tmp_path), trained_transformer(finetuned[0])
    torch.testing.assert_close(resumed, uninterrupted, rtol=0, atol=0)


def test_a_saved_wan_is_finetuned_on_own_data_and_then_generates(tmp_path, finetuned, monkeypatch):
    for name in ("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.setenv(name, "1")
    from diffusers import AutoencoderKLWan, WanPipeline, WanTransformer3DModel

    # Unlike the script's own model, this has the real one's 16 channels and their statistics.
    torch.manual_seed(1)
    sizes = {"num_attention_heads": 1, "attention_head_dim": 24, "ffn_dim": 16, "num_layers": 1}
    wan = WanPipeline.from_pretrained(
        finetuned[0] / "tiny_wan",
        vae=AutoencoderKLWan(base_dim=4, num_res_blocks=1),
        transformer=WanTransformer3DModel(text_dim=16, **sizes),
    )
    wan.save_pretrained(tmp_path / "wan")
    videos = tmp_path / "videos"
    scenes.write_numbered(videos / "walk.mp4", 20)
    (videos / "walk.txt").write_text("Somebody walks.")
    scenes.write_numbered(videos / "uncaptioned.mp4", 20)
    Image.new("RGB", (32, 32), (255, 0, 0)).save(videos / "photo.png")
    (videos / "photo.txt").write_text("Red.")

    shape = "--height", 16, "--width", 48, "--frames", 5
    run_copy(tmp_path, DIFFUSION, videos, "--model", "wan", *shape)

    before, after = wan.transformer.state_dict(), trained_transformer(tmp_path / "out")
    change = max((after[name] - before[name]).abs().max() for name in before)
    assert 0 < change < 1e-3  # Ten steps from those weights, at the rate for a real model.

    layers = [tmp_path / "out" / name for name in ("latents", "text")]
    dataset = wdsvid.Dataset(tmp_path / "shards", layers=layers, where="has('latents')")
    assert sorted(one["source"] for one in dataset) == ["photo.png", "walk.mp4"]
    cached = {
        name: torch.tensor(np.asarray(one)) for name, one in dataset["photo.png"]["fields"].items()
    }
    with torch.no_grad():
        red = torch.tensor([1.0, -1, -1]).view(1, 3, 1, 1, 1).expand(1, 3, 1, 32, 32)
        latents = wan.vae.encode(red).latent_dist.mode()[0]
        text = wan.encode_prompt("Red.")[0][0, : len("Red.") + 1]  # Its bytes, and the end.
    mean, std = (torch.tensor(wan.vae.config[f"latents_{one}"]) for one in ("mean", "std"))
    restored = cached["latents"].movedim(0, -1) * std + mean  # As the pipeline does to decode.
    torch.testing.assert_close(restored, latents.movedim(0, -1), rtol=0, atol=0.02)
    torch.testing.assert_close(cached["text"], text, rtol=0, atol=0.1)

    transformer = WanTransformer3DModel.from_pretrained(tmp_path / "out", subfolder="transformer")
    tuned = WanPipeline.from_pretrained(tmp_path / "wan", transformer=transformer)
    frames = tuned("Red.", height=16, width=48, num_frames=5, num_inference_steps=2).frames
    assert frames.shape == (1, 5, 16, 48, 3) and np.isfinite(frames).all()


def test_identity_trains_on_own_data(tmp_path, people):
    run_copy(tmp_path, "identity.py", people / "set", "--batch-size", 2)


def test_identity_trains_on_the_real_consisid_data(tmp_path, data):
    source = data / "consisid" / "total_train_data.txt"
    run_copy(tmp_path, "identity.py", source, "--batch-size", 1)


def test_lip_sync_trains_on_own_data(tmp_path):
    videos, points = tmp_path / "videos", [[30, 14], [50, 14], [40, 24], [33, 35], [47, 35]]
    scenes.write_numbered(videos / "talk.mp4", 30)
    scenes.write_wav(videos / "talk.wav", 9000 * np.sin(np.arange(60000) / 9), 44100)
    track = {"id": 0, "part": "face", "keypoints": dict.fromkeys(range(30), points)}
    (videos / "talk.json").write_text(json.dumps({"tracks": [track]}))
    run_copy(tmp_path, "lip_sync.py", videos)


def test_video_language_trains_on_own_data(tmp_path):
    lines = []
    for number in range(8):
        scenes.write_numbered(tmp_path / f"{number}.mp4", 1 + 12 * number)
        for question in ("Who crosses?", "Où est-elle ?"):
            turns = [{"value": question}, {"value": "A girl."}]
            lines.append(json.dumps({"video": f"{number}.mp4", "conversations": turns}))
    (tmp_path / "questions.jsonl").write_text("\n".join(lines))
    run_copy(tmp_path, "video_language.py", tmp_path / "questions.jsonl")


def test_segmentation_trains_on_own_data(tmp_path):
    davis = tmp_path / "DAVIS"
    scenes.write_images(davis / "JPEGImages" / "walk", scenes.numbered_jpegs(6), first=0)
    (davis / "Annotations" / "walk").mkdir(parents=True)
    for frame in range(6):
        objects = np.zeros((48, 80), np.uint8)
        objects[5:20, frame : frame + 20], objects[25:45, 40:70] = 1, 2
        Image.fromarray(objects).save(davis / "Annotations" / "walk" / f"{frame:05d}.png")
    run_copy(tmp_path, "segmentation.py", davis)


def test_recognition_trains_on_own_data_without_torchrun(tmp_path):
    for name in ("train/jump/1", "train/run/2", "train/sit/3", "val/jump/4", "val/sit/5"):
        scenes.write_numbered(tmp_path / "videos" / f"{name}.mp4", 12)
    printed = run_copy(tmp_path, "recognition_ddp.py", tmp_path / "videos")
    assert score(printed)[1] == 2
