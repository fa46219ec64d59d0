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
    """Make a pipeline of annotated frames with a few objects' masks, as SAM 2 is trained on.

    The objects are among those that the clip's first frame shows. Videos in which no clip begins
    with an object that has a mask are left out.

    Each sample has `__key__`, `frame_indices`, and `video`, as (T, 3, resolution, resolution). It
    also has the objects' `masks`, `boxes`, `object_ids`, `categories`, `visible` and `annotated`,
    as `Decode` describes them. Where a video's objects are annotated in different frames,
    `annotated` says in which the masks are whole.

    Args:
        num_frames: The number of annotated frames in the clip.
        max_num_objects: The most objects to draw. The outputs are padded to this number.
        resolution: The side of the square that frames are stretched to.
        stride: The step from one frame to the next, counted in annotated frames.
        category: Draw only objects of this category, or of one in a list.
        flip_probability: The chance that the clip is mirrored.
        dtype: The type of the pixels. Floats have ImageNet's normalisation, and `torch.uint8` has
            none.
        device: Where to send the batches. Pixels travel there as uint8, and are normalised there.

    Returns:
        The stages, for a `Loader` or for webdataset's `map`.

    Examples:
        >>> clip = wdsvid.presets.segmentation(resolution=128)(dataset[0])
        >>> clip["video"].shape, clip["masks"].shape
        (torch.Size([8, 3, 128, 128]), torch.Size([8, 3, 128, 128]))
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
