"""Objects' masks against a loader in the manner of SAM 2's, and aligned faces against decord."""

import json
import os
import tarfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import decord
import numpy as np
import torch
from PIL import Image
from pycocotools import mask as coco
from torch.nn.functional import interpolate

import wdsvid
from tools.benchmark_decode import LOWEST_PEER_PSNR, LOWEST_PSNR, timed
from tools.benchmark_inputs import FRAMES, Source, _encode, _packed
from tools.benchmark_peers import Clip, needed_packets
from tools.measuring import Report, psnr
from wdsvid import stages

SIDE, OBJECTS, EVERY = 1024, 3, 4  # SA-V annotates every fourth frame.
MEAN, STD = torch.tensor([(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)])[..., None, None]
FACE = 256
TEMPLATE = np.array([(0.34, 0.4), (0.66, 0.4), (0.5, 0.58), (0.37, 0.75), (0.63, 0.75)])


def encoded(data: Path, work: Path, name: str, footage: str) -> tuple[Path, tuple[int, int]]:
    video = work / "objects" / f"{name}.mp4"
    if not video.exists():
        video.parent.mkdir(parents=True, exist_ok=True)
        _encode(data / "footage" / footage, video)
    opened = cv2.VideoCapture(str(video))
    sides = cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT
    return video, tuple(int(opened.get(side)) for side in sides)


def packed(name: str, video: Path, tracks: list[dict], suffix: str = "", **options) -> Source:
    shards = video.with_name(f"{video.stem}-shards{suffix}")
    if not (shards / "wdsvid.json").exists():
        records = [{"video": video, "tracks": tracks}]
        wdsvid.pack(records, shards, strict=True, quiet=True, **options)
    return _packed(name, video, video, shards, "")


