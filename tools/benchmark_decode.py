"""One clip on one core, against torchcodec, decord and SPDL, and against bare decoding."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import torch

import wdsvid
from tools.benchmark_inputs import Source, prepare_sources, small_video, talking_heads
from tools.benchmark_peers import (
    GENERATION,
    RECOGNITION,
    Clip,
    Contender,
    libraries,
    needed_packets,
    peers,
    reference,
    untuned_decord,
)
from tools.measuring import Report, cpu_milliseconds, psnr, take_turns
from wdsvid import stages

LOWEST_PSNR, LOWEST_PEER_PSNR = 40, 28  # Peers need only show that they cut the same picture.
LIBRARIES = ("torchcodec", "decord", "SPDL")


def ours(source: Source, clip: Clip, crop: str = "center", part: str | None = None) -> Contender:
    """Everything from the shard to tensors, the sample's tables included."""
    dataset = wdsvid.Dataset(source.shards)
    pipeline = [
        stages.Resize(clip.height, clip.width, crop=crop),
        stages.Decode(part=part, masks=bool(part)),
    ]
    if crop == "subject":
        pipeline.insert(0, stages.PickTrack())

    def read(indices: list[int]) -> torch.Tensor:
        sample = dataset[0]
        sample["video"] = sample["video"][indices]
        for stage in pipeline:
            sample = stage(sample)
        if part and not sample["masks"][0].numpy().any():
            raise RuntimeError(
                f"{source.name}: the {part} mask is empty, so its cost would not count"
            )
        return sample["video"]

    return read


def timed(contenders: dict[str, Contender], clips: list[list[int]]) -> dict[str, list[float]]:
    return take_turns({name: cpu_milliseconds(read) for name, read in contenders.items()}, clips)


def compare(source: Source, clip: Clip, rounds: int, report: Report) -> None:
    clips, rivals = clip.spread_over(source, 4), peers(source, clip)
    contenders = {"wdsvid": ours(source, clip), **rivals}
    truth = reference(source, clip, clips[-1])
    quality = {name: psnr(read(clips[-1]), truth) for name, read in contenders.items()}
    for name, decibels in quality.items():
        if decibels < (LOWEST_PSNR if name == "wdsvid" else LOWEST_PEER_PSNR):
            raise RuntimeError(f"{source.name}: {name} gives another picture ({decibels:.1f} dB)")

    heats = timed(rivals, clips[1:3])
    best = {
        library: min(
            (name for name in rivals if name.startswith(library)), key=lambda n: sum(heats[n])
        )
        for library in LIBRARIES
    }
    finalists = {
        "wdsvid": contenders["wdsvid"],
        **{one: rivals[name] for one, name in best.items()},
    }
    finalists["decord, untuned"] = untuned_decord(source, clip)
    times = timed(finalists | {"needed packets": needed_packets(source)}, clips * rounds)
    remarks = {
        one: f"{min(quality[name], 99):.1f} dB; {name}"
        for one, name in {"wdsvid": "wdsvid", **best}.items()
    }
    title = f"{source.name}, {clip.frames} frames to {clip.width}x{clip.height}"
    report.section(title, "CPU ms a clip", times, remarks)
    report.ratio("torchcodec", "wdsvid", 1.5)
    report.ratio("decord", "wdsvid", 0 if clip is GENERATION else 1.5)
    report.ratio("decord, untuned", "wdsvid")
    report.ratio("SPDL", "wdsvid")
    report.ratio("torchcodec", "needed packets")
    report.ratio("decord", "needed packets")
    report.ratio("wdsvid", "needed packets", highest=1.3 if clip is GENERATION else np.inf)


def masks(source: Source, rounds: int, report: Report) -> None:
    """A centre crop would cut the face out, and empty masks cost nothing."""
    parts = {"no masks": None, "face masks": "face", "person masks": "person"}
    contenders = {name: ours(source, GENERATION, "subject", part) for name, part in parts.items()}
    report.section(
        f"{source.name}, masks",
        "CPU ms a clip",
        timed(contenders, GENERATION.spread_over(source, 4) * rounds),
    )
    report.ratio("face masks", "no masks", highest=1.05)
    report.ratio("person masks", "no masks", highest=1.05)


def audio_visual(source: Source, rounds: int, report: Report) -> None:
    """Each clip is of a newly opened video, as in a dataset that is shuffled."""
    tuned = source.shards.with_name(f"{source.shards.name}-transcoded")
    if not (tuned / "wdsvid.json").exists():
        wdsvid.pack(source.shards, tuned, transcode=True, quiet=True)
    untouched, decord = wdsvid.Dataset(source.shards), libraries()[1]
    pipeline = wdsvid.presets.audio_visual(num_frames=None, sample_rate=16000)

    def with_wdsvid(indices: list[int], dataset: wdsvid.Dataset = untouched) -> tuple:
        sample = dataset[0]
        sample["video"] = sample["video"][indices]
        for stage in pipeline:
            sample = stage(sample)
        return sample["audio"], sample["frames"]

    def with_decord(indices: list[int]) -> tuple:
        with decord.bridge.use_torch():
            return decord.AVReader(str(source.video), sample_rate=16000, num_threads=1).get_batch(
                indices
            )

    clips = Clip(16, 1, 0, 0).spread_over(source, 4 if source.height > 256 else 8)
    (sound, frames), (their_sound, their_frames) = with_wdsvid(clips[1]), with_decord(clips[1])
    a, b = torch.cat(sound, 1)[0], torch.cat(list(their_sound), 1)[0]
    if psnr(frames, their_frames) < LOWEST_PEER_PSNR or abs(len(a) - len(b)) > 32:
        raise RuntimeError(f"{source.name}: AVReader gives another clip")
    contenders = {"wdsvid": with_wdsvid, "AVReader": with_decord}
    contenders["wdsvid, transcoded"] = partial(with_wdsvid, dataset=wdsvid.Dataset(tuned))
    times = timed(contenders | {"needed packets": needed_packets(source)}, clips * rounds)
    report.section(f"{source.name}, 16 frames with sound", "CPU ms a clip", times)
    report.ratio("AVReader", "wdsvid")
    report.ratio("AVReader", "wdsvid, transcoded", 3)
    report.ratio("AVReader", "needed packets")


def run(data: Path, work: Path, rounds: int, report: Report) -> None:
    sources, heads = prepare_sources(data, work), talking_heads(data, work)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    for source in sources:
        compare(source, GENERATION, rounds, report)
        masks(source, rounds, report)
    for source in [small_video(data, work), *sources]:
        compare(source, RECOGNITION, rounds, report)
    for source in heads:
        audio_visual(source, rounds, report)
