"""Identity-preserving video generation, with the parameters and outputs of ConsisID's loader."""

from typing import Literal

import torch

from wdsvid import stages
from wdsvid.stages.base import Transform
from wdsvid.stages.steering import steered

_SHORTEST_VIDEO = 49
_FACE_SIZE = 480


def identity(
    *,
    id_token: str | None = None,
    height: int = 480,
    width: int = 640,
    max_num_frames: int = 49,
    sample_stride: int = 3,
    skip_frames_start_percent: float = 0.0,
    skip_frames_end_percent: float = 1.0,
    skip_frames_start: int = 0,
    skip_frames_end: int = 0,
    text_drop_ratio: float = -1,
    miss_tolerance: int = 6,
    min_distance: int = 3,
    min_frames: int = 1,
    max_frames: int = 5,
    is_train_face: bool = False,
    is_single_face: bool = False,
    is_cross_face: bool = False,
    is_reserve_face: bool = False,
    fit: Literal["cover", "letterbox", "stretch"] = "cover",
    crop: Literal["center", "random", "subject"] | None = None,
    dtype: torch.dtype = torch.float32,
    device: str | int | torch.device | None = None,
) -> stages.Compose:
    """Clips with a prompt and, with `is_train_face`, one person's masks and face crops.

    A `dtype` of torch.uint8 leaves pixels as they are decoded. docs/presets.md lists the outputs.
    """
    if crop is None and is_train_face and fit == "cover":
        crop = "subject"
    pipeline: list[Transform] = []
    outputs = {"instance_video": "video", "instance_prompt": "caption", "video_path": "source"}
    if is_train_face:
        pipeline += [stages.PickTrack(single=is_single_face, masks=True)]
    elif crop == "subject":
        pipeline += [stages.PickTrack(parts=())]

    fraction = skip_frames_start_percent, skip_frames_end_percent
    pipeline += [
        stages.SampleClip(
            max_num_frames,
            stride=sample_stride,
            short="repeat",
            within="valid" if is_train_face else "anywhere",
            max_gap=miss_tolerance,
            skip_frames=(skip_frames_start, skip_frames_end) if fraction == (0, 1) else (0, 0),
            keep_fraction=fraction,
            min_frames=_SHORTEST_VIDEO,
        )
    ]

    faces = {}
    if is_train_face:
        count = min_frames, max_frames
        pipeline += [
            stages.PickReferences(count, min_distance=min_distance, outside_clip=is_cross_face),
            stages.CropFaces(_FACE_SIZE),
        ]
        faces = {"expand_face_imgs": "faces", "original_face_imgs": "tight_faces"}
        outputs |= {"selected_frame_index": "reference_indices", "dense_masks_tensor": "masks"}
    if is_train_face and is_reserve_face:
        pipeline += [
            stages.PickReferences(4, min_distance=3, control_first=False, output="reserve"),
            stages.CropFaces(
                _FACE_SIZE, references="reserve", expanded="reserve_faces", tight=None
            ),
        ]
        faces["reserve_face_imgs"] = "reserve_faces"

    if text_drop_ratio > 0:
        pipeline += [stages.DropCaption(min(text_drop_ratio, 1))]
    if id_token:
        pipeline += [stages.PrefixCaption(id_token)]
    pipeline += [
        stages.Resize(height, width, fit=fit, crop=crop),
        stages.Decode(masks=is_train_face),
    ]
    if device is not None:
        pipeline += [stages.ToDevice(device)]
    if dtype != torch.uint8:
        pipeline += [stages.Normalize(0.5, 0.5, dtype=dtype)]
        if faces:  # As floats, but still from 0 to 255.
            pipeline += [stages.Normalize(0, 1 / 255, dtype=dtype, keys=tuple(faces.values()))]
    pipeline += [stages.Select("frame_indices", **outputs, **faces)]
    return stages.Compose(steered(pipeline))
