"""Joining samples into a batch, and taking one apart again."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
import torch

from wdsvid.errors import UsageError
from wdsvid.fields.reading import as_tensor
from wdsvid.media.buffers import BatchMemory, allocate
from wdsvid.samples.randomness import SEED
from wdsvid.samples.state import STATE
from wdsvid.shards.format.sample import Sample

PADDING = "__padding__"
DATASET = "__dataset__"
COLLATED = "__collated__"  # What a user's `collate_fn` returned.
BOOKKEEPING = (SEED, STATE, "__url__")  # A loader's batches do not have these keys.
# What `compute_layer` sends along with a sample, and every stage keeps.
TRACE = ORIGIN, CLIP_FRAMES, CLIP_TRANSFORM = "__origin__", "__frames__", "__transform__"
# `Decode` gives these only if the annotations have them, so a batch may hold None for some.
IF_ANNOTATED = ("keypoints", "object_ids", "categories", "visible", "annotated")


def is_batch(sample: Sample) -> bool:
    return isinstance(sample.get("__key__"), list)


def carried_over(sample: Sample, result: Sample) -> Sample:
    """Keep a user's stage from losing the sample's key or its seed."""
    carried = ("__key__", DATASET, PADDING, *BOOKKEEPING, *TRACE)
    return result | {key: sample[key] for key in carried if key in sample and key not in result}


def as_our_batch(batch: Sample) -> Sample:
    """webdataset's `batched` makes arrays of numbers, and torch's collation a tensor of seeds."""
    if isinstance(batch.get(SEED), list):
        return batch
    ours = {name: as_tensor(value) for name, value in batch.items()}
    for name, value in ours.items():
        if isinstance(value, np.ndarray) or (name == SEED and torch.is_tensor(value)):
            ours[name] = value.tolist()
    return ours


def collate(samples: Sequence[Sample], memory: BatchMemory | None = None) -> Sample:
    """Stack numbers, and arrays of one shape, also in a dict. Everything else becomes a list."""
    names = dict.fromkeys(name for sample in samples for name in sample)
    batch: Sample = {}
    for name in names:
        if name in BOOKKEEPING:
            batch[name] = [sample.get(name, "") for sample in samples]
            continue
        lacking = [one.get("__key__", n) for n, one in enumerate(samples) if name not in one]
        if lacking and not (name in IF_ANNOTATED and "object_ids" in names):
            raise UsageError(
                f"sample {lacking[0]} has no {name!r}, but others in its batch do. Make every "
                "stage return the same keys for every sample."
            )
        batch[name] = stack([sample.get(name) for sample in samples], memory)
    return batch


def stack(values: list[Any], memory: BatchMemory | None = None) -> Any:
    if all(isinstance(value, int | float | np.number | np.bool_) for value in values):
        return _stack_numbers(values)
    if all(_is_tensors(value) and value.keys() == values[0].keys() for value in values):
        return {name: stack([value[name] for value in values], memory) for name in values[0]}
    values = [as_tensor(value) for value in values]
    if all(torch.is_tensor(value) and value.shape == values[0].shape for value in values):
        return _stack_tensors(values, memory)
    return values


def _stack_numbers(values: list[Any]) -> Any:
    """Whole numbers that no common type holds exactly stay a list."""
    array = np.array(values)
    is_exact = array.dtype.kind != "f" or all(
        int(value) == stored
        for value, stored in zip(values, array.tolist(), strict=True)
        if isinstance(value, int | np.integer)
    )
    return torch.from_numpy(array) if is_exact and array.dtype.kind != "O" else values


def _stack_tensors(values: list[torch.Tensor], memory: BatchMemory | None) -> Any:
    first = values[0]
    if not all(is_plain(value) and value.dtype == first.dtype for value in values):
        try:
            stacked = torch.stack(values)
        except RuntimeError:  # No type holds them all.
            return values
        is_exact = all(
            one.dtype == row.dtype or one.is_floating_point() or row.to(one.dtype).equal(one)
            for one, row in zip(values, stacked, strict=True)
        )
        return stacked if is_exact else values
    shape = len(values), *first.shape
    if memory and all(value.is_contiguous() for value in values):
        block = memory.claim([value.data_ptr() for value in values], first.nbytes)
        if block is not None:
            return torch.from_numpy(block).view(first.dtype).view(shape)
    return torch.stack(values, out=empty_tensor(shape, first.dtype))


def is_plain(tensor: Any) -> bool:
    """Whether it is no more than numbers in this machine's memory."""
    is_dense = type(tensor) is torch.Tensor and tensor.layout == torch.strided
    return bool(is_dense and tensor.is_cpu and tensor.numel() and not tensor.requires_grad)


def empty_tensor(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """In recycled memory. The shape must not be empty of elements."""
    memory = allocate((prod(shape) * dtype.itemsize,), zeroed=False)
    return torch.from_numpy(memory).view(dtype).view(shape)


def _is_tensors(value: Any) -> bool:
    return type(value) is dict and any(map(torch.is_tensor, value.values()))


def split(batch: Sample) -> list[Sample]:
    batch, count = as_our_batch(batch), len(batch["__key__"])

    def item(value: Any, position: int) -> Any:
        if type(value) is dict:
            return {name: item(one, position) for name, one in value.items()}
        return value[position] if _is_rows(value, count) else value

    return [{name: item(value, i) for name, value in batch.items()} for i in range(count)]


def _is_rows(value: Any, count: int) -> bool:
    is_many = isinstance(value, list) or (torch.is_tensor(value) and value.ndim > 0)
    return is_many and len(value) == count


def each_sample(change: Callable[[Sample], Sample], batch: Sample) -> Sample:
    """What belongs to the batch as a whole stays as it is."""
    batch = as_our_batch(batch)
    results, count = [*map(change, split(batch))], len(batch["__key__"])
    shared = {
        name: value
        for name, value in batch.items()
        if type(value) is not dict and not _is_rows(value, count) and name in results[0]
    }
    for name, value in shared.items():
        if any(one.pop(name, value) is not value for one in results):
            raise UsageError(
                f"{name!r} has no row for each sample of the batch. Put this stage before ToDevice."
            )
    return collate(results) | shared
