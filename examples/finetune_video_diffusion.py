"""Fine-tune Wan, a text-to-video diffusion model, on captioned videos and stills.

    python finetune_video_diffusion.py
    python finetune_video_diffusion.py --data shards --model Wan-AI/Wan2.1-T2V-1.3B-Diffusers

The VAE and the text encoder see each sample once, and their outputs are kept as layers in
`--output`. The transformer then trains on those alone. If a run is stopped, the same command
continues it from its last checkpoint. The result is a folder for `from_pretrained`:

    transformer = WanTransformer3DModel.from_pretrained(output, subfolder="transformer")
    pipeline = WanPipeline.from_pretrained(model, transformer=transformer)

`--data` is a packed dataset of videos, stills or both, with captions and of any size and frame
rate. `wdsvid pack my_videos -o shards` makes one of a folder that has `walk.txt` beside `walk.mp4`.

`--model` is the folder or name of a Wan 2.1 text-to-video model in diffusers' layout. The default
is a tiny one with random weights. Only such tiny models have been run, and only on a CPU.
"""

import argparse
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from statistics import mean
from typing import Any

import torch
from diffusers import AutoencoderKLWan, UniPCMultistepScheduler, WanPipeline, WanTransformer3DModel
from torch.nn import functional
from transformers import ByT5Tokenizer, UMT5Config, UMT5EncoderModel

import wdsvid
from wdsvid import stages

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FPS, TEXT_TOKENS, FLOW_SHIFT = 16, 512, 3.0  # Wan's own, at 480p.
TINY = {"height": 32, "width": 48, "frames": 9, "batch_size": 4, "learning_rate": 3e-3}
REAL = {"height": 480, "width": 832, "frames": 81, "batch_size": 1, "learning_rate": 1e-5}


def make_buckets(height: int, width: int, frames: int, batch_size: int) -> list[wdsvid.Bucket]:
    """Landscape, portrait and square, each for whole clips, shorter ones and stills."""
    side = round((height * width) ** 0.5 / 16) * 16
    shorter = (frames - 1) // 8 * 4 + 1  # The VAE takes 4n + 1 frames.
    return [
        wdsvid.Bucket(
            height=bucket_height,
            width=bucket_width,
            frames=length,
            global_batch_size=batch_size,
            where="is_image" if length == 1 else None,
        )
        for bucket_height, bucket_width in sorted({(height, width), (width, height), (side, side)})
        for length in sorted({frames, shorter, 1})
    ]


def pixels(bucket: wdsvid.Bucket) -> list[stages.Stage]:
    return [
        # Frames are chosen by their times, so motion has its true speed at any source rate.
        stages.SampleClip(bucket.frames, fps=FPS),
        stages.Resize(bucket.height, bucket.width),
        stages.Decode(),
        stages.ToDevice(DEVICE),
        stages.Normalize(mean=0.5, std=0.5),
    ]


def load_vae(model: str) -> AutoencoderKLWan:
    return AutoencoderKLWan.from_pretrained(model, subfolder="vae").to(DEVICE)


def encode_pixels(batch: dict[str, Any], vae: AutoencoderKLWan) -> dict[str, Any]:
    latents = vae.encode(batch["video"].transpose(1, 2)).latent_dist.mode()
    centre = latents.new_tensor(vae.config.latents_mean).view(-1, 1, 1, 1)
    spread = latents.new_tensor(vae.config.latents_std).view(-1, 1, 1, 1)
    return {"latents": ((latents - centre) / spread).bfloat16()}


def load_text_encoder(model: str) -> WanPipeline:
    pipeline = WanPipeline.from_pretrained(model, vae=None, transformer=None, dtype=torch.bfloat16)
    return pipeline.to(DEVICE)


def encode_captions(batch: dict[str, Any], pipeline: WanPipeline) -> dict[str, Any]:
    embeddings, _ = pipeline.encode_prompt(
        batch["caption"], do_classifier_free_guidance=False, max_sequence_length=TEXT_TOKENS
    )
    # Most rows are padding, all zero, and would take megabytes for each sample.
    return {"text": [rows[rows.any(dim=1)] for rows in embeddings]}


def cache(args: argparse.Namespace, buckets: list[wdsvid.Bucket]) -> wdsvid.Dataset:
    """Encode what no earlier run has, and open the dataset with both layers."""
    latents, text = args.output / "latents", args.output / "text"
    dataset = wdsvid.Dataset(args.data, where="has_caption")
    compute = partial(wdsvid.compute_layer, dataset, batch_size=args.batch_size, version=args.model)
    vae, text_encoder = partial(load_vae, args.model), partial(load_text_encoder, args.model)
    compute(latents, encode_pixels, pixels, buckets=buckets, setup=vae, num_workers=args.workers)
    compute(text, encode_captions, [], setup=text_encoder)
    return wdsvid.Dataset(args.data, layers=[latents, text])


