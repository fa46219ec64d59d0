"""Action recognition from several modalities, with the parameters of AdaMML's loader."""

from collections.abc import Sequence
from math import floor
from typing import Any, Literal

import torch

from wdsvid import stages
from wdsvid.errors import UsageError, check_choice
from wdsvid.stages.base import Transform

_KEYS = {"rgb": "video", "rgbdiff": "rgbdiff", "flow": "flow", "sound": "spectrogram"}
_CONSECUTIVE = 5
_COLOUR_LEVELS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_FLOW_LEVELS = 0.5, 0.226


def recognition(
    *,
    num_groups: int = 64,
    frames_per_group: int = 1,
    num_clips: int = 1,
    modality: str | Sequence[str] = "rgb",
    dense_sampling: bool = False,
    fixed_offset: bool = True,
    is_train: bool = True,
    test_mode: bool = False,
    whole_video: bool = False,
    filter_video: int = 0,
    num_classes: int | None = None,
    audio_length: float = 1.28,
    resampling_rate: int = 24000,
    size: int = 224,
    version: Literal["v1", "v2"] = "v2",
    scale_range: Sequence[int] = (256, 320),
    disable_scaleup: bool = False,
    threed_data: bool = False,
    dtype: torch.dtype = torch.float32,
    device: str | int | torch.device | None = None,
) -> stages.Compose:
    """Make a pipeline for action recognition in several modalities, in place of AdaMML's loader.

    Each sample has `__key__`, `frame_indices`, `label`, and a dict `inputs` with a tensor for each
    modality. For I frame indices, those are:

    - `rgb` is (3I, size, size), with ImageNet's normalisation.
    - `rgbdiff` is (15I, size, size), with the same.
    - `flow` is (10I, size, size), normalised with a mean of 0.5 and a deviation of 0.226.
    - `sound` is a log spectrogram of (clips, 256, columns). The sample then also has `has_audio`.

    Args:
        num_groups: The number of groups in a clip, as in `SampleGroups`.
        frames_per_group: The frames that are drawn from each group, or in dense sampling and with
            `whole_video` the step between frames.
        num_clips: The number of clips from each video.
        modality: One or several of "rgb", "rgbdiff", "flow" and "sound". They share one draw of
            frames and of geometry. Sound needs the `audio` extra.
        dense_sampling: Whether a clip is a run of frames, and not spread over the whole video.
        fixed_offset: In evaluation, whether the frames are fixed, and not drawn.
        is_train: Whether frames, crops and flips are drawn for training. False is for evaluation.
        test_mode: Whether the label is the file's name. `filter_video` then does not apply.
        whole_video: In evaluation, whether to cut the whole video into clips.
        filter_video: Videos with fewer frames than this are left out.
        num_classes: The number of classes. Lists of labels need it, and become a float32 multi-hot.
        audio_length: The seconds of sound around the middle of each clip.
        resampling_rate: The rate of that sound, in hertz.
        size: The side of the square pictures. Evaluation scales the short side to size / 0.875, and
            crops the centre.
        version: The augmentation in training. "v2" draws the short side and crops at random, and
            "v1" is `MultiScaleCrop`. Both mirror half the time.
        scale_range: The inclusive range from which "v2" draws the short side.
        disable_scaleup: Whether evaluation scales the short side to just `size`.
        threed_data: Whether `rgb` and `rgbdiff` are (3, images, size, size).
        dtype: The type of the pixels. `torch.uint8` leaves them as they are decoded.
        device: Where to send the batches. Pixels travel there as uint8, and are normalised there.

    Returns:
        The stages, for a `Loader` or for webdataset's `map`.

    Examples:
        >>> pipeline = wdsvid.presets.recognition(num_groups=8)
        >>> batch = next(iter(wdsvid.Loader("shards", pipeline, batch_size=2)))
        >>> batch["inputs"]["rgb"].shape, batch["label"].shape
        (torch.Size([2, 24, 224, 224]), torch.Size([2]))
    """
    modalities = [modality] if isinstance(modality, str) else list(modality)
    check_choice("version", version, ("v1", "v2"))
    colour = [_KEYS[one] for one in ("rgb", "rgbdiff") if one in modalities]
    flow, has_sound = ["flow"] * ("flow" in modalities), "sound" in modalities
    method: Literal["dense", "uniform"] = "dense" if dense_sampling else "uniform"

    pipeline: list[Transform] = [
        stages.SampleGroups(
            num_groups,
            frames_per_group=frames_per_group,
            clips=num_clips,
            method="whole" if whole_video and not is_train else method,
            offsets="stratified" if is_train else "fixed" if fixed_offset else "random",
            consecutive=_CONSECUTIVE if flow or "rgbdiff" in colour else 1,
            modalities=modalities,
            min_frames=1 if test_mode else filter_video,
        ),
        stages.EncodeLabel(num_classes, from_name=test_mode),
    ]
    if "rgbdiff" in colour:
        pipeline += [stages.AddRgbDiff(_CONSECUTIVE)]
    if flow:
        pipeline += [stages.AddFlow(_CONSECUTIVE, throughout=modalities[0] != "flow")]
    if has_sound:
        pipeline += [stages.AddAudioWindow(audio_length, resampling_rate)]

    if (colour or flow) and not is_train:
        short_side = size if disable_scaleup else floor(size / 0.875 + 0.5)
        pipeline += [stages.Resize(short_side=short_side), stages.CenterCrop(size, size)]
    elif (colour or flow) and version == "v1":
        pipeline += [stages.MultiScaleCrop(size), stages.RandomFlip()]
    elif colour or flow:
        sides: Any = tuple(scale_range)
        pipeline += [
            stages.Resize(short_side=sides),
            stages.RandomCrop(size, size),
            stages.RandomFlip(),
        ]
        if sides[0] < size:
            raise UsageError(
                f"a crop of {size} does not fit in scale_range {sides}. Raise the range."
            )

    pipeline += [stages.Decode(rgb="rgb" in modalities)]
    if has_sound:
        pipeline += [stages.LogSpectrogram()]
    if device is not None:
        pipeline += [stages.ToDevice(device)]
    if dtype != torch.uint8 and colour:
        pipeline += [stages.Normalize(*_COLOUR_LEVELS, dtype=dtype, keys=colour)]
    if dtype != torch.uint8 and flow:
        pipeline += [stages.Normalize(*_FLOW_LEVELS, dtype=dtype, keys=flow)]
    if threed_data and colour:
        pipeline += [stages.StackFrames(colour, channels_first=True), stages.StackFrames(flow)]
    else:
        pipeline += [stages.StackFrames(colour + flow)]
    kept = "label", "frame_indices", *["has_audio"] * has_sound
    pipeline += [stages.Select(*kept, inputs={one: _KEYS[one] for one in modalities})]
    return stages.Compose(pipeline)
