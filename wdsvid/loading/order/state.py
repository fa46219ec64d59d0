"""A loader's checkpoint: the settings that decide the order, an epoch and a step."""

import hashlib
from collections.abc import Mapping
from typing import Any

from wdsvid.errors import UsageError, check_integer
from wdsvid.loading.order.schedule import Schedule

_CORRECTIONS = (
    " The state is from the first release, whose defaults admitted other samples. For the same "
    'ones, give split by="key", SampleClip short="narrow", and the Loader order_version=1.'
)


def settings_of(schedule: Schedule) -> dict[str, Any]:
    """Nothing here depends on the rank, the world size or the workers."""
    lanes = schedule.lanes
    subsets = [subset for lane in lanes for subset in lane.sources]
    data = hashlib.sha256("".join(subset.fingerprint() for subset in subsets).encode())
    return {
        "version": schedule.version,
        "data": data.hexdigest()[:16],
        "samples": sum(map(len, subsets)),
        "epoch_shares": [
            sum(quotas) for quotas in zip(*(one.quotas for one in lanes), strict=True)
        ],
        "global_batch_size": [lane.global_batch_size for lane in lanes],
        "seed": schedule.seed,
        "shuffle": schedule.shuffle,
        "replacement": schedule.replacement,
        "drop_last": schedule.drop_last,
    }


def read_state(state: Mapping[str, Any], settings: dict[str, Any], steps: int) -> tuple[int, int]:
    """Return the epoch and the step, if the state belongs to these settings."""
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