def flow_matching_loss(
    transformer: WanTransformer3DModel, batch: dict[str, Any], generator: torch.Generator
) -> torch.Tensor:
    latents = batch["latents"].float()
    text = [functional.pad(rows, (0, 0, 0, TEXT_TOKENS - len(rows))) for rows in batch["text"]]
    noise = torch.randn(latents.shape, generator=generator, device=DEVICE)
    level = torch.rand(len(latents), generator=generator, device=DEVICE)
    level = FLOW_SHIFT * level / (1 + (FLOW_SHIFT - 1) * level)
    noisy = torch.lerp(latents, noise, level.view(-1, 1, 1, 1, 1))
    with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
        velocity = transformer(noisy, 1000 * level, torch.stack(text).float()).sample
    return functional.mse_loss(velocity.float(), noise - latents)


def train(args: argparse.Namespace, loader: wdsvid.Loader) -> None:
    transformer = WanTransformer3DModel.from_pretrained(args.model, subfolder="transformer")
    transformer.to(DEVICE).train().enable_gradient_checkpointing()
    optimizer = torch.optim.AdamW(transformer.parameters(), args.learning_rate)
    generator = torch.Generator(DEVICE).manual_seed(0)

    parts = {"transformer": transformer, "optimizer": optimizer, "loader": loader}
    checkpoint, steps_done, losses = args.output / "checkpoint.pt", 0, []
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location="cpu")
        for name, part in parts.items():
            part.load_state_dict(state.pop(name))
        generator.set_state(state["generator"])
        steps_done = state["step"]
        print(f"Resuming after step {steps_done}")

    epochs = chain.from_iterable(repeat(loader))  # Each pass over a loader is its next epoch.
    for step, batch in zip(range(steps_done + 1, args.steps + 1), epochs, strict=False):
        loss = flow_matching_loss(transformer, batch, generator)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(transformer.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
        if step % 10 == 0 or step == args.steps:
            print(f"step {step}: loss {mean(losses[-10:]):.4f}", flush=True)
        if step % args.checkpoint_every == 0 or step == args.steps:
            state = {name: part.state_dict() for name, part in parts.items()}
            unfinished = checkpoint.with_suffix(".partial")  # A kill must not spoil the last one.
            torch.save(state | {"generator": generator.get_state(), "step": step}, unfinished)
            unfinished.replace(checkpoint)
    transformer.save_pretrained(args.output / "transformer")
    print(f"Saved the weights in {args.output}")


def save_tiny_wan(folder: Path) -> str:
    """Wan's architecture and layout, with random weights."""
    torch.manual_seed(0)
    text = UMT5Config(vocab_size=384, d_model=16, d_kv=8, d_ff=32, num_layers=1, num_heads=1)
    WanPipeline(
        tokenizer=ByT5Tokenizer(),
        text_encoder=UMT5EncoderModel(text),
        vae=AutoencoderKLWan(
            base_dim=4, z_dim=4, num_res_blocks=1, latents_mean=[0] * 4, latents_std=[0.2] * 4
        ),
        transformer=WanTransformer3DModel(
            num_attention_heads=2,
            attention_head_dim=16,
            in_channels=4,
            out_channels=4,
            text_dim=16,
            ffn_dim=64,
            num_layers=2,
        ),
        scheduler=UniPCMultistepScheduler(
            prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=FLOW_SHIFT
        ),
    ).save_pretrained(folder)
    return str(folder.resolve())


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", help="a packed dataset; by default one is generated")
    parser.add_argument("--model", help="a folder or name; by default a tiny model is made")
    parser.add_argument(
        "--output", type=Path, help="by default, one in runs/ for the data and model"
    )
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--checkpoint-every", type=int, default=50)
    parser.add_argument("--workers", type=int, default=2)
    for name, value in TINY.items():
        defaults = f"by default {value}, or {REAL[name]} with --model"
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(value), help=defaults)
    parser.set_defaults(**(REAL if parser.parse_args().model else TINY))
    args = parser.parse_args()
    if args.height % 16 or args.width % 16 or args.frames % 4 != 1:
        parser.error("Wan needs sides that are multiples of 16, and 4n + 1 frames.")
    # The caches and the checkpoint belong to one dataset and one model.
    names = [Path(given).name for given in (args.data, args.model) if given]
    args.output = args.output or Path("runs", "-".join(["finetune_video_diffusion", *names]))
    return args


def main() -> None:
    args = parse_arguments()
    if args.data is None:
        from generated_data import captioned_videos_and_stills, packed

        args.data = packed(captioned_videos_and_stills(), args.output / "shards")
    args.model = args.model or save_tiny_wan(args.output / "tiny_wan")

    buckets = make_buckets(args.height, args.width, args.frames, args.batch_size)
    dataset = cache(args, buckets)
    pipeline = [stages.Load("latents", "text"), stages.ToDevice(DEVICE)]
    loader = wdsvid.Loader(dataset, lambda bucket: pipeline, buckets=buckets)
    train(args, loader)


if __name__ == "__main__":
    main()