def ours(source: Source, pipeline: list, every: int = 1) -> Callable[[list[int]], dict]:
    """Everything from the shard to tensors, the sample's tables included."""
    dataset = wdsvid.Dataset(source.shards)

    def read(indices: list[int]) -> dict:
        sample = dataset[0]
        sample["video"] = sample["video"][[index // every for index in indices]]
        for stage in pipeline:
            sample = stage(sample)
        return sample

    return read


def masklets(data: Path, size: tuple[int, int]) -> list[list[dict]]:
    """The first objects of the real SA-V file, stretched to `size`: by frame, then by object."""
    given = json.loads((data / "annotations/sav/sav_000001_manual.json").read_text())["masklet"]

    def stretched(rle: dict) -> dict:
        pixels = cv2.resize(coco.decode(rle), size, interpolation=cv2.INTER_NEAREST)
        made = coco.encode(np.asfortranarray(pixels))
        return {**made, "counts": made["counts"].decode()}

    return [[*map(stretched, frame[:OBJECTS])] for frame in given[: FRAMES // EVERY]]


def like_sam2(folder: Path, indices: list[int], dtype: torch.dtype) -> dict:
    """Its JSON loader, Pillow's antialiased resize for frames, and nearest pixels for masks."""
    rles = json.loads((folder / "masklets.json").read_text())
    frames, masks = [], []
    for index in indices:
        image = Image.open(folder / f"{index // EVERY:05d}.jpg").convert("RGB")
        image = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)
        pixels = torch.from_numpy(np.asarray(image)).permute(2, 0, 1)
        if dtype != torch.uint8:
            pixels = pixels.contiguous().float().div_(255).sub_(MEAN).div_(STD)
        frames.append(pixels)
        full = torch.from_numpy(coco.decode(rles[index // EVERY])).permute(2, 0, 1)
        masks.append(interpolate(full[None], (SIDE, SIDE), mode="nearest")[0])
    return {"video": torch.stack(frames), "masks": torch.stack(masks)}


def segmentation(data: Path, work: Path, rounds: int, report: Report) -> None:
    video, size = encoded(data, work, "720p", "bunny_720p_h264.mp4")
    folder, tracks = video.with_suffix(""), []
    if not (folder / "masklets.json").exists():
        folder.mkdir(exist_ok=True)
        rles, annotated = masklets(data, size), range(0, FRAMES, EVERY)
        for index, frame in enumerate(wdsvid.Video(video)[::EVERY]):
            Image.fromarray(frame).save(folder / f"{index:05d}.jpg", quality=95)
        for number in range(OBJECTS):
            masks = {n: coco.decode(rles[n // EVERY][number]) for n in annotated}
            entry = {"part": "object", "masks": masks, "annotated_frames": list(annotated)}
            tracks.append({"id": number, **entry})
        packed("", video, tracks)
        packed("", video, tracks, "-transcoded", transcode=True)
        its = [{**one, "masks": dict(enumerate(one["masks"].values()))} for one in tracks]
        packed("", folder, [{**one, "annotated_frames": [*one["masks"]]} for one in its], "-jpeg")
        (folder / "masklets.json").write_text(json.dumps(rles))
    source = packed("720p", video, tracks)
    transcoded = packed("720p", video, tracks, "-transcoded")
    jpegs = packed("720p", folder, tracks, "-jpeg")
    clips = [list(range(start, start + 8 * EVERY, EVERY)) for start in (8, 72, 136, 200)]
    for dtype in (torch.float32, torch.uint8):
        pipeline = wdsvid.presets.segmentation(flip_probability=0, dtype=dtype)
        contenders = {"wdsvid": ours(source, pipeline)}
        contenders["wdsvid, transcoded"] = ours(transcoded, pipeline)
        contenders["wdsvid, those JPEGs"] = ours(jpegs, pipeline, EVERY)
        contenders["JPEG and pycocotools"] = partial(like_sam2, folder, dtype=dtype)
        mine, *_, theirs = (read(clips[1]) for read in contenders.values())
        a, b = mine["masks"][:, mine["object_ids"].argsort()].bool(), theirs["masks"].bool()
        is_same = dtype != torch.uint8 or psnr(mine["video"], theirs["video"]) > LOWEST_PEER_PSNR
        if not is_same or (a & b).sum() < 0.95 * (a | b).sum() or not mine["visible"][0].all():
            raise RuntimeError("the loader of JPEGs gives another clip")
        floors = {"needed packets": needed_packets(source)}
        title = f"8 frames of 720p to 1024x1024 in {dtype}, with three objects"
        report.section(title, "CPU ms a clip", timed(contenders | floors, clips * rounds))
        report.ratio("JPEG and pycocotools", "wdsvid", 2)
        report.ratio("JPEG and pycocotools", "wdsvid, transcoded", 2)
        report.ratio("JPEG and pycocotools", "wdsvid, those JPEGs", 2)
        report.ratio("JPEG and pycocotools", "needed packets")


def landmarks() -> np.ndarray:
    """A face of about 650 pixels, where the talking head's is, that sways, nears and tilts."""
    phase = np.arange(FRAMES)[:, None] / 15
    factor = (650 + 30 * np.sin(phase / 2)) * np.exp(0.1j * np.sin(phase))
    points = 540 + 30 * np.cos(phase) + 700j + factor * ((TEMPLATE - 0.5) @ (1, 1j))
    return np.stack([points.real, points.imag], axis=-1)


def with_decord(source: Source, points: np.ndarray, indices: list[int], blur: bool = False):
    """As LatentSync aligns faces. Without `blur` it has no antialiasing, and so does less."""
    faces = np.empty((len(indices), FACE, FACE, 3), np.uint8)
    with decord.bridge.use_torch():  # No copy on the way out.
        frames = decord.VideoReader(str(source.video), num_threads=1).get_batch(indices).numpy()
    for index, frame, face in zip(indices, frames, faces, strict=True):
        matrix, _ = cv2.estimateAffinePartial2D(points[index] - 0.5, TEMPLATE * FACE - 0.5)
        if blur:
            sigma = np.sqrt((1 / np.linalg.det(matrix[:, :2]) - 1) / 6)
            frame = cv2.GaussianBlur(frame, (0, 0), sigma)
        cv2.warpAffine(frame, matrix, (FACE, FACE), face)
    return torch.from_numpy(faces)


def faces(data: Path, work: Path, rounds: int, report: Report) -> None:
    video, _ = encoded(data, work, "1080p", "talk_1080p_hevc.mp4")
    tracks = [{"id": 1, "part": "face", "keypoints": (points := landmarks())}]
    transcoded = packed("1080p", video, tracks, "-transcoded", transcode=True)
    with tarfile.open(transcoded.shards / "shard-000000.tar") as tar:  # decord gets that file too.
        member = next(one for one in tar if one.name.endswith(".mp4"))
        (copy := video.with_stem("transcoded")).write_bytes(tar.extractfile(member).read())
    sources = {"1080p": packed("1080p", video, tracks)}
    sources["1080p, transcoded"] = replace(transcoded, video=copy)
    pipeline = [
        stages.PickTrack("face"),
        stages.TrackCrop(FACE, align=TEMPLATE),
        stages.Decode(masks=False, channels_last=True),
    ]
    for name, source in sources.items():
        clips, theirs = (
            Clip(16, 1, 0, 0).spread_over(source, 4),
            partial(with_decord, source, points),
        )
        contenders = {"wdsvid": ours(source, pipeline), "decord and warpAffine": theirs}
        decibels = psnr(contenders["wdsvid"](clips[1])["video"], theirs(clips[1], blur=True))
        if decibels < LOWEST_PSNR:
            raise RuntimeError(f"{name}: the faces differ from full-size ones ({decibels:.1f} dB)")
        times = timed(contenders | {"needed packets": needed_packets(source)}, clips * rounds)
        title, remarks = f"16 aligned faces from {name}", {"wdsvid": f"{decibels:.1f} dB"}
        report.section(title, "CPU ms a clip", times, remarks)
        report.ratio("decord and warpAffine", "wdsvid", 1.5)
        report.ratio("decord and warpAffine", "needed packets")
        report.ratio("wdsvid", "needed packets", highest=1.35)


def run(data: Path, work: Path, rounds: int, report: Report) -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    segmentation(data, work, rounds, report)
    faces(data, work, rounds, report)
