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
    """Make a pipeline for identity-preserving video generation, in place of ConsisID's loader.

    Videos of fewer than 49 frames are left out, and counted in the loader's `left_out`. With
    `is_train_face`, so are those in which no clip shows a suitable person with a box. Each sample
    has these keys, beside `__key__` and `frame_indices`:

    - `instance_video` is RGB of (max_num_frames, 3, height, width), from -1 to 1.
    - `instance_prompt` is the token and the caption.
    - `video_path` is the sample's `source`.

    With `is_train_face` it also has these:

    - `expand_face_imgs` and `original_face_imgs` are the expanded and the tight crops of the
      reference frames. They are (max_frames, 3, 480, 480), from 0 to 255, and padded with zeros.
    - `selected_frame_index` holds the reference frames' numbers, as int64 (max_frames), padded with
      -1.
    - `dense_masks_tensor` holds the face's masks, as uint8 (max_num_frames, height, width).
    - `reserve_face_imgs`, with `is_reserve_face`, is (4, 3, 480, 480).

    Args:
        id_token: Text to put directly before the caption.
        height: The height of the clip, in pixels.
        width: The width of the clip, in pixels.
        max_num_frames: The number of frames in the clip.
        sample_stride: The step from one frame to the next. If the clip does not fit, the stride
            narrows, and then frames repeat.
        skip_frames_start_percent: Where the part of the video to use begins, from 0 to 1.
        skip_frames_end_percent: Where that part ends. If these two leave anything out, they
            override the next two.
        skip_frames_start: How many frames to leave unused at the start.
        skip_frames_end: How many frames to leave unused at the end.
        text_drop_ratio: The probability of an empty caption. At 0 or below, none is emptied.
        miss_tolerance: With `is_train_face`, the largest step between the valid frames of one
            segment.
        min_distance: With `is_train_face`, how many frames apart the reference frames should be.
        min_frames: With `is_train_face`, the fewest reference frames to draw.
        max_frames: With `is_train_face`, the most reference frames to draw.
        is_train_face: Whether to follow one person who has face and head masks.
        is_single_face: With `is_train_face`, whether to take only videos of exactly one person.
        is_cross_face: With `is_train_face`, whether reference frames come from outside the clip.
        is_reserve_face: With `is_train_face`, whether to crop four more reference frames, from
            inside the clip.
        fit: How the picture fills the size: "cover", "letterbox" or "stretch", as in `Resize`.
        crop: What "cover" keeps: the "center", a "random" place, or the "subject", which needs an
            annotated person. By default it is the subject with `is_train_face`, and otherwise the
            centre.
        dtype: The type of the pixels. `torch.uint8` leaves them as they are decoded.
        device: Where to send the batches. Pixels travel there as uint8, and are normalised there.

    Returns:
        The stages, for a `Loader` or for webdataset's `map`.

    Examples:
        >>> pipeline = wdsvid.presets.identity(height=96, width=144, is_train_face=True)
        >>> batch = next(iter(wdsvid.Loader("shards", pipeline, batch_size=2)))
        >>> batch["instance_video"].shape, batch["expand_face_imgs"].shape
        (torch.Size([2, 49, 3, 96, 144]), torch.Size([2, 5, 3, 480, 480]))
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
