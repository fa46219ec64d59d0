"""`collate`, for loaders other than wdsvid's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from wdsvid.errors import UsageError
from wdsvid.fields.base import Field
from wdsvid.loading.streaming.sending import for_sending
from wdsvid.samples import batches
from wdsvid.samples.randomness import SEED, derive_seed
from wdsvid.samples.state import STATE, state_of
from wdsvid.shards.format.sample import Sample


def collate(samples: Sequence[Any]) -> Any:
    """Make a batch as a `Loader` does. Give it to a `DataLoader` as its `collate_fn`.

    Torch's own collation fails on None, which is also the `span` of a whole video.

    Args:
        samples: A list of dicts, or of tuples as webdataset's `to_tuple` makes them.

    Returns:
        A dict or a tuple, in which numbers, and tensors of one shape, are stacked. Anything else
        becomes a list, such as captions, clips of different sizes, or labels of which one is None.

    Examples:
        >>> wdsvid.collate([{"label": 3, "span": None}, {"label": 5, "span": None}])
        {'label': tensor([3, 5]), 'span': [None, None]}
    """
    if not isinstance(samples, list | tuple) or not samples:
        raise UsageError(
            f"collate takes a list of samples, not {'none' if samples == [] else 'one'}. Give the "
            "DataLoader a batch_size, or leave collate_fn out."
        )
    if all(isinstance(one, dict) for one in samples):
        _check_is_read(samples[0])
        return for_sending(lambda: batches.collate([*map(_without_state, samples)]))
    if all(isinstance(one, tuple | list) for one in samples):
        return tuple(batches.stack([*values]) for values in zip(*samples, strict=True))
    return batches.stack([*samples])


def collate_as_webdataset(samples: Sequence[Any]) -> Any:
    """What `batched` gives, so that a script need not change; but a list where that would fail."""
    if not isinstance(first := samples[0], dict):
        return tuple(_combined([*values]) for values in zip(*samples, strict=True))
    _check_is_read(first)
    if any(one.keys() != first.keys() for one in samples):
        batches.collate(samples)  # It says which sample lacks what.
    return for_sending(lambda: {name: _combined([one[name] for one in samples]) for name in first})


def _combined(values: list[Any]) -> Any:
    if any(map(torch.is_tensor, values)):
        return batches.stack(values)
    is_alike = all(isinstance(one, int | float) for one in values) or all(
        isinstance(one, np.ndarray) and one.shape == values[0].shape for one in values
    )
    return np.array(values) if is_alike else values


def _check_is_read(sample: Sample) -> None:
    if unread := [name for name, value in sample.items() if isinstance(value, Field)]:
        raise UsageError(
            f"{unread[0]!r} has not been read. Give `map` its stage in a Compose, or map Decode "
            "after it."
        )


def _without_state(sample: Sample) -> Sample:
    kept = {name: value for name, value in sample.items() if name != STATE}
    if SEED in kept:  # Or a stage on the batch would repeat the draw that its like has made.
        kept[SEED] = derive_seed(kept[SEED], *state_of(sample).draws)
    return kept
