"""Clips of annotated frames with a few objects' masks, as SAM 2 is trained on."""

from collections.abc import Sequence

import torch

from wdsvid import stages
from wdsvid.presets._clips import Device
from wdsvid.stages.base import Transform
from wdsvid.stages.steering import steered

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def segmentation(
    *,
    num_frames: int = 8,
    max_num_objects: int = 3,
    resolution: int = 1024,
    stride: int = 1,
    category: str | Sequence[str] | None = None,
    flip_probability: float = 0.5,
    dtype: torch.dtype = torch.float32,
    device: Device = None,
) -> stages.Compose:
    """A square `video` of annotated frames, and the `masks` of objects that are in the first.

    Args:
        num_frames: Of the clip.
        max_num_objects: The most to draw. The outputs are padded to it.
        resolution: The side that frames are stretched to.
        stride: In annotated frames.
        category: Draw only objects of this category, or of one of several.
        flip_probability: That of mirroring the clip.
        dtype: Floats have ImageNet's normalisation, and `torch.uint8` has none.
        device: Pixels travel there as uint8.
    """
    pipeline: list[Transform] = [
        stages.SampleClip(num_frames, stride=stride, within="annotated"),
        stages.PickObjects(max_num_objects, category, masks=True, in_first_frame=True),
        stages.Resize(resolution, resolution, fit="stretch"),
        stages.RandomFlip(flip_probability),
        stages.Decode(),
    ]
    if device is not None:
        pipeline += [stages.ToDevice(device)]
    if dtype != torch.uint8:
        pipeline += [stages.Normalize(*_IMAGENET, dtype=dtype)]
    marks = "masks", "boxes", "object_ids", "categories", "visible", "annotated"
    pipeline += [stages.Select("video", "frame_indices", *marks)]
    return stages.Compose(steered(pipeline))
