"""Stages for decoded samples and batches."""

import copy
from collections import UserDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import torch

from wdsvid.errors import UsageError
from wdsvid.fields.pictures import Pictures
from wdsvid.samples.batches import each_sample, empty_tensor, is_batch, is_plain
from wdsvid.samples.kinds import OWN_KINDS
from wdsvid.samples.state import KeyPath, Kinds, State, change_kinds, state_of, states_of
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import DECODED, HAS_CLIP, BuiltIn, Keys

_PIECE = 1 << 18


@dataclass(frozen=True)
class ToDevice(BuiltIn):
    """Move every tensor to a device, after `Decode`.

    In a `Loader`, the stages after it run there, on whole batches, in the training process.
    Geometry with boxes, and spectrograms, make the host wait for the device, so put those before
    it. It cannot run in a `DataLoader`'s worker.

    Args:
        device: Anything that `torch.device` takes, such as "cuda" or "cpu".
    """

    device: str | int | torch.device

    phase = "decoded"
    takes_batches = True

    def __post_init__(self) -> None:
        try:
            torch.device(self.device)
        except (RuntimeError, TypeError) as error:
            raise UsageError(f'{self.device!r} is no device; give one such as "cuda".') from error

    def apply(self, sample: Sample) -> Sample:
        if torch.utils.data.get_worker_info() is not None:
            raise UsageError(
                "ToDevice cannot run in a DataLoader worker. Use wdsvid.Loader, which runs it in "
                "the training process, or apply it to the batches that come out."
            )
        device = torch.device(self.device)
        is_async = is_cuda(self)  # A copy to the CPU must finish before it is read.
        for name, value in sample.items():
            sample[name] = each_tensor(lambda t: t.to(device, non_blocking=is_async), value)
        return sample


def is_cuda(stage: ToDevice | None) -> bool:
    if stage is None or torch.device(stage.device).type != "cuda":
        return False
    if not torch.cuda.is_available():
        raise UsageError(f'{stage!r} needs a GPU, and torch finds none. Use ToDevice("cpu").')
    return True


@dataclass(frozen=True)
class Normalize(BuiltIn):
    """Turn uint8 pixels into floats, as `(x / 255 - mean) / std`, after `Decode`.

    A field of more bits is divided by the highest value that those bits hold.

    Args:
        mean: One number, or one for each of three channels. A mean above 1 is refused.
        std: One number, or one for each of three channels, above 0.
        dtype: The floating-point type of the result.
        keys: The key to normalise, or several.

    Examples:
        >>> pixels = torch.tensor([0, 255], dtype=torch.uint8).expand(1, 3, 1, 2)
        >>> stages.Normalize(mean=0.5, std=0.5)({"video": pixels})["video"][0, 0]
        tensor([[-1.,  1.]])
    """

    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    _: KW_ONLY
    dtype: torch.dtype = torch.float32
    keys: Sequence[str] = ("video",)

    phase = "decoded"
    takes_batches = True

    def __post_init__(self) -> None:
        if isinstance(self.keys, str):
            object.__setattr__(self, "keys", (self.keys,))
        if not getattr(self.dtype, "is_floating_point", False):
            raise UsageError(f"dtype is {self.dtype!r}; give a floating-point torch dtype.")
        mean, std = _in_levels(self.mean), _in_levels(self.std)
        if {len(mean), len(std)} - {1, 3} or not (std > 0).all():
            raise UsageError("give mean and std as one number or three, with std above 0.")
        if (mean > 255).any():
            raise UsageError(
                f"mean is {self.mean}, but pixels count from 0 to 1. Divide mean and std by 255."
            )

    @property
    def needs(self) -> Keys:
        return tuple(self.keys)

    def apply(self, sample: Sample) -> Sample:
        depths = {name: {_bit_depth(one, name) for one in states_of(sample)} for name in self.keys}
        if any(len(its) > 1 for its in depths.values()):
            return each_sample(self.apply, sample)
        for name, (depth,) in depths.items():
            sample[name] = each_tensor(partial(self._normalized, depth), sample[name])
        return sample

    def _normalized(self, bit_depth: int, pixels: torch.Tensor) -> torch.Tensor:
        top = 2**bit_depth - 1 if pixels.dtype == torch.uint16 else 255
        mean, std = _in_levels(self.mean, top), _in_levels(self.std, top)
        is_by_channel = max(len(mean), len(std)) == 3
        if (
            pixels.dtype not in (torch.uint8, torch.uint16)
            or pixels.ndim < 3
            or (is_by_channel and pixels.shape[-3] != 3)
        ):
            raise UsageError(
                f"Normalize takes uint8 pixels of shape (..., 3, H, W), not {pixels.dtype} of "
                f"{tuple(pixels.shape)}. Normalise once, before changing the layout."
            )
        if not is_plain(pixels):
            floats = pixels.float()
            return floats.sub_(_beside(floats, mean)).div_(_beside(floats, std)).to(self.dtype)
        # A piece at a time, so that the arithmetic stays in the processor's cache; and in NumPy,
        # because torch's threads would take the cores of the loader's workers.
        out = empty_tensor(pixels.shape, self.dtype)
        run = pixels.shape[-1] * pixels.shape[-2] if is_by_channel else pixels.numel()
        sources, targets = pixels.reshape(-1, run).numpy(), out.view(-1, run)
        levels = zip(cycle(mean.ravel().numpy()), cycle(std.ravel().numpy()))
        is_converted, scratch = self.dtype != torch.float32, np.empty(_PIECE, np.float32)
        for source, target, (shift, scale) in zip(sources, targets, levels, strict=False):
            direct = None if is_converted else target.numpy()
            for start in range(0, run, _PIECE):
                place = slice(start, min(start + _PIECE, run))
                piece = scratch[: place.stop - start] if direct is None else direct[place]
                np.copyto(piece, source[place])
                piece -= shift
                piece /= scale
                if direct is None:
                    target[place] = torch.from_numpy(piece)
        return out


