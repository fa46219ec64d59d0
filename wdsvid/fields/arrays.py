"""Stored arrays: with a row for each frame, with rows at a rate, or with no time axis."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from wdsvid.fields.base import ByFrame, Field, Kind, Read
from wdsvid.fields.plan import ReadPlan
from wdsvid.shards.format.stored_fields import StoredArray
from wdsvid.view.video import Video


@dataclass(frozen=True)
class ArrayRows(Field):
    stored: StoredArray
    window: tuple[int, int] | None  # Rows before each frame's own, and from it on.

    def plan(self, video: Video, plan: ReadPlan) -> Read:
        stored = self.stored
        rows = stored.rows_of(video.view.frames) if has_time(stored) else None
        if rows is not None and self.window:
            before, after = self.window
            rows = (rows[:, None] + np.arange(-before, after)).clip(0, stored.shape[0] - 1)
        plan.fetch(partial(stored.prefetch, rows))

        def read() -> tuple[Any, Kind]:
            values = torch.from_numpy(stored.read(rows))
            values = values.view(torch.bfloat16) if stored.is_bfloat16 else values
            return values, Kind() if rows is None else ByFrame()

        return read


def has_time(stored: StoredArray) -> bool:
    return stored.per_frame or stored.rate is not None
