"""Which samples a worker streams in a pass, and with which seeds.

Shares depend only on the seed and on the epoch that the script has set. Passes that it does not
number reorder each share and draw anew, so no two workers need agree on how many there have been.
Under `with_epoch` they would not.
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from wdsvid.errors import check_integer
from wdsvid.loading.order.schedule import EpochOrder, Schedule, Slot
from wdsvid.loading.order.shuffles import Feistel
from wdsvid.loading.ranks import has_group, place_in_world
from wdsvid.samples.randomness import derive_seed
from wdsvid.samples.shared import SharedNumbers

# Ranks that one process has started share the memory, so each has a row. It holds the epoch, and
# the passes begun in it by the rank's own process and by each worker.
_ROWS, _WORKERS = 64, 254


class Turn(NamedTuple):
    """One worker's pass over its share."""

    epoch: int
    share: int
    shares: int
    number: int  # Since the epoch was set.
    repetition: int = 0  # Within it, by `repeat` or `with_epoch`.

    @property
    def salt(self) -> int:
        """Tells it from the other passes, and is the epoch for an epoch's first."""
        is_first = not (self.number or self.repetition)
        return self.epoch if is_first else derive_seed(self.epoch, self.number, self.repetition)


class Shares:
    def __init__(
        self, schedule: Schedule, rank: int | None, world_size: int | None, group: Any
    ) -> None:
        """`schedule` has one lane, for one rank, with batches of one."""
        is_told = (rank, world_size, group) != (None, None, None)
        self._told = place_in_world(rank, world_size, group) if is_told else None
        self.schedule, self._counts = schedule, SharedNumbers(_ROWS, 2 + _WORKERS)

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker has no process group to ask."""
        return vars(self) | {"_told": self.place if has_group() else self._told}

    @property
    def place(self) -> tuple[int, int]:
        """The rank and world size. As in webdataset they are found late, and need no group."""
        if self._told or has_group() or not {"RANK", "WORLD_SIZE"} <= os.environ.keys():
            return self._told or place_in_world(None, None, None)
        return place_in_world(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), None)

    def set_epoch(self, epoch: int) -> None:
        check_integer("epoch", epoch, 0)
        rank, world_size = self.place
        rows = rank % _ROWS if world_size > 1 else slice(None)  # It may yet get a rank.
        self._counts.values[rows] = [int(epoch), *[0] * (1 + _WORKERS)]

    def begin(self) -> Turn:
        (rank, world_size), worker = self.place, torch.utils.data.get_worker_info()
        mine, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        row, cell = self._counts.values[rank % _ROWS], 2 + mine % _WORKERS if worker else 1
        turn = Turn(int(row[0]), mine * world_size + rank, workers * world_size, int(row[cell]))
        row[cell] += 1
        return turn

    def slots(self, turn: Turn) -> Iterator[Slot]:
        schedule, salt = self.schedule, turn.salt
        order = EpochOrder(schedule, turn.epoch)
        positions = range(turn.share, schedule.steps, turn.shares)
        if salt == turn.epoch:
            yield from (order.slots(position)[0] for position in positions)
            return
        shuffled = Feistel(len(positions), derive_seed(schedule.seed, salt, turn.share))
        for number in range(len(positions)):
            (slot,) = order.slots(positions[shuffled[number] if schedule.shuffle else number])
            yield replace(slot, seed=derive_seed(slot.seed, salt))
