"""Whole loaders for one job: a 49x480x720 clip, its masks and a face crop, in two workers.

All take the same clips. The face comes from the clip's first frame, which is cheapest for peers.
"""

import io
import json
import tarfile
from collections.abc import Callable, Iterable
from functools import cache
from itertools import count
from pathlib import Path

import cv2
import numpy as np
import torch
import webdataset
from PIL import Image
from torch.nn.functional import interpolate
from torch.utils.data import DataLoader, get_worker_info

import wdsvid
from tools.benchmark_inputs import Source
from tools.benchmark_peers import GENERATION as CLIP
from tools.benchmark_peers import (
    crop_and_resize,
    decord_frames,
    needed_packets,
    open_torchcodec,
    torchcodec_ways,
)
from wdsvid import stages
from wdsvid.stages.faces import face_squares

FACE, CLIPS = 480, 4
Maker = Callable[[int], Iterable[dict]]  # From a number of samples, which is even.

cv2.setNumThreads(0)


class Turns:
    """Gives each worker equally costly clips: the first and the last, or the two between."""

    def __init__(self, source: Source) -> None:
        self._clips, self._turns = CLIP.spread_over(source, CLIPS), count()

    def __next__(self) -> list[int]:
        worker, turn = get_worker_info(), next(self._turns)
        if worker and worker.num_workers == 2:
            return self._clips[(worker.id, 3 - worker.id)[turn % 2]]
        return self._clips[turn % CLIPS]


def ours(source: Source, dtype: torch.dtype, **options: object) -> Maker:
    def make(samples: int) -> Iterable[dict]:
        turns = Turns(source)

        def choose(sample: dict) -> dict:
            indices = next(turns)
            return {**sample, "video": sample["video"][indices], "reference_indices": indices[:1]}

        pipeline = [
            stages.PickTrack(),
            choose,
            stages.CropFaces(FACE, tight=None),
            stages.Resize(CLIP.height, CLIP.width, crop="center"),
            stages.Decode(part="person"),
        ]
        if dtype != torch.uint8:
            pipeline += [stages.Normalize(0.5, 0.5), stages.Normalize(0, 1 / 255, keys="faces")]
        return wdsvid.Loader(
            source.shards, pipeline, epoch_size=samples, **{"num_workers": 2} | options
        )

    return make


def bare_decoding(source: Source) -> Maker:
    """The ceiling for any loader: its workers only decode the needed packets, and send nothing."""
    decode = needed_packets(source)

    def make(samples: int) -> Iterable[dict]:
        turns = Turns(source)

        def load(_: int) -> dict:
            decode(next(turns))
            return {}

        return DataLoader(range(samples), batch_size=None, num_workers=2, collate_fn=load)

    return make


def head_boxes(source: Source) -> str:
    (track,) = wdsvid.Dataset(source.shards)[0]["tracks"].values()
    return json.dumps(track["head"].boxes().tolist())


def face_of(frame: torch.Tensor, box: list[float]) -> torch.Tensor:
    x1, y1, x2, y2 = face_squares(box, frame.shape[2], frame.shape[1])[1]
    image = Image.fromarray(frame[:, y1:y2, x1:x2].permute(1, 2, 0).numpy())
    return torch.from_numpy(np.array(image.resize((FACE, FACE), Image.Resampling.LANCZOS))).permute(
        2, 0, 1
    )[None]


def research(source: Source) -> Maker:
    """Loose files, decord at full size, torch's resize, mask PNGs, and float32 in the worker."""
    boxes = head_boxes(source)

    def covered(frames: torch.Tensor) -> torch.Tensor:
        if frames.shape[2:] != CLIP.cover(source):
            frames = interpolate(frames, CLIP.cover(source), mode="bilinear", antialias=True)
        return CLIP.middle(frames)

    def make(samples: int) -> Iterable[dict]:
        turns = Turns(source)

        def load(_: int) -> dict:
            indices = next(turns)
            frames = decord_frames(source, indices)
            masks = np.stack([np.asarray(Image.open(source.masks.format(n))) > 0 for n in indices])
            return {
                "video": (covered(frames) / 127.5).sub_(1)[None],
                "masks": (covered(torch.from_numpy(masks)[:, None].to(torch.uint8) * 255) > 127)[
                    None, :, 0
                ].to(torch.uint8),
                "faces": face_of(frames[0], json.loads(boxes)[indices[0]]).float()[None],
            }

        return DataLoader(range(samples), batch_size=None, num_workers=2, collate_fn=load)

    return make


@cache
def expert_tar(source: Source) -> Path:
    files = {"mp4": source.video.read_bytes(), "json": head_boxes(source).encode()}
    files |= {f"{n}.png": Path(source.masks.format(n)).read_bytes() for n in range(source.frames)}
    path = source.shards.with_name(f"{source.shards.name}-expert.tar")
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
        for suffix, data in files.items():
            (info := tarfile.TarInfo(f"sample.{suffix}")).size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path


def experts(source: Source) -> dict[str, Maker]:
    """webdataset, torchcodec in each of its ways, and OpenCV for the PNGs. Output is uint8."""
    tar = str(expert_tar(source))

    def mask_of(png: bytes) -> np.ndarray:
        pixels = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_UNCHANGED)
        rows = max(CLIP.height, round(CLIP.kept(source)[0] * len(pixels) / source.height))
        columns = round(rows * CLIP.width / CLIP.height)
        mask = cv2.compare(
            CLIP.middle(pixels, (rows, min(columns, pixels.shape[1]))), 0, cv2.CMP_GT
        )
        return cv2.resize(mask, (CLIP.width, CLIP.height), interpolation=cv2.INTER_AREA) >> 7

    def maker(name: str, way: Callable) -> Maker:
        def make(samples: int) -> Iterable[dict]:
            turns = Turns(source)

            def load(sample: dict) -> dict:
                indices = next(turns)
                if name.startswith("full size"):  # The face comes free.
                    frames = open_torchcodec(sample["mp4"], []).get_frames_at(indices).data
                    video, first = crop_and_resize(frames, source, CLIP), frames[0]
                else:
                    video = way(sample["mp4"], indices)
                    first = open_torchcodec(sample["mp4"], [])[indices[0]]
                if video.untyped_storage().nbytes() > video.nbytes:  # Or all of it would be sent.
                    video = torch.utils.data.default_collate([video])[0]
                return {
                    "video": video[None],
                    "masks": np.stack([mask_of(sample[f"{n}.png"]) for n in indices])[None],
                    "faces": face_of(first, json.loads(sample["json"])[indices[0]])[None],
                }

            dataset = webdataset.WebDataset([tar] * samples, shardshuffle=False).map(load)
            return DataLoader(dataset, batch_size=None, num_workers=2)

        return make

    return {name: maker(name, way) for name, way in torchcodec_ways(source, CLIP).items()}
