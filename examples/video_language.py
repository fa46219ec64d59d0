"""Train a video-language model to answer questions, also about when something happens.

    python video_language.py
    python video_language.py --data shards

Frames are taken at two a second, so longer videos have more of them. Each becomes a token that
knows its real time, and a tiny Llama reads those before the question. Every question is a sample of
its own, but a video is stored only once, however many it has.

`--data` is a packed dataset whose samples have LLaVA's `conversations`, of which the first question
and answer are used. `wdsvid pack questions.jsonl -o shards` makes one from lines such as:

    {"video": "walk.mp4", "conversations": [{"value": "Who crosses?"}, {"value": "A girl."}]}
"""

import argparse
from pathlib import Path
from statistics import mean
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import LlamaConfig, LlamaForCausalLM

import wdsvid
from wdsvid import stages

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
END = 256  # The other tokens are the bytes of UTF-8.

PIPELINE = [
    stages.SampleFrames(fps=2, min_frames=2, max_frames=32),
    stages.Resize(32, 32, fit="letterbox"),
    stages.Decode(times=True),
    stages.ToDevice(DEVICE),
    stages.Normalize(mean=0.5, std=0.5),
]


def collate(samples: list[dict[str, Any]]) -> dict[str, Tensor]:
    """Tokenise and pad. This runs in the workers, and is the place for a model's processor."""
    rows = []
    for sample in samples:
        question, answer = (turn["value"] for turn in sample["meta"]["conversations"][:2])
        prompt, reply = [*question.encode(), END], [*answer.encode(), END]
        rows.append(
            {
                "video": sample["video"],
                "times": sample["times"].float(),
                "tokens": torch.tensor(prompt + reply),
                "is_frame": torch.ones(len(sample["video"]), dtype=torch.bool),
                "is_answer": torch.tensor([False] * len(prompt) + [True] * len(reply)),
            }
        )
    return {key: pad_sequence([row[key] for row in rows], batch_first=True) for key in rows[0]}


class VideoLanguageModel(nn.Module):
    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.frame_encoder = nn.Sequential(
            nn.Conv2d(3, width, 8, stride=8), nn.GELU(), nn.AdaptiveMaxPool2d(1), nn.Flatten()
        )
        self.register_buffer("frequencies", torch.logspace(-1.5, 0.5, width // 2))
        self.projector = nn.Sequential(
            nn.Linear(2 * width, width), nn.GELU(), nn.Linear(width, width)
        )
        self.language_model = LlamaForCausalLM(
            LlamaConfig(
                vocab_size=END + 1,
                hidden_size=width,
                intermediate_size=2 * width,
                num_hidden_layers=2,
                num_attention_heads=4,
            )
        )

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        """The logits of each text token, given the frames and the text before it."""
        video, tokens = batch["video"], batch["tokens"]
        pictures = self.frame_encoder(video.flatten(0, 1)).unflatten(0, video.shape[:2])
        angles = batch["times"][..., None] * self.frequencies
        frames = self.projector(torch.cat([pictures, angles.sin(), angles.cos()], dim=-1))
        text = self.language_model.get_input_embeddings()(tokens)
        # The text's padding comes last, where causal attention hides it anyway.
        mask = torch.cat([batch["is_frame"], torch.ones_like(tokens)], dim=1)
        logits = self.language_model(
            inputs_embeds=torch.cat([frames, text], dim=1),
            attention_mask=mask,
            position_ids=mask.cumsum(dim=1) - 1,
        ).logits
        return logits[:, -tokens.shape[1] - 1 : -1]


@torch.no_grad()
def count_exact_answers(model: VideoLanguageModel, loader: wdsvid.Loader) -> int:
    count = 0
    for batch in loader:
        is_wrong = (model(batch).argmax(dim=-1) != batch["tokens"]) & batch["is_answer"]
        count += int((~is_wrong.any(dim=1)).sum())
    return count


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", help="a packed dataset; by default one is generated")
    parser.add_argument("--output", type=Path, default=Path("runs/video_language"))
    parser.add_argument("--steps", type=int, default=180)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--workers", type=int, default=2)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    args.output.mkdir(parents=True, exist_ok=True)
    if args.data is None:
        from generated_data import packed, questions_about_videos

        args.data = packed(questions_about_videos(), args.output / "shards")

    # All questions about a video fall on one side, so no held-out video has been trained on.
    training, held_out = wdsvid.Dataset(args.data).split(0.2)
    options = {"batch_size": args.batch_size, "collate_fn": collate, "num_workers": args.workers}
    loader = wdsvid.Loader(training, PIPELINE, epoch_size=args.steps * args.batch_size, **options)
    torch.manual_seed(0)
    model = VideoLanguageModel().to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3)

    losses = []
    for step, batch in enumerate(loader, 1):
        is_answer = batch["is_answer"]
        loss = nn.functional.cross_entropy(model(batch)[is_answer], batch["tokens"][is_answer])
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
        if step % 10 == 0 or step == args.steps:
            print(f"step {step}: loss {mean(losses[-10:]):.4f}", flush=True)
    torch.save(model.state_dict(), args.output / "model.pt")
    print(f"Saved the weights in {args.output}")

    if len(held_out):
        loader = wdsvid.Loader(held_out, PIPELINE, shuffle=False, **options)
        print(f"held out: {count_exact_answers(model.eval(), loader)} of {len(held_out)} correct")


if __name__ == "__main__":
    main()
