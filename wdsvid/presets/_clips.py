"""Plain clips, with the parameters and outputs of PV3D's and LatentSync's readers."""

import torch
from numpy.typing import ArrayLike

from wdsvid import stages
from wdsvid.errors import UsageError
from wdsvid.stages.base import Transform
from wdsvid.stages.steering import steered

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
    face_size: int | tuple[int, int] | None = None,
    align: ArrayLike | None = None,
    reference: bool = False,
    dtype: torch.dtype = torch.uint8,
    device: Device = None,
) -> stages.Compose:
    """A clip's `frames`, and as `audio` each frame's own sound. -1 keeps a rate or a size.

    `face_size` crops one person's face, and `align` turns it as in `TrackCrop`. `reference` adds
    `reference_frames`, a second clip that does not overlap the first.
    """
    if (face_size is None and align is not None) or (face_size and (width, height) != (-1, -1)):
        raise UsageError("give a face crop's size as face_size, with no width or height.")
    if reference and num_frames is None:
        raise UsageError("the whole video leaves no room for a reference. Give num_frames.")
    if mel and sample_rate != 16000:
        raise UsageError(
            "the mel spectrogram is that of lip-sync models, which need sample_rate=16000. For "
            "another, add a MelSpectrogram stage."
        )
    pipeline: list[Transform] = [stages.MarkPatched(fault_tol)]
    keys, pixels = ["audio", "sample_rate", "frame_indices", "patched"], {"frames": "video"}
    if has_face := face_size is not None:
        pipeline += [stages.PickTrack("face")]
    if num_frames is not None or stride != 1:
        clips = 2 if reference else None
        pipeline += [stages.SampleClip(num_frames, stride=stride, clips=clips, overlap=not clips)]  # type: ignore[arg-type]
    if face_size is not None:
        pipeline += [stages.TrackCrop(face_size, align=align)]
        keys += ["transform", "person_id"]
    if (width, height) != (-1, -1):
        size = (None if side == -1 else side for side in (height, width))
        pipeline += [stages.Resize(*size, fit="stretch")]
    if reference:
        pipeline += [stages.SplitClips("reference")]
        keys, pixels["reference_frames"] = [*keys, "reference_frame_indices"], "reference"
    rate = None if sample_rate == -1 else sample_rate
    pipeline = [
        *pipeline,
        stages.AddAudio(rate, mono=mono, form="joined" if concatenate else "chunks"),
        # The loader's workers fill the cores, so the automatic choice is one thread.
        stages.Decode(
            masks=not has_face, transform=has_face, channels_last=True, threads=num_threads or 1
        ),
        *([stages.MelSpectrogram()] if mel else []),
        *_delivery(dtype, device, tuple(pixels.values())),
        stages.Select(*keys, *["mel"] * mel, **pixels),
    ]
    return stages.Compose(steered(pipeline))


def _delivery(
    dtype: torch.dtype, device: Device, keys: tuple[str, ...] = ("video",)
) -> list[Transform]:
    moving: list[Transform] = [] if device is None else [stages.ToDevice(device)]
    if dtype == torch.uint8:
        return moving
    return [*moving, stages.Normalize(0.5, 0.5, dtype=dtype, keys=keys)]
