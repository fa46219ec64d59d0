"""Train an action classifier with DDP, and evaluate it on each validation video exactly once.

    torchrun --nproc-per-node 2 recognition_ddp.py
    torchrun --nproc-per-node 8 recognition_ddp.py --data shards
    python recognition_ddp.py

The loader finds its rank and needs no sampler. At one `--global-batch-size`, any number of
processes train on the same clips in the same order. The evaluation is kept as `predictions.csv`.

`--data` is a packed dataset whose samples have a class number as `label`, and `train` or `val` as
`meta["split"]`. `wdsvid pack my_videos -o shards` makes one of a folder that has videos such as
`train/jump/1.mp4` and `val/jump/2.mp4`.
"""

import argparse
import csv
import os
from itertools import chain, compress
from pathlib import Path
from statistics import mean

import torch
from torch import distributed, nn

import wdsvid
from wdsvid import stages

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
RANK, WORLD_SIZE = int(os.getenv("RANK", 0)), int(os.getenv("WORLD_SIZE", 1))
FRAMES, SIZE = 8, 32

TO_TENSORS = [stages.Decode(), stages.ToDevice(DEVICE), stages.Normalize(mean=0.5, std=0.5)]
# There is no RandomFlip, because a mirror turns "left" into "right".
TRAINING = [
    stages.SampleGroups(FRAMES),
    stages.RandomResizedCrop(SIZE, scale=(0.7, 1)),
    *TO_TENSORS,
]
EVALUATION = [
    stages.SampleGroups(FRAMES, offsets="fixed", clips=2),
    stages.Resize(SIZE, SIZE),
    *TO_TENSORS,
]


class Classifier(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv3d(3, 16, (3, 5, 5), stride=(1, 2, 2)),
            nn.GELU(),
            nn.Conv3d(16, 32, 3, stride=2),
            nn.AdaptiveMaxPool3d(1),
            nn.Flatten(),
            nn.Linear(32, classes),
        )

    def forward(self, video: torch.Tensor) -> torch.Tensor:
        """From (batch, clips, frames, 3, height, width) to logits, averaged over the clips."""
        logits = self.layers(video.flatten(0, 1).transpose(1, 2))
        return logits.unflatten(0, video.shape[:2]).mean(dim=1)


def train(model: nn.Module, loader: wdsvid.Loader) -> None:
    if WORLD_SIZE > 1:
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    losses = []
    for step, batch in enumerate(loader, 1):
        loss = nn.functional.cross_entropy(model(batch["video"]), batch["label"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if step % 10 == 0 and RANK == 0:
            print(f"step {step}: loss {mean(losses[-10:]):.4f}", flush=True)


@torch.no_grad()
def predict(model: nn.Module, loader: wdsvid.Loader) -> list[tuple[str, int, int]]:
    """The key, label and prediction of every sample, from all ranks."""
    rows = []
    for batch in loader:
        predictions = model(batch["video"]).argmax(dim=1).tolist()
        results = zip(batch["__key__"], batch["label"].tolist(), predictions, strict=True)
        # The last step repeats samples to keep the ranks level, and marks the repeats.
        rows += compress(results, (~batch["__padding__"]).tolist())
    rows_by_rank = [rows] * WORLD_SIZE
    if WORLD_SIZE > 1:
        distributed.all_gather_object(rows_by_rank, rows)
    return sorted(chain.from_iterable(rows_by_rank))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", help="a packed dataset; by default one is generated")
    parser.add_argument("--output", type=Path, default=Path("runs/recognition_ddp"))
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--global-batch-size", type=int, default=8)
    parser.add_argument("--workers", type=int, default=2, help="for each process")
    args = parser.parse_args()
    if args.global_batch_size % WORLD_SIZE:
        parser.error(f"give a --global-batch-size that {WORLD_SIZE} processes can share evenly.")
    return args


def main() -> None:
    args = parse_arguments()
    args.output.mkdir(parents=True, exist_ok=True)
    if DEVICE == "cuda":
        torch.cuda.set_device(int(os.getenv("LOCAL_RANK", 0)))  # What "cuda" means from now on.
    if WORLD_SIZE > 1:
        distributed.init_process_group("nccl" if DEVICE == "cuda" else "gloo")
    if args.data is None:
        from generated_data import actions, packed

        args.data = args.output / "shards"
        if RANK == 0:
            packed(actions(), args.data)
        if WORLD_SIZE > 1:
            distributed.barrier()

    training = wdsvid.Dataset(args.data, where="meta.split == 'train'")
    validation = wdsvid.Dataset(args.data, where="meta.split == 'val'")
    options = {"batch_size": args.global_batch_size // WORLD_SIZE, "num_workers": args.workers}
    samples = args.steps * args.global_batch_size  # The data is gone through as often as needed.
    training_loader = wdsvid.Loader(training, TRAINING, epoch_size=samples, **options)
    validation_loader = wdsvid.Loader(validation, EVALUATION, shuffle=False, **options)

    torch.manual_seed(0)
    model = Classifier(classes=max(training.table()["label"]) + 1).to(DEVICE)
    train(model, training_loader)
    rows = predict(model.eval(), validation_loader)
    if RANK == 0:
        torch.save(model.state_dict(), args.output / "model.pt")
        print(f"Saved the weights in {args.output}")
        with (args.output / "predictions.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("key", "label", "prediction"), *rows])
        correct = sum(label == prediction for _, label, prediction in rows)
        print(f"validation: {correct} of {len(rows)} correct")
    if WORLD_SIZE > 1:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