def _bit_depth(state: State, name: str) -> int:
    kind = state.kinds.get((name,))
    return kind.bit_depth if isinstance(kind, Pictures) else 16


def _in_levels(values: float | Sequence[float], top: int = 255) -> torch.Tensor:
    return (torch.as_tensor(values, dtype=torch.float64) * top).float().reshape(-1, 1, 1)


def _beside(floats: torch.Tensor, levels: torch.Tensor) -> torch.Tensor:
    """Fill them in on the device. Copying them there would make the host wait for it."""
    return torch.stack([floats.new_full((1, 1), level) for level in levels.ravel().tolist()])


def each_tensor(change: Callable[[torch.Tensor], Any], value: Any) -> Any:
    if torch.is_tensor(value):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)(each_tensor(change, item) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(each_tensor(change, item) for item in value)
    if isinstance(value, dict | UserDict):  # Tokenisers and processors give their own kinds.
        changed = copy.copy(value)
        changed.update({name: each_tensor(change, item) for name, item in value.items()})
        return changed
    return value


@dataclass(frozen=True)
class StackFrames(BuiltIn):
    """Join all clips and frames along the channels, as (images * C, H, W), after `Decode`.

    `frame_indices` becomes one row. It cannot go with `Decode(channels_last=True)`.

    Args:
        keys: The key whose pictures are joined, or several.
        channels_first: Whether to give (C, images, H, W) instead, as 3D convolutions take it.
    """

    keys: Sequence[str] = ("video",)
    _: KW_ONLY
    channels_first: bool = False

    phase = "decoded"
    takes_batches = True

    def __post_init__(self) -> None:
        if isinstance(self.keys, str):
            object.__setattr__(self, "keys", (self.keys,))

    @property
    def needs(self) -> Keys:
        return tuple(self.keys)

    def apply(self, sample: Sample) -> Sample:
        kinds = (state_of(sample).kinds.get((name,)) for name in self.keys)
        if any(isinstance(kind, Pictures) and kind.channel_axis == -1 for kind in kinds):
            raise UsageError("StackFrames cannot go with Decode(channels_last=True). Drop one.")
        for name in [*self.keys, *{"frame_indices"} & sample.keys()]:
            is_stacked = is_batch(sample) and torch.is_tensor(sample[name])
            sample[name] = each_tensor(partial(self._joined, name, int(is_stacked)), sample[name])
        change_kinds(sample, self._joined_kinds)
        return sample

    def _joined_kinds(self, kinds: Kinds) -> Kinds:
        changes = {"is_joined": True, "channel_axis": -4 if self.channels_first else -3}
        return {
            path: replace(kind, **changes)  # type: ignore[arg-type]
            if path[0] in self.keys and isinstance(kind, Pictures)
            else kind
            for path, kind in {**OWN_KINDS, **kinds}.items()
        }

    def _joined(self, name: str, first: int, values: torch.Tensor) -> torch.Tensor:
        if name == "frame_indices":
            return values.flatten(first)
        if self.channels_first:
            return values.flatten(first, -4).transpose(first, first + 1).contiguous()
        return values.flatten(first, -3)


class Select(BuiltIn):
    """Keep only some keys, and rename them, after `Decode`.

    Keys that begin with two underscores, such as `__key__`, always stay. Later geometry still moves
    a key that was renamed.

    Args:
        *keys: The keys to keep under their own names.
        **renamed: Each new name with the key that it takes, as in `pixels="video"`. A dict of
            names, as in `inputs={"rgb": "video"}`, gives a dict of those values.

    Examples:
        >>> select = stages.Select("caption", pixels="video")
        >>> clip = stages.Compose([stages.SampleClip(2), stages.Decode(), select])(dataset[0])
        >>> [key for key in clip if not key.startswith("__")]
        ['caption', 'pixels']
    """

    phase = "decoded"
    takes_batches = True

    def __init__(self, *keys: str, **renamed: str | Mapping[str, str]) -> None:
        self._sources = {**{key: key for key in keys}, **renamed}

    def __repr__(self) -> str:
        return f"Select({', '.join(f'{new}={old!r}' for new, old in self._sources.items())})"

    @property
    def needs(self) -> Keys:
        return [*self._paths.values()]

    @property
    def _paths(self) -> dict[KeyPath, str]:
        paths: dict[KeyPath, str] = {}
        for new, old in self._sources.items():
            paths |= {(new,): old} if isinstance(old, str) else {(new, k): old[k] for k in old}
        return paths

    def _keys_after(self, keys: set[str]) -> set[str]:
        has_clip = "video" in self.needs or HAS_CLIP in keys
        return {*self._sources, DECODED, *[HAS_CLIP] * has_clip} if keys else set()

    def apply(self, sample: Sample) -> Sample:
        kept = {name: value for name, value in sample.items() if name.startswith("__")}
        for new, old in self._sources.items():
            kept[new] = (
                sample[old] if isinstance(old, str) else {k: sample[v] for k, v in old.items()}
            )
        change_kinds(kept, self._renamed)
        return kept

    def _renamed(self, kinds: Kinds) -> Kinds:
        known = {**OWN_KINDS, **kinds}.items()
        return {path: kind for path, kind in known if path[0].startswith("__")} | {
            (*new, *path[1:]): kind
            for new, old in self._paths.items()
            for path, kind in known
            if path[0] == old
        }
