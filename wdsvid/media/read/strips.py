"""Where pixels go along one axis, in whole pixels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wdsvid.storage.forking import cached_property


@dataclass(frozen=True, eq=False)
class Strip:
    """Source pixels `start` to `stop` are scaled to `length`, maybe reversed, and put at `shift`.

    Of the output, only `low` to `high` is drawn. The arrays have a value for each frame.
    """

    start: int
    stop: int
    length: int
    reversed: bool
    size: int
    shift: NDArray[np.int64]
    low: NDArray[np.int64]
    high: NDArray[np.int64]

    @property
    def is_scaled(self) -> bool:
        return self.length != self.stop - self.start

    @property
    def has_margins(self) -> bool:
        """Whether neither end of the scaled piece ever shows."""
        return bool(((self.shift < self.low) & (self.shift + self.length > self.high)).all())

    def slices(self, position: int) -> tuple[slice, slice]:
        """Return what to take from the scaled piece, and where in the output to put it."""
        shift = self.shift.item(position)
        low, high = self.low.item(position), self.high.item(position)
        return slice(low - shift, high - shift), slice(low, high)

    @cached_property
    def pans(self) -> bool:
        return any((one != one[0]).any() for one in (self.shift, self.low, self.high))

    @cached_property
    def is_padded(self) -> bool:
        return bool((self.high - self.low < self.size).any())
