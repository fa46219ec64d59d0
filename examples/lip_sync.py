"""Train a lip-sync model, which paints the lower half of a face to fit the sound.

    python lip_sync.py
    python lip_sync.py --data shards

As in Wav2Lip and LatentSync, the model gets a window of aligned faces with their lower halves
hidden, the mel spectrogram of just those frames, and a reference window from elsewhere in the
video. Faces are aligned as they are decoded, so no cropped copy of the dataset is needed.

`--data` is a packed dataset of videos with sound, at any frame rate, whose tracks have a part
called `face` with five keypoints: the eyes, the nose and the corners of the mouth, with the left of
the picture first. Beside `talk.mp4`, `wdsvid pack my_videos -o shards` reads them from `talk.json`:

    {"tracks": [{"id": 0, "part": "face", "keypoints": {"0": [[412, 300], [520, 296], ...], ...}}]}
"""

import argparse
from pathlib import Path
from statistics import mean

import torch
from torch import Tensor, nn
from torch.nn import functional

import wdsvid
from wdsvid import stages

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FRAMES, SIZE = 5, 32
EYES_NOSE_MOUTH = [(0.3, 0.3), (0.7, 0.3), (0.5, 0.5), (0.35, 0.72), (0.65, 0.72)]

PIPELINE = [
    stages.PickTrack("face"),
    stages.SampleClip(FRAMES, fps=25, clips=2, overlap=False),
    stages.TrackCrop(SIZE, align=EYES_NOSE_MOUTH),
    stages.SplitClips("reference"),  # After the crop, so that both windows are aligned.
    stages.AddAudio(16000),
    stages.Decode(masks=False),
    stages.MelSpectrogram(),
    stages.ToDevice(DEVICE),
    stages.Normalize(mean=0.5, std=0.5, keys=("video", "reference")),
]


class MouthPainter(nn.Module):
    def __init__(self, channels: int = 16) -> None:
        super().__init__()
        self.face_encoder = nn.Conv2d(6, channels, 4, stride=4)
        self.sound_encoder = nn.Sequential(
            nn.Conv1d(80, channels, 3, padding=1),
            nn.GELU(),
            nn.AdaptiveAvgPool1d(FRAMES),
            nn.Conv1d(channels, channels * (SIZE // 4) ** 2, 1),
        )
        self.decoder = nn.Sequential(
            nn.GELU(),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.GELU(),
            nn.ConvTranspose2d(channels, 3, 4, stride=4),
        )

    def forward(self, hidden: Tensor, reference: Tensor, mel: Tensor) -> Tensor:
        faces = self.face_encoder(torch.cat([hidden, reference], dim=2).flatten(0, 1))
        sound = self.sound_encoder(mel / 4).transpose(1, 2).reshape(faces.shape)
        return self.decoder(faces + sound).view_as(hidden)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", help="a packed dataset; by default one is generated")
    parser.add_argument("--output", type=Path, default=Path("runs/lip_sync"))
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--workers", type=int, default=2)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    args.output.mkdir(parents=True, exist_ok=True)
    if args.data is None:
        from generated_data import packed, talking_faces

        args.data = packed(talking_faces(), args.output / "shards")

    loader = wdsvid.Loader(
        args.data,
        PIPELINE,
        args.batch_size,
        epoch_size=args.steps * args.batch_size,  # The data is gone through as often as needed.
        num_workers=args.workers,
    )
    torch.manual_seed(0)
    model = MouthPainter().to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)

    losses = []
    for step, batch in enumerate(loader, 1):
        video, reference = batch["video"], batch["reference"]  # (batch, FRAMES, 3, SIZE, SIZE)
        mel = batch["mel"][:, 0]  # (batch, 80, 16), with 80 columns a second
        hidden = video.clone()
        hidden[..., SIZE // 2 :, :] = 0

        painted = model(hidden, reference, mel)
        loss = functional.mse_loss(painted[..., SIZE // 2 :, :], video[..., SIZE // 2 :, :])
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
