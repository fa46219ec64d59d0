"""This process's place among those that share the data."""

import os
from typing import Any

import torch

from wdsvid.errors import UsageError, check_integer


def has_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def place_in_world(rank: int | None, world_size: int | None, group: Any) -> tuple[int, int]:
    """Return the rank and the world size."""
    distributed = torch.distributed
    if group is not None and (rank is not None or world_size is not None):
        raise UsageError("give either process_group, or rank and world_size, not both.")
    if rank is None and world_size is None:
        if not has_group():
            return 0, 1
        rank, world_size = distributed.get_rank(group), distributed.get_world_size(group)
    if rank is None and world_size == 1:
        rank = 0
    if rank is None or world_size is None:
        raise UsageError("give both rank and world_size, or neither.")
    check_integer("world_size", world_size)
    check_integer("rank", rank, 0)
    if rank >= world_size:
        raise UsageError(f"rank is {rank}; with a world_size of {world_size} it must be lower.")
    return int(rank), int(world_size)


def check_still_alone() -> None:
    """For a loader that was told nothing of its rank, and found no other process."""
    if (world_size := place_in_world(None, None, None)[1]) > 1:
        raise UsageError(
            "the loader was made before torch.distributed was initialised, so all "
            f"{world_size} ranks would get the same batches. Make it afterwards (in Lightning, in "
            "train_dataloader), or give it world_size=1 if each rank should read everything."
        )


def check_not_copied(process: int, is_told: bool) -> None:
    """For a loader that was made in `process`, and may have been told its rank."""
    if torch.utils.data.get_worker_info() and not (is_told and process == os.getpid()):
        raise UsageError(
            "the Loader is being iterated in a DataLoader's worker, where every worker would give "
            "the same batches in every epoch. Iterate over it directly, or give that DataLoader "
            "num_workers=0; the Loader has workers of its own."
        )
