"""The scene of a sample after `Decode`, under the stages' names or a preset's."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from wdsvid.explore.levels import Levels, as_uint8
from wdsvid.explore.overlays import (
    Mark,
    annotated,
    draw_keypoints,
    flow_picture,
    spectrogram_picture,
    waveform_picture,
)
from wdsvid.explore.scenes import SAMPLE_RATE, Scene, described, fitted, spread
from wdsvid.shards.format.sample import Sample

_CLIP_NAMES = ("video", "instance_video", "frames", "rgb")
_MASK_NAMES = ("masks", "dense_masks_tensor")
_DRAWN_AS = dict.fromkeys(_MASK_NAMES, "masks")
_SPECTROGRAM_NAMES = ("spectrogram", "mel", "sound")
_MOST_IN_A_PANEL = 5


def _arrays(sample: Sample) -> dict[str, NDArray[Any]]:
    inputs = sample.get("inputs")
    arrays = {}
    for name, value in (sample | (inputs if isinstance(inputs, dict) else {})).items():
        if name == "audio" and isinstance(value, list):
            value = _joined(value)
        if torch.is_tensor(value):
            value = value.detach().cpu()
            value = (value.float() if value.is_floating_point() else value).numpy()
        if isinstance(value, np.ndarray) and value.size and value.dtype.kind in "biuf":
            arrays[name] = value.copy()  # It is drawn later, and a stage may change it by then.
    return arrays


def _joined(audio: Any) -> Any:
    return torch.cat([_joined(one) for one in audio], -1) if isinstance(audio, list) else audio


def _images(
    values: NDArray[Any], name: str, frames: int = 0, is_beside: bool = False
) -> NDArray[Any] | None:
    """As (N, C, H, W), from any layout that the stages give. None if they are not pictures."""
    channels = 2 if name == "flow" else 3
    if (
        values.ndim == 3
        and name in ("rgb", "rgbdiff", "flow", "video")
        and not len(values) % channels
    ):
        return values.reshape(-1, channels, *values.shape[1:])
    if values.ndim == 3 and values.dtype == np.uint8 and min(sorted(values.shape)[1:]) > 4:
        return _images(values[None], name) if is_beside else None
    if values.ndim < 4:
        return None
    is_first = name in ("rgb", "rgbdiff") or (values.shape[1] == frames != 3)
    if values.ndim == 4 and len(values) == 3 and is_first and values.shape[-1] != 3:
        return values.swapaxes(0, 1)
    if values.shape[-3] == channels:
        return values.reshape(-1, *values.shape[-3:])
    return (
        np.moveaxis(values.reshape(-1, *values.shape[-3:]), -1, 1)
        if values.shape[-1] == 3
        else None
    )


def _clip_name(arrays: dict[str, NDArray[Any]]) -> str | None:
    names = [name for name in (*_CLIP_NAMES, *arrays) if name in arrays]
    frames = arrays["frame_indices"].size if "frame_indices" in arrays else 0
    others = ("face", "flow", "diff", "mask", *_SPECTROGRAM_NAMES)
    clips = (name for name in names if not any(other in name for other in others))
    return next((name for name in clips if _images(arrays[name], name, frames) is not None), None)


def decoded_scene(sample: Sample, side: int, known: Sequence[Levels]) -> Scene:
    arrays = _arrays(sample)
    name = _clip_name(arrays)
    facts = [f"{name} {arrays[name].shape}", str(_dtype(sample, name))] if name else []
    scene = described(sample, facts)
    scene.panels = panels_of(sample, known, name)
    numbers = arrays.get("frame_indices", np.zeros(0, int)).ravel().tolist()
    if name is None or (clip := _images(arrays[name], name, len(numbers))) is None:
        return scene
    pixels, (count, _, height, width) = np.moveaxis(as_uint8(clip, known), 1, -1), clip.shape
    scene.size = size = fitted(width, height, side)
    scene.numbers = numbers if len(numbers) == count else range(count)
    tails = dict.fromkeys(_MASK_NAMES, (height, width)) | {"boxes": (4,)}
    if (given := arrays.get("keypoints", np.zeros(0))).ndim > 2 and given.shape[-1] in (2, 3):
        tails["keypoints"] = given.shape[-2:]
    rows = {key: _by_object(arrays[key], count, tails[key]) for key in tails if key in arrays}
    misfits = [key for key in rows if rows[key] is None and key != "keypoints"]
    misfits += ["frame_indices"] * (len(numbers) not in (0, count))
    scene.facts += [f"MISMATCH: {key} {arrays[key].shape}" for key in misfits]
    fitting = {_DRAWN_AS.get(key, key): one for key, one in rows.items() if one is not None}
    scale, names = np.divide(size, (width, height)), _object_names(sample)

    def mark(n: int, place: int) -> Mark:
        its = {key: one[n, place] for key, one in fitting.items() if place < one.shape[1]}
        mask, box, points = (its.get(key) for key in ("masks", "boxes", "keypoints"))
        return Mark(
            place,
            names[place] if place < len(names) else "",
            None if box is None else (box * np.tile(scale, 2)).tolist(),
            None if mask is None else np.asarray(Image.fromarray(mask > 0).resize(size)),
            keypoints=None if points is None else points * [*scale, 1][: points.shape[1]],
        )

    def draw(positions: Sequence[int]) -> Iterator[Image.Image]:
        for n in positions:
            picture = np.asarray(Image.fromarray(pixels[n]).resize(size, Image.Resampling.BILINEAR))
            places = range(max((one.shape[1] for one in fitting.values()), default=0))
            flags = arrays.get("annotated", np.zeros(0)).ravel()
            note = ", not annotated" * (len(flags) == count and not flags[n])
            marks = [mark(n, place) for place in places]
            yield annotated(picture, marks, f"frame {scene.numbers[n]}{note}")

    scene.draw = draw
    if "audio" in arrays and "sample_rate" in sample and "has_audio" not in sample:
        sound = arrays["audio"].mean(axis=-2).ravel()
        seconds = len(sound) / int(sample["sample_rate"])
        places = np.linspace(0, len(sound) - 1, max(1, round(seconds * SAMPLE_RATE)))
        scene.times = np.linspace(0, seconds, count + 1)
        scene.sound = lambda: np.interp(places, np.arange(len(sound)), sound).astype(np.float32)
    return scene


def _by_object(values: NDArray[Any], count: int, tail: tuple[int, ...]) -> NDArray[Any] | None:
    """As (frames, objects, *tail), if it has a row for each frame."""
    lead = values.shape[: -len(tail)]
    if values.shape[-len(tail) :] != tail or count not in (prod(lead), prod(lead[:-1])):
        return None
    is_of_frames = prod(lead) == count or len(lead) > 1
    return values.reshape(count, -1, *tail) if is_of_frames else None


def _object_names(sample: Sample) -> list[str]:
    ids, categories = sample.get("object_ids", sample.get("person_id")), sample.get("categories")
    ids = [] if ids is None else (ids.cpu() if torch.is_tensor(ids) else ids)
    categories = [categories] if isinstance(categories, str) else categories or []
    pairs = zip_longest(np.ravel(ids).tolist(), categories, fillvalue="")
    return [f"{number} {category}".strip() for number, category in pairs]


def _dtype(sample: Sample, name: str) -> str:
    value = sample[name] if name in sample else sample["inputs"][name]
    return str(value.dtype).removeprefix("torch.")


def panels_of(
    sample: Sample, known: Sequence[Levels] = (), clip: str | None = None
) -> dict[str, list[Image.Image]]:
    """Everything beside the key `clip`: fields, face crops, flow, keypoints and sound."""
    arrays, panels = _arrays(sample), {}
    for name, values in arrays.items():
        if name in _SPECTROGRAM_NAMES and values.ndim >= 2:
            planes = values.reshape(-1, *values.shape[-2:])[:_MOST_IN_A_PANEL]
            panels[name] = [*map(spectrogram_picture, planes)]
        elif name == "audio":
            panels[name] = [waveform_picture(values.reshape(-1, values.shape[-1]).mean(axis=0))]
        elif name in _MASK_NAMES and clip is None and values.ndim >= 3:
            masks = values.reshape(-1, *values.shape[-2:]) > 0
            panels[name] = [*map(Image.fromarray, masks[spread(len(masks), _MOST_IN_A_PANEL)])]
        elif name == "keypoints" and values.shape[-2:] == (5, 2):
            points = values.reshape(-1, 5, 2)
            width, height = (
                int(side) for side in np.nanmax(points, axis=(0, 1)).clip(0, 4096) + 20
            )
            chosen = (
                one
                for one in points[spread(len(points), _MOST_IN_A_PANEL)]
                if np.isfinite(one).all()
            )
            panels[name] = [
                Image.fromarray(draw_keypoints(one, height=height, width=width)) for one in chosen
            ]
        elif name not in (clip, *_MASK_NAMES, "flow") and (grey := _grey_pictures(values)):
            panels[name] = grey
        elif (
            name != clip
            and name not in _MASK_NAMES
            and (images := _images(values, name, is_beside=True)) is not None
        ):
            images = images[images.reshape(len(images), -1).any(axis=1)]  # Not the padding.
            if len(images):
                few = as_uint8(images[spread(len(images), _MOST_IN_A_PANEL)], known)
                panels[name] = [
                    flow_picture(one)
                    if name == "flow"
                    else Image.fromarray(np.moveaxis(one, 0, -1))
                    for one in few
                ]
    return panels


def _grey_pictures(values: NDArray[Any]) -> list[Image.Image]:
    """Pictures of one channel, of four or of 16 bits, such as depth, over their own range."""
    values = np.moveaxis(values, -1, -3) if values.ndim > 2 and values.shape[-1] <= 4 else values
    is_picture = values.ndim >= 3 and values.dtype.kind == "u" and min(values.shape[-2:]) > 4
    if not is_picture or values.shape[-3] not in ((1, 3, 4) if values.itemsize > 1 else (1, 4)):
        return []
    frames = values.reshape(-1, *values.shape[-3:])
    few = frames[spread(len(frames), _MOST_IN_A_PANEL), :3].mean(axis=1)
    levels = (few - few.min()) * 255 / max(np.ptp(few), 1)
    return [*map(Image.fromarray, levels.astype(np.uint8))]
