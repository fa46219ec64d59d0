"""Caching a tiny video VAE's latents, and training on them: `latents.py cache|train FOLDER`."""

import json
import os
import signal
import sys
from pathlib import Path

import torch

import wdsvid
from wdsvid import stages

BUCKETS = [
    wdsvid.Bucket(height=height, width=width, frames=5, global_batch_size=2)
    for height, width in [(32, 48), (48, 32)]
]


def pixels(bucket):
    clip, size = stages.SampleClip(bucket.frames), stages.Resize(bucket.height, bucket.width)
    return [clip, size, stages.Decode(), stages.Normalize(0.5, 0.5)]


def setup():
    from diffusers import AutoencoderKLWan

    torch.manual_seed(0)
    return AutoencoderKLWan(base_dim=4, z_dim=4, num_res_blocks=1).eval()


def encode(batch, vae):
    return {"latents": vae.encode(batch["video"].transpose(1, 2)).latent_dist.mode().bfloat16()}


def cache(shards, name="wan", **options):
    options |= {"buckets": BUCKETS, "setup": setup, "quiet": True}
    return wdsvid.compute_layer(shards, name, encode, pixels, **options)


def loader_of(shards):
    dataset = wdsvid.Dataset(shards, layers=["wan"])
    return wdsvid.Loader(
        dataset, lambda _: [stages.Load("latents")], buckets=BUCKETS, num_workers=1
    )


def train(folder):
    """One process is killed after three steps. Several resume from there."""
    is_resuming = "RANK" in os.environ
    model = torch.nn.Conv3d(4, 4, 1)
    if is_resuming:
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    loader, optimiser = loader_of(folder / "shards"), torch.optim.SGD(model.parameters(), 0.1)
    if is_resuming:
        loader.load_state_dict(json.loads((folder / "state.json").read_text()))
    for batch in loader:
        optimiser.zero_grad()
        model(batch["latents"].float()).square().mean().backward()
        optimiser.step()
        state = loader.state_dict()
        torch.save(batch["latents"].clone(), folder / f"{state['step']:02d}-{os.getenv('RANK')}.pt")
        if not is_resuming and state["step"] == 3:
            (folder / "state.json").write_text(json.dumps(state))
            os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    if sys.argv[1] == "cache":
        dataset = wdsvid.Dataset(Path(sys.argv[2], "shards"))
        assert [cache(one).samples for one in (dataset[:1], dataset)] == [1, len(dataset)]
    else:
        train(Path(sys.argv[2]))
