"""A loader's checkpoint: the settings that decide the order, an epoch and a step."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from wdsvid.errors import UsageError, check_integer
from wdsvid.loading.order.schedule import Schedule
from wdsvid.shards.subset import Subset

_UNSTATED = {"weighting": None, "repeats": 1}  # A state leaves these out.
_CORRECTIONS = (
    " The state is from the first release, whose defaults admitted other samples. For the same "
    'ones, give split by="key", SampleClip short="narrow", and the Loader order_version=1.'
)


def subsets_of(schedule: Schedule) -> list[Subset]:
    return [subset for lane in schedule.lanes for subset in lane.sources]


def digest_of(subsets: Sequence[Subset]) -> str:
    return hashlib.sha256("".join(one.fingerprint() for one in subsets).encode()).hexdigest()[:16]


class Order(NamedTuple):
    """A schedule, and what a state says of it."""

    schedule: Schedule
    settings: dict[str, Any]

    @classmethod
    def of(cls, schedule: Schedule, weighting: str | None) -> "Order":
        return cls(schedule, _settings_of(schedule, weighting))

    def adopting(self, settings: dict[str, Any]) -> "Order":
        return Order(replace(self.schedule, **settings), self.settings | settings)


def _settings_of(schedule: Schedule, weighting: str | None) -> dict[str, Any]:
    """Nothing here depends on the rank, the world size or the workers."""
    lanes, subsets = schedule.lanes, subsets_of(schedule)
    optional = {"weighting": weighting, "repeats": lanes[0].repeats}
    return {
        "version": schedule.version,
        "data": digest_of(subsets),
        "samples": sum(map(len, subsets)),
        "epoch_shares": [
            sum(quotas) for quotas in zip(*(one.quotas for one in lanes), strict=True)
        ],
        "global_batch_size": [lane.global_batch_size for lane in lanes],
        "seed": schedule.seed,
        "shuffle": schedule.shuffle,
        "replacement": schedule.replacement,
        "drop_last": schedule.drop_last,
    } | {name: value for name, value in optional.items() if value != _UNSTATED[name]}


def read_state(state: Mapping[str, Any], order: Order) -> tuple[int, int]:
    """Return the epoch and the step, if the state belongs to this order."""
    steps = order.schedule.steps
    state, settings = {**_UNSTATED, **state}, {**_UNSTATED, **order.settings}
    if missing := [name for name in (*settings, "epoch", "step") if name not in state]:
        raise UsageError(f"the state has no {missing[0]!r}. Give what state_dict() returned.")
    differences = [
        f"{name} is {state[name]!r} in the state but {value!r} here"
        for name, value in settings.items()
        if state[name] != value
    ]
    if differences:
        is_corrected = state["version"] == 1 and state["data"] != settings["data"]
        raise UsageError(
            f"the state is from other data or settings: {'; '.join(differences)}. "
            f"Make them equal, or start without the state.{_CORRECTIONS * is_corrected}"
        )
    check_integer("the state's epoch", state["epoch"], 0)
    check_integer("the state's step", state["step"], 0)
    if state["step"] > steps:
        raise UsageError(f"the state's step is {state['step']}, but an epoch has only {steps}.")
    return int(state["epoch"]), int(state["step"])
