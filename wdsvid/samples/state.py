"""`State`: all that stages tell each other. It is one value in the sample."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

from torch.utils.data._utils.collate import default_collate_fn_map

from wdsvid.fields.base import Frames, Kind, Size
from wdsvid.fields.chosen import Chosen
from wdsvid.fields.reading import Reading
from wdsvid.shards.format.sample import Sample
from wdsvid.shards.format.stored_fields import RecordedClip
from wdsvid.view.geometry import Floats
from wdsvid.view.view import View

STATE = "__state__"

KeyPath = tuple[str, ...]  # A key, and one within it if `Select` has made a dict there.
Kinds = Mapping[KeyPath, Kind]


@dataclass(frozen=True, eq=False)
class State:
    draws: tuple[str, ...] = ()  # The names that `rng` has been given.
    epoch: int = 0  # Which pass of a stream it is from, for `Parse`.

    # Before `Decode`, when the view is that of `video`.
    parts: tuple[str, ...] = ()  # Of `track`, that are followed.
    objects: Chosen | None = None
    has_references: bool = False
    pinned: tuple[RecordedClip, View] | None = None  # The clip that a loaded array is of.
    reading: Reading | None = None  # If it was planned ahead.

    # After it.
    kinds: Kinds = field(default_factory=dict)
    frames: Frames = ()
    size: Size = (0, 0)
    pixel_aspect: Fraction = Fraction(1)
    subject: Floats | None = None  # (frames, 2, 4): where the person is, and their `boxes`.


_NEW = State()

# What torch documents for a type that `default_collate` should leave as a list.
default_collate_fn_map[State] = lambda states, **_: list(states)


def states_of(sample: Sample) -> list[State]:
    states = sample.get(STATE)
    return [one or _NEW for one in (states if isinstance(states, list) else [states])]


def state_of(sample: Sample) -> State:
    """Of a batch, that of its first sample."""
    state = sample.get(STATE)
    return (state[0] if isinstance(state, list) else state) or _NEW


def change_state(sample: Sample, **changes: Any) -> None:
    """Of a batch, that of every sample."""
    if isinstance(sample.get("__key__"), list):
        states = sample.get(STATE) or [_NEW] * len(sample["__key__"])
        sample[STATE] = [replace(one or _NEW, **changes) for one in states]
    else:
        sample[STATE] = replace(state_of(sample), **changes)


def change_kinds(sample: Sample, change: Callable[[Kinds], Kinds]) -> None:
    """Give each state `change(kinds)`. In a batch, every sample has kinds of its own."""
    states = sample.get(STATE)
    if isinstance(states, list):
        sample[STATE] = [one and replace(one, kinds=change(one.kinds)) for one in states]
    elif states:
        sample[STATE] = replace(states, kinds=change(states.kinds))
