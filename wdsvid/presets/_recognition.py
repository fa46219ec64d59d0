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
    """`inputs`, by modality and all from one draw, and `label`. docs/presets.md has the shapes."""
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
