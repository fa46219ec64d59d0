"""Where each packet's sound begins.

Timestamps jitter, and following them closely would click. So sound is laid end to end, and moves
only where its timestamps step away and stay there, or stray far.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import islice, pairwise
from typing import Any, NamedTuple

import av

_SMALLEST_STEP, _LARGEST_JITTER = 0.004, 0.040  # Seconds.
_MOST_WITNESSES, _FEWEST_WITNESSES = 24, 4  # Packets that tell a step from jitter.


class Heard(NamedTuple):
    """A packet and its sound. Times count samples."""

    packet: "av.Packet[Any]"
    frames: list[av.AudioFrame]
    samples: int
    stamp: int | None
    lead_in: list["av.Packet[Any]"]  # Hidden by an edit just before it, and only for the decoder.


def stamped(sounds: Iterable[tuple["av.Packet[Any]", list[av.AudioFrame]]]) -> Iterator[Heard]:
    """What an edit list hides at the start is kept, since its times lie before the rest."""
    has_begun, tick = False, Fraction(0)
    lead_in: list[av.Packet[Any]] = []
    for packet, frames in sounds:
        if packet.is_discard and has_begun:
            lead_in.append(packet)
            continue
        has_begun = has_begun or not packet.is_discard
        tick = tick or packet.time_base * frames[0].sample_rate
        stamp = None if packet.pts is None else round(packet.pts * tick)
        yield Heard(packet, frames, sum(frame.samples for frame in frames), stamp, lead_in)
        lead_in = []


def laid_out(sounds: Iterator[Heard], origin: Fraction) -> Iterator[tuple[Heard, int]]:
    """Yield each with its start, in samples after the second `origin`. Starts may step back."""
    ahead = deque(islice(sounds, _MOST_WITNESSES))
    if not ahead:
        return
    rate, has_clock = ahead[0].frames[0].sample_rate, not _is_clock_wrong(ahead)
    zero = round(origin * rate)
    position = (ahead[0].stamp or 0) if has_clock else zero
    while ahead:
        sound = ahead[0]
        if has_clock and sound.stamp is not None:
            seconds = abs(sound.stamp - position) / rate
            is_step = seconds > _SMALLEST_STEP and _stays_away(ahead, position)
            if is_step or sound.lead_in or seconds > _LARGEST_JITTER:
                position = sound.stamp
        yield ahead.popleft(), position - zero
        position += sound.samples
        ahead.extend(islice(sounds, 1))


def _stays_away(sounds: Sequence[Heard], position: int) -> bool:
    """Whether the timestamps agree with each other far better than with `position`."""
    drifts: list[int] = []
    for sound in sounds:
        if sound.lead_in and drifts:
            break
        if sound.stamp is not None:
            drifts.append(sound.stamp - position)
        position += sound.samples
    return len(drifts) >= _FEWEST_WITNESSES and 2 * (max(drifts) - min(drifts)) < abs(drifts[0])


def _is_clock_wrong(sounds: Sequence[Heard]) -> bool:
    """Whether time passes at quite another speed than the sound, as after a wrong header."""
    speeds = [
        (b.stamp - a.stamp) / a.samples
        for a, b in pairwise(sounds)
        if a.stamp is not None and b.stamp is not None
    ]
    return len(speeds) >= _FEWEST_WITNESSES and (max(speeds) < 0.5 or min(speeds) > 2)
