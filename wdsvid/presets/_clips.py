"""Uncropped clips, with the parameters and outputs of PV3D's and LatentSync's readers."""

import torch

from wdsvid import stages
from wdsvid.errors import UsageError
from wdsvid.stages.base import Transform

Device = str | int | torch.device | None


def frame_pairs(
    *,
    num_frames: int | None = None,
    bi_frame: bool = False,
    decode_lossy: bool = False,
    dtype: torch.dtype = torch.uint8,
    device: Device = None,
) -> stages.Compose:
    """A window of consecutive frames or, with `bi_frame`, two frames of one and their `real_t`."""
    times = {"real_t": "pair_times"} if bi_frame else {}
    return stages.Compose(
        [
            stages.SampleWindow(num_frames, pair=bi_frame),
            stages.Decode(channels_last=True, threads=0 if decode_lossy else 1),
            *_delivery(dtype, device),
            stages.Select("frame_indices", frames="video", frame_idx="anchor_indices", **times),
        ]
    )


def audio_visual(
    *,
    num_frames: int | None = 16,
    stride: int = 1,
    sample_rate: int = 44100,
    mono: bool = True,
    width: int = -1,
    height: int = -1,
    num_threads: int = 0,
    fault_tol: float = 0,
    concatenate: bool = False,
    mel: bool = False,
    dtype: torch.dtype = torch.uint8,
    device: Device = None,
) -> stages.Compose:
    """A clip's `frames`, and as `audio` each frame's own sound. -1 keeps a rate or a size."""
    if mel and sample_rate != 16000:
        raise UsageError(
            "the mel spectrogram is that of lip-sync models, which need sample_rate=16000. For "
            "another, add a MelSpectrogram stage."
        )
    pipeline: list[Transform] = [stages.MarkPatched(fault_tol)]
    if num_frames is not None or stride != 1:
        pipeline += [stages.SampleClip(num_frames, stride=stride, short="drop")]  # type: ignore[arg-type]
    if (width, height) != (-1, -1):
        size = (None if side == -1 else side for side in (height, width))
        pipeline += [stages.Resize(*size, fit="stretch")]
    rate = None if sample_rate == -1 else sample_rate
    return stages.Compose(
        [
            *pipeline,
            stages.AddAudio(rate, mono=mono, form="joined" if concatenate else "chunks"),
            # The loader's workers fill the cores, so the automatic choice is one thread.
            stages.Decode(channels_last=True, threads=num_threads or 1),
            *([stages.MelSpectrogram()] if mel else []),
            *_delivery(dtype, device),
            stages.Select(
                *("audio", "sample_rate", "frame_indices", "patched", *["mel"] * mel),
                frames="video",
            ),
        ]
    )


def _delivery(dtype: torch.dtype, device: Device) -> list[Transform]:
    moving: list[Transform] = [] if device is None else [stages.ToDevice(device)]
    return moving if dtype == torch.uint8 else [*moving, stages.Normalize(0.5, 0.5, dtype=dtype)]
