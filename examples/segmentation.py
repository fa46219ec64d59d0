"""Train a model to follow several objects through a clip, given their masks in its first frame.

    python segmentation.py
    python segmentation.py --data shards

Samples are drawn as for SAM 2: a clip of annotated frames, and up to three of the objects that its
first frame shows. The model describes each object by its pixels there, and looks for them in the
later frames.

`--data` is a packed dataset whose tracks have masks, on all frames or on some. `wdsvid pack` reads
DAVIS, YouTube-VOS, YouTube-VIS and SA-V as they are published: `wdsvid pack DAVIS -o shards`.
"""

import argparse
from pathlib import Path
from statistics import mean

import torch
from torch import Tensor, nn
from torch.nn import functional

import wdsvid

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

# A preset is a list of stages, which you can print and edit.
PIPELINE = wdsvid.presets.segmentation(
    num_frames=4, max_num_objects=3, resolution=32, device=DEVICE
)


class ObjectFollower(nn.Module):
    def __init__(self, channels: int = 16) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(3, channels, 3, padding=1),
            nn.GELU(),
            nn.Conv2d(channels, channels, 3, padding=1),
        )
        self.to_query = nn.Linear(channels, channels)

    def forward(self, video: Tensor, prompts: Tensor) -> Tensor:
        """Logits for each object in each frame after the first."""
        features = self.encoder(video.flatten(0, 1)).unflatten(0, video.shape[:2])
        weights = prompts / prompts.sum(dim=(2, 3), keepdim=True).clamp(min=1)
        queries = self.to_query(torch.einsum("bchw,bnhw->bnc", features[:, 0], weights))
        return torch.einsum("btchw,bnc->btnhw", features[:, 1:], queries)


def intersection_over_union(predicted: Tensor, wanted: Tensor) -> float:
    return ((predicted & wanted).sum() / (predicted | wanted).sum().clamp(min=1)).item()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", help="a packed dataset; by default one is generated")
    parser.add_argument("--output", type=Path, default=Path("runs/segmentation"))
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--workers", type=int, default=2)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    args.output.mkdir(parents=True, exist_ok=True)
    if args.data is None:
        from generated_data import packed, tracked_objects

        args.data = packed(tracked_objects(), args.output / "shards")

    loader = wdsvid.Loader(
        args.data,
        PIPELINE,
        args.batch_size,
        epoch_size=args.steps * args.batch_size,  # The data is gone through as often as needed.
        num_workers=args.workers,
    )
    torch.manual_seed(0)
    model = ObjectFollower().to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), 5e-3)

    losses, overlaps = [], []
    for step, batch in enumerate(loader, 1):
        masks = batch["masks"].float()  # (batch, frames, objects, height, width)
        is_object = batch["object_ids"] >= 0  # The rest are padding.
        # Where nobody annotated a frame, an empty mask does not mean that the object is gone.
        is_known = batch["annotated"][:, 1:, None] & is_object[:, None]
        if not is_known.any():
            continue

        logits, wanted = model(batch["video"], masks[:, 0])[is_known], masks[:, 1:][is_known]
        loss = functional.binary_cross_entropy_with_logits(logits, wanted)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        overlaps.append(intersection_over_union(logits > 0, wanted > 0))
        if step % 10 == 0 or step == args.steps:
            recent = f"loss {mean(losses[-10:]):.4f}, IoU {mean(overlaps[-10:]):.2f}"
            print(f"step {step}: {recent}", flush=True)
    torch.save(model.state_dict(), args.output / "model.pt")
    print(f"Saved the weights in {args.output}")


if __name__ == "__main__":
    main()
