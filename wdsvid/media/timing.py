"""From a container's timestamps, which may be missing or wrong, to times that MP4 can hold."""

from fractions import Fraction
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Ticks = NDArray[np.int64]

NO_TIME = -(2**63)

_LONGEST_REORDERING = 32  # Frames. Twice what H.264 and HEVC allow.
_FASTEST_ROUNDED = 240  # Frames a second. Beyond it, any time is near some frame's.
_LATEST = 2**61  # Differences between stamps must not overflow.


def as_tick(stamp: int | None, scale: int = 1) -> int:
    return NO_TIME if stamp is None or abs(stamp * scale) > _LATEST else stamp * scale


def counted_from(origin: int, stamps: Ticks) -> Ticks:
    return np.where(stamps == NO_TIME, NO_TIME, stamps - origin)


def display_times(stamps: Ticks, default_step: int) -> Ticks:
    """Turn the container's timestamps, in the order frames are shown, into increasing times."""
    known = stamps != NO_TIME
    if known.all():
        order = np.argsort(stamps, kind="stable")
        # AVI has no presentation times, and those that FFmpeg invents are in coding order.
        is_local = np.abs(order - np.arange(len(order))).max() <= _LONGEST_REORDERING
        if is_local and np.diff(stamps[order]).all():
            return stamps[order]
    steps = np.diff(stamps)[known[:-1] & known[1:]]
    steps = np.sort(steps[steps > 0])
    usual = int(steps[(len(steps) - 1) // 2]) if len(steps) else default_step
    times = np.empty_like(stamps)
    times[0] = time = int(stamps[known.argmax()]) if known.any() else 0
    clock_shift = 0
    for number, (previous, stamp) in enumerate(pairwise(map(int, stamps)), 1):
        if NO_TIME < stamp < previous - usual:  # The clock was reset.
            clock_shift = time + usual - stamp
        time = time + usual if stamp == NO_TIME else max(stamp + clock_shift, time + 1)
        times[number] = time
    return times


def rounded_rate(tick: Fraction, stated: Fraction | None) -> Fraction | None:
    """The frame rate, if a clock of milliseconds, such as Matroska's, has to round its times."""
    if tick != Fraction(1, 1000) or not stated or stated > _FASTEST_ROUNDED:
        return None
    # The stated rate is itself worked out from a rounded duration.
    ntsc = Fraction(1000 * round(stated * Fraction(1001, 1000)), 1001)
    rate = (
        ntsc if abs(ntsc - stated) < stated / 100_000 else Fraction(stated).limit_denominator(100)
    )
    return rate if rate and 1 / rate % tick else None


def on_the_beat(times: Ticks, step: int, slack: int) -> Ticks:
    """Undo the rounding of `times`, if all are within `slack` of multiples of `step`."""
    exact = (times + step // 2) // step * step
    errors = np.abs(exact - times)
    # The end is the sum of two rounded numbers.
    is_steady = errors[:-1].max() <= slack and errors[-1] <= 2 * slack and np.diff(exact).all()
    return exact if is_steady else times


def clock_shifts(stamps: Ticks, times: Ticks) -> list[int]:
    """What `display_times` added to the timestamps after each reset of the clock."""
    if np.array_equal(np.sort(stamps), times):  # They were only put in order.
        return []
    resets = 1 + np.flatnonzero((stamps[1:] != NO_TIME) & (stamps[1:] < stamps[:-1]))
    return [int(times[number] - stamps[number]) for number in resets]


def packet_times(stamps: Ticks, given: Ticks) -> Ticks:
    """Fill the gaps in `given`. MP4 needs a distinct time also for packets that show no frame."""
    times, ordered, added = given.copy(), np.sort(given), set[int]()
    for number in np.flatnonzero(given == NO_TIME):
        time = int(times[number - 1]) if number else -len(stamps)
        if NO_TIME < stamps[number] < 0:  # Lead-in stays hidden.
            time = int(stamps[number])
        while time in added or ordered.searchsorted(time) < ordered.searchsorted(time, "right"):
            time += 1
        added.add(time)
        times[number] = time
    return times


def duration_at(time: int, times: Ticks) -> int:
    """Of the frame that appears then. The `times` increase, and the last is the video's end."""
    return int(times[times.searchsorted(time, "right")]) - time
