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
    """Make a pipeline of uncropped windows or pairs of frames, in place of PV3D's reader.

    Each sample has these keys, beside `__key__` and `frame_indices`:

    - `frames` is (n, H, W, 3).
    - `frame_idx` holds the number of the window's first frame or, with `bi_frame`, of both frames.
    - `real_t`, with `bi_frame`, holds the two frames' places in the window, from 0 to 1.

    Args:
        num_frames: The longest window. None takes the whole video.
        bi_frame: Whether to keep only two frames of the window, drawn from Beta(2, 1) and
            Beta(1, 2).
        decode_lossy: Whether to decode with threads. The frames are the same.
        dtype: The type of the pixels. `torch.uint8` leaves them as they are decoded, and a
            floating-point type gives -1 to 1.
        device: Where to send the batches. Pixels travel there as uint8, and are normalised there.

    Returns:
        The stages, for a `Loader` or for webdataset's `map`.

    Examples:
        >>> pair = wdsvid.presets.frame_pairs(num_frames=16, bi_frame=True)(dataset[0])
        >>> pair["frames"].shape, pair["real_t"].shape
        (torch.Size([2, 216, 384, 3]), torch.Size([2]))
    """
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
    """Make a pipeline of frames with their own sound, in place of LatentSync's `AVReader`.

    Videos with no sound are left out. Each sample has these keys, beside `__key__` and
    `frame_indices`:

    - `frames` is (T, H, W, 3).
    - `audio` is a list of float32 (channels, samples), one for each frame, at `sample_rate`.
    - `patched` is true for each frame that packing found damaged and replaced.
    - `mel`, `face_size` and `reference` add the keys that are named below.

    Args:
        num_frames: The length of a random clip. Shorter videos are left out. None takes the whole
            video.
        stride: The step from one frame of the clip to the next. Any but 1 needs `num_frames`.
        sample_rate: The rate of the sound, in hertz. -1 keeps the file's own.
        mono: Whether to mix the channels down to one.
        width: The width to stretch frames to. -1 keeps it.
        height: The height to stretch frames to. -1 keeps it.
        num_threads: The decoder's threads. 0 means one, as a loader's workers fill the cores.
        fault_tol: Videos with more patched frames than this are left out. It is a count, a fraction
            below 1, or -1 for any number. The patching itself is done by `pack`.
        concatenate: Whether `audio` is one tensor, and not a list of chunks.
        mel: Whether to add `mel`, with 80 columns a second: (channels, 80, 52) for 16 frames at 25
            fps. It needs `sample_rate=16000` and the `audio` extra.
        face_size: In place of `width` and `height`, draw a person who has a `face`, and follow it
            with a `TrackCrop` of this size. That adds `person_id`, and `transform`, which maps the
            source to the crop.
        align: Where the face's keypoints belong in that crop, as (K, 2) from 0 to 1.
        reference: Whether to add `reference_frames` and `reference_frame_indices`: a second clip of
            the same video and person, which does not overlap the first. Videos with no room for
            both are left out.
        dtype: The type of the pixels. `torch.uint8` leaves them as they are decoded, and a
            floating-point type gives -1 to 1.
        device: Where to send the batches. Pixels travel there as uint8, and are normalised there.

    Returns:
        The stages, for a `Loader` or for webdataset's `map`.

    Examples:
        >>> preset = wdsvid.presets.audio_visual(sample_rate=24000, concatenate=True, face_size=96)
        >>> clip = preset(dataset[0])
        >>> clip["frames"].shape, clip["audio"].shape
        (torch.Size([16, 96, 96, 3]), torch.Size([1, 16000]))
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
