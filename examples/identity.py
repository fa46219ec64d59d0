"""Train a model to paint a person's face into a clip, given reference pictures of that face.

    python identity.py
    python identity.py --data shards

Each sample is a clip of one person, the masks of their face, and one to three crops of that face
from other frames. An identity-preserving video model such as ConsisID is conditioned on the same
crops, and weights its loss with the same masks.

`--data` is a packed dataset whose tracks have a part called `face`, with masks. ConsisID's training
data is one: `wdsvid pack total_train_data.txt -o shards`. Videos with no such face are left out.
"""

import argparse
from pathlib import Path
from statistics import mean

import torch
from torch import Tensor, nn

import wdsvid
from wdsvid import stages

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

PIPELINE = [
    stages.PickTrack("face", masks=True),
    stages.SampleClip(5, stride=3),
    # With faces from the clip itself, a model learns to copy their pose and light.
    stages.PickReferences(count=(1, 3), outside_clip=True),
    stages.CropFaces(32, tight=None),  # From the full-size frames, whatever is done to the clip.
    stages.Resize(32, 48, crop="subject"),
    stages.Decode(),
    stages.ToDevice(DEVICE),
    stages.Normalize(mean=0.5, std=0.5, keys=("video", "faces")),
]


class FacePainter(nn.Module):
    def __init__(self, channels: int = 16) -> None:
        super().__init__()
        self.face_encoder = nn.Sequential(
            nn.Conv2d(3, channels, 4, stride=4),
            nn.GELU(),
            nn.Flatten(),
            nn.Linear(channels * 8 * 8, channels),
        )
        self.clip_encoder = nn.Conv3d(4, channels, 3, padding=1)
        self.decoder = nn.Sequential(nn.GELU(), nn.Conv3d(channels, 3, 1))

    def forward(self, video: Tensor, masks: Tensor, faces: Tensor, is_face: Tensor) -> Tensor:
        embeddings = self.face_encoder(faces.flatten(0, 1)).unflatten(0, faces.shape[:2])
        identity = (embeddings * is_face[..., None]).sum(1) / is_face.sum(1, keepdim=True)
        features = self.clip_encoder(torch.cat([video, masks], dim=2).transpose(1, 2))
        return self.decoder(features + identity[..., None, None, None]).transpose(1, 2)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", help="a packed dataset; by default one is generated")
    parser.add_argument("--output", type=Path, default=Path("runs/identity"))
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--workers", type=int, default=2)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    args.output.mkdir(parents=True, exist_ok=True)
    if args.data is None:
        from generated_data import packed, people

        args.data = packed(people(), args.output / "shards")

    loader = wdsvid.Loader(
        args.data,
        PIPELINE,
        args.batch_size,
        epoch_size=args.steps * args.batch_size,  # The data is gone through as often as needed.
        num_workers=args.workers,
    )
    torch.manual_seed(0)
    model = FacePainter().to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3)

    losses = []
    for step, batch in enumerate(loader, 1):
        video = batch["video"]  # (batch, frames, 3, height, width)
        masks = batch["masks"][:, :, None].float()  # (batch, frames, 1, height, width)
        faces = batch["faces"]  # (batch, references, 3, 32, 32)
        is_face = batch["reference_indices"] >= 0  # The rest are padding.

        painted = model(video * (1 - masks), masks, faces, is_face)
        errors = (painted - video).abs().mean(dim=2, keepdim=True)
        loss = (errors * masks).sum() / masks.sum().clamp(min=1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if step % 10 == 0 or step == args.steps:
            print(f"step {step}: loss {mean(losses[-10:]):.4f}", flush=True)
    torch.save(model.state_dict(), args.output / "model.pt")
    print(f"Saved the weights in {args.output}")


if __name__ == "__main__":
    main()
